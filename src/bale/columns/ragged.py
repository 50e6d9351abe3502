"""A column whose rows differ in length."""

import operator
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from bale.aliases import Int64s
from bale.values.tensors import array_to_tensor, is_tensor, tensor_to_array


class Ragged:
    """Rows of different lengths, joined: row `i` is `values[offsets[i]:offsets[i + 1]]`.

    `values` is an array, a tensor, or another `Ragged`. Where rows differ on more axes than the first, `values` is flat
    and `shapes` holds each row's shape. Rows are views.
    """

    __module__ = "bale"

    __slots__ = ("offsets", "shapes", "values")

    def __init__(self, values: Any, offsets: Any, shapes: Any = None) -> None:
        self.values = np.asarray(values) if isinstance(values, list | tuple) else values
        self.offsets = np.asarray(offsets, np.int64) if isinstance(offsets, list | tuple) else offsets
        self.shapes = shapes

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def __getitem__(self, index: int | slice) -> Any:
        if isinstance(index, slice):
            rows = range(len(self))[index]
            if rows.step != 1:
                raise ValueError("a slice of a Ragged cannot have a step")
            bounds = self.offsets[rows.start : rows.start + len(rows) + 1]
            shapes = None if self.shapes is None else self.shapes[index]
            return Ragged(self.values[int(bounds[0]) : int(bounds[-1])], bounds - bounds[0], shapes)
        row = range(len(self))[operator.index(index)]
        values = self.values[int(self.offsets[row]) : int(self.offsets[row + 1])]
        return values if self.shapes is None else values.reshape(self.shapes[row].tolist())

    def __iter__(self) -> Iterator[Any]:
        return map(self.__getitem__, range(len(self)))

    def __repr__(self) -> str:
        return f"Ragged(values={self.values!r}, offsets={self.offsets!r})"

    def to(self, *arguments: Any, **options: Any) -> "Ragged":
        """In tensors, with `Tensor.to` applied to the values. The offsets follow them to their device."""
        own = to_tensors(self)
        values = own.values.to(*arguments, **options)
        device = values.offsets.device if isinstance(values, Ragged) else values.device
        is_async = options.get("non_blocking", False)
        shapes = None if own.shapes is None else own.shapes.to(device, non_blocking=is_async)
        return Ragged(values, own.offsets.to(device, non_blocking=is_async), shapes)

    def pin_memory(self) -> "Ragged":
        """In tensors whose memory is pinned."""
        own = to_tensors(self)
        shapes = None if own.shapes is None else own.shapes.pin_memory()
        return Ragged(own.values.pin_memory(), own.offsets.pin_memory(), shapes)

    def pad(self, value: Any = 0, length: int | None = None) -> Any:
        """One array, with short rows filled up with `value` to the longest row, or to `length`, which never cuts."""
        values = self.values.pad(value) if isinstance(self.values, Ragged) else self.values
        if is_tensor(values):
            parts = (tensor_to_array(part) if is_tensor(part) else part for part in (values, self.offsets, self.shapes))
            return array_to_tensor(Ragged(*parts).pad(value, length)).to(values.device)
        offsets = np.asarray(self.offsets)
        shapes = np.diff(offsets)[:, None] if self.shapes is None else np.asarray(self.shapes)
        largest = shapes.max(axis=0, initial=0).tolist()
        if length is not None:
            if length < largest[0]:
                raise ValueError(f"the longest row has {largest[0]} values, which is more than length={length}")
            largest[0] = length
        padded = np.full((len(self), *largest, *values.shape[1:]), value, values.dtype)
        if not padded.size:
            return padded
        if self.shapes is None:
            padded[np.arange(largest[0]) < shapes] = values[offsets[0] : offsets[-1]]
        else:
            for place, row in zip(padded, self, strict=True):
                place[tuple(map(slice, row.shape))] = row
        return padded


def offsets_of(lengths: Sequence[int] | Int64s) -> Int64s:
    offsets = np.zeros(len(lengths) + 1, np.int64)
    np.cumsum(lengths, out=offsets[1:])
    return offsets


def named_tuple_class(value: object) -> Any:
    """The class of `value` if it is a named tuple, or else None."""
    return type(value) if isinstance(value, tuple) and hasattr(value, "_make") else None


def to_tensors(value: Any) -> Any:
    """A record or a batch with torch tensors in place of its arrays."""
    kind = type(value)
    if kind is np.ndarray:
        return array_to_tensor(value)
    if kind is dict:
        return {name: to_tensors(item) for name, item in value.items()}
    if kind is list or kind is tuple:
        return kind([item if type(item) in (str, bytes) else to_tensors(item) for item in value])
    if kind is Ragged:
        return Ragged(to_tensors(value.values), to_tensors(value.offsets), to_tensors(value.shapes))
    if named := named_tuple_class(value):
        return named._make(map(to_tensors, value))
    return value

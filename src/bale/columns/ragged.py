"""`Ragged`, the column of a batch whose rows differ in length, and conversion of batches to torch tensors."""

import operator
from collections.abc import Iterator, Sequence
from typing import Any, Literal

import numpy as np

from bale.aliases import Int64s
from bale.columns.pad import pad
from bale.values.tensors import array_to_tensor


class Ragged:
    """Rows of different lengths, stored back to back: row `i` is `values[offsets[i]:offsets[i + 1]]`.

    A batch uses a `Ragged` for a field whose length varies. Indexing and slicing return views of `values`.

    Args:
        values: The rows, concatenated into an array, a tensor or another `Ragged`.
        offsets: The start of each row in `values`, followed by the end of the last row.
        shapes: The shape of each row, if the rows also differ on axes after the first. `values` is then flat.

    Examples:
        >>> rows = bale.Ragged([1, 2, 3, 4], [0, 3, 4])
        >>> len(rows), rows[0]
        (2, array([1, 2, 3]))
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
                raise ValueError("A slice of a Ragged cannot have a step")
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
        """Convert to torch tensors and call `Tensor.to` on the values. The offsets move to the same device.

        Args:
            *arguments: The positional arguments of `Tensor.to`, such as a device or a dtype.
            **options: The keyword arguments of `Tensor.to`, such as `non_blocking`.

        Examples:
            >>> bale.Ragged([1, 2, 3, 4], [0, 3, 4]).to("cpu")[0]
            tensor([1, 2, 3])
        """
        tensors = to_tensors(self)
        values = tensors.values.to(*arguments, **options)
        device = values.offsets.device if isinstance(values, Ragged) else values.device
        non_blocking = options.get("non_blocking", False)
        shapes = None if tensors.shapes is None else tensors.shapes.to(device, non_blocking=non_blocking)
        return Ragged(values, tensors.offsets.to(device, non_blocking=non_blocking), shapes)

    def pin_memory(self) -> "Ragged":
        """Return the same rows as torch tensors in pinned memory, for faster copies to a GPU.

        Examples:
            >>> rows = bale.Ragged([1, 2, 3, 4], [0, 3, 4]).pin_memory().to("cuda", non_blocking=True)
        """
        tensors = to_tensors(self)
        shapes = None if tensors.shapes is None else tensors.shapes.pin_memory()
        return Ragged(tensors.values.pin_memory(), tensors.offsets.pin_memory(), shapes)

    def pad(
        self,
        value: Any = 0,
        length: int | None = None,
        *,
        side: Literal["left", "right"] = "right",
        axis: int | None = None,
    ) -> Any:
        """Pad the rows into one dense array, as `bale.pad` does.

        Args:
            value: The padding value.
            length: Pad the axis that varies to this length. By default, rows are padded to the longest row.
            side: The side on which the padding is added.
            axis: The axis of a row that `length` applies to, if the rows do not show which axis varies.

        Examples:
            >>> bale.Ragged([1, 2, 3, 4], [0, 3, 4]).pad(side="left").tolist()
            [[1, 2, 3], [0, 0, 4]]
        """
        return pad(self, value, length=length, side=side, axis=axis)


def lengths_to_offsets(lengths: Sequence[int] | Int64s) -> Int64s:
    """Return the offsets of consecutive rows with these lengths: 0, followed by the running totals."""
    offsets = np.zeros(len(lengths) + 1, np.int64)
    np.cumsum(lengths, out=offsets[1:])
    return offsets


def named_tuple_class(value: object) -> Any:
    """Return the class of `value` if it is a named tuple, and None otherwise."""
    return type(value) if isinstance(value, tuple) and hasattr(value, "_make") else None


def to_tensors(value: Any) -> Any:
    """Return a record or a batch with its NumPy arrays replaced by torch tensors."""
    cls = type(value)
    if cls is np.ndarray:
        return array_to_tensor(value)
    if cls is dict:
        return {name: to_tensors(item) for name, item in value.items()}
    if cls is list or cls is tuple:
        return cls([item if type(item) in (str, bytes) else to_tensors(item) for item in value])
    if cls is Ragged:
        return Ragged(to_tensors(value.values), to_tensors(value.offsets), to_tensors(value.shapes))
    if tuple_class := named_tuple_class(value):
        return tuple_class._make(map(to_tensors, value))
    return value

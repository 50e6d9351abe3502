"""The column model: the values at one place in many records.

Values and offsets are as in Arrow. In place of validity, a `Union` lists the rows of each type, so that what is absent
takes no room and mixed types stay exact. Whoever gets a column owns it, and may change it. The core makes these classes
by the order of their fields, without applying defaults, so a new field needs a value in `python/columns.cpp` too.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np

from bale import _core
from bale.aliases import Array, Int64s
from bale.values.image import Image
from bale.values.recordings import Audio, Video
from bale.values.tensors import array_to_tensor

# In the order of the core's `Class`.
STRING_CLASSES = (bytes, str, Image, Video, Audio)


class Column(ABC):
    __slots__ = ()

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def to_list(self) -> list[Any]:
        """The Python value of each row. Arrays may be views of the column."""


@dataclass(slots=True, eq=False)
class Nones(Column):
    count: int

    def __len__(self) -> int:
        return self.count

    def to_list(self) -> list[Any]:
        return [None] * self.count


@dataclass(slots=True, eq=False)
class Numbers(Column):
    """Single numbers: Python's, or else NumPy's scalars."""

    values: Array
    is_python: bool

    def __len__(self) -> int:
        return len(self.values)

    def to_list(self) -> list[Any]:
        return self.values.tolist() if self.is_python else list(self.values)


@dataclass(slots=True, eq=False)
class Arrays(Column):
    """Arrays of one dtype and rank.

    Without `offsets` they have one shape, and are stacked in `values`. With them they are joined on their first axis.
    If other axes vary too, `values` is flat and `shapes` has each one's shape.
    """

    values: Array
    offsets: Int64s | None = None
    shapes: Int64s | None = None
    is_tensor: bool = False

    def __len__(self) -> int:
        return len(self.values) if self.offsets is None else len(self.offsets) - 1

    @property
    def shape(self) -> tuple[int | None, ...]:
        """Of each array, with None for a length that may vary."""
        if self.shapes is not None:
            return tuple(int(axis[0]) if len(axis) and (axis == axis[0]).all() else None for axis in self.shapes.T)
        return self.values.shape[1:] if self.offsets is None else (None, *self.values.shape[1:])

    def to_list(self) -> list[Any]:
        values = self.values
        if self.offsets is None:
            arrays = list(values) if values.ndim > 1 else [values[row, ...] for row in range(len(values))]
        else:
            arrays = [values[start:stop] for start, stop in pairwise(self.offsets.tolist())]
        if self.shapes is not None:
            arrays = list(map(np.ndarray.reshape, arrays, self.shapes.tolist()))
        return list(map(array_to_tensor, arrays)) if self.is_tensor else arrays


@dataclass(slots=True, eq=False)
class Strings(Column):
    """Bytes, text or media that still lie in their payloads. Text is checked only when it is decoded."""

    spans: _core.Spans
    cls: type

    def __len__(self) -> int:
        return len(self.spans)

    def to_list(self) -> list[Any]:
        values = self.spans.to_list(is_text=self.cls is str)
        return values if self.cls in (bytes, str) else list(map(self.cls, values))


@dataclass(slots=True, eq=False)
class Lists(Column):
    """Without `offsets`, all have one length."""

    count: int
    items: Column
    offsets: Int64s | None = None

    def __len__(self) -> int:
        return self.count

    @property
    def length(self) -> int | None:
        return len(self.items) // max(self.count, 1) if self.offsets is None else None

    def bounds(self) -> Int64s:
        """The offsets, also if all have one length."""
        return np.arange(self.count + 1) * (self.length or 0) if self.offsets is None else self.offsets

    def to_list(self) -> list[Any]:
        if type(self.items) is Strings and self.items.cls in (bytes, str):
            return self.items.spans.split(self.items.cls is str, self.count, self.offsets)
        return _core.split_list(self.items.to_list(), self.count, self.offsets)


@dataclass(slots=True, eq=False)
class Union(Column):
    """Columns that hold some rows each, with those rows in ascending order. In the other rows the field is absent."""

    count: int
    parts: list[tuple[Int64s, Column]]

    def __len__(self) -> int:
        return self.count

    @property
    def has_gaps(self) -> bool:
        return sum(len(rows) for rows, _ in self.parts) < self.count

    def to_list(self) -> list[Any]:
        return self.filled(None)

    def filled(self, filler: Any) -> list[Any]:
        """The Python value of each row, with `filler` where there is none."""
        if len(self.parts) == 1:
            [(rows, part)] = self.parts
            if type(part) is Strings and part.cls in (bytes, str):
                return part.spans.spread(part.cls is str, self.count, rows, filler)
        return _core.scatter(self.count, [(rows, part.to_list()) for rows, part in self.parts], filler)


@dataclass(slots=True, eq=False)
class Struct(Column):
    """Dicts, or tuples of one length, whose fields are then numbered.

    If some dicts have their keys in another order than `fields`, `key_order` has for each dict the positions of its
    keys there, and then -1. `gaps_are_empty` in a format that does not tell an absent field from an empty one.
    `named_tuple` is the class of the tuples, if they are named ones.
    """

    count: int
    fields: dict[Any, Column]
    is_tuple: bool = False
    key_order: Int64s | None = None
    gaps_are_empty: bool = False
    named_tuple: Any = None

    def __len__(self) -> int:
        return self.count

    def to_list(self) -> list[Any]:
        if self.is_tuple:
            rows = list(zip(*(field.to_list() for field in self.fields.values()), strict=True)) or [()] * self.count
            return list(map(self.named_tuple._make, rows)) if self.named_tuple else rows
        present = [(name, *_present_values(field)) for name, field in self.fields.items()]
        return _core.join_dicts(self.count, present, self.key_order)


def _present_values(field: Column) -> tuple[Int64s | None, list[Any]]:
    if type(field) is not Union or not field.has_gaps:
        return None, field.to_list()
    if len(field.parts) == 1:
        [(rows, part)] = field.parts
        return rows, part.to_list()
    rows = np.sort(np.concatenate([own for own, _ in field.parts]))
    return rows, Union(len(rows), [(rows.searchsorted(own), part) for own, part in field.parts]).to_list()


@dataclass(slots=True, eq=False)
class Objects(Column):
    """Python values. `typed` sorts them into the other columns, unless they `are_final`."""

    values: list[Any]
    are_final: bool = False

    def __len__(self) -> int:
        return len(self.values)

    def to_list(self) -> list[Any]:
        return self.values


@dataclass(slots=True, eq=False)
class Deferred(Column):
    """Values that are made straight in the form that is asked for: one by one, as a column, or as Arrow's rows."""

    count: int
    values: Callable[[], Iterable[Any]]
    columns: Callable[[], Column]
    table: Callable[[], Any] | None = None

    def __len__(self) -> int:
        return self.count

    def to_list(self) -> list[Any]:
        return list(self.values())

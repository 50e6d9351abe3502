"""The column classes. A column holds the values of one field across many records, one row for each record.

Values and offsets are laid out as in Arrow, but there is no validity bitmap. Instead, a `Union` lists the rows that
have each type. An absent value then takes no memory, and values of mixed types stay exact. A row in which the field is
absent is called a gap; it differs from a row that holds None.

Lists and arrays can have more than one form: rows of equal length may be stored with or without offsets. The form
decides whether a batch gets an array or a `Ragged`.

Code that receives a column owns it and may modify it. The core constructs these classes positionally and does not apply
defaults, so a new field also needs a value in `python/columns.cpp`.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np

from bale import _core
from bale.aliases import Array, Int64s
from bale.values.audio import Audio
from bale.values.image import Image
from bale.values.tensors import array_to_tensor
from bale.values.video import Video

# The order matches the core's `Class` enum.
STRING_CLASSES = (bytes, str, Image, Video, Audio)


class Column(ABC):
    """The base class of all columns."""

    __slots__ = ()

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def to_list(self) -> list[Any]:
        """Return the Python value of each row. Arrays in the result may be views of the column."""


@dataclass(slots=True, eq=False)
class Nones(Column):
    """A column in which every row is None."""

    count: int

    def __len__(self) -> int:
        return self.count

    def to_list(self) -> list[Any]:
        return [None] * self.count


@dataclass(slots=True, eq=False)
class Numbers(Column):
    """One number for each row. The rows are Python numbers if `is_python`, and NumPy scalars otherwise."""

    values: Array
    is_python: bool

    def __len__(self) -> int:
        return len(self.values)

    def to_list(self) -> list[Any]:
        return self.values.tolist() if self.is_python else list(self.values)


@dataclass(slots=True, eq=False)
class Arrays(Column):
    """One array for each row, all of the same dtype and rank. The rows are torch tensors if `is_tensor`.

    There are three forms:

    - Stacked, without `offsets`: all rows have the same shape, and row `i` is `values[i]`.
    - With `offsets`: only the first axis varies, and row `i` is `values[offsets[i]:offsets[i + 1]]`.
    - With `offsets` and `shapes`: other axes vary too. `values` is flat, and each slice is reshaped to `shapes[i]`.
    """

    values: Array
    offsets: Int64s | None = None
    shapes: Int64s | None = None
    is_tensor: bool = False

    def __len__(self) -> int:
        return len(self.values) if self.offsets is None else len(self.offsets) - 1

    @property
    def shape(self) -> tuple[int | None, ...]:
        """The shape of a row, with None for each axis whose length may vary."""
        if self.shapes is not None:
            return tuple(map(_common_length, self.shapes.T))
        if self.offsets is not None:
            return None, *self.values.shape[1:]
        return self.values.shape[1:]

    def to_list(self) -> list[Any]:
        values = self.values
        if self.offsets is None:
            # The ellipsis makes NumPy return a zero-dimensional array instead of a scalar.
            arrays = list(values) if values.ndim > 1 else [values[row, ...] for row in range(len(values))]
        else:
            arrays = [values[start:stop] for start, stop in pairwise(self.offsets.tolist())]
        if self.shapes is not None:
            arrays = list(map(np.ndarray.reshape, arrays, self.shapes.tolist()))
        return list(map(array_to_tensor, arrays)) if self.is_tensor else arrays


def _common_length(lengths: Int64s) -> int | None:
    return int(lengths[0]) if len(lengths) and (lengths == lengths[0]).all() else None


@dataclass(slots=True, eq=False)
class Strings(Column):
    """Bytes, text or media, held as spans of the buffers that they were read from.

    `cls` is the class of the rows, one of `STRING_CLASSES`. Text is not validated as UTF-8 until it is decoded.
    """

    spans: _core.Spans
    cls: type

    def __len__(self) -> int:
        return len(self.spans)

    def to_list(self) -> list[Any]:
        values = self.spans.to_list(is_text=self.cls is str)
        return values if self.cls in (bytes, str) else list(map(self.cls, values))


@dataclass(slots=True, eq=False)
class Lists(Column):
    """One list for each row. Row `i` holds `items[offsets[i]:offsets[i + 1]]`.

    If `offsets` is None, all lists have the same length.
    """

    count: int
    items: Column
    offsets: Int64s | None = None

    def __len__(self) -> int:
        return self.count

    @property
    def length(self) -> int | None:
        """The length of every list, or None if the column has offsets."""
        return len(self.items) // max(self.count, 1) if self.offsets is None else None

    def bounds(self) -> Int64s:
        """Return the offsets, computing them if the column has none."""
        return np.arange(self.count + 1) * (self.length or 0) if self.offsets is None else self.offsets

    def to_list(self) -> list[Any]:
        if type(self.items) is Strings and self.items.cls in (bytes, str):
            return self.items.spans.split(self.items.cls is str, self.count, self.offsets)
        return _core.split_list(self.items.to_list(), self.count, self.offsets)


@dataclass(slots=True, eq=False)
class Union(Column):
    """A column with gaps, or with values of several types.

    Each part is a pair `(rows, column)`: the i-th value of `column` belongs to row `rows[i]`, and `rows` is ascending.
    The rows that no part lists are gaps.
    """

    count: int
    parts: list[tuple[Int64s, Column]]

    def __len__(self) -> int:
        return self.count

    @property
    def has_gaps(self) -> bool:
        return sum(len(rows) for rows, _ in self.parts) < self.count

    def to_list(self) -> list[Any]:
        return self.to_filled_list(None)

    def to_filled_list(self, filler: Any) -> list[Any]:
        """Return the Python value of each row, with `filler` in the gaps."""
        if len(self.parts) == 1:
            [(rows, part)] = self.parts
            if type(part) is Strings and part.cls in (bytes, str):
                return part.spans.spread(part.cls is str, self.count, rows, filler)
        return _core.scatter(self.count, [(rows, part.to_list()) for rows, part in self.parts], filler)


@dataclass(slots=True, eq=False)
class Struct(Column):
    """Dicts, or tuples of equal length, with one column for each field. A tuple's fields are numbered from 0.

    `key_order` is set if some dicts order their keys differently from `fields`. For each dict it lists the positions of
    that dict's keys in `fields`, followed by -1. `gaps_are_empty` is true if the format cannot distinguish an absent
    field from an empty one. `named_tuple` is the class of the tuples if they are named tuples.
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
            columns = [field.to_list() for field in self.fields.values()]
            rows = list(zip(*columns, strict=True)) if columns else [()] * self.count
            return list(map(self.named_tuple._make, rows)) if self.named_tuple else rows
        present = [(name, *_present_values(field)) for name, field in self.fields.items()]
        return _core.join_dicts(self.count, present, self.key_order)


def _present_values(field: Column) -> tuple[Int64s | None, list[Any]]:
    """Return the rows in which `field` is present, or None for all rows, and the values in those rows."""
    if type(field) is not Union or not field.has_gaps:
        return None, field.to_list()
    if len(field.parts) == 1:
        [(rows, part)] = field.parts
        return rows, part.to_list()
    rows = np.sort(np.concatenate([part_rows for part_rows, _ in field.parts]))
    without_gaps = Union(len(rows), [(rows.searchsorted(part_rows), part) for part_rows, part in field.parts])
    return rows, without_gaps.to_list()


@dataclass(slots=True, eq=False)
class Objects(Column):
    """Arbitrary Python values. `to_typed_column` converts them to a more specific column, unless `is_final`."""

    values: list[Any]
    is_final: bool = False

    def __len__(self) -> int:
        return len(self.values)

    def to_list(self) -> list[Any]:
        return self.values


@dataclass(slots=True, eq=False)
class Deferred(Column):
    """Rows that are not decoded yet, so that they can be decoded directly into the representation that is needed.

    `values` produces Python values, `columns` produces a column, and `table`, if present, produces Arrow data.
    """

    count: int
    values: Callable[[], Iterable[Any]]
    columns: Callable[[], Column]
    table: Callable[[], Any] | None = None

    def __len__(self) -> int:
        return self.count

    def to_list(self) -> list[Any]:
        return list(self.values())

"""What the fields of a dataset hold, gathered batch by batch."""

from collections.abc import Iterable
from itertools import chain
from typing import Any

import numpy as np

from bale.batch.ragged import Ragged
from bale.schema.field import NUMBER_TYPES, OBJECT_TYPES, Field, Schema
from bale.values.image import Image
from bale.values.tensors import dtype_named, is_number_dtype

Shape = tuple[int | None, ...]


class FieldSurvey:
    """The types and the shape that cover every value of one field.

    In an untyped format everything is a list of numbers or of bytes. There, one value is taken for a scalar, bytes
    that are all pictures or all UTF-8 for that, and a field that is sometimes absent for one of varying length.
    """

    def __init__(self, is_typed: bool) -> None:
        self._is_typed = is_typed
        self.types: set[str] = set()
        self.present = 0
        self._shapes: dict[int, Shape] = {}

    def _add_shape(self, shape: Shape) -> None:
        known = self._shapes.setdefault(len(shape), shape)
        if known != shape:
            self._shapes[len(shape)] = tuple(a if a == b else None for a, b in zip(known, shape, strict=True))

    def add_column(self, column: Any) -> None:
        if isinstance(column, list):
            column = [row for row in column if row is not None]
        self.present += len(column)
        self._add_rows(column, ())

    def _add_rows(self, rows: Any, outer: Shape) -> None:
        if isinstance(rows, np.ndarray):
            self.types.add(rows.dtype.name)
            self._add_shape(outer + rows.shape[1:])
        elif isinstance(rows, Ragged) and rows.shapes is None:
            self._add_rows(rows.values, (*outer, None))
        else:
            rows = list(rows)
            kinds = set(map(type, rows))
            for kind in kinds:
                self._add_alike([row for row in rows if type(row) is kind] if len(kinds) > 1 else rows, kind, outer)

    def _add_alike(self, rows: list[Any], kind: type, outer: Shape) -> None:
        if kind is list:
            lengths = set(map(len, rows))
            shape = (*outer, lengths.pop() if len(lengths) == 1 else None)
            if items := list(chain.from_iterable(rows)):
                self._add_rows(items, shape)
            else:
                self._add_shape(shape)
        elif issubclass(kind, np.ndarray | np.generic):
            for row in rows:
                self.types.add(row.dtype.name)
                self._add_shape(outer + row.shape)
        else:
            is_guessed = kind is bytes and not self._is_typed
            self.types.add(self._type_of_bytes(rows) if is_guessed else kind.__name__.replace("NoneType", "None"))
            self._add_shape(outer)

    def _type_of_bytes(self, values: list[bytes]) -> str:
        if (
            self.types <= {"str"}
            and len(values[0]) < 1000
            and (joined := b"".join(values)).isascii()
            and b"\0" not in joined
        ):
            return "str"
        for name, fits in (("Image", Image._format_of), ("str", is_text)):
            if self.types <= {name} and all(map(fits, values)):
                return name
        self.types -= {"Image", "str"}
        return "bytes"

    def shape(self, total: int) -> Shape | None:
        """None if the values differ in rank."""
        shapes = dict(self._shapes)
        if len(shapes) > 1 and shapes.get(1) == (0,):  # An empty list says nothing of the axes below it.
            del shapes[1]
            shapes = {rank: (None, *shape[1:]) if rank else () for rank, shape in shapes.items()}
            if 0 in shapes:
                return None
        if len(shapes) != 1:
            return None
        [shape] = shapes.values()
        if self._is_typed or not shape:
            return shape
        lengths = [length or None for length in shape]
        if len(lengths) > 1:
            lengths[0] = None  # The number of steps in a feature list is not part of its type.
        if self.present < total:
            lengths[0] = None
        return tuple(lengths[:-1] if lengths[-1] == 1 else lengths)

    def field(self, total: int) -> Field | None:
        """None if no one `Field` covers the values."""
        shape = self.shape(total)
        if shape is None or len(self.types) != 1:
            return None
        [name] = self.types
        if not shape:
            name = {"int64": "int", "float64" if self._is_typed else "float32": "float"}.get(name, name)
        if name not in NUMBER_TYPES and name not in OBJECT_TYPES and not _names_numbers(name):
            return None
        return Field(name, shape, None) if self._is_typed and self.present < total else Field(name, shape)


def _names_numbers(name: str) -> bool:
    try:
        return is_number_dtype(dtype_named(name))
    except TypeError:
        return False


def is_text(value: bytes) -> bool:
    # Array memory full of small numbers is valid UTF-8, but text has no NUL.
    if b"\0" in value:
        return False
    try:
        return value.isascii() or bool(value.decode())
    except UnicodeDecodeError:
        return False


class Survey:
    """A `FieldSurvey` for each path through the records' dicts and tuples."""

    def __init__(self, *, is_typed: bool) -> None:
        self._is_typed = is_typed
        self.fields: dict[tuple[Any, ...], FieldSurvey] = {}
        self.total = 0

    def add(self, batches: Iterable[tuple[Any, int]]) -> "Survey":
        """Take in batches, each with its number of records."""
        for batch, count in batches:
            self.total += count
            self._add(batch, ())
        return self

    def _add(self, column: Any, path: tuple[Any, ...]) -> None:
        if isinstance(column, dict | tuple):
            for name, inner in column.items() if isinstance(column, dict) else enumerate(column):
                self._add(inner, (*path, name))
        else:
            if path not in self.fields:
                self.fields[path] = FieldSurvey(self._is_typed)
            self.fields[path].add_column(column)

    def schema(self) -> Schema:
        """Fields that hold several types, or a type that a `Field` cannot name, are left out."""
        schema: Schema = {}
        for path, survey in self.fields.items():
            field = survey.field(self.total)
            is_under_leaf = any(path[:depth] in self.fields for depth in range(len(path)))
            if field is None or not path or is_under_leaf or not all(isinstance(name, str) for name in path):
                continue
            branch: Any = schema
            for name in path[:-1]:
                branch = branch.setdefault(name, {})
            branch.setdefault(path[-1], field)
        return schema

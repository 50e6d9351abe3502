"""What the fields of a dataset hold, gathered column by column."""

from typing import Any

import numpy as np

from bale import _core
from bale.aliases import MAX_DEPTH
from bale.columns.model import Arrays, Column, Lists, Nones, Numbers, Objects, Strings, Struct
from bale.columns.sorting import typed, typed_parts
from bale.schema.field import NUMBER_TYPES, OBJECT_TYPES, Field, Schema
from bale.values.image import Image
from bale.values.tensors import dtype_named, is_number_dtype

Shape = tuple[int | None, ...]

# Beyond so many fields, those that few records have are taken for data, and get no type that all must then fill.
_MANY_FIELDS = 1000
_LEAST_SHARE = 0.01
# Enough of a file's start to tell its format.
_SIGNATURE_SIZE = 32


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

    def add_column(self, column: Column) -> None:
        for _, part in typed_parts(column):
            if type(part) is not Nones:
                self.present += len(part)
                self._add(part, ())

    def _add(self, column: Column, outer: Shape) -> None:
        if type(column) is Lists and len(outer) < MAX_DEPTH:
            shape = (*outer, column.length)
            if not len(column.items):
                self._add_shape(shape)
            for _, part in typed_parts(column.items) if len(column.items) else ():
                self._add(part, shape)
        elif type(column) is Objects and isinstance(column.values[0], np.ndarray | np.generic):
            for value in column.values:
                self.types.add(value.dtype.name)
                self._add_shape(outer + value.shape)
        else:
            self.types.add(self._type_of(column))
            self._add_shape(outer + column.shape if type(column) is Arrays else outer)

    def _type_of(self, column: Column) -> str:
        if isinstance(column, Numbers | Arrays):
            return "Tensor" if type(column) is Arrays and column.is_tensor else column.values.dtype.name
        if type(column) is Strings:
            is_guessed = column.cls is bytes and not self._is_typed
            return self._type_of_bytes(column.spans) if is_guessed else column.cls.__name__
        if type(column) is Struct:
            return "tuple" if column.is_tuple else "dict"
        return "None" if type(column) is Nones else type(column.to_list()[0]).__name__

    def _type_of_bytes(self, spans: _core.Spans) -> str:
        def are_pictures(count: int) -> bool:
            return all(map(Image._format_of, spans.heads(count, _SIGNATURE_SIZE).to_list(is_text=False)))

        # Array memory full of small numbers is valid UTF-8, but text has no NUL.
        if self.types <= {"str"} and spans.are_utf8(allows_nul=False):
            return "str"
        if self.types <= {"Image"} and are_pictures(1) and are_pictures(len(spans)):
            return "Image"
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
    return _core.Spans([value]).are_utf8(allows_nul=False)


class SchemaInference:
    """A `FieldSurvey` for each path through the records' dicts and tuples."""

    def __init__(self, *, is_typed: bool) -> None:
        self._is_typed = is_typed
        self.fields: dict[tuple[Any, ...], FieldSurvey] = {}
        self.total = 0

    def add(self, records: Column) -> None:
        self.total += len(records)
        self._add(records, ())

    def _add(self, column: Column, path: tuple[Any, ...]) -> None:
        column = typed(column)
        if type(column) is Struct and (column.fields or not (path or column.is_tuple)) and len(path) < MAX_DEPTH:
            for name, inner in column.fields.items():
                self._add(inner, (*path, name))
        else:
            if path not in self.fields:
                self.fields[path] = FieldSurvey(self._is_typed)
            self.fields[path].add_column(column)

    def schema(self) -> Schema:
        """Fields that hold several types, or a type that a `Field` cannot name, are left out."""
        schema: Schema = {}
        least = _LEAST_SHARE * self.total if len(self.fields) > _MANY_FIELDS else 0
        for path, survey in self.fields.items():
            field = survey.field(self.total) if survey.present >= least else None
            is_under_leaf = any(path[:depth] in self.fields for depth in range(len(path)))
            if field is None or not path or is_under_leaf or not all(isinstance(name, str) for name in path):
                continue
            branch: Any = schema
            for name in path[:-1]:
                branch = branch.setdefault(name, {})
            branch.setdefault(path[-1], field)
        return schema

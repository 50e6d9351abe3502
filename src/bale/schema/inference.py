"""Schema inference: finding the type and shape of each field by looking at all of its values, a column at a time."""

from typing import Any

import numpy as np

from bale import _core
from bale.columns.model import Arrays, Column, Lists, Nones, Numbers, Objects, Strings, Struct
from bale.columns.typed_columns import to_typed_column, typed_parts
from bale.limits import MAX_DEPTH
from bale.schema.field import NUMBER_TYPES, OBJECT_TYPES, Field, Schema
from bale.values.image import Image
from bale.values.tensors import dtype_from_name, is_number_dtype

Shape = tuple[int | None, ...]

# With more than 1,000 fields, inference skips those present in under 1% of records. Such keys are probably data, and
# giving them a type would add a value for them to every record.
_MAX_FIELDS_WITHOUT_PRUNING = 1000
_MIN_PRESENT_FRACTION = 0.01
# The number of leading bytes that is enough to detect an image's format.
_SIGNATURE_SIZE = 32


class FieldInference:
    """Collects the types and the shapes of all values of one field.

    In an untyped format such as TFRecord (`is_typed=False`), every value is a list of numbers or of bytes, so more is
    guessed. A list of one value is taken to be a scalar. Bytes are taken to be images or text if all of them are. A
    field that is sometimes absent is taken to have a varying length.
    """

    def __init__(self, is_typed: bool) -> None:
        self._is_typed = is_typed
        self.types: set[str] = set()
        # The number of records in which the field is neither absent nor None.
        self.present = 0
        # For each rank, the shape that covers all values of that rank.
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

    def _add(self, column: Column, outer_shape: Shape) -> None:
        if type(column) is Lists and len(outer_shape) < MAX_DEPTH:
            shape = (*outer_shape, column.length)
            if not len(column.items):
                self._add_shape(shape)
            else:
                for _, part in typed_parts(column.items):
                    self._add(part, shape)
        elif type(column) is Objects and isinstance(column.values[0], np.ndarray | np.generic):
            for value in column.values:
                self.types.add(value.dtype.name)
                self._add_shape(outer_shape + value.shape)
        else:
            self.types.add(self._type_name(column))
            self._add_shape(outer_shape + column.shape if type(column) is Arrays else outer_shape)

    def _type_name(self, column: Column) -> str:
        if isinstance(column, Numbers | Arrays):
            return "Tensor" if type(column) is Arrays and column.is_tensor else column.values.dtype.name
        if type(column) is Strings:
            is_guessed = column.cls is bytes and not self._is_typed
            return self._guess_bytes_type(column.spans) if is_guessed else column.cls.__name__
        if type(column) is Struct:
            return "tuple" if column.is_tuple else "dict"
        return "None" if type(column) is Nones else type(column.to_list()[0]).__name__

    def _guess_bytes_type(self, spans: _core.Spans) -> str:
        def are_images(count: int) -> bool:
            return all(map(Image._detect_format, spans.heads(count, _SIGNATURE_SIZE).to_list(is_text=False)))

        # The raw memory of small numbers is valid UTF-8 too, but it contains NUL and text does not.
        if self.types <= {"str"} and spans.are_utf8(allows_nul=False):
            return "str"
        # Checking the first value alone rejects most columns cheaply.
        if self.types <= {"Image"} and are_images(1) and are_images(len(spans)):
            return "Image"
        self.types -= {"Image", "str"}
        return "bytes"

    def shape(self, total: int) -> Shape | None:
        """Return the shape that covers all values, or None if they differ in rank. `total` is the number of records."""
        shapes = dict(self._shapes)
        if len(shapes) > 1 and shapes.get(1) == (0,):  # An empty list is compatible with any inner axes.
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
        """Return the `Field` that covers all values, or None if there is none. `total` is the number of records."""
        shape = self.shape(total)
        if shape is None or len(self.types) != 1:
            return None
        [name] = self.types
        if not shape:
            float_dtype = "float64" if self._is_typed else "float32"
            name = {"int64": "int", float_dtype: "float"}.get(name, name)
        if name not in NUMBER_TYPES and name not in OBJECT_TYPES and not _is_number_dtype_name(name):
            return None
        if self._is_typed and self.present < total:
            return Field(name, shape, default=None)
        return Field(name, shape)


def _is_number_dtype_name(name: str) -> bool:
    try:
        return is_number_dtype(dtype_from_name(name))
    except TypeError:
        return False


def is_text(value: bytes) -> bool:
    """Return whether `value` is valid UTF-8 and contains no NUL."""
    return _core.Spans([value]).are_utf8(allows_nul=False)


class SchemaInference:
    """Infers a schema from columns of records, with one `FieldInference` for each leaf of their dicts and tuples."""

    def __init__(self, *, is_typed: bool) -> None:
        self._is_typed = is_typed
        self.fields: dict[tuple[Any, ...], FieldInference] = {}
        self.total = 0

    def add(self, records: Column) -> None:
        self.total += len(records)
        self._add(records, ())

    def _add(self, column: Column, path: tuple[Any, ...]) -> None:
        column = to_typed_column(column)
        # An empty dict is a value of its own, unless it is the whole record.
        if type(column) is Struct and (column.fields or not (path or column.is_tuple)) and len(path) < MAX_DEPTH:
            for name, child in column.fields.items():
                self._add(child, (*path, name))
        else:
            if path not in self.fields:
                self.fields[path] = FieldInference(self._is_typed)
            self.fields[path].add_column(column)

    def schema(self) -> Schema:
        """Return the schema. Fields with several types, or with a type that `Field` cannot express, are left out."""
        schema: Schema = {}
        min_present = _MIN_PRESENT_FRACTION * self.total if len(self.fields) > _MAX_FIELDS_WITHOUT_PRUNING else 0
        for path, inference in self.fields.items():
            field = inference.field(self.total) if inference.present >= min_present else None
            is_under_leaf = any(path[:depth] in self.fields for depth in range(len(path)))
            if field is None or not path or is_under_leaf or not all(isinstance(name, str) for name in path):
                continue
            branch: Any = schema
            for name in path[:-1]:
                branch = branch.setdefault(name, {})
            branch.setdefault(path[-1], field)
        return schema

"""`Field`, and schemas in Python and in JSON."""

import enum
import operator
from collections.abc import Iterator, Mapping
from typing import Any, Literal, TypeAlias

import numpy as np

from bale.values.image import Image
from bale.values.recordings import Audio, Video
from bale.values.tensors import dtype_named, is_number_dtype

NUMBER_TYPES: dict[str, type] = {"int": int, "float": float, "bool": bool}
OBJECT_TYPES: dict[str, type] = {"str": str, "bytes": bytes, "Image": Image, "Video": Video, "Audio": Audio}
_TYPES = NUMBER_TYPES | OBJECT_TYPES


class Unset(enum.Enum):
    UNSET = enum.auto()

    def __repr__(self) -> str:
        return "<unset>"


UNSET = Unset.UNSET


class Field:
    """The type and shape of one field.

    `dtype` is `int`, `float`, `bool`, `str`, `bytes`, a media class, or a NumPy dtype or its name.
    `None` in `shape` is a length that
    varies. An absent or empty value takes `default`. `encoding` reads a bytes value that holds bare array memory
    (`"raw"`, 1-D unless `shape` says otherwise) or a `tf.io.serialize_tensor` (`"tensor"`, of any shape unless given).
    """

    __module__ = "bale"

    __slots__ = ("default", "dtype", "encoding", "shape")

    def __init__(
        self,
        dtype: Any,
        shape: tuple[int | None, ...] | list[int | None] | int | None = None,
        default: Any = UNSET,
        *,
        encoding: Literal["raw", "tensor"] | None = None,
    ) -> None:
        if encoding not in (None, "raw", "tensor"):
            raise ValueError(f'encoding must be "raw" or "tensor", not {encoding!r}')
        self.dtype: Any = _checked_dtype(dtype)
        self.encoding = encoding
        self.default = default
        self.shape: tuple[int | None, ...] | None = {None: (), "raw": (None,), "tensor": None}[encoding]
        if shape is not None:
            lengths = shape if isinstance(shape, tuple | list) else (shape,)
            self.shape = tuple(None if length in (None, -1) else operator.index(length) for length in lengths)
            if any(length is not None and length < 0 for length in self.shape):
                raise ValueError(f"a shape holds lengths or None, not {shape!r}")
        if encoding == "raw" and not self._holds_numbers:
            raise ValueError('encoding="raw" needs a dtype of numbers')

    @property
    def _holds_numbers(self) -> bool:
        return isinstance(self.dtype, np.dtype) or self.dtype in NUMBER_TYPES.values()

    @property
    def _type_name(self) -> str:
        if isinstance(self.dtype, np.dtype):
            return self.dtype.name if self.dtype.isnative and self.dtype != bool else self.dtype.str
        return self.dtype.__name__  # type: ignore[no-any-return]

    def _reshaped(self, shape: tuple[int | None, ...] | None) -> "Field":
        return Field(self.dtype, shape, encoding=self.encoding)

    def __eq__(self, other: object) -> bool:
        if isinstance(other, type) and other in _TYPES.values():
            other = Field(other)
        return field_to_json(self) == field_to_json(other) if isinstance(other, Field) else NotImplemented

    def __hash__(self) -> int:
        return hash(self.dtype)

    def __repr__(self) -> str:
        parts = [repr(self._type_name) if isinstance(self.dtype, np.dtype) else self._type_name]
        parts += [repr(self.shape)] if self.shape or (self.shape == () and self.encoding) else []
        parts += [] if self.default is UNSET else [f"default={self.default!r}"]
        parts += [f"encoding={self.encoding!r}"] if self.encoding else []
        return f"Field({', '.join(parts)})"


Schema: TypeAlias = dict[str, "Field | Schema"]


def _checked_dtype(dtype: Any) -> Any:
    if isinstance(dtype, str) and dtype in _TYPES:
        return _TYPES[dtype]
    if isinstance(dtype, type) and dtype in _TYPES.values():
        return dtype
    try:
        checked = dtype_named(dtype) if isinstance(dtype, str) else np.dtype(dtype)
    except (TypeError, SyntaxError):
        checked = None
    if dtype is None or checked is None or not is_number_dtype(checked):
        raise ValueError(f"a field's type is one of {', '.join(_TYPES)} or a NumPy type of numbers, not {dtype!r}")
    return checked


def schema_of(given: Any) -> Schema:
    """A schema with a `Field` at every leaf, from the Python form or the JSON form."""
    if not isinstance(given, Mapping):
        raise TypeError(f'schema must be a dict or, when opening, "infer" or "stored", not {given!r}')
    schema: Schema = {}
    for name, spec in given.items():
        try:
            if not isinstance(name, str):
                raise TypeError("a field's name must be text")
            if isinstance(spec, Mapping) and "$type" not in spec:
                schema[name] = schema_of(spec)
            elif isinstance(spec, Mapping):
                schema[name] = _field_from_json(dict(spec))
            else:
                schema[name] = spec if isinstance(spec, Field) else Field(spec)
        except (TypeError, ValueError) as error:
            raise type(error)(f"schema field {name}: {error}") from None
    return schema


def fields_of(schema: Schema, prefix: str = "") -> Iterator[tuple[str, Field]]:
    for name, spec in schema.items():
        yield from [(prefix + name, spec)] if isinstance(spec, Field) else fields_of(spec, f"{prefix}{name}/")


def _field_from_json(spec: dict[str, Any]) -> Field:
    dtype = spec.pop("$type")
    if unknown := spec.keys() - {"shape", "default", "encoding"}:
        raise ValueError(f"unknown key {min(unknown)!r}; the keys are $type, shape, default and encoding")
    return Field(dtype, **spec)


def field_to_json(field: Field) -> Any:
    spec: dict[str, Any] = {"$type": field._type_name}
    if field.shape or (field.shape == () and field.encoding):
        spec["shape"] = list(field.shape)
    if field.default is not UNSET:
        is_array = isinstance(field.default, np.ndarray | np.generic)
        spec["default"] = field.default.tolist() if is_array else field.default
    if field.encoding:
        spec["encoding"] = field.encoding
    return spec if len(spec) > 1 else field._type_name


def schema_to_json(schema: Schema) -> dict[str, Any]:
    return {
        name: field_to_json(spec) if isinstance(spec, Field) else schema_to_json(spec) for name, spec in schema.items()
    }

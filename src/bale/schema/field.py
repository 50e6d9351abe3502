"""`Field`, and conversion of schemas from and to their JSON form. A schema is a nested dict of `Field`s."""

import enum
import operator
from collections.abc import Iterator, Mapping
from typing import Any, Literal, TypeAlias

import numpy as np

from bale.values.audio import Audio
from bale.values.image import Image
from bale.values.tensors import dtype_from_name, is_number_dtype
from bale.values.video import Video

NUMBER_TYPES: dict[str, type] = {"int": int, "float": float, "bool": bool}
OBJECT_TYPES: dict[str, type] = {"str": str, "bytes": bytes, "Image": Image, "Video": Video, "Audio": Audio}
_TYPES = NUMBER_TYPES | OBJECT_TYPES


class Unset(enum.Enum):
    """The type of `UNSET`, which marks a field without a default. None cannot, because it is a valid default."""

    UNSET = enum.auto()

    def __repr__(self) -> str:
        return "<unset>"


UNSET = Unset.UNSET


class Field:
    """The type and shape of one field in a schema.

    Args:
        dtype: `int`, `float`, `bool`, `str`, `bytes`, a media class such as `bale.Image`, or a NumPy dtype or its name.
        shape: The shape of the value. None marks an axis whose length varies. By default, the value is a scalar.
        default: The value to use if the field is absent or empty.
        encoding: How to decode an array from a bytes value. With `"raw"`, the bytes are the array's memory, and the
            array is one-dimensional unless `shape` is given. With `"tensor"`, the bytes come from
            `tf.io.serialize_tensor`, and the array may have any shape unless `shape` is given.

    Examples:
        >>> bale.write("boxes.tfrecord", [{"box": [0, 0, 4, 3]}])
        1
        >>> schema = {"box": bale.Field("int32", (2, 2)), "weight": bale.Field(float, default=1.0)}
        >>> record = bale.open("boxes.tfrecord", schema=schema)[0]
        >>> record["box"].shape, record["weight"]
        ((2, 2), 1.0)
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
        self.dtype: Any = _parse_dtype(dtype)
        self.encoding = encoding
        self.default = default
        self.shape: tuple[int | None, ...] | None = {None: (), "raw": (None,), "tensor": None}[encoding]
        if shape is not None:
            lengths = shape if isinstance(shape, tuple | list) else (shape,)
            self.shape = tuple(None if length in (None, -1) else operator.index(length) for length in lengths)
            if any(length is not None and length < 0 for length in self.shape):
                raise ValueError(f"shape must contain only non-negative lengths and None, not {shape!r}")
        if encoding == "raw" and not self._holds_numbers:
            raise ValueError('encoding="raw" needs a numeric dtype')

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
        if self.shape or (self.shape == () and self.encoding):
            parts.append(repr(self.shape))
        if self.default is not UNSET:
            parts.append(f"default={self.default!r}")
        if self.encoding:
            parts.append(f"encoding={self.encoding!r}")
        return f"Field({', '.join(parts)})"


Schema: TypeAlias = dict[str, "Field | Schema"]


def _parse_dtype(dtype: Any) -> Any:
    if isinstance(dtype, str) and dtype in _TYPES:
        return _TYPES[dtype]
    if isinstance(dtype, type) and dtype in _TYPES.values():
        return dtype
    try:
        parsed = dtype_from_name(dtype) if isinstance(dtype, str) else np.dtype(dtype)
    except (TypeError, SyntaxError):
        parsed = None
    if dtype is None or parsed is None or not is_number_dtype(parsed):
        raise ValueError(f"dtype must be one of {', '.join(_TYPES)} or a numeric NumPy dtype, not {dtype!r}")
    return parsed


def parse_schema(definition: Any) -> Schema:
    """Validate a schema in its Python or JSON form, and return it with a `Field` at every leaf."""
    if not isinstance(definition, Mapping):
        raise TypeError(f'schema must be a dict or, when opening, "infer" or "stored", not {definition!r}')
    schema: Schema = {}
    for name, spec in definition.items():
        try:
            if not isinstance(name, str):
                raise TypeError("the name must be a string")
            if isinstance(spec, Mapping) and "$type" not in spec:
                schema[name] = parse_schema(spec)
            elif isinstance(spec, Mapping):
                schema[name] = _field_from_json(dict(spec))
            else:
                schema[name] = spec if isinstance(spec, Field) else Field(spec)
        except (TypeError, ValueError) as error:
            raise type(error)(f"schema field {name}: {error}") from None
    return schema


def iter_schema_fields(schema: Schema, prefix: str = "") -> Iterator[tuple[str, Field]]:
    """Yield the path and the `Field` of each leaf of `schema`."""
    for name, spec in schema.items():
        if isinstance(spec, Field):
            yield prefix + name, spec
        else:
            yield from iter_schema_fields(spec, f"{prefix}{name}/")


def _field_from_json(spec: dict[str, Any]) -> Field:
    dtype = spec.pop("$type")
    if unknown := spec.keys() - {"shape", "default", "encoding"}:
        raise ValueError(f"unknown key {min(unknown)!r}. The valid keys are $type, shape, default and encoding")
    return Field(dtype, **spec)


def field_to_json(field: Field) -> Any:
    """Return the JSON form of `field`: its type's name, or a dict if it has a shape, a default or an encoding."""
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

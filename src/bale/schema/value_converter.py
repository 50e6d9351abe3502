"""Conversion of one field's values to the type and shape that its `Field` specifies.

A "step" is one item along a value's first axis, as in the feature lists of a SequenceExample. A nested list is
converted step by step, by a converter for the rest of the shape.
"""

import math
from collections.abc import Callable
from typing import Any, Self, cast

import numpy as np

from bale import _core
from bale.aliases import Array
from bale.errors import SchemaError
from bale.schema.field import UNSET, Field
from bale.schema.tensor_proto import parse_tensors
from bale.values.media import Media
from bale.values.numbers import cast_exactly, check_tolist_size, to_exact_array
from bale.values.tensors import is_tensor, tensor_to_array

Shape = tuple[int | None, ...]


def matches_shape(actual: Shape, expected: Shape) -> bool:
    """Return whether `actual` has the rank and the lengths of `expected`, in which None matches any length."""
    if len(actual) != len(expected):
        return False
    return all(wanted in (None, length) for wanted, length in zip(expected, actual, strict=True))


def fit_shape(array: Array, shape: Shape | None) -> Array:
    """Reshape a flat array to `shape`, or check the shape of any other array. Raises `SchemaError` on a mismatch."""
    if shape is None or array.shape == shape or matches_shape(array.shape, shape):
        return array
    if array.ndim > 1:
        raise SchemaError(f"expected shape {shape}, got {array.shape}")
    fixed_size = math.prod(length for length in shape if length is not None)
    varying_axes = shape.count(None)
    if varying_axes > 1 and array.size:
        raise SchemaError(f"flat values cannot be reshaped to {shape}, which has more than one varying length")
    if not varying_axes and array.size != fixed_size:
        expected = "one value" if fixed_size == 1 else f"{fixed_size} values for shape {shape}"
        raise SchemaError(f"expected {expected}, got {array.size}")
    if array.size and (not fixed_size or array.size % fixed_size):
        raise SchemaError(f"expected a multiple of {fixed_size} values for shape {shape}, got {array.size}")
    return array.reshape([array.size // (fixed_size or 1) if length is None else length for length in shape])


def _has_steps(items: list[Any] | tuple[Any, ...]) -> bool:
    return any(item is None or isinstance(item, list | tuple | np.ndarray) for item in items)


class ValueConverter:
    """Converts the values of one field, one at a time.

    `float_dtype` is the dtype that the type `float` means in the dataset's format. `max_size` limits the bytes that a
    serialized tensor may expand to. `on_rounding` is called when doubles are rounded to float32.
    """

    def __init__(self, field: Field, float_dtype: str, max_size: int, on_rounding: Callable[[], None]) -> None:
        self._field, self._shape = field, field.shape
        self._max_size, self._on_rounding = max_size, on_rounding
        self._holds_objects = not field._holds_numbers
        self._returns_python = isinstance(field.dtype, type)
        self._dtype: np.dtype[Any] = np.dtype(object)
        if field._holds_numbers:
            self._dtype = np.dtype(float_dtype if field.dtype is float else field.dtype)
        # The field's byte order applies only to raw bytes. Results always have the native order.
        self._stored_dtype = self._dtype
        if not self._dtype.isnative:
            self._dtype = self._dtype.newbyteorder("=")
        self._step_converter: Self | None = None
        if field.shape:
            step_field = field._reshaped(field.shape[1:])
            self._step_converter = cast(Self, type(self)(step_field, float_dtype, max_size, on_rounding))
        self._default = field.default
        if field.default is not UNSET and field.default is not None:
            self._default = self._convert_default(field, float_dtype)

    def _convert_default(self, field: Field, float_dtype: str) -> Any:
        """Return the field's default, converted like a value. A scalar default fills a fixed shape."""
        default, shape = field.default, field.shape
        if shape and None not in shape and not isinstance(default, list | tuple | np.ndarray):
            default = [default] * math.prod(shape)  # type: ignore[arg-type]
        plain_field = Field(field.dtype, np.shape(default) if shape is None else shape)
        converter = ValueConverter(plain_field, float_dtype, 0, lambda: None)
        try:
            return converter.value(default)
        except SchemaError as error:
            raise ValueError(f"The default does not fit {field!r}: {error}") from None

    def value(self, value: Any) -> Any:
        """Return `value` in the field's type and shape, or raise `SchemaError`. None and [] count as absent."""
        if value is None or (type(value) in (list, np.ndarray) and getattr(value, "ndim", 1) == 1 and not len(value)):
            return self._missing_value()
        if self._field.encoding:
            return self._convert_array(self._decode(value))
        if type(value) is np.ndarray:
            if value.shape == (1,) and self._shape == () and value.dtype == self._dtype and self._returns_python:
                return value.item()
        elif type(value) is self._field.dtype and self._shape == ():
            return value
        elif isinstance(value, list | tuple):
            if len(value) == 1 and self._shape == ():
                return self.value(value[0])
            if self._step_converter and _has_steps(value):
                return self._join_steps([self._step_converter.value(item) for item in value])
        return self._convert_array(self._to_array(value))

    def _missing_value(self) -> Any:
        """Return the value of an absent field: the default, or else an empty value if the shape allows one."""
        if self._default is not UNSET:
            return self._default.copy() if isinstance(self._default, list | np.ndarray) else self._default
        if self._shape is None or not (None in self._shape or 0 in self._shape):
            raise SchemaError("the field is absent or empty, and the schema gives it no default")
        return self._convert_array(np.empty(0, self._dtype))

    def _to_array(self, value: Any) -> Array:
        value = tensor_to_array(value) if is_tensor(value) else value
        if isinstance(value, np.ndarray):
            return value
        items = value if isinstance(value, list | tuple) else [value]
        if self._holds_objects:
            return np.fromiter(items, object, len(items))
        if items and isinstance(items[0], bytes):
            raise SchemaError(f"expected {self._field._type_name} numbers, got bytes. Is encoding= missing?")
        return to_exact_array(items)

    def _convert_array(self, array: Array) -> Any:
        """Cast and reshape `array`, and return it as the scalar, array or list that the field specifies."""
        if self._holds_objects:
            items = np.fromiter(map(self._convert_object, array.ravel().tolist()), object, array.size)
            items = fit_shape(items.reshape(array.shape), self._shape)
            check_tolist_size(items)
            return items.tolist()
        array = fit_shape(cast_exactly(array, self._dtype, self._on_rounding), self._shape)
        if self._shape != ():
            return array
        return array.item() if self._returns_python else array[()]

    def _convert_object(self, item: Any) -> Any:
        target = self._field.dtype
        if isinstance(item, target):
            return item
        if isinstance(item, bytes) and issubclass(target, Media):
            return target(item)
        if isinstance(item, Media) and target is bytes:
            return item._file_bytes()
        try:
            if isinstance(item, bytes) and target is str:
                return item.decode()
            if isinstance(item, str) and target is bytes:
                return item.encode()
        except UnicodeError:
            raise SchemaError("the value is not UTF-8 text") from None
        raise SchemaError(f"expected {target.__name__}, got {type(item).__name__}")

    def _join_steps(self, steps: list[Any]) -> Any:
        assert self._shape
        if self._shape[0] not in (None, len(steps)):
            raise SchemaError(f"expected {self._shape[0]} steps, got {len(steps)}")
        return steps if self._holds_objects or None in self._shape[1:] else np.array(steps, self._dtype)

    def _decode(self, value: Any) -> Array:
        """Decode bytes, a list of bytes, or steps that are lists of bytes, according to the field's `encoding`."""
        parts = [value] if isinstance(value, bytes) else value
        if isinstance(parts, list) and all(isinstance(step, list) for step in parts):
            parts = [part for step in parts for part in step]
        if not isinstance(parts, list) or not all(isinstance(part, bytes) for part in parts):
            raise SchemaError(f"encoding={self._field.encoding!r} needs bytes, got {type(value).__name__}")
        if self._field.encoding == "raw":
            data = bytearray().join(parts)
            if len(data) % self._dtype.itemsize:
                raise SchemaError(f"{len(data)} bytes are not a whole number of {self._dtype.name} values")
            return np.frombuffer(data, np.uint8 if self._dtype.kind == "b" else self._stored_dtype)
        tensors = parse_tensors(_core.Spans(parts), self._max_size // len(parts)) if parts else None
        if tensors is None or tensors.offsets is not None:
            raise SchemaError("the tensors differ in dtype or shape, so they cannot form an array")
        are_steps = len(parts) > 1 or (self._shape is not None and len(self._shape) == tensors.values.ndim)
        return tensors.values if are_steps else tensors.values[0, ...]

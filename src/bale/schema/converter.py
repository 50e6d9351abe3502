"""One field's values into the type and shape that its `Field` asks for."""

import math
from collections.abc import Callable
from typing import Any, Self, cast

import numpy as np

from bale import _core
from bale.aliases import Array
from bale.errors import SchemaError
from bale.schema.field import UNSET, Field
from bale.schema.tensor_proto import parse_tensors
from bale.values.casting import array_of_numbers, cast_exactly, check_can_be_listed
from bale.values.media import Media
from bale.values.tensors import is_tensor, tensor_to_array

Shape = tuple[int | None, ...]


def fit(array: Array, shape: Shape | None) -> Array:
    """Give a flat array its shape, or check the shape of one that has it."""
    if shape is None or array.shape == shape:
        return array
    if array.ndim == len(shape) and all(want in (None, got) for want, got in zip(shape, array.shape, strict=True)):
        return array
    if array.ndim > 1:
        raise SchemaError(f"expected shape {shape}, got {array.shape}")
    step, unknown = math.prod(length for length in shape if length is not None), shape.count(None)
    if unknown > 1 and array.size:
        raise SchemaError(f"flat values cannot tell more than one varying length of {shape}")
    if not unknown and array.size != step:
        raise SchemaError(
            f"expected {'one value' if step == 1 else f'{step} values for shape {shape}'}, got {array.size}"
        )
    if array.size and (not step or array.size % step):
        raise SchemaError(f"expected a multiple of {step} values for shape {shape}, got {array.size}")
    return array.reshape([array.size // (step or 1) if length is None else length for length in shape])


class Converter:
    """`float_dtype` is what `float` means in the dataset's format. `narrowed` is told when doubles are rounded."""

    def __init__(self, field: Field, float_dtype: str, max_size: int, narrowed: Callable[[], None]) -> None:
        self._field, self._shape = field, field.shape
        self._max_size, self._narrowed = max_size, narrowed
        self._holds_objects = not field._holds_numbers
        self._gives_python = isinstance(field.dtype, type)
        self._dtype: np.dtype[Any] = np.dtype(object)
        if field._holds_numbers:
            self._dtype = np.dtype(float_dtype if field.dtype is float else field.dtype)
        self._stored_dtype = self._dtype
        self._dtype = self._dtype.newbyteorder("=") if not self._dtype.isnative else self._dtype
        self._step: Self | None = None
        if field.shape:
            self._step = cast(Self, type(self)(field._reshaped(field.shape[1:]), float_dtype, max_size, narrowed))
        self._default = field.default
        if field.default is not UNSET and field.default is not None:
            self._default = self._checked_default(field, float_dtype)

    def _checked_default(self, field: Field, float_dtype: str) -> Any:
        default, shape = field.default, field.shape
        if shape and None not in shape and not isinstance(default, list | tuple | np.ndarray):
            default = [default] * math.prod(shape)  # type: ignore[arg-type]
        plain = Converter(
            Field(field.dtype, np.shape(default) if shape is None else shape), float_dtype, 0, lambda: None
        )
        try:
            return plain.value(default)
        except SchemaError as error:
            raise ValueError(f"the default does not fit {field!r}: {error}") from None

    def value(self, value: Any) -> Any:
        if value is None or (type(value) in (list, np.ndarray) and getattr(value, "ndim", 1) == 1 and not len(value)):
            return self._missing()
        if self._field.encoding:
            return self._finish(self._decode(value))
        if type(value) is np.ndarray:
            if value.shape == (1,) and self._shape == () and value.dtype == self._dtype and self._gives_python:
                return value.item()
        elif type(value) is self._field.dtype and self._shape == ():
            return value
        elif isinstance(value, list | tuple):
            if len(value) == 1 and self._shape == ():
                return self.value(value[0])
            if self._step and any(item is None or isinstance(item, list | tuple | np.ndarray) for item in value):
                return self._join_steps([self._step.value(item) for item in value])
        return self._finish(self._array_of(value))

    def _missing(self) -> Any:
        if self._default is not UNSET:
            return self._default.copy() if isinstance(self._default, list | np.ndarray) else self._default
        if self._shape is None or not (None in self._shape or 0 in self._shape):
            raise SchemaError("the field is absent or empty, and the schema gives it no default")
        return self._finish(np.empty(0, self._dtype))

    def _array_of(self, value: Any) -> Array:
        value = tensor_to_array(value) if is_tensor(value) else value
        if isinstance(value, np.ndarray):
            return value
        items = value if isinstance(value, list | tuple) else [value]
        if self._holds_objects:
            return np.fromiter(items, object, len(items))
        if items and isinstance(items[0], bytes):
            raise SchemaError(f"expected {self._field._type_name} numbers, got bytes. Is encoding= missing?")
        return array_of_numbers(items)

    def _finish(self, array: Array) -> Any:
        if self._holds_objects:
            items = np.fromiter(map(self._object_of, array.ravel().tolist()), object, array.size)
            items = fit(items.reshape(array.shape), self._shape)
            check_can_be_listed(items)
            return items.tolist()
        array = fit(cast_exactly(array, self._dtype, self._narrowed), self._shape)
        if self._shape != ():
            return array
        return array.item() if self._gives_python else array[()]

    def _object_of(self, item: Any) -> Any:
        wanted = self._field.dtype
        if isinstance(item, wanted):
            return item
        if isinstance(item, bytes) and issubclass(wanted, Media):
            return wanted(item)
        if isinstance(item, Media) and wanted is bytes:
            return item._as_file()
        try:
            if isinstance(item, bytes) and wanted is str:
                return item.decode()
            if isinstance(item, str) and wanted is bytes:
                return item.encode()
        except UnicodeError:
            raise SchemaError("the value is not UTF-8 text") from None
        raise SchemaError(f"expected {wanted.__name__}, got {type(item).__name__}")

    def _join_steps(self, steps: list[Any]) -> Any:
        assert self._shape
        if self._shape[0] not in (None, len(steps)):
            raise SchemaError(f"expected {self._shape[0]} steps, got {len(steps)}")
        return steps if self._holds_objects or None in self._shape[1:] else np.array(steps, self._dtype)

    def _decode(self, value: Any) -> Array:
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
            raise SchemaError("the tensors differ in dtype or shape, so they make no array")
        is_steps = len(parts) > 1 or (self._shape is not None and len(self._shape) == tensors.values.ndim)
        return tensors.values if is_steps else tensors.values[0, ...]

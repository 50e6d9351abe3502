"""Lossless conversion of numbers.

NumPy silently wraps, truncates and rounds when it changes a dtype. The functions here raise `SchemaError` instead. The
one exception is rounding doubles to float32, which some formats require: it is allowed, and reported to the caller.
"""

import math
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np

from bale import _core
from bale.aliases import Array
from bale.errors import LimitError, PrecisionWarning, SchemaError
from bale.values.tensors import is_number_dtype

_MAX_EMPTY_ROWS = 1 << 20


class PrecisionLog:
    """A callback that warns once for each field whose doubles were rounded. `reason` ends the warning's text."""

    def __init__(self, reason: str) -> None:
        self._reason = reason
        self._fields: set[str] = set()

    def __call__(self, field: str) -> None:
        if field not in self._fields:
            self._fields.add(field)
            warnings.warn(f"Field {field}: doubles were rounded to float32, {self._reason}", PrecisionWarning, 3)


def needs_float64(values: Array) -> Any:
    """Return a mask of the numbers whose neighbouring integers float64 can tell apart but float32 cannot.

    Timestamps are the usual example.
    """
    magnitudes = np.abs(values.astype(np.promote_types(values.dtype, np.float64), copy=False))
    return (magnitudes > 2.0**24) & (magnitudes < 2.0**53)


def cast_exactly(
    array: Array, dtype: np.dtype[Any], on_rounding: Callable[[], None], *, large_number_advice: str | None = None
) -> Array:
    """Return `array` as `dtype`, or raise `SchemaError` if a value would change.

    Rounding floats to float32 is allowed, and calls `on_rounding`. If `large_number_advice` is given, rounding a number
    that `needs_float64` raises too, and the message ends with that advice.
    """
    if array.dtype == dtype:
        return array
    if array.dtype == np.float64 and dtype == np.float32:
        floats, is_rounded, has_large_numbers = _core.narrow_doubles(np.require(array, requirements=["C", "A"]))
        if not has_large_numbers:
            if is_rounded:
                on_rounding()
            return floats
    if not is_number_dtype(array.dtype) or (array.dtype.kind == "c" and dtype.kind != "c"):
        raise SchemaError(f"expected {dtype.name} numbers, got {array.dtype.name}")
    with np.errstate(all="ignore"):
        cast = array.astype(dtype)
        # NumPy calls int64 to float64 safe, so an integer must also get a wider type.
        if np.can_cast(array.dtype, dtype) and (array.dtype.kind not in "iu" or array.itemsize < dtype.itemsize):
            return cast
        # Comparing two dtypes of the same kind is exact.
        if array.dtype.kind == dtype.kind and dtype.kind in "iuf" and (cast == array).all():
            return cast
        changed = _changed_by_cast(array, cast)
    if not changed.any():
        return cast
    if dtype == np.float32 and array.dtype.kind == "f":
        if large_number_advice and (large := changed & needs_float64(array)).any():
            before, after = float(array[large].flat[0]), float(cast[large].flat[0])
            raise SchemaError(f"float32 would turn {before} into {after}. {large_number_advice}")
        # Of the changes that remain, only overflow is an error.
        changed &= np.isinf(cast)
        if not changed.any():
            on_rounding()
            return cast
    raise SchemaError(f"{array[changed].flat[0]} does not fit {dtype.name}")


def _changed_by_cast(array: Array, cast: Array) -> Any:
    """Return a mask of the values that differ between `array` and its `cast`. NaN counts as equal to NaN."""
    round_trip = (cast if array.dtype.kind == "c" else cast.real).astype(array.dtype)
    changed = round_trip != array
    # Casting back can undo a wrap-around or a saturation, so the values are also compared directly.
    changed |= cast.astype(np.complex128) != array.astype(np.complex128)
    changed &= (array == array) | (cast == cast)
    # As a float, the largest integer rounds up to the next power of two, which both comparisons miss.
    if cast.dtype.kind in "iu" and array.dtype.kind == "f":
        changed |= array >= float(np.iinfo(cast.dtype).max + 1)
    if array.dtype.kind in "iu" and cast.dtype.kind == "f":
        changed |= cast.astype(np.float64) >= float(np.iinfo(array.dtype).max + 1)
    return changed


def to_exact_array(values: Any) -> Array:
    """Convert nested lists of Python or NumPy numbers to an array, or raise `SchemaError` if a value would change."""
    try:
        array = np.asarray(values)
    except ValueError:
        raise SchemaError("the nested lists differ in length, so they cannot form an array") from None
    # NumPy converts integers to floats if they are mixed with floats, or if no single integer dtype holds them all.
    if array.dtype == object or (array.dtype.kind in "fc" and (np.abs(array.real) >= np.float64(2**53)).any()):
        items = list(np.asarray(values, object).flat)
        for item in items:
            if not isinstance(item, int | float | complex | np.number | np.bool_):
                raise SchemaError(f"expected numbers, got {type(item).__name__}")
        integers = [int(item) for item in items if isinstance(item, int | np.integer)]
        if array.dtype == object or len(integers) == len(items) or any(float(item) != item for item in integers):
            raise SchemaError("an integer is too large to be stored exactly in one array with the other numbers")
    if not is_number_dtype(array.dtype):
        raise SchemaError("expected numbers only")
    return array


def check_tolist_size(array: Any) -> None:
    """Raise `LimitError` if an empty array has so many rows that `tolist` would exhaust memory.

    An array of shape (2**40, 0) takes no memory, but each of its rows would become a Python list.
    """
    shape = tuple(array.shape)
    if 0 in shape and math.prod(shape[: shape.index(0)]) > _MAX_EMPTY_ROWS:
        raise LimitError(f"an empty array of shape {shape} has too many rows to convert to lists")

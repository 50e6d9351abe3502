"""Changes of dtype that keep every value."""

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
    """Warns once for each field in which doubles were rounded."""

    def __init__(self, reason: str) -> None:
        self._reason = reason
        self._fields: set[str] = set()

    def __call__(self, field: str) -> None:
        if field not in self._fields:
            self._fields.add(field)
            warnings.warn(f"field {field}: doubles were rounded to float32, {self._reason}", PrecisionWarning, 3)


def needs_double(values: Array) -> Any:
    """Where a number is so large that doubles tell neighbouring integers apart but float32 does not, as with times."""
    sizes = np.abs(values.astype(np.promote_types(values.dtype, np.float64), copy=False))
    return (sizes > 2.0**24) & (sizes < 2.0**53)


def cast_exactly(
    array: Array, dtype: np.dtype[Any], narrowed: Callable[[], None], *, advice_on_large: str | None = None
) -> Array:
    """`array` as `dtype`, or `SchemaError` if a value would change. Rounding to float32 only calls `narrowed`.

    With `advice_on_large`, rounding a number that `needs_double` is an error too, whose message ends in that advice.
    """
    if array.dtype == dtype:
        return array
    if array.dtype == np.float64 and dtype == np.float32:
        floats, is_rounded, is_large = _core.narrow_doubles(np.require(array, requirements=["C", "A"]))
        if not is_large:
            if is_rounded:
                narrowed()
            return floats
    if not is_number_dtype(array.dtype) or (array.dtype.kind == "c" and dtype.kind != "c"):
        raise SchemaError(f"expected {dtype.name} numbers, got {array.dtype.name}")
    with np.errstate(all="ignore"):
        cast = array.astype(dtype)
        if np.can_cast(array.dtype, dtype) and (array.dtype.kind not in "iu" or array.itemsize < dtype.itemsize):
            return cast
        # Within one kind, comparing them is exact.
        if array.dtype.kind == dtype.kind and dtype.kind in "iuf" and (cast == array).all():
            return cast
        returned = (cast if array.dtype.kind == "c" else cast.real).astype(array.dtype)
        # Casting back undoes a wrap-around and a saturation, so the values themselves are compared too.
        changed = ((returned != array) | (cast.astype(np.complex128) != array.astype(np.complex128))) & (
            (array == array) | (cast == cast)
        )
        if dtype.kind in "iu" and array.dtype.kind == "f":
            changed |= array >= float(np.iinfo(dtype).max + 1)
        if array.dtype.kind in "iu" and dtype.kind == "f":
            changed |= cast.astype(np.float64) >= float(np.iinfo(array.dtype).max + 1)
    if not changed.any():
        return cast
    if dtype == np.float32 and array.dtype.kind == "f":
        if advice_on_large and (large := changed & needs_double(array)).any():
            before, after = float(array[large].flat[0]), float(cast[large].flat[0])
            raise SchemaError(f"float32 would turn {before} into {after}. {advice_on_large}")
        changed &= np.isinf(cast)
        if not changed.any():
            narrowed()
            return cast
    raise SchemaError(f"{array[changed].flat[0]} does not fit {dtype.name}")


def array_of_numbers(values: Any) -> Array:
    """Python or NumPy numbers, in lists nested to any depth, as an array that holds each exactly."""
    try:
        array = np.asarray(values)
    except ValueError:
        raise SchemaError("the nested lists differ in length, so they make no array") from None
    # NumPy makes floats of integers that stand beside floats, or that no one integer type holds.
    if array.dtype == object or (array.dtype.kind in "fc" and (np.abs(array.real) >= np.float64(2**53)).any()):
        items = list(np.asarray(values, object).flat)
        for item in items:
            if not isinstance(item, int | float | complex | np.number | np.bool_):
                raise SchemaError(f"expected numbers, got {type(item).__name__}")
        integers = [int(item) for item in items if isinstance(item, int | np.integer)]
        if array.dtype == object or len(integers) == len(items) or any(float(item) != item for item in integers):
            raise SchemaError("an integer is too large to be held exactly among the other numbers")
    if not is_number_dtype(array.dtype):
        raise SchemaError("expected numbers only")
    return array


def check_can_be_listed(array: Any) -> None:
    """An empty array takes no room whatever its shape, but its rows do once they are Python's lists."""
    shape = tuple(array.shape)
    if 0 in shape and math.prod(shape[: shape.index(0)]) > _MAX_EMPTY_ROWS:
        raise LimitError(f"an empty array of shape {shape} has too many rows to write them out")

"""Compares flat arrays of numbers, and single values of other types."""

import contextlib
import datetime
import decimal
import pickle
import uuid
from typing import Any

import numpy as np

from bale import _core
from bale.aliases import Array, Int64s
from bale.values.numbers import needs_float64
from bale.values.tensors import is_number_dtype
from bale.values.times import iso_text

_TIMES = datetime.date | datetime.time | datetime.timedelta | np.datetime64 | np.timedelta64


def are_identical(a: Array | None, b: Array | None) -> bool:
    """Whether the arrays are equal bit for bit, which is the usual case and the quickest to check."""
    if a is None or b is None:
        return a is b
    if a.shape != b.shape or a.dtype != b.dtype or a.dtype.kind in "OT":
        return False
    if a.nbytes < 1 << 16:
        return a.tobytes() == b.tobytes()
    start, end = np.zeros(1, np.int64), np.array([a.nbytes])
    first, second = (_core.Spans.over(values.ravel().view(np.uint8), start, end) for values in (a, b))
    return not len(first.unequal_rows(second))


def kind_of(values: Array) -> str:
    """Return NumPy's kind letter, but with "i" for all integers and "f" for all floats."""
    kind = values.dtype.kind
    if kind in "uO":
        return "i"
    return "f" if kind == "V" and is_number_dtype(values.dtype) else kind


def _to_native_dtype(values: Array) -> Array:
    """Convert extension floats, such as bfloat16, to float32."""
    return values.astype(np.float32) if values.dtype.kind == "V" and is_number_dtype(values.dtype) else values


def _has_huge_integers(values: Array) -> bool:
    """Whether the array has integers that a float64 would round."""
    return kind_of(values) == "i" and values.itemsize > 4 and max(int(values.max()), -int(values.min())) > 2**53


def unequal_numbers(a: Array, b: Array) -> Int64s:
    """Return the indices at which the numbers differ. NaN equals NaN."""
    a, b = _to_native_dtype(a), _to_native_dtype(b)
    if a.dtype != b.dtype and (_has_huge_integers(a) or _has_huge_integers(b)):
        a, b = a.astype(object), b.astype(object)
    rows = np.flatnonzero(a != b)
    return rows.compress((a[rows] == a[rows]) | (b[rows] == b[rows]))


def are_rounded(a: Array, b: Array) -> Any:
    """Return a mask of where one number is the other rounded to float32.

    Numbers so large that the rounding could make different integers equal do not count.
    """
    a, b = _to_native_dtype(a), _to_native_dtype(b)
    with np.errstate(over="ignore"):
        is_a_rounded = (a.astype(np.float32) == b) & np.isfinite(b) & ~needs_float64(a)
        is_b_rounded = (b.astype(np.float32) == a) & np.isfinite(a) & ~needs_float64(b)
    return is_a_rounded | is_b_rounded


def are_within(a: Array, b: Array, tolerance: float) -> Any:
    dtype: type = complex if "c" in (kind_of(a), kind_of(b)) else float
    if kind_of(a) == kind_of(b) == "i" and (_has_huge_integers(a) or _has_huge_integers(b)):
        dtype = object
    with np.errstate(all="ignore"):
        return abs(a.astype(dtype) - b.astype(dtype)) <= tolerance


def are_equal(a: Any, b: Any) -> bool:
    with contextlib.suppress(ValueError, ArithmeticError):  # Values that contain arrays cannot be compared with ==.
        if type(a) is type(b) and a == b:
            return True
    return pickle.dumps(a) == pickle.dumps(b)


def is_stored_as_text(value: Any) -> bool:
    return isinstance(value, _TIMES | decimal.Decimal | uuid.UUID)


def forms_of(value: Any) -> set[Any]:
    """Return the forms in which a time, a decimal or a UUID may be stored. Values that share a form are equal."""
    if isinstance(value, str | bytes):
        return {value.decode(errors="replace") if isinstance(value, bytes) else value}
    if not isinstance(value, _TIMES):
        return {str(value)} if is_stored_as_text(value) else set()
    text = str(iso_text(value))
    forms: set[Any] = {text, f"{text}Z"}
    if isinstance(value, datetime.datetime) and value.tzinfo:
        value = value.astimezone(datetime.UTC).replace(tzinfo=None)
    if isinstance(value, datetime.date | np.datetime64):
        forms.add((np.datetime_as_string(np.datetime64(value), "auto").item(),))
    return forms

"""Which rows of two flat columns hold different values."""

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
    """Bit for bit, which is the usual case and the quickest to tell."""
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
    """NumPy's letter, with "i" for all integers and "f" for all floats."""
    kind = values.dtype.kind
    return "i" if kind in "uO" else "f" if kind == "V" and is_number_dtype(values.dtype) else kind


def _computable(values: Array) -> Array:
    return values.astype(np.float32) if values.dtype.kind == "V" and is_number_dtype(values.dtype) else values


def _is_huge(values: Array) -> bool:
    """Whether it has integers that a double would round."""
    return kind_of(values) == "i" and values.itemsize > 4 and max(int(values.max()), -int(values.min())) > 2**53


def unequal_numbers(a: Array, b: Array) -> Int64s:
    """NaN equals NaN."""
    a, b = _computable(a), _computable(b)
    if a.dtype != b.dtype and (_is_huge(a) or _is_huge(b)):
        a, b = a.astype(object), b.astype(object)
    rows = np.flatnonzero(a != b)
    return rows.compress((a[rows] == a[rows]) | (b[rows] == b[rows]))


def are_rounded(a: Array, b: Array) -> Any:
    """Where one is the other as a float32, and not so large that the rounding makes different integers equal."""
    a, b = _computable(a), _computable(b)
    with np.errstate(over="ignore"):
        is_a_rounded = (a.astype(np.float32) == b) & np.isfinite(b) & ~needs_float64(a)
        is_b_rounded = (b.astype(np.float32) == a) & np.isfinite(a) & ~needs_float64(b)
    return is_a_rounded | is_b_rounded


def are_within(a: Array, b: Array, tolerance: float) -> Any:
    is_exact = kind_of(a) == kind_of(b) == "i" and (_is_huge(a) or _is_huge(b))
    dtype = object if is_exact else complex if "c" in (kind_of(a), kind_of(b)) else float
    with np.errstate(all="ignore"):
        return abs(a.astype(dtype) - b.astype(dtype)) <= tolerance


def are_equal(a: Any, b: Any) -> bool:
    with contextlib.suppress(ValueError, ArithmeticError):  # Arrays inside have no one truth.
        if type(a) is type(b) and a == b:
            return True
    return pickle.dumps(a) == pickle.dumps(b)


def is_stored_as_text(value: Any) -> bool:
    return isinstance(value, _TIMES | decimal.Decimal | uuid.UUID)


def forms_of(value: Any) -> set[Any]:
    """What a time, a decimal or a UUID may have become. Two values that share a form are the same."""
    if isinstance(value, str | bytes):
        return {value.decode(errors="replace") if isinstance(value, bytes) else value}
    if not isinstance(value, _TIMES):
        return {str(value)} if is_stored_as_text(value) else set()
    forms: set[Any] = {text := str(iso_text(value)), f"{text}Z"}
    if isinstance(value, datetime.datetime) and value.tzinfo:
        value = value.astimezone(datetime.UTC).replace(tzinfo=None)
    if isinstance(value, datetime.date | np.datetime64):
        forms.add((np.datetime_as_string(np.datetime64(value), "auto").item(),))
    return forms

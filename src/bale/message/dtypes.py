"""The numeric codes of dtypes in messages. They are part of the stored format, so a code must never change."""

import functools
from typing import Any

import numpy as np

from bale.errors import CorruptError, SchemaError
from bale.values.tensors import dtype_from_name

_NUMPY_NAMES = "bool int8 int16 int32 int64 uint8 uint16 uint32 uint64 float16 float32 float64 complex64 complex128"
_ML_DTYPES_NAMES = (
    "bfloat16 float8_e4m3fn float8_e5m2 float8_e4m3fnuz float8_e5m2fnuz float8_e8m0fnu float8_e4m3 float8_e3m4 "
    "float8_e4m3b11fnuz"
)
_NAMES = dict(enumerate(_NUMPY_NAMES.split())) | dict(enumerate(_ML_DTYPES_NAMES.split(), 32))
_CODES = {name: code for code, name in _NAMES.items()}
# These dtypes have a parameter: the length of a string, or the unit and the step of a time.
BYTES_CODE, TEXT_CODE, _DATETIME_CODE, _TIMEDELTA_CODE = 64, 65, 66, 67
_KINDS = {BYTES_CODE: "S", TEXT_CODE: "U", _DATETIME_CODE: "M", _TIMEDELTA_CODE: "m"}
_TIME_UNITS = ("generic", "Y", "M", "W", "D", "h", "m", "s", "ms", "us", "ns", "ps", "fs", "as")


def code_of(dtype: np.dtype[Any]) -> tuple[int, int, bool]:
    """Return the dtype's code, its parameter, and whether it is big-endian. Raises `SchemaError` if it has no code."""
    is_big_endian = dtype.byteorder == ">"
    if dtype.name in _CODES and dtype.names is None:
        return _CODES[dtype.name], 0, is_big_endian
    if dtype.kind in "SU" and 0 < dtype.itemsize < 2**28:
        if dtype.kind == "S":
            return BYTES_CODE, dtype.itemsize, False
        return TEXT_CODE, dtype.itemsize // 4, is_big_endian
    if dtype.kind in "Mm":
        unit, step = np.datetime_data(dtype)
        code = _DATETIME_CODE if dtype.kind == "M" else _TIMEDELTA_CODE
        return code, 16 * step + _TIME_UNITS.index(unit), is_big_endian
    advice = "Use a dict of arrays" if dtype.names else "Use a list or another dtype"
    raise SchemaError(f"an array of dtype {dtype} cannot be stored. {advice}, or pass allow_pickle=True")


def has_code(dtype: np.dtype[Any]) -> bool:
    try:
        code_of(dtype)
    except SchemaError:
        return False
    return True


@functools.lru_cache(256)
def dtype_of(code: int, parameter: int, is_big_endian: bool) -> np.dtype[Any]:
    """Return the dtype that `code_of` described. Raises `CorruptError` if the description is invalid."""
    try:
        if code in _NAMES:
            dtype = dtype_from_name(_NAMES[code])
        elif code < _DATETIME_CODE:
            dtype = np.dtype(f"{_KINDS[code]}{parameter}")
        else:
            step, unit = divmod(parameter, 16)
            if not 0 < step < 2**31:
                raise ValueError
            dtype = np.dtype(f"{_KINDS[code]}8[{step}{_TIME_UNITS[unit]}]" if unit else f"{_KINDS[code]}8")
        return dtype.newbyteorder(">") if is_big_endian else dtype
    except (KeyError, IndexError, TypeError, ValueError):
        raise CorruptError("an array has an invalid dtype") from None

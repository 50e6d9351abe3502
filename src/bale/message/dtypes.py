"""Dtype codes. They are part of the stored format, so the tables only ever grow."""

import functools
from typing import Any

import numpy as np

from bale.errors import CorruptError, SchemaError
from bale.values.tensors import dtype_named

_PLAIN = "bool int8 int16 int32 int64 uint8 uint16 uint32 uint64 float16 float32 float64 complex64 complex128"
_EXTENDED = (
    "bfloat16 float8_e4m3fn float8_e5m2 float8_e4m3fnuz float8_e5m2fnuz float8_e8m0fnu float8_e4m3 float8_e3m4 "
    "float8_e4m3b11fnuz"
)
_NAMES = dict(enumerate(_PLAIN.split())) | dict(enumerate(_EXTENDED.split(), 32))
_CODES = {name: code for code, name in _NAMES.items()}
_KINDS = {64: "S", 65: "U", 66: "M", 67: "m"}
_UNITS = ("generic", "Y", "M", "W", "D", "h", "m", "s", "ms", "us", "ns", "ps", "fs", "as")


def code_of(dtype: np.dtype[Any]) -> tuple[int, int, bool]:
    """The code, its parameter, and whether the data is big-endian."""
    is_big_endian = dtype.byteorder == ">"
    if dtype.name in _CODES and dtype.names is None:
        return _CODES[dtype.name], 0, is_big_endian
    if dtype.kind in "SU" and 0 < dtype.itemsize < 2**28:
        return (64, dtype.itemsize, False) if dtype.kind == "S" else (65, dtype.itemsize // 4, is_big_endian)
    if dtype.kind in "Mm":
        unit, step = np.datetime_data(dtype)
        return (66 if dtype.kind == "M" else 67), 16 * step + _UNITS.index(unit), is_big_endian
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
    try:
        if code in _NAMES:
            dtype = dtype_named(_NAMES[code])
        elif code < 66:
            dtype = np.dtype(f"{_KINDS[code]}{parameter}")
        else:
            step, unit = divmod(parameter, 16)
            if not 0 < step < 2**31:
                raise ValueError
            dtype = np.dtype(f"{_KINDS[code]}8[{step}{_UNITS[unit]}]" if unit else f"{_KINDS[code]}8")
        return dtype.newbyteorder(">") if is_big_endian else dtype
    except (KeyError, IndexError, TypeError, ValueError):
        raise CorruptError("an array has an impossible dtype") from None

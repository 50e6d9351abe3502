"""Stand-ins for the globals in pickles of NumPy 1 and 2. Arrays are built from a validated dtype, shape and bytes."""

import functools
import math
import re
from typing import Any

import numpy as np

from bale.aliases import Array
from bale.errors import UnsafeError
from bale.message.unpickle.reader import Rebuild, StandIn, arguments_only, unsafe_global_error
from bale.values.tensors import EXTENDED_DTYPES, dtype_from_name

# Booleans, numbers, fixed-length strings and times, with an optional byte order.
_PLAIN_DTYPE = r"[<>|=]?(b1|[iu][1248]|f[248]|c8|c16|[SU][0-9]{1,8}|[Mm]8(\[([1-9][0-9]{0,8})?[a-zA-Z]{1,2}\])?)"


@functools.lru_cache(256)
def parse_plain_dtype(text: str) -> np.dtype[Any]:
    """Parse a dtype string such as `<f4`. Raises `UnsafeError` for dtypes of objects or structured records."""
    if not re.fullmatch(_PLAIN_DTYPE, text):
        advice = "If it is in a pickle that you trust, pass allow_pickle=True"
        raise UnsafeError(
            f"an array of dtype {text!r:.40} holds objects or records, which are not plain data. {advice}"
        )
    return np.dtype(text)


def array_from_bytes(data: Any, dtype: np.dtype[Any], shape: Any, order: str = "C") -> Array:
    """Copy `data` into a new writable array. The arguments come from a pickle, so they are all validated."""
    if not isinstance(data, bytes | bytearray | memoryview) or not isinstance(dtype, np.dtype) or len(shape) > 32:
        raise ValueError("an array lacks its bytes or its dtype")
    has_valid_lengths = all(type(length) is int and length >= 0 for length in shape)
    if not has_valid_lengths or math.prod(shape) * dtype.itemsize != len(data):
        raise ValueError("an array's shape does not match its bytes")
    return np.frombuffer(bytearray(data), dtype).reshape(shape, order=order)  # type: ignore[call-overload,no-any-return]


def _rebuild_dtype(arguments: tuple[Any, ...], state: Any, elements: Any, pairs: Any, is_new: bool) -> np.dtype[Any]:
    name = arguments[0]
    if isinstance(name, StandIn) and name.name.startswith("ml_dtypes."):
        return dtype_from_name(name.name.removeprefix("ml_dtypes."))
    if state is None:
        return parse_plain_dtype(name)
    # In a dtype's state, item 1 is the byte order and item 8 holds a time's unit.
    if name in ("M8", "m8"):
        unit, step = state[8][1][:2]
        name += "" if unit == b"generic" else f"[{step:d}{unit.decode()}]"
    return parse_plain_dtype(state[1] + name)


def _reconstruct(arguments: tuple[Any, ...], state: Any, elements: Any, pairs: Any, is_new: bool) -> Array:
    shape, dtype, is_fortran, data = state[-4:]
    return array_from_bytes(data, dtype, shape, "F" if is_fortran else "C")


def _construct_array(shape: Any, dtype: Any, data: Any) -> Array:
    if isinstance(dtype, StandIn):
        dtype = _rebuild_dtype((dtype,), None, None, None, False)
    return array_from_bytes(data, parse_plain_dtype(dtype) if isinstance(dtype, str) else dtype, shape)


def _get_scalar(array: Array, index: Any) -> Any:
    """Stand in for `array[()]`, which is how bale pickles a NumPy scalar. Any other indexing is rejected."""
    if type(array) is not np.ndarray or array.ndim or index != ():
        raise unsafe_global_error("operator.getitem")
    return array[()]


def _from_buffer(data: Any, dtype: Any, shape: Any, order: str, axes: Any = None) -> Array:
    if order == "K" and axes is not None:
        return array_from_bytes(data, dtype, shape).transpose(axes)
    return array_from_bytes(data, dtype, shape, order)


def _rebuild_scalar(dtype: Any, data: bytes) -> Any:
    if isinstance(dtype, np.dtype) and dtype.itemsize == 0:  # An empty string.
        return dtype.type()
    return array_from_bytes(data, dtype, ())[()]


NUMPY_STAND_INS: dict[str, Rebuild | None] = {
    "operator.getitem": arguments_only(_get_scalar),
    "numpy.dtype": _rebuild_dtype,
    "numpy.ndarray": arguments_only(_construct_array),
    **{f"ml_dtypes.{name}": None for name in EXTENDED_DTYPES},
    **{
        f"numpy.{core}.{name}": rebuild
        for core in ("core", "_core")
        for name, rebuild in {
            "multiarray._reconstruct": _reconstruct,
            "multiarray.scalar": arguments_only(_rebuild_scalar),
            "numeric._frombuffer": arguments_only(_from_buffer),
        }.items()
    },
}

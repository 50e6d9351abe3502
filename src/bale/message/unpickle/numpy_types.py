"""Stand-ins for the pickles of NumPy 1 and 2. Arrays are made from a checked dtype, shape and bytes."""

import functools
import math
import re
from typing import Any

import numpy as np

from bale.aliases import Array
from bale.errors import UnsafeError
from bale.message.unpickle.reader import Rebuild, StandIn, of_arguments, refusal
from bale.values.tensors import EXTENDED_DTYPES, dtype_named


@functools.lru_cache(256)
def dtype_of_text(text: str) -> np.dtype[Any]:
    """The dtype that a string such as `<f4` names, if its items are plain bytes."""
    if not re.fullmatch(
        r"[<>|=]?(b1|[iu][1248]|f[248]|c8|c16|[SU][0-9]{1,8}|[Mm]8(\[([1-9][0-9]{0,8})?[a-zA-Z]{1,2}\])?)", text
    ):
        advice = "If it is in a pickle that you trust, pass allow_pickle=True"
        raise UnsafeError(
            f"an array of dtype {text!r:.40} holds objects or records, which are not plain data. {advice}"
        )
    return np.dtype(text)


def array_of_bytes(data: Any, dtype: np.dtype[Any], shape: Any, order: str = "C") -> Array:
    """A new writable array."""
    if not isinstance(data, bytes | bytearray | memoryview) or not isinstance(dtype, np.dtype) or len(shape) > 32:
        raise ValueError("an array lacks its bytes or its dtype")
    if any(type(length) is not int or length < 0 for length in shape) or math.prod(shape) * dtype.itemsize != len(data):
        raise ValueError("an array's shape does not match its bytes")
    return np.frombuffer(bytearray(data), dtype).reshape(shape, order=order)  # type: ignore[call-overload,no-any-return]


def _dtype(arguments: tuple[Any, ...], state: Any, elements: Any, pairs: Any, is_new: bool) -> np.dtype[Any]:
    name = arguments[0]
    if isinstance(name, StandIn) and name.name.startswith("ml_dtypes."):
        return dtype_named(name.name.removeprefix("ml_dtypes."))
    if state is None:
        return dtype_of_text(name)
    if name in ("M8", "m8"):
        unit, step = state[8][1][:2]
        name += "" if unit == b"generic" else f"[{step:d}{unit.decode()}]"
    return dtype_of_text(state[1] + name)


def reconstruct(arguments: tuple[Any, ...], state: Any, elements: Any, pairs: Any, is_new: bool) -> Array:
    shape, dtype, is_fortran, data = state[-4:]
    return array_of_bytes(data, dtype, shape, "F" if is_fortran else "C")


def _construct(shape: Any, dtype: Any, data: Any) -> Array:
    if isinstance(dtype, StandIn):
        dtype = _dtype((dtype,), None, None, None, False)
    return array_of_bytes(data, dtype_of_text(dtype) if isinstance(dtype, str) else dtype, shape)


def _only_item(array: Array, index: Any) -> Any:
    if type(array) is not np.ndarray or array.ndim or index != ():
        raise refusal("operator.getitem")
    return array[()]


def _from_buffer(data: Any, dtype: Any, shape: Any, order: str, axes: Any = None) -> Array:
    if order == "K" and axes is not None:
        return array_of_bytes(data, dtype, shape).transpose(axes)
    return array_of_bytes(data, dtype, shape, order)


def _scalar(dtype: Any, data: bytes) -> Any:
    return dtype.type() if isinstance(dtype, np.dtype) and dtype.itemsize == 0 else array_of_bytes(data, dtype, ())[()]


NUMPY: dict[str, Rebuild | None] = {
    "operator.getitem": of_arguments(_only_item),
    "numpy.dtype": _dtype,
    "numpy.ndarray": of_arguments(_construct),
    **{f"ml_dtypes.{name}": None for name in EXTENDED_DTYPES},
    **{
        f"numpy.{core}.{name}": rebuild
        for core in ("core", "_core")
        for name, rebuild in {
            "multiarray._reconstruct": reconstruct,
            "multiarray.scalar": of_arguments(_scalar),
            "numeric._frombuffer": of_arguments(_from_buffer),
        }.items()
    },
}

"""Pickles of plain data, for formats whose own libraries expect them.

Python's pickler is not used: its bytes depend on which objects are shared, NumPy 2's pickles fail in NumPy 1, and it
can name only what is installed.
"""

import pickle
from typing import Any, NamedTuple

import numpy as np

from bale import _core
from bale.errors import BaleError, SchemaError
from bale.message.unpickle.numpy_types import dtype_of_text
from bale.values.image import Image
from bale.values.registered import plain_equivalent
from bale.values.tensors import EXTENDED_DTYPES, is_tensor, tensor_to_array


class Call(NamedTuple):
    """A call of `module.name` that the pickle's reader will make. With no `arguments`, just the function itself."""

    module: str
    name: str
    arguments: tuple[Any, ...] | None


def pickle_of(value: Any, allow_pickle: bool = False, *, is_whole: bool = True) -> bytes:
    """Only with `allow_pickle` may it hold any object. Unless it `is_whole`, it just leaves `value` on the stack."""
    return _core.emit_pickle(value, Call, _reduced_or_pickled if allow_pickle else _reduced, is_whole)


def _reduced(value: Any) -> tuple[Any, bool]:
    if (equivalent := _as_call(value) or plain_equivalent(value)) is not None:
        return equivalent, False
    raise SchemaError(
        f"a value of type {type(value).__name__} cannot be held here. Write a .bale file, or pass allow_pickle=True"
    )


def _reduced_or_pickled(value: Any) -> tuple[Any, bool]:
    if (equivalent := _as_call(value) or plain_equivalent(value)) is not None:
        return equivalent, False
    # This protocol numbers its memo explicitly, so its opcodes stay right inside another pickle.
    return pickle.dumps(value, 3)[2:-1], True


def _as_call(value: Any) -> Call | None:
    kind = type(value)
    if kind is bytearray:
        return Call("builtins", "bytearray", (bytes(value),))
    if kind is complex:
        return Call("builtins", "complex", (value.real, value.imag))
    if kind is Image:
        return Call("PIL.Image", "open", (Call("io", "BytesIO", (value._as_file(),)),))
    if is_tensor(value) and "sparse" not in str(value.layout):
        array = tensor_to_array(value)
        if array.dtype.name not in EXTENDED_DTYPES:
            return Call("torch", "from_numpy", (array,))
        bits = Call("torch", "from_numpy", (array.view(f"i{array.itemsize}"),))
        return Call("torch", "Tensor.view", (bits, Call("torch", array.dtype.name, None)))
    if isinstance(value, np.generic):
        return Call("operator", "getitem", (np.array(value), ()))
    if kind is not np.ndarray:
        return None
    dtype: Any = Call("ml_dtypes", value.dtype.name, None)
    if value.dtype.name not in EXTENDED_DTYPES:
        try:
            dtype = dtype_of_text(value.dtype.str).str
        except BaleError:
            return None
    return Call("numpy", "ndarray", (value.shape, dtype, bytearray(value.tobytes())))

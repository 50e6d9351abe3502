"""Writing pickles of plain data, for formats whose own libraries expect pickles.

Python's pickler is not used, for three reasons: its output depends on which objects are shared, its pickles of NumPy 2
arrays fail to load in NumPy 1, and it can refer only to libraries that are installed.
"""

import pickle
from typing import Any, NamedTuple

import numpy as np

from bale import _core
from bale.errors import BaleError, SchemaError
from bale.message.unpickle.numpy_types import parse_plain_dtype
from bale.values.custom_types import plain_equivalent
from bale.values.image import Image
from bale.values.tensors import EXTENDED_DTYPES, is_tensor, tensor_to_array


class Call(NamedTuple):
    """A call of `module.name` that happens when the pickle is loaded. With `arguments=None`, the global itself."""

    module: str
    name: str
    arguments: tuple[Any, ...] | None


def emit_pickle(value: Any, allow_pickle: bool = False, *, is_whole: bool = True) -> bytes:
    """Return a pickle of `value`. Objects that are not plain data raise `SchemaError`, unless `allow_pickle`.

    With `is_whole=False`, the result is a fragment for use inside another pickle, which only pushes `value` onto the
    stack.
    """
    return _core.emit_pickle(value, Call, lambda item: _reduce(item, allow_pickle), is_whole)


def _reduce(value: Any, allow_pickle: bool) -> tuple[Any, bool]:
    """Return `(replacement value, False)` or `(opcodes, True)` for a value that the core cannot pickle itself."""
    equivalent = _as_call(value) or plain_equivalent(value)
    if equivalent is not None:
        return equivalent, False
    if allow_pickle:
        # Protocol 3 numbers its memo entries explicitly, so its opcodes stay valid inside another pickle. The slice
        # removes the PROTO and STOP opcodes.
        return pickle.dumps(value, 3)[2:-1], True
    raise SchemaError(
        f"a value of type {type(value).__name__} cannot be stored in this format. "
        "Write a .bale file, or pass allow_pickle=True"
    )


def _as_call(value: Any) -> Call | None:
    """Return a call that rebuilds `value` when the pickle is loaded, or None if bale knows of none."""
    cls = type(value)
    if cls is bytearray:
        return Call("builtins", "bytearray", (bytes(value),))
    if cls is complex:
        return Call("builtins", "complex", (value.real, value.imag))
    if cls is Image:
        return Call("PIL.Image", "open", (Call("io", "BytesIO", (value._file_bytes(),)),))
    if is_tensor(value) and "sparse" not in str(value.layout):
        array = tensor_to_array(value)
        if array.dtype.name not in EXTENDED_DTYPES:
            return Call("torch", "from_numpy", (array,))
        bits = Call("torch", "from_numpy", (array.view(f"i{array.itemsize}"),))
        return Call("torch", "Tensor.view", (bits, Call("torch", array.dtype.name, None)))
    if isinstance(value, np.generic):
        return Call("operator", "getitem", (np.array(value), ()))
    if cls is not np.ndarray:
        return None
    dtype: Any = Call("ml_dtypes", value.dtype.name, None)
    if value.dtype.name not in EXTENDED_DTYPES:
        try:
            dtype = parse_plain_dtype(value.dtype.str).str
        except BaleError:
            return None
    return Call("numpy", "ndarray", (value.shape, dtype, bytearray(value.tobytes())))

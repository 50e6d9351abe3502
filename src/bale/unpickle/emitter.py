"""Pickles of plain data, for formats whose own libraries expect them.

Python's pickler is not used: its bytes depend on which objects are shared, NumPy 2's pickles fail in NumPy 1, and it
can name only what is installed.
"""

import pickle
import struct
from typing import Any, NamedTuple

import numpy as np

from bale.aliases import MAX_DEPTH
from bale.errors import BaleError, LimitError, SchemaError
from bale.unpickle.numpy_types import dtype_of_text
from bale.values.image import Image
from bale.values.registered import plain_equivalent
from bale.values.tensors import EXTENDED_DTYPES, is_tensor, tensor_to_array

_BRACKETS: dict[type, tuple[bytes, bytes]] = {
    dict: (b"}(", b"u"),
    list: (b"](", b"e"),
    tuple: (b"(", b"t"),
    set: (b"\x8f(", b"\x90"),
    frozenset: (b"(", b"\x91"),
}


class Call(NamedTuple):
    """A call of `module.name` that the pickle's reader will make. With no `arguments`, just the function itself."""

    module: str
    name: str
    arguments: tuple[Any, ...] | None


def pickle_of(value: Any, allow_pickle: bool = False) -> bytes:
    return b"\x80\x04" + opcodes_of(value, allow_pickle) + b"."


def opcodes_of(value: Any, allow_pickle: bool = False, depth: int = 0) -> bytes:
    """Opcodes that leave `value` on the stack. Only with `allow_pickle` may it hold arbitrary objects."""
    kind = type(value)
    if value is None or kind is bool:
        return b"N" if value is None else b"\x88" if value else b"\x89"
    if kind is str:
        return _sized(b"X", b"\x8d", value.encode("utf-8", "surrogatepass"))
    if kind is bytes:
        return _sized(b"B", b"\x8e", value)
    if kind is float:
        return b"G" + struct.pack(">d", value)
    if kind is int:
        is_small = -(2**31) <= value < 2**31
        digits = value.to_bytes(4 if is_small else value.bit_length() // 8 + 1, "little", signed=True)
        return b"J" + digits if is_small else _sized(b"\x8b", b"", digits)
    if kind is Call:
        callee = f"c{value.module}\n{value.name}\n".encode()
        if value.arguments is None:
            return callee
        return b"".join(
            [callee, b"(", *(opcodes_of(argument, allow_pickle, depth) for argument in value.arguments), b"tR"]
        )
    if kind in _BRACKETS:
        return _container(value, allow_pickle, depth + 1)
    if (equivalent := _as_call(value) or plain_equivalent(value)) is not None:
        return opcodes_of(equivalent, allow_pickle, depth)
    if allow_pickle:
        # This protocol numbers its memo explicitly, so its opcodes stay right inside another pickle.
        return pickle.dumps(value, 3)[2:-1]
    raise SchemaError(
        f"a value of type {kind.__name__} cannot be held here. Write a .bale file, or pass allow_pickle=True"
    )


def _sized(opcode: bytes, long_opcode: bytes, data: bytes) -> bytes:
    return (
        opcode + struct.pack("<I", len(data)) if len(data) < 2**32 else long_opcode + struct.pack("<Q", len(data))
    ) + data


def _container(value: Any, allow_pickle: bool, depth: int) -> bytes:
    if depth > MAX_DEPTH:
        raise LimitError(f"the value nests more than {MAX_DEPTH} levels deep, or contains itself")
    parts = []
    for name, item in value.items() if type(value) is dict else enumerate(value):
        try:
            key = opcodes_of(name, allow_pickle, depth) if type(value) is dict else b""
            parts.append(key + opcodes_of(item, allow_pickle, depth))
        except SchemaError as error:
            raise error._within(name) from None
    opening, closing = _BRACKETS[type(value)]
    return b"".join([opening, *(sorted(parts) if isinstance(value, set | frozenset) else parts), closing])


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

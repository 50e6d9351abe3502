"""The byte layout of DAM messages, as written by NVFlare 2.9 and its C++ XGBoost plugins.

Every number is 8 bytes and little-endian. A message is an 8-byte signature, its total size and a data set id, followed
by entries. An entry is a type, a count, a payload, and zeros that pad it to a multiple of 8 bytes. The payload of a
buffer array is each buffer's length and then the buffers. There is no checksum.
"""

import struct
from typing import Any

import numpy as np

from bale import _core
from bale.aliases import Array, Buffer
from bale.errors import CorruptError, FormatError, SchemaError
from bale.values.numbers import cast_exactly, to_exact_array
from bale.values.tensors import is_tensor, tensor_to_array

SIGNATURE, LOCAL_SIGNATURE = b"NVDADAM1", b"NVDADAML"
HEADER = struct.Struct("<8sqq")
BUFFER, INT_ARRAY, FLOAT_ARRAY, BUFFER_ARRAY = 4, 257, 258, 259
TYPE_NAMES = {BUFFER: "buffer", INT_ARRAY: "int array", FLOAT_ARRAY: "float array", BUFFER_ARRAY: "buffer array"}

_ENTRY = struct.Struct("<qq")


def entry_type(message: memoryview, position: int) -> int:
    """Return the type of the entry that starts at `position`."""
    if len(message) - position < _ENTRY.size:
        raise CorruptError("the DAM message ends where an entry should begin", offset=position)
    return int.from_bytes(message[position : position + 8], "little", signed=True)


def read_entry(message: memoryview, position: int) -> tuple[Any, int]:
    """Return the value of the entry at `position`, and the position of the next entry. The value is not a copy."""
    kind, count = entry_type(message, position), _ENTRY.unpack_from(message, position)[1]
    if kind not in TYPE_NAMES:
        raise FormatError(f"a DAM entry has the unknown type {kind}")
    rest = message[position + _ENTRY.size :]
    size = count if kind == BUFFER else 8 * count
    if not 0 <= size <= len(rest):
        raise CorruptError(f"a DAM {TYPE_NAMES[kind]} claims {count} items, which is more than its message contains")
    value: Any = rest[:size] if kind == BUFFER else np.frombuffer(rest[:size], "<f8" if kind == FLOAT_ARRAY else "<i8")
    if kind == BUFFER_ARRAY:
        lengths, value = value.tolist(), []
        for length in lengths:
            if not 0 <= length <= len(rest) - size:
                raise CorruptError("a buffer in a DAM buffer array extends past the end of its message")
            value.append(rest[size : size + length])
            size += length
    return value, position + _ENTRY.size + size + -size % 8


def to_number_array(values: Any, dtype: type) -> Array:
    """Return a flat sequence of numbers as an int64 or float64 array. The result may be `values` itself."""
    array = (_core.array_of_ints if dtype is np.int64 else _core.array_of_floats)(values)
    if array is not None:
        return array
    array = tensor_to_array(values) if is_tensor(values) else values
    array = array if isinstance(array, np.ndarray) else to_exact_array(list(values))
    if array.ndim != 1 or hasattr(array, "mask"):
        raise SchemaError(f"DAM holds only flat, unmasked arrays, not one of shape {array.shape}. Flatten it first")
    if dtype is np.int64 and array.dtype.kind == "f" and array.size:
        raise SchemaError("a DAM int array cannot hold floats")
    return np.ascontiguousarray(cast_exactly(array, np.dtype(dtype), lambda: None))


def array_entry(array: Array) -> list[Buffer]:
    return [_ENTRY.pack(FLOAT_ARRAY if array.dtype.kind == "f" else INT_ARRAY, len(array)), array.view(np.uint8)]


def buffer_entry(data: bytes) -> list[Buffer]:
    return [_ENTRY.pack(BUFFER, len(data)), data, bytes(-len(data) % 8)]


def buffer_array_entry(buffers: list[bytes]) -> list[Buffer]:
    lengths = np.array([len(buffer) for buffer in buffers], "<i8")
    return [_ENTRY.pack(BUFFER_ARRAY, len(buffers)), lengths.tobytes(), *buffers, bytes(-int(lengths.sum()) % 8)]


def join_message(data_set_id: Any, is_local: bool, parts: list[Buffer]) -> bytes:
    """Return a complete message: the header followed by `parts`, which the `*_entry` functions return."""
    try:
        header = HEADER.pack(
            LOCAL_SIGNATURE if is_local else SIGNATURE, HEADER.size + sum(map(len, parts)), data_set_id
        )
    except struct.error:
        raise SchemaError(f"a DAM data set id must be a 64-bit integer, not {data_set_id!r:.40}") from None
    return b"".join([header, *parts])  # type: ignore[list-item]

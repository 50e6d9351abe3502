"""Protobuf helpers, and the messages that DocArray v1 and v2 share."""

from typing import Any

import numpy as np

from bale import _core
from bale.aliases import Array
from bale.errors import BaleError, LimitError, SchemaError
from bale.limits import MAX_DEPTH
from bale.message.unpickle.numpy_types import array_from_bytes, parse_plain_dtype

# `parse_fields(message)` returns (tag, value) pairs. A tag is the field's number times 8 plus its wire type.
parse_fields = _core.wire_items
# `field(number, *parts)` returns a length-delimited field whose value is the concatenated parts.
field = _core.wire_field


def varint_field(number: int, value: int) -> bytes:
    return _core.encode_varints([number << 3, value])


def check_depth(depth: int) -> None:
    if depth > MAX_DEPTH:
        raise LimitError(f"the document nests more than {MAX_DEPTH} levels deep, or contains itself")


def read_map_entry(entry: bytes) -> tuple[str, bytes]:
    """Return the key and the serialized value of one entry of a protobuf map."""
    parts = dict(parse_fields(entry))
    return parts.get(0x0A, b"").decode(), parts.get(0x12, b"")


def write_map_entry(number: int, key: Any, value: bytes) -> bytes:
    if not isinstance(key, str):
        raise SchemaError(f"a DocArray key must be text, not {key!r:.40}")
    return field(number, field(1, utf8(key)), field(2, value))


def utf8(text: str) -> bytes:
    try:
        return text.encode()
    except UnicodeError:
        raise SchemaError("the text holds a lone surrogate, which UTF-8 cannot encode") from None


def read_dense(message: bytes) -> Array:
    """Read a dense array: field 1 is its bytes in C order, 2 its shape and 3 its NumPy type string."""
    data, shape, dtype = b"", [], b""
    for tag, value in parse_fields(message):
        if tag == 0x0A:
            data = value
        elif tag == 0x1A:
            dtype = value
        elif tag >> 3 == 2:
            shape += read_varints(value)
    return array_from_bytes(data, parse_plain_dtype(dtype.decode()), shape)


def read_varints(value: bytes | int) -> list[int]:
    """Return the integers of a repeated field, which protobuf may store singly or packed."""
    return [value] if isinstance(value, int) else _core.decode_varints(value).tolist()


def write_dense(array: Array) -> bytes:
    try:
        dtype = parse_plain_dtype(array.dtype.str)
    except BaleError:
        dtype = None
    if max(array.shape, default=0) >= 2**32:
        raise SchemaError(f"DocArray cannot hold an array of shape {array.shape}. Write a .bale file")
    if dtype != array.dtype or type(array) not in (np.ndarray, np.memmap):
        raise SchemaError(f"DocArray cannot hold this array of {array.dtype}. Cast it, or write a .bale file")
    shape = field(2, _core.encode_varints(array.shape)) if array.ndim else b""
    return b"".join([field(1, array.tobytes()) if array.size else b"", shape, field(3, array.dtype.str.encode())])

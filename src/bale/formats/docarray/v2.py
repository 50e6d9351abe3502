"""The reader and writer for the protobuf messages of docarray 0.30 and later.

A Doc or Dict is a map (field 1) from names to Nodes. A List or DocList is a repeated field 1. A Node sets one of these
fields: 1 text, 2 int32, 3 double, 4 bool, 5 bytes, 6 NdArray, 7 Doc, 8 DocList, 9 list, 10 set, 11 tuple or 12 Dict. It
sets none of them for None. Field 13 names the value's wrapper class.

Expressions such as `0 + value` and `b"" + value` raise TypeError if a field has the wrong wire type, which the decoder
reports as damage.
"""

import struct
from collections.abc import Mapping
from typing import Any

import numpy as np

from bale.errors import BaleError, SchemaError
from bale.formats.docarray.wire import (
    check_depth,
    field,
    parse_fields,
    read_dense,
    read_map_entry,
    utf8,
    varint_field,
    write_dense,
    write_map_entry,
)
from bale.values.custom_types import plain_equivalent
from bale.values.media import Media
from bale.values.tensors import array_to_tensor, is_tensor, tensor_to_array

_COLLECTIONS: dict[int, type] = {9: list, 10: set, 11: tuple}


def is_document(message: bytes) -> bool:
    """Return whether `message` is a v2 document.

    Both versions start with field 1. In v2 that field is a map entry, and the message has no other fields.
    """
    return (
        message[:1] == b"\x0a"
        and b"\x0a" in message[2:7]
        and all(tag == 0x0A and value[:1] == b"\x0a" for tag, value in parse_fields(message))
    )


def read_document(message: bytes, makes_tensors: bool, depth: int = 0) -> dict[str, Any]:
    """Return a dict of the document's fields, without those that are None."""
    return {name: value for name, value in _read_map(message, makes_tensors, depth).items() if value is not None}


def _read_map(message: bytes, makes_tensors: bool, depth: int) -> dict[str, Any]:
    entries = (read_map_entry(entry) for _, entry in parse_fields(message))
    return {name: _read_node(node, makes_tensors, depth + 1) for name, node in entries}


def _read_node(message: bytes, makes_tensors: bool, depth: int) -> Any:
    check_depth(depth)
    parts = {tag >> 3: value for tag, value in parse_fields(message)}
    wrapper = parts.pop(13, b"")
    if not parts:
        return None
    [(number, value)] = parts.items()
    if number in _COLLECTIONS:
        return _COLLECTIONS[number]([_read_node(item, makes_tensors, depth + 1) for _, item in parse_fields(value)])
    if number == 6:
        array = read_dense(dict(parse_fields(value))[0x0A])
        return array_to_tensor(array) if makes_tensors and b"torch" in wrapper else array
    if number in (7, 12):
        return (read_document if number == 7 else _read_map)(value, makes_tensors, depth)
    if number == 8:
        return [read_document(item, makes_tensors, depth + 1) for _, item in parse_fields(value)]
    if number == 3:
        return struct.unpack("<d", value)[0]
    if number in (1, 5):
        return value.decode() if number == 1 else b"" + value
    return {2: int, 4: bool}[number](0 + value)


def looks_like_columns(first_field: bytes) -> bool:
    """Return whether a file's first top-level field is a named array, as in a DocVec, rather than a document."""
    try:
        (name_tag, _), (array_tag, array) = parse_fields(first_field)
        return (name_tag, array_tag) == (0x0A, 0x12) and 0x1A in dict(parse_fields(dict(parse_fields(array))[0x0A]))
    except (BaleError, ValueError, KeyError, TypeError):
        return False


def read_columns(message: bytes, makes_tensors: bool, depth: int = 0) -> list[dict[str, Any]]:
    """Return the rows of a DocVec.

    A DocVec has four maps from names to columns: field 1 for arrays, 2 for DocVecs, 3 for lists of DocVecs and 4 for
    Lists.
    """
    check_depth(depth)
    columns: dict[str, Any] = {}
    for tag, entry in parse_fields(message):
        name, value = read_map_entry(entry)
        if tag == 0x0A:
            dense = dict(parse_fields(value))[0x0A]
            columns[name] = None if dict(parse_fields(dense)).get(0x1A) == b"None" else read_dense(dense)
        elif tag == 0x12:
            columns[name] = read_columns(value, makes_tensors, depth + 1) or None
        elif tag == 0x1A:
            columns[name] = [read_columns(item, makes_tensors, depth + 2) for _, item in parse_fields(value)] or None
        else:
            columns[name] = [_read_node(item, makes_tensors, depth + 1) for _, item in parse_fields(value)]
    columns = {name: column for name, column in columns.items() if column is not None}
    if any(len(column) > len(message) for column in columns.values()):
        raise ValueError("a column has more rows than its bytes can hold")
    rows = zip(*columns.values(), strict=True)
    return [{name: cell for name, cell in zip(columns, row, strict=True) if cell is not None} for row in rows]


def write_document(record: Any, depth: int = 0) -> bytes:
    fields = record if type(record) is dict else plain_equivalent(record)
    if not isinstance(fields, dict):
        raise SchemaError(f"a document must be a dict of fields, not a {type(record).__name__}")
    parts = []
    for name, value in fields.items():
        try:
            parts.append(write_map_entry(1, name, _write_node(value, depth + 1)))
        except SchemaError as error:
            raise error._within(name) from None
    return b"".join(parts)


def _write_node(value: Any, depth: int) -> bytes:
    check_depth(depth)
    value = value.item() if isinstance(value, np.integer | np.floating | np.bool_) else value
    if isinstance(value, str):
        return field(1, utf8(value))
    if value is None or isinstance(value, bool):
        return b"" if value is None else varint_field(4, int(value))
    if isinstance(value, int):
        if not -(2**31) <= value < 2**31:
            raise SchemaError(
                "DocArray v2 cannot hold an integer beyond 32 bits. Convert it to text, or write a .bale file"
            )
        return varint_field(2, value)
    if isinstance(value, float):
        return b"\x19" + struct.pack("<d", value)
    if isinstance(value, bytes | Media):
        return field(5, value if isinstance(value, bytes) else value._file_bytes())
    if isinstance(value, np.ndarray) or (is_tensor(value) and "sparse" not in str(value.layout)):
        array, wrapper = (tensor_to_array(value), b"torch_tensor") if is_tensor(value) else (value, b"ndarray")
        return field(6, field(1, write_dense(array))) + field(13, wrapper)
    if isinstance(value, Mapping):
        return field(12, write_document(value, depth))
    for number, kind in _COLLECTIONS.items():
        if isinstance(value, kind):
            nodes = [field(1, _write_node(item, depth + 1)) for item in value]  # type: ignore[attr-defined]
            return field(number, *(sorted(nodes) if kind is set else nodes))
    equivalent = plain_equivalent(value)
    if equivalent is not None:
        return _write_node(equivalent, depth)
    raise SchemaError(f"DocArray v2 cannot hold a value of type {type(value).__name__}. Write a .bale file")

"""The reader for the protobuf `Document` of docarray up to 0.21.

The tables below give the message's field numbers, grouped by type. Expressions such as `0 + value` and `b"" + value`
raise TypeError if a field has the wrong wire type, which the decoder reports as damage.
"""

import struct
from typing import Any

import numpy as np

from bale.formats.docarray.wire import check_depth, parse_fields, read_dense, read_map_entry, read_varints
from bale.values.sparse import Sparse
from bale.values.tensors import array_to_tensor

TEXT_FIELDS = {1: "id", 4: "text", 7: "parent_id", 9: "uri", 10: "modality", 11: "mime_type"}
COUNT_FIELDS = {5: "granularity", 6: "adjacency"}
FLOAT_FIELDS = {8: "weight", 12: "offset"}
ARRAY_FIELDS = {3: "tensor", 16: "embedding"}
DOCUMENT_FIELDS = {14: "chunks", 15: "matches"}
STRUCT_FIELDS = {17: "tags", 20: "_metadata"}
SCORE_FIELDS = {18: "scores", 19: "evaluations"}
BLOB, LOCATION = 2, 13
# The fields of a NamedScore. Its field 1 is the float `value`.
SCORE_TEXT_FIELDS = {2: "op_name", 3: "description", 4: "ref_id"}


def read_document(message: bytes, makes_tensors: bool, depth: int = 0) -> dict[str, Any]:
    """Return a dict of the document's fields that are set."""
    check_depth(depth)
    document: dict[str, Any] = {}
    for tag, value in parse_fields(message):
        number = tag >> 3
        if number in TEXT_FIELDS:
            document[TEXT_FIELDS[number]] = value.decode()
        elif number in ARRAY_FIELDS:
            array = _read_array(value, makes_tensors)
            if array is not None:
                document[ARRAY_FIELDS[number]] = array
        elif number in STRUCT_FIELDS:
            if value:
                document[STRUCT_FIELDS[number]] = _read_struct(value, depth + 1)
        elif number in DOCUMENT_FIELDS:
            document.setdefault(DOCUMENT_FIELDS[number], []).append(read_document(value, makes_tensors, depth + 2))
        elif number in SCORE_FIELDS:
            name, score = read_map_entry(value)
            document.setdefault(SCORE_FIELDS[number], {})[name] = _read_score(score)
        elif number in COUNT_FIELDS:
            document[COUNT_FIELDS[number]] = 0 + value
        elif number in FLOAT_FIELDS:
            [document[FLOAT_FIELDS[number]]] = struct.unpack("<f", value)
        elif number == LOCATION:
            document.setdefault("location", []).extend(np.frombuffer(value, "<f4").tolist())
        elif number == BLOB:
            document["blob"] = b"" + value
        else:
            raise ValueError(f"a document has no field {number}")
    return document


def _read_score(message: bytes) -> dict[str, Any]:
    return {
        SCORE_TEXT_FIELDS.get(tag >> 3, "value"): struct.unpack("<f", value)[0] if tag == 0x0D else value.decode()
        for tag, value in parse_fields(message)
    }


def _read_array(message: bytes, makes_tensors: bool) -> Any:
    """Read an NdArray, or return None if it is empty.

    Field 1 is a dense array, and field 2 a sparse one (1 indices, 2 values, 3 shape). Field 3 names the library that
    the array came from.
    """
    parts = dict(parse_fields(message))
    library = parts.get(0x1A)
    if 0x0A in parts:
        array = read_dense(parts[0x0A])
        if library == b"list":
            # An empty array can claim axes of any length, and converting it to lists could then exhaust the memory.
            return array.tolist() if array.size or np.prod([n for n in array.shape if n], dtype=float) < 1e4 else array
        return array_to_tensor(array) if library == b"torch" and makes_tensors else array
    if 0x12 not in parts:
        return None
    sparse = parse_fields(parts[0x12])
    indices, values = (read_dense(dict(sparse)[tag]) for tag in (0x0A, 0x12))
    shape = [length for tag, value in sparse if tag >> 3 == 3 for length in read_varints(value)]
    return Sparse(indices.T if library == b"torch" else indices, values, shape)


def _read_struct(message: bytes, depth: int) -> dict[str, Any]:
    """Read a `google.protobuf.Struct` as a dict."""
    check_depth(depth)
    struct_fields = {}
    for _, entry in parse_fields(message):
        key, value = read_map_entry(entry)
        struct_fields[key] = _read_value(value, depth)
    return struct_fields


def _read_value(message: bytes, depth: int) -> Any:
    """Read a `google.protobuf.Value`: field 1 is null, 2 a double, 3 text, 4 a bool, 5 a Struct and 6 a list."""
    for tag, value in parse_fields(message)[-1:]:
        if tag == 0x11:
            return struct.unpack("<d", value)[0]
        if tag == 0x1A:
            return value.decode()
        if tag == 0x20:
            return bool(value)
        if tag == 0x2A:
            return _read_struct(value, depth + 1)
        if tag == 0x32:
            check_depth(depth + 1)
            return [_read_value(item, depth + 1) for _, item in parse_fields(value)]
    return None

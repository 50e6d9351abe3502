"""The protobuf Document of docarray up to 0.21, into a dict of its set fields."""

import struct
from typing import Any

import numpy as np

from bale.formats.docarray.wire_common import check_depth, items, read_counts, read_dense, read_entry
from bale.values.sparse import Sparse
from bale.values.tensors import array_to_tensor

TEXTS = {1: "id", 4: "text", 7: "parent_id", 9: "uri", 10: "modality", 11: "mime_type"}
COUNTS = {5: "granularity", 6: "adjacency"}
FLOATS = {8: "weight", 12: "offset"}
ARRAYS = {3: "tensor", 16: "embedding"}
DOCUMENTS = {14: "chunks", 15: "matches"}
STRUCTS = {17: "tags", 20: "_metadata"}
SCORES = {18: "scores", 19: "evaluations"}
BLOB, LOCATION = 2, 13
SCORE_TEXTS = {2: "op_name", 3: "description", 4: "ref_id"}


def read_document(message: bytes, makes_tensors: bool, depth: int = 0) -> dict[str, Any]:
    check_depth(depth)
    document: dict[str, Any] = {}
    for tag, value in items(message):
        number = tag >> 3
        if number in TEXTS:
            document[TEXTS[number]] = value.decode()
        elif number in ARRAYS:
            if (array := _read_array(value, makes_tensors)) is not None:
                document[ARRAYS[number]] = array
        elif number in STRUCTS:
            if value:
                document[STRUCTS[number]] = _read_struct(value, depth + 1)
        elif number in DOCUMENTS:
            document.setdefault(DOCUMENTS[number], []).append(read_document(value, makes_tensors, depth + 2))
        elif number in SCORES:
            name, score = read_entry(value)
            document.setdefault(SCORES[number], {})[name] = _read_score(score)
        elif number in COUNTS:
            document[COUNTS[number]] = 0 + value
        elif number in FLOATS:
            [document[FLOATS[number]]] = struct.unpack("<f", value)
        elif number == LOCATION:
            document.setdefault("location", []).extend(np.frombuffer(value, "<f4").tolist())
        elif number == BLOB:
            document["blob"] = b"" + value
        else:
            raise ValueError(f"a document has no field {number}")
    return document


def _read_score(message: bytes) -> dict[str, Any]:
    return {
        SCORE_TEXTS.get(tag >> 3, "value"): struct.unpack("<f", value)[0] if tag == 0x0D else value.decode()
        for tag, value in items(message)
    }


def _read_array(message: bytes, makes_tensors: bool) -> Any:
    """NdArray: 1 Dense or 2 Sparse {1 indices, 2 values, 3 shape}, 3 the name of the library that it came from."""
    parts = dict(items(message))
    library = parts.get(0x1A)
    if 0x0A in parts:
        array = read_dense(parts[0x0A])
        if library == b"list":
            # An empty array could have axes of any length, and as lists would take any amount of memory.
            return array.tolist() if array.size or np.prod([n for n in array.shape if n], dtype=float) < 1e4 else array
        return array_to_tensor(array) if library == b"torch" and makes_tensors else array
    if 0x12 not in parts:
        return None
    sparse = items(parts[0x12])
    indices, values = (read_dense(dict(sparse)[tag]) for tag in (0x0A, 0x12))
    shape = [length for tag, value in sparse if tag >> 3 == 3 for length in read_counts(value)]
    return Sparse(indices.T if library == b"torch" else indices, values, shape)


def _read_struct(message: bytes, depth: int) -> dict[str, Any]:
    check_depth(depth)
    found = {}
    for _, entry in items(message):
        key, value = read_entry(entry)
        found[key] = _read_value(value, depth)
    return found


def _read_value(message: bytes, depth: int) -> Any:
    """Value: 1 null, 2 a double, 3 text, 4 a bool, 5 a Struct, 6 a list."""
    for tag, value in items(message)[-1:]:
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
            return [_read_value(item, depth + 1) for _, item in items(value)]
    return None

"""Records into the Documents of docarray up to 0.21, as protobuf or as pickles."""

import math
import struct
from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np

from bale import _core
from bale.errors import SchemaError
from bale.formats.docarray import v1_reading as names
from bale.formats.docarray.wire_common import check_depth, field, utf8, varint_field, write_dense, write_entry
from bale.message.unpickle.emitter import Call
from bale.values.custom_types import plain_equivalent
from bale.values.media import Media
from bale.values.numbers import PrecisionLog, cast_exactly, to_exact_array
from bale.values.sparse import Sparse, as_sparse
from bale.values.tensors import is_tensor, tensor_to_array

_GROUPS = (names.TEXTS, names.COUNTS, names.FLOATS, names.ARRAYS, names.DOCUMENTS, names.STRUCTS, names.SCORES)
_NUMBERS = {name: number for group in _GROUPS for number, name in group.items()}
_NUMBERS |= {"blob": names.BLOB, "location": names.LOCATION}

# The fields that take any value of a type as it is. Most documents have no others.
_PLAIN: set[tuple[str, type]] = {(name, str) for name in names.TEXTS.values()}
_PLAIN |= {(name, np.ndarray) for name in names.ARRAYS.values()}
_PLAIN |= {(name, dict) for name in names.STRUCTS.values()} | {("blob", bytes)}
_CONTENTS = frozenset({"text", "blob", "tensor"})


def _is_array(value: Any) -> bool:
    return isinstance(value, np.ndarray) or is_tensor(value) or as_sparse(value) is not None


def _is_real(value: Any) -> bool:
    return isinstance(value, float | np.floating) or (type(value) is int and abs(value) < 2**24)


def _is_score(score: Any) -> bool:
    fits = {"value": _is_real} | dict.fromkeys(names.SCORE_TEXTS.values(), lambda value: isinstance(value, str))
    return isinstance(score, Mapping) and all(key in fits and fits[key](value) for key, value in score.items())


def _fits(number: int, value: Any) -> bool:
    if number in names.TEXTS:
        return isinstance(value, str)
    if number in names.ARRAYS:
        return _is_array(value) or (type(value) is list and bool(value) and isinstance(value[0], int | float | list))
    if number in names.STRUCTS:
        return isinstance(value, Mapping)
    if number in names.DOCUMENTS:
        return isinstance(value, list | tuple) and all(isinstance(item, Mapping) for item in value)
    if number in names.SCORES:
        return isinstance(value, Mapping) and all(map(_is_score, value.values()))
    if number in names.COUNTS:
        return type(value) is int and 0 < value < 2**32
    if number == names.LOCATION:
        return isinstance(value, list | tuple) and all(map(_is_real, value))
    return isinstance(value, bytes | Media) if number == names.BLOB else _is_real(value)


def document_of(record: Any) -> dict[str, Any]:
    """The record's fields that a Document has, with the others among its tags."""
    fields = record if type(record) is dict else plain_equivalent(record)
    if not isinstance(fields, dict):
        raise SchemaError(f"a document is a dict of fields, not a {type(record).__name__}")
    document: dict[str, Any] = {}
    others = {}
    for name, value in fields.items():
        if (name, type(value)) in _PLAIN:
            document[name] = value
        elif name in _NUMBERS and (value is None or _fits(_NUMBERS[name], value)):
            if value is not None:
                document[name] = value._file_bytes() if isinstance(value, Media) else value
        elif type(value) not in (str, int, float, bool) and (isinstance(value, Media) or _is_array(value)):
            places = "blob" if isinstance(value, Media) else "tensor or embedding"
            raise SchemaError(
                f"a v1 document holds this only as its {places}. Rename it, or use version=2", field=str(name)
            )
        else:
            others[name] = value
    contents = [name for name in document if name in _CONTENTS]
    if contents[1:]:
        cause = f"a v1 document cannot hold both {contents[0]} and {contents[1]}. Rename one, or use version=2"
        raise SchemaError(cause, field=contents[1])
    if clash := others.keys() & document.get("tags", {}).keys():
        raise SchemaError("the tags already have this name. Rename the field", field=str(next(iter(clash))))
    return {**document, "tags": {**document.get("tags", {}), **others}} if others else document


def as_constructor_call(record: Any, depth: int = 0) -> Call:
    """Unlike pickled state, calls load in every release."""
    check_depth(depth)
    is_plain = type(record) is dict and _PLAIN.issuperset(zip(record, map(type, record.values()), strict=True))
    if is_plain and len(_CONTENTS.intersection(record)) < 2:
        return Call("docarray", "Document", (record,))
    document = document_of(record)
    for name, value in document.items():
        number = _NUMBERS[name]
        if number in names.DOCUMENTS:
            document[name] = [as_constructor_call(item, depth + 2) for item in value]
        elif number in names.SCORES:
            document[name] = {key: Call("docarray.score", "NamedScore", (dict(score),)) for key, score in value.items()}
        elif number in names.ARRAYS and type(value) is not np.ndarray and (sparse := as_sparse(value)) is not None:
            if len(sparse.shape) != 2:
                raise SchemaError("in a pickle, a sparse value must have two axes. Use protobuf", field=name)
            document[name] = Call(
                "scipy.sparse", "coo_matrix", ((sparse.values, tuple(sparse.indices.T)), sparse.shape)
            )
    return Call("docarray", "Document", (document,))


class DocumentWriter:
    """`library` overrides the kind of array that docarray makes of dense ones."""

    def __init__(self, library: str | None = None) -> None:
        self._library = library
        self._narrowed = PrecisionLog("as DocArray's protobuf requires")

    def write(self, record: Any, depth: int = 0) -> bytes:
        if self._library is None and (plain := _core.write_plain_document(record)) is not None:
            return plain
        check_depth(depth)
        parts = []
        for name, value in document_of(record).items():
            try:
                parts.append((_NUMBERS[name], self._field(_NUMBERS[name], name, value, depth)))
            except SchemaError as error:
                is_moved = (
                    name == "tags" and isinstance(record, Mapping) and str(error.field).partition("/")[0] in record
                )
                raise (error if is_moved else error._within(name)) from None
        return b"".join([part for _, part in sorted(parts)])

    def _field(self, number: int, name: str, value: Any, depth: int) -> bytes:
        if number in names.TEXTS:
            return field(number, utf8(value))
        if number in names.ARRAYS:
            return field(number, self._array(value))
        if number in names.STRUCTS:
            return field(number, _struct(value, depth + 1))
        if number in names.DOCUMENTS:
            return b"".join(field(number, self.write(item, depth + 2)) for item in value)
        if number in names.SCORES:
            return b"".join(write_entry(number, key, self._score(score, name)) for key, score in value.items())
        if number in names.COUNTS:
            return varint_field(number, value)
        if number in names.FLOATS:
            return bytes([number << 3 | 5]) + self._float32s([value], name)
        return field(number, value if number == names.BLOB else self._float32s(value, name))

    def _float32s(self, values: Any, name: str) -> bytes:
        advice = "DocArray stores this field as float32. Keep the number in tags, or round it first"
        doubles = np.array(values, np.float64)
        return cast_exactly(
            doubles, np.dtype("<f4"), partial(self._narrowed, name), large_number_advice=advice
        ).tobytes()

    def _score(self, score: Mapping[str, Any], name: str) -> bytes:
        texts = [field(number, utf8(score[key])) for number, key in names.SCORE_TEXTS.items() if key in score]
        return b"".join([b"\x0d" + self._float32s([score["value"]], name) if "value" in score else b"", *texts])

    def _array(self, value: Any) -> bytes:
        library = "numpy"
        if type(value) is not np.ndarray:
            if (sparse := as_sparse(value)) is not None:
                return _sparse(sparse)
            if is_tensor(value):
                value, library = tensor_to_array(value), "torch"
            elif isinstance(value, list):
                value, library = to_exact_array(value), "list"
        return field(1, write_dense(value)) + field(3, (self._library or library).encode())


def _sparse(value: Sparse) -> bytes:
    is_matrix = len(value.shape) == 2
    indices = write_dense(value.indices if is_matrix else value.indices.T)
    sparse = field(
        2, field(1, indices), field(2, write_dense(value.values)), field(3, _core.encode_varints(value.shape))
    )
    return sparse + (
        field(3, b"scipy") + field(4, _struct({"sparse_format": "coo"}, 0)) if is_matrix else field(3, b"torch")
    )


def _struct(values: Mapping[Any, Any], depth: int) -> bytes:
    check_depth(depth)
    parts = []
    for key, value in values.items():
        try:
            parts.append(write_entry(1, key, _value(value, depth)))
        except SchemaError as error:
            raise error._within(key) from None
    return b"".join(parts)


def _value(value: Any, depth: int) -> bytes:
    value = value.item() if isinstance(value, np.integer | np.floating | np.bool_) else value
    if isinstance(value, str):
        return field(3, utf8(value))
    if value is None or isinstance(value, bool):
        return b"\x08\x00" if value is None else bytes([0x20, value])
    if isinstance(value, int | float):
        if (abs(value) < 2**1023 and float(value) == value) or (isinstance(value, float) and math.isfinite(value)):
            return b"\x11" + struct.pack("<d", value)
        held = f"{value}" if isinstance(value, float) else "an integer that a double would round"
    elif isinstance(value, Mapping):
        return field(5, _struct(value, depth + 1))
    elif isinstance(value, list | tuple):
        check_depth(depth + 1)
        return field(6, *(field(1, _value(item, depth + 1)) for item in value))
    else:
        held = f"a value of type {type(value).__name__}"
    raise SchemaError(f"a tag in v1 protobuf cannot hold {held}. Use a pickle protocol, or drop the field")

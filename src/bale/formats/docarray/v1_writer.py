"""The writers for the `Document` of docarray up to 0.21, as protobuf or as a pickle.

A v1 document has a fixed set of fields. A record's other fields are moved into the document's `tags`.
"""

import math
import struct
from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np

from bale import _core
from bale.errors import SchemaError
from bale.formats.docarray import v1_reader
from bale.formats.docarray.wire import check_depth, field, utf8, varint_field, write_dense, write_map_entry
from bale.message.unpickle.emitter import Call
from bale.values.custom_types import plain_equivalent
from bale.values.media import Media
from bale.values.numbers import PrecisionLog, cast_exactly, to_exact_array
from bale.values.sparse import Sparse, as_sparse
from bale.values.tensors import is_tensor, tensor_to_array

_GROUPS = (
    v1_reader.TEXT_FIELDS,
    v1_reader.COUNT_FIELDS,
    v1_reader.FLOAT_FIELDS,
    v1_reader.ARRAY_FIELDS,
    v1_reader.DOCUMENT_FIELDS,
    v1_reader.STRUCT_FIELDS,
    v1_reader.SCORE_FIELDS,
)
_FIELD_NUMBERS = {name: number for group in _GROUPS for number, name in group.items()}
_FIELD_NUMBERS |= {"blob": v1_reader.BLOB, "location": v1_reader.LOCATION}

# The (field, type) pairs for which any value fits without conversion. Most documents have only these.
_PLAIN_FIELDS: set[tuple[str, type]] = {(name, str) for name in v1_reader.TEXT_FIELDS.values()}
_PLAIN_FIELDS |= {(name, np.ndarray) for name in v1_reader.ARRAY_FIELDS.values()}
_PLAIN_FIELDS |= {(name, dict) for name in v1_reader.STRUCT_FIELDS.values()} | {("blob", bytes)}
# A document can have only one of these.
_CONTENT_FIELDS = frozenset({"text", "blob", "tensor"})


def _is_array(value: Any) -> bool:
    return isinstance(value, np.ndarray) or is_tensor(value) or as_sparse(value) is not None


def _is_real(value: Any) -> bool:
    """Return whether `value` is a float, or an integer that a float32 stores exactly."""
    return isinstance(value, float | np.floating) or (type(value) is int and abs(value) < 2**24)


def _is_score(score: Any) -> bool:
    fits = {"value": _is_real} | dict.fromkeys(
        v1_reader.SCORE_TEXT_FIELDS.values(), lambda value: isinstance(value, str)
    )
    return isinstance(score, Mapping) and all(key in fits and fits[key](value) for key, value in score.items())


def _fits(number: int, value: Any) -> bool:
    """Return whether the document field with this number can store `value`."""
    if number in v1_reader.TEXT_FIELDS:
        return isinstance(value, str)
    if number in v1_reader.ARRAY_FIELDS:
        return _is_array(value) or (type(value) is list and bool(value) and isinstance(value[0], int | float | list))
    if number in v1_reader.STRUCT_FIELDS:
        return isinstance(value, Mapping)
    if number in v1_reader.DOCUMENT_FIELDS:
        return isinstance(value, list | tuple) and all(isinstance(item, Mapping) for item in value)
    if number in v1_reader.SCORE_FIELDS:
        return isinstance(value, Mapping) and all(map(_is_score, value.values()))
    if number in v1_reader.COUNT_FIELDS:
        return type(value) is int and 0 < value < 2**32
    if number == v1_reader.LOCATION:
        return isinstance(value, list | tuple) and all(map(_is_real, value))
    return isinstance(value, bytes | Media) if number == v1_reader.BLOB else _is_real(value)


def to_document(record: Any) -> dict[str, Any]:
    """Return the fields of `record` that a v1 document has, with all other fields moved into `tags`."""
    fields = record if type(record) is dict else plain_equivalent(record)
    if not isinstance(fields, dict):
        raise SchemaError(f"a document must be a dict of fields, not a {type(record).__name__}")
    document: dict[str, Any] = {}
    extra_tags = {}
    for name, value in fields.items():
        if (name, type(value)) in _PLAIN_FIELDS:
            document[name] = value
        elif name in _FIELD_NUMBERS and (value is None or _fits(_FIELD_NUMBERS[name], value)):
            if value is not None:
                document[name] = value._file_bytes() if isinstance(value, Media) else value
        elif type(value) not in (str, int, float, bool) and (isinstance(value, Media) or _is_array(value)):
            allowed = "blob" if isinstance(value, Media) else "tensor or embedding"
            raise SchemaError(
                f"a v1 document can store this value only as its {allowed}. Rename the field, or use version=2",
                field=str(name),
            )
        else:
            extra_tags[name] = value
    contents = [name for name in document if name in _CONTENT_FIELDS]
    if len(contents) > 1:
        cause = f"a v1 document cannot hold both {contents[0]} and {contents[1]}. Rename one, or use version=2"
        raise SchemaError(cause, field=contents[1])
    clashes = extra_tags.keys() & document.get("tags", {}).keys()
    if clashes:
        raise SchemaError("`tags` already has a key with this name. Rename the field", field=str(next(iter(clashes))))
    return {**document, "tags": {**document.get("tags", {}), **extra_tags}} if extra_tags else document


def as_constructor_call(record: Any, depth: int = 0) -> Call:
    """Return the `Document(...)` call to pickle for `record`. Unlike pickled state, a call loads in every release."""
    check_depth(depth)
    is_plain = type(record) is dict and _PLAIN_FIELDS.issuperset(zip(record, map(type, record.values()), strict=True))
    if is_plain and len(_CONTENT_FIELDS.intersection(record)) < 2:
        return Call("docarray", "Document", (record,))
    document = to_document(record)
    for name, value in document.items():
        number = _FIELD_NUMBERS[name]
        if number in v1_reader.DOCUMENT_FIELDS:
            document[name] = [as_constructor_call(item, depth + 2) for item in value]
        elif number in v1_reader.SCORE_FIELDS:
            document[name] = {key: Call("docarray.score", "NamedScore", (dict(score),)) for key, score in value.items()}
        elif (
            number in v1_reader.ARRAY_FIELDS
            and type(value) is not np.ndarray
            and (sparse := as_sparse(value)) is not None
        ):
            if len(sparse.shape) != 2:
                raise SchemaError("in a pickle, a sparse value must have two axes. Use protobuf", field=name)
            document[name] = Call(
                "scipy.sparse", "coo_matrix", ((sparse.values, tuple(sparse.indices.T)), sparse.shape)
            )
    return Call("docarray", "Document", (document,))


class DocumentWriter:
    """Writes v1 protobuf documents. `library` overrides the array type that docarray loads dense arrays as."""

    def __init__(self, library: str | None = None) -> None:
        self._library = library
        self._precision_log = PrecisionLog("as DocArray's protobuf requires")

    def write(self, record: Any, depth: int = 0) -> bytes:
        if self._library is None:
            message = _core.write_plain_document(record)
            if message is not None:
                return message
        check_depth(depth)
        parts = []
        for name, value in to_document(record).items():
            try:
                parts.append((_FIELD_NUMBERS[name], self._write_field(_FIELD_NUMBERS[name], name, value, depth)))
            except SchemaError as error:
                # The error should name the record's own field, not its new path under `tags`.
                is_moved_to_tags = (
                    name == "tags" and isinstance(record, Mapping) and str(error.field).partition("/")[0] in record
                )
                raise (error if is_moved_to_tags else error._within(name)) from None
        return b"".join([part for _, part in sorted(parts)])

    def _write_field(self, number: int, name: str, value: Any, depth: int) -> bytes:
        if number in v1_reader.TEXT_FIELDS:
            return field(number, utf8(value))
        if number in v1_reader.ARRAY_FIELDS:
            return field(number, self._write_array(value))
        if number in v1_reader.STRUCT_FIELDS:
            return field(number, _write_struct(value, depth + 1))
        if number in v1_reader.DOCUMENT_FIELDS:
            return b"".join(field(number, self.write(item, depth + 2)) for item in value)
        if number in v1_reader.SCORE_FIELDS:
            return b"".join(
                write_map_entry(number, key, self._write_score(score, name)) for key, score in value.items()
            )
        if number in v1_reader.COUNT_FIELDS:
            return varint_field(number, value)
        if number in v1_reader.FLOAT_FIELDS:
            return bytes([number << 3 | 5]) + self._write_float32s([value], name)
        return field(number, value if number == v1_reader.BLOB else self._write_float32s(value, name))

    def _write_float32s(self, values: Any, name: str) -> bytes:
        advice = "DocArray stores this field as float32. Keep the number in tags, or round it first"
        doubles = np.array(values, np.float64)
        return cast_exactly(
            doubles, np.dtype("<f4"), partial(self._precision_log, name), large_number_advice=advice
        ).tobytes()

    def _write_score(self, score: Mapping[str, Any], name: str) -> bytes:
        texts = [field(number, utf8(score[key])) for number, key in v1_reader.SCORE_TEXT_FIELDS.items() if key in score]
        return b"".join([b"\x0d" + self._write_float32s([score["value"]], name) if "value" in score else b"", *texts])

    def _write_array(self, value: Any) -> bytes:
        library = "numpy"
        if type(value) is not np.ndarray:
            if (sparse := as_sparse(value)) is not None:
                return _write_sparse(sparse)
            if is_tensor(value):
                value, library = tensor_to_array(value), "torch"
            elif isinstance(value, list):
                value, library = to_exact_array(value), "list"
        return field(1, write_dense(value)) + field(3, (self._library or library).encode())


def _write_sparse(value: Sparse) -> bytes:
    """Write a matrix as docarray does for SciPy, and any other rank as it does for torch."""
    is_matrix = len(value.shape) == 2
    indices = write_dense(value.indices if is_matrix else value.indices.T)
    sparse = field(
        2, field(1, indices), field(2, write_dense(value.values)), field(3, _core.encode_varints(value.shape))
    )
    if is_matrix:
        return sparse + field(3, b"scipy") + field(4, _write_struct({"sparse_format": "coo"}, 0))
    return sparse + field(3, b"torch")


def _write_struct(values: Mapping[Any, Any], depth: int) -> bytes:
    check_depth(depth)
    parts = []
    for key, value in values.items():
        try:
            parts.append(write_map_entry(1, key, _write_value(value, depth)))
        except SchemaError as error:
            raise error._within(key) from None
    return b"".join(parts)


def _write_value(value: Any, depth: int) -> bytes:
    """Write a `google.protobuf.Value`, which stores every number as a double."""
    value = value.item() if isinstance(value, np.integer | np.floating | np.bool_) else value
    if isinstance(value, str):
        return field(3, utf8(value))
    if value is None or isinstance(value, bool):
        return b"\x08\x00" if value is None else bytes([0x20, value])
    if isinstance(value, int | float):
        if (abs(value) < 2**1023 and float(value) == value) or (isinstance(value, float) and math.isfinite(value)):
            return b"\x11" + struct.pack("<d", value)
        description = f"{value}" if isinstance(value, float) else "an integer that a double would round"
    elif isinstance(value, Mapping):
        return field(5, _write_struct(value, depth + 1))
    elif isinstance(value, list | tuple):
        check_depth(depth + 1)
        return field(6, *(field(1, _write_value(item, depth + 1)) for item in value))
    else:
        description = f"a value of type {type(value).__name__}"
    raise SchemaError(f"a tag in v1 protobuf cannot hold {description}. Use a pickle protocol, or drop the field")

"""Conversion of columns back to the Arrow types that they were read from.

This is the inverse of `reader.py`. It never rounds or coerces: a value that reading the type could not have produced
raises `TypeMismatchError`, and the caller falls back to an inferred type.
"""

import json
import uuid
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bale.columns.arrow import array_encodings, tensors, types
from bale.columns.arrow.builder import build_nullable_array, numbers_to_arrow, spans_to_arrow
from bale.columns.arrow.extensions import decodes_json, inherit_json_mark
from bale.columns.arrow.normalize import normalize_column
from bale.columns.arrow.specs import null_meaning
from bale.columns.model import Arrays, Column, Lists, Numbers, Objects, Strings, Struct, Union
from bale.columns.shapes import with_offsets
from bale.values.media import Media


class TypeMismatchError(Exception):
    """A value cannot be stored exactly in the declared Arrow type."""


def build_declared_array(records: Struct, name: str, field: Any, siblings: list[str], dictionary: Any = None) -> Any:
    """Return the field `name` of `records` as an array with the type of the Arrow `field`.

    `siblings` are the names of all declared columns. If `dictionary` is given, the array's dictionary starts with its
    values, in the same order.
    """
    decoded_type = array_encodings.decoded_type(field.type)
    try:
        array = _build_field(records, name, field.with_type(decoded_type), siblings)
        if dictionary is not None and decoded_type == field.type:
            array = with_dictionary_prefix(array, dictionary)
        return array if decoded_type == field.type else array_encodings.recode_array(array, field.type)
    except (pa.ArrowInvalid, pa.ArrowTypeError, pa.ArrowNotImplementedError, ValueError, TypeError) as error:
        raise TypeMismatchError from error


def holds_files(arrow_type: Any) -> bool:
    """Return whether the type is Hugging Face's struct of bytes and path, or a list of such structs."""
    return types.is_file(arrow_type.value_type if types.is_list(arrow_type) else arrow_type)


def with_dictionary_prefix(array: Any, prefix: Any) -> Any:
    """Re-encode a dictionary array so that its dictionary starts with `prefix`. The values stay the same."""
    dictionary = array.dictionary
    if dictionary.equals(prefix):
        return array
    new_values = dictionary.filter(pc.invert(pc.is_in(dictionary, prefix)))
    merged = pa.concat_arrays([prefix, new_values])
    indices = pc.index_in(dictionary, merged).take(array.indices).cast(array.type.index_type)
    return pa.DictionaryArray.from_arrays(indices, merged, ordered=array.type.ordered)


def _build_field(struct: Struct, name: str, field: Any, siblings: list[str]) -> Any:
    column = struct.fields.get(name, Union(len(struct), []))
    if holds_files(field.type):
        # Reading split each file into a media value and a separate path field. Put the two together again.
        paths = struct.fields.get(types.path_field_name(name, siblings), Union(len(struct), [])).to_list()
        files = list(map(_to_file_dicts, column.to_list(), paths))
        column = normalize_column(Objects(files), allow_pickle=False)
    return _build_array(column, field)


def _to_file_dicts(value: Any, path: Any) -> Any:
    if isinstance(value, Media):
        return {"bytes": value._file_bytes(), "path": path}
    if isinstance(value, list):
        item_paths = path or [None] * len(value)
        return [_to_file_dicts(item, item_path) for item, item_path in zip(value, item_paths, strict=True)]
    if path is not None:
        raise TypeMismatchError
    return value


def _build_array(column: Column, field: Any) -> Any:
    arrow_type = field.type
    if isinstance(arrow_type, pa.DictionaryType):
        encoded = _build_array(column, field.with_type(arrow_type.value_type)).dictionary_encode()
        indices = encoded.indices.cast(arrow_type.index_type)
        return pa.DictionaryArray.from_arrays(indices, encoded.dictionary, ordered=arrow_type.ordered)
    return build_nullable_array(column, arrow_type, lambda _, part: _build_part(part, field))


def _build_part(part: Column, field: Any) -> Any:
    """Return the array of a typed part, which has no gaps."""
    arrow_type, tensor = field.type, tensors.tensor_type(field)
    if isinstance(arrow_type, pa.BaseExtensionType):
        if tensor:
            storage = _build_tensors(part, tensor, arrow_type.storage_type)
        else:
            storage = _build_extension_storage(part, field)
        return pa.ExtensionArray.from_storage(arrow_type, storage)
    if tensor:
        return _build_tensors(part, tensor, arrow_type)
    if type(part) is Numbers:
        return _build_numbers(part.values, arrow_type)
    if type(part) is Strings:
        return _build_strings(part, arrow_type)
    if type(part) is Arrays and part.shape and part.shapes is None and not part.is_tensor:
        joined = with_offsets(part)
        items = Arrays(joined.values) if joined.values.ndim > 1 else Numbers(joined.values, is_python=False)
        return _build_lists(Lists(len(part), items, joined.offsets), field)
    if type(part) is Lists:
        return _build_lists(part, field)
    if type(part) is Struct and isinstance(arrow_type, pa.StructType):
        return _build_struct(part, field)
    if arrow_type == pa.uint64() and all(type(value) is int and 0 <= value < 2**64 for value in part.to_list()):
        return pa.array(part.to_list(), arrow_type)
    raise TypeMismatchError


def _build_tensors(part: Column, tensor: tensors.TensorType, arrow_type: Any) -> Any:
    if type(part) is Lists and tensor.storage == "nested":  # Rows that contain a null were read as lists.
        storage = _build_lists(part, pa.field("", arrow_type))
        complete_rows = storage.filter(~tensors.rows_with_nulls(storage, tensor))
        if len(complete_rows):
            tensors.storage_to_arrays(complete_rows, tensor)  # Raises `ValueError` if the lists have the wrong shape.
        return storage
    if type(part) is not Arrays or part.is_tensor:
        raise TypeMismatchError
    values, shapes = tensors.flatten_arrays(part, tensor)
    if tensor.dtype.kind != "U":
        return tensors.build_storage(_build_numbers(values, tensor.value_type), shapes, tensor, arrow_type)
    if values.dtype != tensor.dtype:
        raise TypeMismatchError
    texts = pa.Array.from_buffers(tensor.value_type, len(values), [None, pa.py_buffer(values.tobytes())])
    return tensors.build_storage(texts, shapes, tensor, arrow_type)


def _to_json_text(value: Any) -> str:
    text = json.dumps(value, ensure_ascii=False, separators=(",", ":"), allow_nan=False)
    if json.loads(text) != value:  # JSON changes tuples, and keys that are not text.
        raise TypeMismatchError
    return text


def _build_extension_storage(part: Column, field: Any) -> Any:
    """Return the storage array for an extension type that is not a tensor of Ray or datasets."""
    arrow_type = field.type
    if isinstance(arrow_type, pa.JsonType) and decodes_json(field):
        return pa.array(list(map(_to_json_text, part.to_list())), arrow_type.storage_type)
    if isinstance(arrow_type, pa.UuidType):
        texts = list(map(str, part.to_list()))
        uuids = list(map(uuid.UUID, texts))
        if list(map(str, uuids)) != texts:
            raise TypeMismatchError
        return pa.array([value.bytes for value in uuids], arrow_type.storage_type)
    if isinstance(arrow_type, pa.Bool8Type):
        return _build_part(part, pa.field("", pa.bool_())).cast(arrow_type.storage_type)
    if isinstance(arrow_type, pa.FixedShapeTensorType):
        if type(part) is not Arrays or part.offsets is not None:
            raise TypeMismatchError
        axes = np.argsort(arrow_type.permutation or range(len(arrow_type.shape)))
        values = part.values.transpose(0, *(axes + 1))
        if list(values.shape[1:]) != arrow_type.shape:
            raise TypeMismatchError
        part = Arrays(values.reshape(len(part), -1))
    return _build_part(part, pa.field("", arrow_type.storage_type))


def _build_numbers(values: Any, arrow_type: Any) -> Any:
    if types.is_number(arrow_type):
        dtype = types.numpy_dtype(arrow_type)
    elif pa.types.is_date(arrow_type):
        dtype = np.dtype("M8[D]" if arrow_type.bit_width == 32 else "M8[ms]")
    elif isinstance(arrow_type, pa.TimestampType | pa.DurationType):
        dtype = np.dtype(f"{'M' if isinstance(arrow_type, pa.TimestampType) else 'm'}8[{arrow_type.unit}]")
    else:
        raise TypeMismatchError
    kinds = values.dtype.kind + dtype.kind
    # The kind of number may change only between signed and unsigned, or from signed to float.
    if kinds[0] != kinds[1] and kinds not in ("iu", "ui", "if"):
        raise TypeMismatchError
    with np.errstate(all="ignore"):
        cast = values.astype(dtype, copy=False)
        is_exact = cast is values or np.array_equal(cast.astype(values.dtype), values, equal_nan=True)
    if not is_exact or (kinds in ("iu", "ui") and ((cast < 0) != (values < 0)).any()):
        raise TypeMismatchError
    if dtype.kind not in "Mm":
        return numbers_to_arrow(cast)
    return numbers_to_arrow(cast.astype(np.int64)).cast(f"int{arrow_type.bit_width}").view(arrow_type)


def _build_strings(part: Strings, arrow_type: Any) -> Any:
    if part.cls is bytes and arrow_type in types.BINARY_TYPES:
        return spans_to_arrow(part.spans, arrow_type)
    if part.cls is bytes and pa.types.is_fixed_size_binary(arrow_type):
        return spans_to_arrow(part.spans, pa.large_binary()).cast(arrow_type)
    if part.cls is not str or not part.spans.are_utf8(allows_nul=True):
        raise TypeMismatchError
    if arrow_type in types.TEXT_TYPES:
        return spans_to_arrow(part.spans, arrow_type)
    text = spans_to_arrow(part.spans, pa.string())
    if pa.types.is_time(arrow_type):
        timestamps = pc.binary_join_element_wise("1970-01-01", text, " ").cast(pa.timestamp(arrow_type.unit))
        return timestamps.cast(arrow_type)
    if pa.types.is_decimal(arrow_type):
        return text.cast(arrow_type)
    raise TypeMismatchError


def _build_lists(lists: Lists, field: Any) -> Any:
    arrow_type, offsets = field.type, lists.bounds()
    if isinstance(arrow_type, pa.MapType):
        pair_fields = [arrow_type.key_field.with_name("key"), arrow_type.item_field.with_name("value")]
        pairs = _build_array(lists.items, inherit_json_mark(field, pa.field("", pa.struct(pair_fields))))
        return pa.MapArray.from_arrays(pa.array(offsets, pa.int32()), *pairs.flatten(), type=arrow_type)
    if not types.is_list(arrow_type):
        raise TypeMismatchError
    item_field = arrow_type.value_field
    items = _check_nullability(_build_array(lists.items, inherit_json_mark(field, item_field)), item_field)
    if isinstance(arrow_type, pa.FixedSizeListType):
        if (np.diff(offsets) != arrow_type.list_size).any():
            raise TypeMismatchError
        return pa.Array.from_buffers(arrow_type, len(lists), [None], children=[items])
    offset_type = pa.int32() if isinstance(arrow_type, pa.ListType | pa.ListViewType) else pa.int64()
    buffers = [pa.array(offsets, offset_type).buffers()[1]]
    if isinstance(arrow_type, pa.ListViewType | pa.LargeListViewType):
        buffers.append(pa.array(np.diff(offsets), offset_type).buffers()[1])
    return pa.Array.from_buffers(arrow_type, len(lists), [None, *buffers], children=[items])


def _build_struct(struct: Struct, parent: Any) -> Any:
    arrow_type, names = parent.type, parent.type.names
    # The entries of a map were read as (key, value) tuples.
    if struct.is_tuple and names == ["key", "value"] and len(struct.fields) == 2:
        struct = Struct(struct.count, dict(zip(names, struct.fields.values(), strict=True)))
    path_fields = [types.path_field_name(field.name, names) for field in arrow_type if holds_files(field.type)]
    if struct.is_tuple or not struct.fields.keys() <= {*names, *path_fields}:
        raise TypeMismatchError
    # Reading a struct gives every field in every row, so an absent field does not fit.
    if any(name not in struct.fields or null_meaning(struct.fields[name]) in ("absent", "both") for name in names):
        raise TypeMismatchError
    arrays = [
        _check_nullability(_build_field(struct, field.name, inherit_json_mark(parent, field), names), field)
        for field in arrow_type
    ]
    return pa.Array.from_buffers(arrow_type, len(struct), [None], children=arrays)


def _check_nullability(array: Any, field: Any) -> Any:
    if array.null_count and not field.nullable:
        raise TypeMismatchError
    return array

"""Values back into the Arrow types that they were read from. This is the reverse of `reading`, and never rounds."""

import json
import uuid
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bale.columns.arrow import recoding, tensors, types
from bale.columns.arrow.builder import numbers_of, spread, strings_of
from bale.columns.arrow.extensions import child_of, decodes_json
from bale.columns.arrow.normalize import normalized
from bale.columns.arrow.specs import nulls_of
from bale.columns.model import Arrays, Column, Lists, Numbers, Objects, Strings, Struct, Union
from bale.columns.shaping import with_offsets
from bale.values.media import Media


class MisfitError(Exception):
    """A value is not one that the type could have given."""


def restored(records: Struct, name: str, field: Any, siblings: list[str], dictionary: Any = None) -> Any:
    """The field `name` as an array of the type of `field`. A `dictionary` keeps its values and their order."""
    plain_type = recoding.decoded_type(field.type)
    try:
        array = _member(records, name, field.with_type(plain_type), siblings)
        if dictionary is not None and plain_type == field.type:
            array = recoded(array, dictionary)
        return array if plain_type == field.type else recoding.as_type(array, field.type)
    except (pa.ArrowInvalid, pa.ArrowTypeError, pa.ArrowNotImplementedError, ValueError, TypeError) as error:
        raise MisfitError from error


def holds_files(arrow_type: Any) -> bool:
    return types.is_file(arrow_type.value_type if types.is_list(arrow_type) else arrow_type)


def recoded(array: Any, known: Any) -> Any:
    """The same values, with a dictionary that begins with `known`."""
    own = array.dictionary
    if own.equals(known):
        return array
    merged = pa.concat_arrays([known, own.filter(pc.invert(pc.is_in(own, known)))])
    indices = pc.index_in(own, merged).take(array.indices).cast(array.type.index_type)
    return pa.DictionaryArray.from_arrays(indices, merged, ordered=array.type.ordered)


def _member(struct: Struct, name: str, field: Any, siblings: list[str]) -> Any:
    column = struct.fields.get(name, Union(len(struct), []))
    if holds_files(field.type):
        paths = struct.fields.get(types.path_name(name, siblings), Union(len(struct), [])).to_list()
        column = normalized(Objects(list(map(_with_paths, column.to_list(), paths))), False)
    return _array(column, field)


def _with_paths(value: Any, path: Any) -> Any:
    if isinstance(value, Media):
        return {"bytes": value._as_file(), "path": path}
    if isinstance(value, list):
        return [_with_paths(item, own) for item, own in zip(value, path or [None] * len(value), strict=True)]
    if path is not None:
        raise MisfitError
    return value


def _array(column: Column, field: Any) -> Any:
    arrow_type = field.type
    if isinstance(arrow_type, pa.DictionaryType):
        coded = _array(column, field.with_type(arrow_type.value_type)).dictionary_encode()
        indices = coded.indices.cast(arrow_type.index_type)
        return pa.DictionaryArray.from_arrays(indices, coded.dictionary, ordered=arrow_type.ordered)
    return spread(column, arrow_type, lambda _, part: _dense(part, field))


def _dense(part: Column, field: Any) -> Any:
    arrow_type, tensor = field.type, tensors.tensor_type(field)
    if isinstance(arrow_type, pa.BaseExtensionType):
        storage = _tensors(part, tensor, arrow_type.storage_type) if tensor else _storage(part, field)
        return pa.ExtensionArray.from_storage(arrow_type, storage)
    if tensor:
        return _tensors(part, tensor, arrow_type)
    if type(part) is Numbers:
        return _numbers(part.values, arrow_type)
    if type(part) is Strings:
        return _strings(part, arrow_type)
    if type(part) is Arrays and part.shape and part.shapes is None and not part.is_tensor:
        joined = with_offsets(part)
        items = Arrays(joined.values) if joined.values.ndim > 1 else Numbers(joined.values, is_python=False)
        return _lists(Lists(len(part), items, joined.offsets), field)
    if type(part) is Lists:
        return _lists(part, field)
    if type(part) is Struct and isinstance(arrow_type, pa.StructType):
        return _struct(part, field)
    if arrow_type == pa.uint64() and all(type(value) is int and 0 <= value < 2**64 for value in part.to_list()):
        return pa.array(part.to_list(), arrow_type)
    raise MisfitError


def _tensors(part: Column, tensor: tensors.TensorType, arrow_type: Any) -> Any:
    if type(part) is Lists and tensor.storage == "nested":  # Rows with a null inside were read as lists.
        storage = _lists(part, pa.field("", arrow_type))
        if len(whole := storage.filter(~tensors.rows_with_nulls(storage, tensor))):
            tensors.arrays_in(whole, tensor)  # This refuses lists of another shape.
        return storage
    if type(part) is not Arrays or part.is_tensor:
        raise MisfitError
    values, shapes = tensors.flattened(part, tensor)
    if tensor.dtype.kind != "U":
        return tensors.storage_of(_numbers(values, tensor.value_type), shapes, tensor, arrow_type)
    if values.dtype != tensor.dtype:
        raise MisfitError
    texts = pa.Array.from_buffers(tensor.value_type, len(values), [None, pa.py_buffer(values.tobytes())])
    return tensors.storage_of(texts, shapes, tensor, arrow_type)


def _json_text(value: Any) -> str:
    text = json.dumps(value, ensure_ascii=False, separators=(",", ":"), allow_nan=False)
    if json.loads(text) != value:  # Tuples, and keys that are not text.
        raise MisfitError
    return text


def _storage(part: Column, field: Any) -> Any:
    arrow_type = field.type
    if isinstance(arrow_type, pa.JsonType) and decodes_json(field):
        return pa.array(list(map(_json_text, part.to_list())), arrow_type.storage_type)
    if isinstance(arrow_type, pa.UuidType):
        texts = list(map(str, part.to_list()))
        uuids = list(map(uuid.UUID, texts))
        if list(map(str, uuids)) != texts:
            raise MisfitError
        return pa.array([value.bytes for value in uuids], arrow_type.storage_type)
    if isinstance(arrow_type, pa.Bool8Type):
        return _dense(part, pa.field("", pa.bool_())).cast(arrow_type.storage_type)
    if isinstance(arrow_type, pa.FixedShapeTensorType):
        if type(part) is not Arrays or part.offsets is not None:
            raise MisfitError
        axes = np.argsort(arrow_type.permutation or range(len(arrow_type.shape)))
        values = part.values.transpose(0, *(axes + 1))
        if list(values.shape[1:]) != arrow_type.shape:
            raise MisfitError
        part = Arrays(values.reshape(len(part), -1))
    return _dense(part, pa.field("", arrow_type.storage_type))


def _numbers(values: Any, arrow_type: Any) -> Any:
    if types.is_number(arrow_type):
        dtype = types.numpy_dtype(arrow_type)
    elif pa.types.is_date(arrow_type):
        dtype = np.dtype("M8[D]" if arrow_type.bit_width == 32 else "M8[ms]")
    elif isinstance(arrow_type, pa.TimestampType | pa.DurationType):
        dtype = np.dtype(f"{'M' if isinstance(arrow_type, pa.TimestampType) else 'm'}8[{arrow_type.unit}]")
    else:
        raise MisfitError
    kinds = values.dtype.kind + dtype.kind
    if kinds[0] != kinds[1] and kinds not in ("iu", "ui", "if"):
        raise MisfitError
    with np.errstate(all="ignore"):
        cast = values.astype(dtype, copy=False)
        is_exact = cast is values or np.array_equal(cast.astype(values.dtype), values, equal_nan=True)
    if not is_exact or (kinds in ("iu", "ui") and ((cast < 0) != (values < 0)).any()):
        raise MisfitError
    if dtype.kind not in "Mm":
        return numbers_of(cast)
    return numbers_of(cast.astype(np.int64)).cast(f"int{arrow_type.bit_width}").view(arrow_type)


def _strings(part: Strings, arrow_type: Any) -> Any:
    if part.cls is bytes and arrow_type in types.BINARY:
        return strings_of(part.spans, arrow_type)
    if part.cls is bytes and pa.types.is_fixed_size_binary(arrow_type):
        return strings_of(part.spans, pa.large_binary()).cast(arrow_type)
    if part.cls is not str or not part.spans.are_utf8(allows_nul=True):
        raise MisfitError
    if arrow_type in types.TEXT:
        return strings_of(part.spans, arrow_type)
    text = strings_of(part.spans, pa.string())
    if pa.types.is_time(arrow_type):
        moments = pc.binary_join_element_wise("1970-01-01", text, " ").cast(pa.timestamp(arrow_type.unit))
        return moments.cast(arrow_type)
    if pa.types.is_decimal(arrow_type):
        return text.cast(arrow_type)
    raise MisfitError


def _lists(lists: Lists, field: Any) -> Any:
    arrow_type, offsets = field.type, lists.bounds()
    if isinstance(arrow_type, pa.MapType):
        sides = [arrow_type.key_field.with_name("key"), arrow_type.item_field.with_name("value")]
        pairs = _array(lists.items, child_of(field, pa.field("", pa.struct(sides))))
        return pa.MapArray.from_arrays(pa.array(offsets, pa.int32()), *pairs.flatten(), type=arrow_type)
    if not types.is_list(arrow_type):
        raise MisfitError
    items = _checked(_array(lists.items, child_of(field, arrow_type.value_field)), arrow_type.value_field)
    if isinstance(arrow_type, pa.FixedSizeListType):
        if (np.diff(offsets) != arrow_type.list_size).any():
            raise MisfitError
        return pa.Array.from_buffers(arrow_type, len(lists), [None], children=[items])
    width = pa.int32() if isinstance(arrow_type, pa.ListType | pa.ListViewType) else pa.int64()
    parts = [offsets] if isinstance(arrow_type, pa.ListType | pa.LargeListType) else [offsets, np.diff(offsets)]
    buffers = [pa.array(part, width).buffers()[1] for part in parts]
    return pa.Array.from_buffers(arrow_type, len(lists), [None, *buffers], children=[items])


def _struct(struct: Struct, parent: Any) -> Any:
    arrow_type, names = parent.type, parent.type.names
    if struct.is_tuple and names == ["key", "value"] and len(struct.fields) == 2:
        struct = Struct(struct.count, dict(zip(names, struct.fields.values(), strict=True)))
    paths = [types.path_name(field.name, names) for field in arrow_type if holds_files(field.type)]
    if struct.is_tuple or not struct.fields.keys() <= {*names, *paths}:
        raise MisfitError
    if any(name not in struct.fields or nulls_of(struct.fields[name]) in ("absent", "both") for name in names):
        raise MisfitError
    arrays = [_checked(_member(struct, field.name, child_of(parent, field), names), field) for field in arrow_type]
    return pa.Array.from_buffers(arrow_type, len(struct), [None], children=arrays)


def _checked(array: Any, field: Any) -> Any:
    if array.null_count and not field.nullable:
        raise MisfitError
    return array

"""Helpers for Arrow types: classifying them, rewriting them, and converting between them and specs."""

import base64
import functools
import json
from collections.abc import Callable
from typing import Any

import numpy as np
import pyarrow as pa

from bale.columns.arrow.pickled_shapes import with_json_shapes
from bale.columns.arrow.specs import (
    MEDIA_CLASSES,
    MESSAGE_SPEC,
    NONE_MASKS_COLUMN,
    PLACEHOLDER_COLUMN,
    Layout,
    Spec,
    iter_entries,
)

# The type in which Hugging Face stores a media file.
FILE_STRUCT = pa.struct([("bytes", pa.binary()), ("path", pa.string())])
_SIMPLE_TYPES = {
    "null": pa.null(),
    "bool": pa.bool_(),
    "int": pa.int64(),
    "uint": pa.uint64(),
    "float": pa.float64(),
    "str": pa.string(),
    "bytes": pa.binary(),
    "message": pa.binary(),
    "uuid": pa.uuid(),
    **dict.fromkeys(MEDIA_CLASSES, FILE_STRUCT),
}
_LIST_CLASSES = (pa.ListType, pa.LargeListType, pa.FixedSizeListType, pa.ListViewType, pa.LargeListViewType)
TEXT_TYPES = (pa.string(), pa.large_string(), pa.string_view())
BINARY_TYPES = (pa.binary(), pa.large_binary(), pa.binary_view())


def is_list(arrow_type: Any) -> bool:
    return isinstance(arrow_type, _LIST_CLASSES) and not isinstance(arrow_type, pa.MapType)


def is_number(arrow_type: Any) -> bool:
    return bool(pa.types.is_integer(arrow_type) or pa.types.is_floating(arrow_type) or pa.types.is_boolean(arrow_type))


def is_file(arrow_type: Any) -> bool:
    return isinstance(arrow_type, pa.StructType) and arrow_type.names == FILE_STRUCT.names


def numpy_dtype(arrow_type: Any) -> np.dtype[Any]:
    return np.dtype(arrow_type.to_pandas_dtype())  # type: ignore[no-any-return]


def path_field_name(name: str, siblings: list[str]) -> str:
    """Return the name of the field that holds the paths of the media field `name`. It differs from all `siblings`."""
    name += "_path"
    while name in siblings:
        name += "_"
    return name


def spec_to_type(spec: Spec) -> Any:
    """Return the Arrow type that stores the values of `spec`."""
    kind = spec[0]
    if kind in _SIMPLE_TYPES:
        return _SIMPLE_TYPES[kind]
    if kind == "arrow":
        return declared_field(spec[1]).type
    if kind == "list":
        return pa.large_list(spec_to_type(spec[1]))
    if kind in ("struct", "tuple"):
        fields = [(name, spec_to_type(inner)) for name, inner in spec[1].items()]
        return pa.struct(fields or [(PLACEHOLDER_COLUMN, pa.null())])
    arrow_type = pa.from_numpy_dtype(np.dtype(spec[1]))
    if kind == "array":
        for length in reversed([None, *spec[2]]):
            arrow_type = pa.large_list(arrow_type) if length is None else pa.list_(arrow_type, length)
    return arrow_type


def declared_spec(field: Any) -> Spec:
    """Return the "arrow" spec of a field whose type the source declared."""
    serialized = pa.schema([field.with_name("")]).serialize()
    return ["arrow", base64.b64encode(serialized).decode(), _fallback_spec(field.type)]


def _fallback_spec(arrow_type: Any) -> Spec:
    """Return an ordinary spec that covers every value that can be read from `arrow_type`."""
    if isinstance(arrow_type, pa.DictionaryType):
        return _fallback_spec(arrow_type.value_type)
    if arrow_type == pa.bool_():
        return ["bool"]
    if is_number(arrow_type) and arrow_type != pa.uint64():
        return ["int" if pa.types.is_integer(arrow_type) else "float"]
    if arrow_type in TEXT_TYPES:
        return ["str"]
    if arrow_type in BINARY_TYPES:
        return ["bytes"]
    if arrow_type == pa.null():
        return ["null"]
    if is_list(arrow_type) and not is_number(arrow_type.value_type):
        item_type = arrow_type.value_type
        item_spec = MESSAGE_SPEC if isinstance(item_type, pa.FixedSizeListType) else _fallback_spec(item_type)
        return MESSAGE_SPEC if item_spec == MESSAGE_SPEC else ["list", item_spec]
    if isinstance(arrow_type, pa.StructType) and not is_file(arrow_type):
        field_specs = {field.name: _fallback_spec(field.type) for field in arrow_type}
        return MESSAGE_SPEC if MESSAGE_SPEC in field_specs.values() else ["struct", field_specs]
    return MESSAGE_SPEC


@functools.lru_cache(4096)
def declared_field(text: str) -> Any:
    """Return the Arrow field that `declared_spec` serialized as `text`."""
    return pa.ipc.read_schema(pa.py_buffer(with_json_shapes(base64.b64decode(text)))).field(0)


def none_mask_name(path: tuple[str, ...]) -> str:
    """Return the name, within `NONE_MASKS_COLUMN`, of the mask for the field at `path`."""
    return json.dumps(path)


def layout_to_schema(layout: Layout) -> Any:
    """Return the Arrow schema of a table with this layout."""
    fields = []
    for name, (spec, nulls) in layout.items():
        field = declared_field(spec[1]).with_name(name) if spec[0] == "arrow" else pa.field(name, spec_to_type(spec))
        fields.append(field.with_nullable(True) if nulls else field)
    mask_names = [none_mask_name(path) for path, (_, nulls) in iter_entries(layout) if nulls == "both"]
    if mask_names:
        fields.append(
            pa.field(NONE_MASKS_COLUMN, pa.struct([(name, pa.large_list(pa.bool_())) for name in mask_names]))
        )
    return pa.schema(fields or [(PLACEHOLDER_COLUMN, pa.null())])


def map_leaf_types(arrow_type: Any, function: Callable[[Any], Any]) -> Any:
    """Replace each type that is not a struct, a map or a list with `function(type)`, at every level."""

    def map_field(field: Any) -> Any:
        return field.with_type(map_leaf_types(field.type, function))

    if isinstance(arrow_type, pa.StructType):
        return pa.struct(map(map_field, arrow_type))
    if isinstance(arrow_type, pa.MapType):
        return pa.map_(map_field(arrow_type.key_field), map_field(arrow_type.item_field), arrow_type.keys_sorted)
    if isinstance(arrow_type, pa.ListType | pa.FixedSizeListType):
        return pa.list_(map_field(arrow_type.value_field), getattr(arrow_type, "list_size", -1))
    if isinstance(arrow_type, pa.LargeListType):
        return pa.large_list(map_field(arrow_type.value_field))
    if isinstance(arrow_type, pa.ListViewType | pa.LargeListViewType):
        list_view = pa.list_view if isinstance(arrow_type, pa.ListViewType) else pa.large_list_view
        return list_view(map_field(arrow_type.value_field))
    return function(arrow_type)


def _replace_view(leaf: Any) -> Any:
    if isinstance(leaf, pa.DictionaryType):
        return pa.dictionary(leaf.index_type, _replace_view(leaf.value_type), leaf.ordered)
    if leaf == pa.string_view():
        return pa.large_string()
    if leaf == pa.binary_view():
        return pa.large_binary()
    return leaf


def without_views(arrow_type: Any) -> Any:
    """Replace string and binary views, at any level, with large strings and large binaries."""
    return map_leaf_types(arrow_type, _replace_view) if "_view" in str(arrow_type) else arrow_type


def cast_columns(batch: Any, new_type: Callable[[Any], Any]) -> Any:
    """Cast each column of `batch` to the type `new_type(its type)`.

    Columns whose type stays the same are skipped, because pyarrow rejects some casts of a type to itself.
    """
    for position, column in enumerate(batch.schema):
        target = new_type(column.type)
        if target != column.type:
            batch = batch.set_column(position, column.with_type(target), batch.column(position).cast(target))
    return batch

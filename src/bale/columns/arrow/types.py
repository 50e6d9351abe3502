"""Arrow's types: those of specs, and questions about others."""

import base64
import functools
import json
from collections.abc import Callable
from typing import Any

import numpy as np
import pyarrow as pa

from bale.columns.arrow.pickled_shapes import with_json_shapes
from bale.columns.arrow.specs import MEDIA, MESSAGE, NONES, PLACEHOLDER, Layout, Spec, entries_in

# Hugging Face's encoding for media.
FILE = pa.struct([("bytes", pa.binary()), ("path", pa.string())])
_SIMPLE = {
    "null": pa.null(),
    "bool": pa.bool_(),
    "int": pa.int64(),
    "uint": pa.uint64(),
    "float": pa.float64(),
    "str": pa.string(),
    "bytes": pa.binary(),
    "message": pa.binary(),
    "uuid": pa.uuid(),
    **dict.fromkeys(MEDIA, FILE),
}
_LISTS = (pa.ListType, pa.LargeListType, pa.FixedSizeListType, pa.ListViewType, pa.LargeListViewType)
TEXT = (pa.string(), pa.large_string(), pa.string_view())
BINARY = (pa.binary(), pa.large_binary(), pa.binary_view())


def is_list(arrow_type: Any) -> bool:
    return isinstance(arrow_type, _LISTS) and not isinstance(arrow_type, pa.MapType)


def is_number(arrow_type: Any) -> bool:
    return bool(pa.types.is_integer(arrow_type) or pa.types.is_floating(arrow_type) or pa.types.is_boolean(arrow_type))


def is_file(arrow_type: Any) -> bool:
    return isinstance(arrow_type, pa.StructType) and arrow_type.names == FILE.names


def numpy_dtype(arrow_type: Any) -> np.dtype[Any]:
    return np.dtype(arrow_type.to_pandas_dtype())  # type: ignore[no-any-return]


def path_name(name: str, siblings: list[str]) -> str:
    """The field that holds the path of the media in the field `name`."""
    name += "_path"
    while name in siblings:
        name += "_"
    return name


def type_of(spec: Spec) -> Any:
    kind = spec[0]
    if kind in _SIMPLE:
        return _SIMPLE[kind]
    if kind == "arrow":
        return declared_field(spec[1]).type
    if kind == "list":
        return pa.large_list(type_of(spec[1]))
    if kind in ("struct", "tuple"):
        return pa.struct([(name, type_of(inner)) for name, inner in spec[1].items()] or [(PLACEHOLDER, pa.null())])
    arrow_type = pa.from_numpy_dtype(np.dtype(spec[1]))
    for length in reversed([None, *spec[2]]) if kind == "array" else ():
        arrow_type = pa.large_list(arrow_type) if length is None else pa.list_(arrow_type, length)
    return arrow_type


def declared_spec(field: Any) -> Spec:
    return ["arrow", base64.b64encode(pa.schema([field.with_name("")]).serialize()).decode(), _plain_spec(field.type)]


def _plain_spec(arrow_type: Any) -> Spec:
    """One that covers whatever is read from the type."""
    if isinstance(arrow_type, pa.DictionaryType):
        return _plain_spec(arrow_type.value_type)
    if is_number(arrow_type) and arrow_type != pa.uint64():
        return ["bool" if arrow_type == pa.bool_() else "int" if pa.types.is_integer(arrow_type) else "float"]
    if arrow_type in TEXT or arrow_type in BINARY or arrow_type == pa.null():
        return ["str" if arrow_type in TEXT else "bytes" if arrow_type in BINARY else "null"]
    if is_list(arrow_type) and not is_number(items := arrow_type.value_type):
        inner = MESSAGE if isinstance(items, pa.FixedSizeListType) else _plain_spec(items)
        return MESSAGE if inner == MESSAGE else ["list", inner]
    if isinstance(arrow_type, pa.StructType) and not is_file(arrow_type):
        inners = {field.name: _plain_spec(field.type) for field in arrow_type}
        return MESSAGE if MESSAGE in inners.values() else ["struct", inners]
    return MESSAGE


@functools.lru_cache(4096)
def declared_field(text: str) -> Any:
    return pa.ipc.read_schema(pa.py_buffer(with_json_shapes(base64.b64decode(text)))).field(0)


def site_name(path: tuple[str, ...]) -> str:
    """Of a member of the column `NONES`."""
    return json.dumps(path)


def schema_of(layout: Layout) -> Any:
    fields = []
    for name, (spec, nulls) in layout.items():
        field = declared_field(spec[1]).with_name(name) if spec[0] == "arrow" else pa.field(name, type_of(spec))
        fields.append(field.with_nullable(True) if nulls else field)
    if sites := [site_name(path) for path, (_, nulls) in entries_in(layout) if nulls == "both"]:
        fields.append(pa.field(NONES, pa.struct([(site, pa.large_list(pa.bool_())) for site in sites])))
    return pa.schema(fields or [(PLACEHOLDER, pa.null())])


def with_leaf_types(arrow_type: Any, change: Callable[[Any], Any]) -> Any:
    def changed(field: Any) -> Any:
        return field.with_type(with_leaf_types(field.type, change))

    if isinstance(arrow_type, pa.StructType):
        return pa.struct(map(changed, arrow_type))
    if isinstance(arrow_type, pa.MapType):
        return pa.map_(changed(arrow_type.key_field), changed(arrow_type.item_field), arrow_type.keys_sorted)
    if isinstance(arrow_type, pa.ListType | pa.FixedSizeListType):
        return pa.list_(changed(arrow_type.value_field), getattr(arrow_type, "list_size", -1))
    if isinstance(arrow_type, pa.LargeListType):
        return pa.large_list(changed(arrow_type.value_field))
    if isinstance(arrow_type, pa.ListViewType | pa.LargeListViewType):
        view_of = pa.list_view if isinstance(arrow_type, pa.ListViewType) else pa.large_list_view
        return view_of(changed(arrow_type.value_field))
    return change(arrow_type)


def _without_view(leaf: Any) -> Any:
    if isinstance(leaf, pa.DictionaryType):
        return pa.dictionary(leaf.index_type, _without_view(leaf.value_type), leaf.ordered)
    return pa.large_string() if leaf == TEXT[2] else pa.large_binary() if leaf == BINARY[2] else leaf


def without_views(arrow_type: Any) -> Any:
    return with_leaf_types(arrow_type, _without_view) if "_view" in str(arrow_type) else arrow_type


def retyped(batch: Any, change: Callable[[Any], Any]) -> Any:
    """Only the columns whose type changes are cast, since pyarrow refuses some casts to the same type."""
    for position, column in enumerate(batch.schema):
        if (new := change(column.type)) != column.type:
            batch = batch.set_column(position, column.with_type(new), batch.column(position).cast(new))
    return batch

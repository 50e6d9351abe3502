"""TFDS's features over whole columns, and as a schema."""

import contextlib
import math
from typing import Any

import numpy as np

from bale.columns.model import Arrays, Column, Lists, Nones, Numbers, Objects, Strings, Struct, Union
from bale.columns.ragged import lengths_to_offsets
from bale.columns.shapes import arrays_from_offsets, lists_from_offsets, with_offsets
from bale.errors import FormatError, SchemaError
from bale.formats.example.tfds.features import Feature, Leaf, decode_feature
from bale.io.compression.codecs import decompress
from bale.schema.column_converter import ColumnConverter
from bale.schema.field import Field, Schema
from bale.values.image import Image


def decode_columns(feature: Feature, examples: Struct, key: str, max_size: int) -> Column:
    """What `decode_feature` gives for each of the flat `examples`."""
    if isinstance(feature, dict):
        prefix = f"{key}/" if key else ""
        fields = {name: decode_columns(inner, examples, prefix + name, max_size) for name, inner in feature.items()}
        return Struct(examples.count, fields)
    if _has_one_type(feature):
        with contextlib.suppress(SchemaError):
            return _leaf_column(feature, examples.fields, key, max_size)
    own = {name: field for name, field in examples.fields.items() if f"{name}/".startswith(f"{key}/")}
    return Objects(
        [decode_feature(feature, example, key, max_size) for example in Struct(examples.count, own).to_list()]
    )


def _has_one_type(leaf: Leaf) -> bool:
    """Whether a `Field` describes the feature as it is stored."""
    if leaf.kind == "image":
        return leaf.dtype != "float32"
    varying = leaf.shape.count(-1) + (leaf.rank > 0)
    return varying <= 1 and min(leaf.shape, default=0) >= -1 and leaf.encoding in ("none", "bytes", "zlib")


def _field_of(leaf: Leaf, rank: int, dtype: Any, **options: Any) -> Field:
    return Field(dtype, (None,) * rank + leaf.shape, **options)


def _leaf_column(leaf: Leaf, fields: dict[str, Column], key: str, max_size: int) -> Column:
    stored = fields.get(f"{key}/ragged_flat_values" if leaf.rank > 1 else key)
    if stored is None or (not leaf.rank and (leaf.is_optional or type(stored) is Union)):
        raise SchemaError("some records lack the feature")
    dtype = Image if leaf.kind == "image" else bytes if leaf.dtype == "string" else leaf.dtype
    is_encoded = leaf.encoding != "none" and isinstance(dtype, str)
    if is_encoded and leaf.encoding == "zlib":
        stored = _inflated(stored, max_size)
    try:
        field = _field_of(leaf, min(leaf.rank, 1), dtype, encoding="raw" if is_encoded else None)
    except ValueError:
        raise SchemaError("no field has this type") from None
    if is_encoded and (not math.prod(leaf.shape) or -1 in leaf.shape[1:]):
        raise SchemaError("the lengths cannot be told from the bytes")
    column = _as_in_records(ColumnConverter(field, "float32", max_size, lambda: None).column(stored), dtype is bytes)
    for level in reversed(range(leaf.rank - 1)):
        column = _regrouped(column, fields.get(f"{key}/ragged_row_lengths_{level}", Nones(len(stored))), max_size)
    return column


def _inflated(stored: Column, max_size: int) -> Column:
    if type(stored) is not Lists:
        raise SchemaError("expected bytes in every record")
    share = max_size // max(int(np.diff(stored.bounds()).max()), 1)
    parts = [decompress(part, "zlib", share) for part in stored.items.to_list()]
    return Lists(stored.count, Objects(parts), stored.offsets)


def _as_in_records(column: Column, is_text: bool) -> Column:
    """Without a schema, a column's form follows its values."""
    match column:
        case Numbers(values):
            return Numbers(values, is_python=values.dtype in ("i8", "f8", "?"))
        case Arrays(values, offsets, None):
            return column if offsets is None else arrays_from_offsets(values, offsets)
        case Lists(_, items):
            return lists_from_offsets(_as_in_records(items, is_text), column.bounds())
        case Strings(spans, cls) if not is_text or spans.are_utf8(allows_nul=True):
            return Strings(spans, str if is_text else cls)
    raise SchemaError("the values are irregular, or are bytes that are not text")


def _regrouped(column: Column, stored_lengths: Column, max_size: int) -> Column:
    """Cut each record's sequence into sequences of the given lengths."""
    lengths = ColumnConverter(Field("int64", (None,)), "float32", max_size, lambda: None).column(stored_lengths)
    assert isinstance(lengths, Arrays)
    assert lengths.offsets is not None
    assert isinstance(column, Lists | Arrays)
    inner = lengths_to_offsets(lengths.values)
    joined = column if isinstance(column, Lists) else with_offsets(column)
    bounds = joined.bounds() if isinstance(joined, Lists) else joined.offsets
    if bounds is None or (np.diff(inner) < 0).any() or not np.array_equal(inner[lengths.offsets], bounds):
        raise SchemaError("the rows' lengths do not add up")
    if len(inner) == 1:
        return Lists(len(column), Nones(0))
    rows = (
        lists_from_offsets(joined.items, inner)
        if isinstance(joined, Lists)
        else arrays_from_offsets(joined.values, inner)
    )
    return lists_from_offsets(rows, lengths.offsets)


def stored_schema(features: dict[str, Feature]) -> Schema:
    """Features whose values may be of several types are left out."""
    schema: Schema = {}
    for name, feature in features.items():
        if spec := stored_schema(feature) if isinstance(feature, dict) else _stored_field(feature):
            schema[name] = spec
    return schema


def _stored_field(leaf: Leaf) -> Field | None:
    if leaf.kind == "audio" or (leaf.kind == "image" and leaf.dtype == "float32"):
        return None
    if leaf.dtype == "string" and leaf.kind != "text":
        return None
    is_single = not leaf.rank and not leaf.shape
    python_type = {"int64": int, "bool": bool}.get(leaf.dtype) if is_single else None
    dtype = {"image": Image, "text": str}.get(leaf.kind) or python_type or leaf.dtype
    try:
        return _field_of(leaf, leaf.rank, dtype, **{"default": None} if leaf.is_optional and not leaf.rank else {})
    except ValueError as error:
        raise FormatError(f"features.json has a feature that bale cannot type: {error}") from None

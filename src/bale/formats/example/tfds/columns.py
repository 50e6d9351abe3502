"""Applies TFDS features to whole columns of Examples, and converts the features to a schema.

Most features are converted with a few array operations for each batch. The others fall back to `decode_feature`, which
decodes one record at a time and gives the same values.
"""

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
    """Return a column of the values that `decode_feature` would give for each of the flat `examples`."""
    if isinstance(feature, dict):
        prefix = f"{key}/" if key else ""
        fields = {name: decode_columns(inner, examples, prefix + name, max_size) for name, inner in feature.items()}
        return Struct(examples.count, fields)
    if _fits_a_field(feature):
        with contextlib.suppress(SchemaError):
            return _leaf_column(feature, examples.fields, key, max_size)
    feature_columns = {name: field for name, field in examples.fields.items() if f"{name}/".startswith(f"{key}/")}
    return Objects(
        [
            decode_feature(feature, example, key, max_size)
            for example in Struct(examples.count, feature_columns).to_list()
        ]
    )


def _fits_a_field(leaf: Leaf) -> bool:
    """Return whether a single `Field` can describe the feature as it is stored."""
    if leaf.kind == "image":
        return leaf.dtype != "float32"
    variable_dimensions = leaf.shape.count(-1) + (leaf.rank > 0)
    return variable_dimensions <= 1 and min(leaf.shape, default=0) >= -1 and leaf.encoding in ("none", "bytes", "zlib")


def _make_field(leaf: Leaf, rank: int, dtype: Any, **options: Any) -> Field:
    return Field(dtype, (None,) * rank + leaf.shape, **options)


def _leaf_column(leaf: Leaf, fields: dict[str, Column], key: str, max_size: int) -> Column:
    """Convert a leaf's stored columns at once. Raises `SchemaError` to make the caller decode record by record."""
    stored = fields.get(f"{key}/ragged_flat_values" if leaf.rank > 1 else key)
    if stored is None or (not leaf.rank and (leaf.is_optional or type(stored) is Union)):
        raise SchemaError("some records lack the feature")
    dtype = Image if leaf.kind == "image" else bytes if leaf.dtype == "string" else leaf.dtype
    is_encoded = leaf.encoding != "none" and isinstance(dtype, str)
    if is_encoded and leaf.encoding == "zlib":
        stored = _decompress_column(stored, max_size)
    try:
        field = _make_field(leaf, min(leaf.rank, 1), dtype, encoding="raw" if is_encoded else None)
    except ValueError:
        raise SchemaError("no field has this type") from None
    if is_encoded and (not math.prod(leaf.shape) or -1 in leaf.shape[1:]):
        raise SchemaError("the lengths cannot be told from the bytes")
    column = _match_record_types(
        ColumnConverter(field, "float32", max_size, lambda: None).column(stored), dtype is bytes
    )
    for level in reversed(range(leaf.rank - 1)):
        column = _nest_sequences(column, fields.get(f"{key}/ragged_row_lengths_{level}", Nones(len(stored))), max_size)
    return column


def _decompress_column(stored: Column, max_size: int) -> Column:
    if type(stored) is not Lists:
        raise SchemaError("expected bytes in every record")
    max_part_size = max_size // max(int(np.diff(stored.bounds()).max()), 1)
    parts = [decompress(part, "zlib", max_part_size) for part in stored.items.to_list()]
    return Lists(stored.count, Objects(parts), stored.offsets)


def _match_record_types(column: Column, is_text: bool) -> Column:
    """Give `column` the form that collating the decoded records would, which depends on their values."""
    match column:
        case Numbers(values):
            return Numbers(values, is_python=values.dtype in ("i8", "f8", "?"))
        case Arrays(values, offsets, None):
            return column if offsets is None else arrays_from_offsets(values, offsets)
        case Lists(_, items):
            return lists_from_offsets(_match_record_types(items, is_text), column.bounds())
        case Strings(spans, cls) if not is_text or spans.are_utf8(allows_nul=True):
            return Strings(spans, str if is_text else cls)
    raise SchemaError("the values are irregular, or are bytes that are not text")


def _nest_sequences(column: Column, stored_lengths: Column, max_size: int) -> Column:
    """Add one level of nesting, by splitting each record's sequence into rows of the stored lengths."""
    lengths = ColumnConverter(Field("int64", (None,)), "float32", max_size, lambda: None).column(stored_lengths)
    assert isinstance(lengths, Arrays)
    assert lengths.offsets is not None
    assert isinstance(column, Lists | Arrays)
    row_offsets = lengths_to_offsets(lengths.values)
    joined = column if isinstance(column, Lists) else with_offsets(column)
    bounds = joined.bounds() if isinstance(joined, Lists) else joined.offsets
    if bounds is None or (np.diff(row_offsets) < 0).any() or not np.array_equal(row_offsets[lengths.offsets], bounds):
        raise SchemaError("the rows' lengths do not add up")
    if len(row_offsets) == 1:
        return Lists(len(column), Nones(0))
    if isinstance(joined, Lists):
        return lists_from_offsets(lists_from_offsets(joined.items, row_offsets), lengths.offsets)
    return lists_from_offsets(arrays_from_offsets(joined.values, row_offsets), lengths.offsets)


def stored_schema(features: dict[str, Feature]) -> Schema:
    """Return the schema that `features` declare, leaving out any feature whose values may have several types."""
    schema: Schema = {}
    for name, feature in features.items():
        spec = stored_schema(feature) if isinstance(feature, dict) else _stored_field(feature)
        if spec:
            schema[name] = spec
    return schema


def _stored_field(leaf: Leaf) -> Field | None:
    if leaf.kind == "audio" or (leaf.kind == "image" and leaf.dtype == "float32"):
        return None
    if leaf.dtype == "string" and leaf.kind != "text":
        return None
    is_scalar = not leaf.rank and not leaf.shape
    python_type = {"int64": int, "bool": bool}.get(leaf.dtype) if is_scalar else None
    dtype = {"image": Image, "text": str}.get(leaf.kind) or python_type or leaf.dtype
    try:
        return _make_field(leaf, leaf.rank, dtype, **{"default": None} if leaf.is_optional and not leaf.rank else {})
    except ValueError as error:
        raise FormatError(f"features.json has a feature whose type bale cannot represent: {error}") from None

"""The types that the columns declare, as a schema."""

from typing import Any

from bale.formats.base.shard import Shard
from bale.formats.mds.decoding import STRING_CLASSES
from bale.formats.mds.encodings import encoding_named
from bale.formats.mds.index import Columns
from bale.schema.field import Field, Schema
from bale.values.image import Image

_SINGLE: dict[str, Any] = STRING_CLASSES | {"int": int, "str_int": int, "str_float": float, "pil": Image}


def stored_schema(shards: list[Shard], columns: list[Columns]) -> Schema:
    """Columns that no `Field` describes, or on which the shards disagree, are left out."""
    shared = [pair for pair in columns[0] if all(pair in other for other in columns)] if columns else []
    # An encoding may give the dtype of its arrays, but not their rank.
    needs_a_record = any(kind.startswith("ndarray") and kind.count(":") == 1 for _, kind in shared)
    first: Any = next((shard.record(0) for shard in shards if needs_a_record and shard.count(1)), {})
    fields = {name: _field_for(kind, first.get(name)) for name, kind in shared}
    return {name: field for name, field in fields.items() if field}


def _field_for(kind: str, example: Any) -> Field | None:
    encoding = encoding_named(kind)
    if kind in _SINGLE:
        return Field(_SINGLE[kind])
    if kind.startswith(("list[", "jpeg")):
        return Field(Image, (None,))
    if encoding.dtype is None:
        return None
    if encoding.size is not None:
        return Field(encoding.dtype, encoding.shape)
    return None if example is None else Field(encoding.dtype, (None,) * example.ndim)

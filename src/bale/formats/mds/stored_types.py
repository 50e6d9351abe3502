"""The `Schema` that an MDS dataset declares through its column encodings."""

from typing import Any

from bale.formats.base.shard import Shard
from bale.formats.mds.decoder import STRING_CLASSES
from bale.formats.mds.encodings import get_encoding
from bale.formats.mds.index import Columns
from bale.schema.field import Field, Schema
from bale.values.image import Image

_SCALAR_TYPES: dict[str, Any] = STRING_CLASSES | {"int": int, "str_int": int, "str_float": float, "pil": Image}


def stored_schema(shards: list[Shard], columns: list[Columns]) -> Schema:
    """Return the schema of the shards. It omits columns that no `Field` describes, or that differ between shards."""
    shared = [pair for pair in columns[0] if all(pair in other for other in columns)] if columns else []
    # `ndarray:DTYPE` does not give the rank, so the rank is taken from the first record.
    needs_a_record = any(kind.startswith("ndarray") and kind.count(":") == 1 for _, kind in shared)
    first: Any = next((shard.record(0) for shard in shards if needs_a_record and shard.count(1)), {})
    fields = {name: _field_for(kind, first.get(name)) for name, kind in shared}
    return {name: field for name, field in fields.items() if field}


def _field_for(kind: str, example: Any) -> Field | None:
    encoding = get_encoding(kind)
    if kind in _SCALAR_TYPES:
        return Field(_SCALAR_TYPES[kind])
    if kind.startswith(("list[", "jpeg")):
        return Field(Image, (None,))
    if encoding.dtype is None:
        return None
    if encoding.size is not None:
        return Field(encoding.dtype, encoding.shape)
    return None if example is None else Field(encoding.dtype, (None,) * example.ndim)

"""The JSON document that bale stores under the key `bale` of a table's metadata.

It holds the dataset's metadata, and the layout of the columns whose Arrow type does not say enough to restore the
values that were written (see `specs.py`).
"""

import base64
import json
from collections.abc import Mapping
from typing import Any, NamedTuple

import pyarrow as pa

from bale import _core
from bale.columns.arrow import hf_features, types
from bale.columns.arrow.specs import NONE_MASKS_COLUMN, Entry, Layout, Spec, member_layout, stored_layout, struct_spec
from bale.errors import FormatError

KEY = b"bale"
_VERSION = 2


class BaleMetadata(NamedTuple):
    # Only the columns that cannot be read from their Arrow type alone.
    layout: Layout
    metadata: dict[str, Any]


def read_bale_metadata(schema: Any, stored: Mapping[bytes, bytes]) -> BaleMetadata:
    """Parse the key-value metadata `stored` of a table that has this `schema`.

    A malformed document raises `ValueError`, `LookupError`, `TypeError` or `AttributeError`.
    """
    document = json.loads(stored.get(KEY, b"{}"))
    if document.get("version", 1) not in (1, _VERSION):
        raise FormatError("the file was written by a newer version of bale. Upgrade bale")
    classes = hf_features.read_class_names(dict(stored))
    classes = {
        path: names for path, names in classes.items() if path.split("/")[0] in schema.names or path in schema.names
    }
    metadata = {"classes": classes} if classes else {}
    if "metadata" in document:
        metadata = _core.load_message(base64.b64decode(document["metadata"]), True, False, False)
    # Another program may have changed the columns but kept the metadata, so entries that no longer match are dropped.
    column_types = dict(zip(schema.names, schema.types, strict=True))
    layout = {
        name: entry
        for name, entry in document.get("layout", {}).items()
        if name in column_types and _matches_type(entry[0], column_types[name])
    }
    if NONE_MASKS_COLUMN not in column_types:
        layout = {name: _without_none_masks(entry) for name, entry in layout.items()}
    return BaleMetadata(layout, metadata)


def _without_none_masks(entry: Entry) -> Entry:
    """Make nulls that mean "both" mean None, at every level. This is for a table that has lost its None masks."""
    spec, nulls = entry
    if spec[0] == "list":
        spec = ["list", _without_none_masks([spec[1], None])[0]]
    elif spec[0] in ("struct", "tuple"):
        spec = struct_spec(spec[0], {name: _without_none_masks(inner) for name, inner in member_layout(spec).items()})
    return [spec, "none" if nulls == "both" else nulls]


def _matches_type(spec: Spec, arrow_type: Any) -> bool:
    return bool(spec[0] == "arrow" or _type_outline(types.spec_to_type(spec)) == _type_outline(arrow_type))


def _type_outline(arrow_type: Any) -> Any:
    """Return the structure of a type, without the details that another program may change when it rewrites a table."""
    if types.is_list(arrow_type):
        return [_type_outline(arrow_type.value_type)]
    if isinstance(arrow_type, pa.StructType):
        return {field.name: _type_outline(field.type) for field in arrow_type}
    if isinstance(arrow_type, pa.TimestampType):
        return "time"
    if arrow_type in types.TEXT_TYPES:
        return "text"
    if arrow_type in types.BINARY_TYPES:
        return "bytes"
    return arrow_type


def build_table_metadata(
    inherited: dict[bytes, bytes], layout: Layout, metadata: Mapping[str, Any], *, always: bool = False
) -> dict[bytes, bytes]:
    """Return the complete key-value metadata for a table, starting from what it `inherited` from its source.

    The key `bale` is left out if the table can be read correctly without it, unless `always` is true.
    """
    declared_names = {name: name for name, (spec, _) in layout.items() if spec[0] == "arrow"}
    stored = hf_features.select_features(inherited, declared_names)
    stored = hf_features.add_features(stored, layout, metadata.get("classes"))
    entries = {
        name: [spec[:1] if spec[0] == "arrow" else spec, nulls]
        for name, (spec, nulls) in stored_layout(layout).items()
        if spec[0] != "arrow" or nulls != "none"
    }
    document: dict[str, Any] = {"version": _VERSION, "layout": entries}
    classes = hf_features.read_class_names(stored)
    # Class names alone can be recovered from Hugging Face's features.
    implied_metadata = {"classes": classes} if classes else {}
    encoded = _core.dumps(dict(metadata))
    if encoded != _core.dumps(implied_metadata) or (entries and metadata):
        document["metadata"] = base64.b64encode(encoded).decode()
    if always or entries or "metadata" in document:
        return stored | {KEY: json.dumps(document).encode()}
    return stored

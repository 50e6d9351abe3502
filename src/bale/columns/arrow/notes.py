"""The key `bale` of a table's metadata, which tells what the Arrow types do not, and holds the dataset's metadata."""

import base64
import json
from collections.abc import Mapping
from typing import Any, NamedTuple

import pyarrow as pa

from bale import _core
from bale.columns.arrow import features, types
from bale.columns.arrow.specs import NONES, Entry, Layout, Spec, as_stored, members, with_members
from bale.errors import FormatError

KEY = b"bale"
_VERSION = 2


class Notes(NamedTuple):
    # Of the columns that are not read by their type alone.
    layout: Layout
    metadata: dict[str, Any]


def read_notes(schema: Any, stored: Mapping[bytes, bytes]) -> Notes:
    """Bad notes raise `ValueError`, `LookupError`, `TypeError` or `AttributeError`."""
    notes = json.loads(stored.get(KEY, b"{}"))
    if notes.get("version", 1) not in (1, _VERSION):
        raise FormatError("a newer bale wrote the file. Upgrade bale")
    classes = features.classes_in(dict(stored))
    classes = {
        path: names for path, names in classes.items() if path.split("/")[0] in schema.names or path in schema.names
    }
    metadata = {"classes": classes} if classes else {}
    if "metadata" in notes:
        metadata = _core.load_message(base64.b64decode(notes["metadata"]), True, False, False)
    # Another program may have changed the columns, and kept the notes.
    noted, found = notes.get("layout", {}), dict(zip(schema.names, schema.types, strict=True))
    layout = {name: entry for name, entry in noted.items() if name in found and _fits(entry[0], found[name])}
    if NONES not in found:
        layout = {name: _without_both(entry) for name, entry in layout.items()}
    return Notes(layout, metadata)


def _without_both(entry: Entry) -> Entry:
    """Without the column that tells them apart, all such nulls are None."""
    spec, nulls = entry
    if spec[0] == "list":
        spec = ["list", _without_both([spec[1], None])[0]]
    elif spec[0] in ("struct", "tuple"):
        spec = with_members(spec[0], {name: _without_both(inner) for name, inner in members(spec).items()})
    return [spec, "none" if nulls == "both" else nulls]


def _fits(spec: Spec, arrow_type: Any) -> bool:
    return bool(spec[0] == "arrow" or _outline(types.type_of(spec)) == _outline(arrow_type))


def _outline(arrow_type: Any) -> Any:
    """Leaves out what writing a table again may change."""
    if types.is_list(arrow_type):
        return [_outline(arrow_type.value_type)]
    if isinstance(arrow_type, pa.StructType):
        return {field.name: _outline(field.type) for field in arrow_type}
    if isinstance(arrow_type, pa.TimestampType):
        return "time"
    return "text" if arrow_type in types.TEXT else "bytes" if arrow_type in types.BINARY else arrow_type


def with_notes(
    inherited: dict[bytes, bytes], layout: Layout, metadata: Mapping[str, Any], *, always: bool = False
) -> dict[bytes, bytes]:
    """All of a table's metadata. A table that other programs could have written gets no notes, unless `always`."""
    stored = features.with_names(inherited, {name: name for name, (spec, _) in layout.items() if spec[0] == "arrow"})
    stored = features.with_features(stored, layout, metadata.get("classes"))
    noted = {
        name: [spec[:1] if spec[0] == "arrow" else spec, nulls]
        for name, (spec, nulls) in as_stored(layout).items()
        if spec[0] != "arrow" or nulls != "none"
    }
    notes: dict[str, Any] = {"version": _VERSION, "layout": noted}
    classes = features.classes_in(stored)
    if _core.dumps(dict(metadata)) != _core.dumps({"classes": classes} if classes else {}) or (noted and metadata):
        notes["metadata"] = base64.b64encode(_core.dumps(dict(metadata))).decode()
    return stored | {KEY: json.dumps(notes).encode()} if always or noted or "metadata" in notes else stored

"""The Arrow schema that writers keep in a Parquet file's metadata, in base64, and what pyarrow fails to do with it."""

import base64
import re
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from bale.columns.arrow import types
from bale.columns.arrow.pickled_shapes import with_json_shapes
from bale.formats.table.parquet.footer import read_footer
from bale.io.file import File

_KEY = b"ARROW:schema"
# In Thrift's compact protocol: the key, then the tag and the size of its value.
_VALUE = re.compile(_KEY + rb"\x18[\x80-\xff]{0,4}[\x00-\x7f]([A-Za-z0-9+/]+={0,2})")


def metadata_with_json_shapes(source: File) -> Any:
    """pyarrow's `FileMetaData`, after `with_json_shapes`. None if the file has no pickled shapes."""
    footer = read_footer(source) if source.size > 8 else b""
    found = _VALUE.search(footer)
    if not found or len(found[1]) % 4:
        return None
    schema = base64.b64decode(found[1])
    if (changed := with_json_shapes(schema)) == schema:
        return None
    footer = footer[: found.start(1)] + base64.b64encode(changed) + footer[found.end(1) :]
    return pq.read_metadata(pa.BufferReader(b"PAR1" + footer + len(footer).to_bytes(4, "little") + b"PAR1"))


def times_in_seconds(schema: Any, metadata: dict[bytes, bytes]) -> dict[str, Any]:
    """The types of the columns that were written with times of day in seconds.

    Parquet stores those as milliseconds, and pyarrow reads them so, which would add ".000" to the text of each.
    """
    if _KEY not in metadata or not any("time32" in str(arrow_type) for arrow_type in schema.types):
        return {}
    written = pa.ipc.read_schema(pa.py_buffer(base64.b64decode(metadata[_KEY])))
    found, read = {}, dict(zip(schema.names, schema.types, strict=True))
    for column in written:
        arrow_type = types.map_leaf_types(column.type, _timestamp_as_read)
        if "time32[s]" in str(arrow_type) and types.map_leaf_types(arrow_type, _time_as_read) == read.get(column.name):
            found[column.name] = arrow_type
    return found


def _timestamp_as_read(leaf: Any) -> Any:
    return pa.timestamp("ms", leaf.tz) if isinstance(leaf, pa.TimestampType) and leaf.unit == "s" else leaf


def _time_as_read(leaf: Any) -> Any:
    return pa.time32("ms") if leaf == pa.time32("s") else leaf

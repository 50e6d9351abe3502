"""The `index.json` of an MDS dataset (version 2), and the description that each shard repeats from it.

The index is `{"version": 2, "shards": [...]}`. A shard's entry is its description (the columns, compression and hash
algorithms), its number of `samples`, and the name, size and hashes of its uncompressed file (`raw_data`) and its
compressed file (`zip_data`).
"""

import json
import operator
from typing import Any, NamedTuple

from bale.errors import BaleError, CorruptError, FormatError
from bale.formats.mds.encodings import get_encoding
from bale.io.paths import Path

INDEX_NAME = "index.json"
# bale's name for each compression that mosaicml-streaming supports.
CODECS = {"zstd": "zstd", "gz": "gzip", "bz2": "bz2", "br": "brotli", "snappy": "snappy"}
# What parsing raises for JSON of the wrong structure. The `"" + value` below raises TypeError for a non-string.
MALFORMED_JSON_ERRORS = (ValueError, TypeError, LookupError, AttributeError, RecursionError)

# A `[name, encoding]` pair for each column. The pairs are lists so that they survive a round trip through JSON.
Columns = list[list[str]]


class FileEntry(NamedTuple):
    """What the index says about one file."""

    name: str
    size: int
    hashes: dict[str, str]

    @classmethod
    def parse(cls, entry: dict[str, Any]) -> "FileEntry":
        hashes = {"" + name: digest.lower() for name, digest in (entry.get("hashes") or {}).items()}
        return cls("" + entry["basename"], _parse_count(entry["bytes"]), hashes)


class ShardEntry(NamedTuple):
    """What the index says about one shard. `plain` is its uncompressed file, and `packed` its compressed one."""

    records: int
    columns: Columns
    # The compression as the index names it, possibly with a level, as in "zstd:7".
    compression: str | None
    plain: FileEntry | None
    packed: FileEntry | None


class Index(NamedTuple):
    """The shards of an index, both as the original JSON (`entries`) and parsed (`shards`)."""

    entries: list[dict[str, Any]]
    shards: list[ShardEntry]


def _parse_count(value: Any) -> int:
    if not 0 <= operator.index(value) < 2**40:
        raise ValueError(f"{value} is not a valid count")
    return int(value)


def parse_columns(entry: dict[str, Any]) -> Columns:
    """Return the columns of an index entry or a shard's description, after checking its format and version."""
    if entry["format"] != "mds":
        raise FormatError(f"this is Mosaic's {entry['format']!r:.40} format, but bale reads only MDS")
    if entry["version"] != 2:
        raise FormatError(f"this is MDS version {entry['version']!r:.40}, but bale reads only version 2")
    columns = [
        ["" + name, "" + kind] for name, kind in zip(entry["column_names"], entry["column_encodings"], strict=True)
    ]
    if entry["column_sizes"] != [get_encoding(kind).size for _, kind in columns] or len(dict(columns)) < len(columns):
        raise ValueError("a column name is repeated, or a column's size does not match its encoding")
    return columns


def codec_for(compression: str) -> str:
    """Return bale's codec for a compression in the index, ignoring any level."""
    name = compression.partition(":")[0]
    if name not in CODECS:
        raise FormatError(f"MDS has no compression {compression!r:.40}")
    return CODECS[name]


def read_index(directory: Path) -> Index | None:
    """Read the index in `directory`. Return None if the file is not an MDS index."""
    path = directory / INDEX_NAME
    try:
        document = json.loads(path.read_bytes())
    except MALFORMED_JSON_ERRORS:
        return None
    if not isinstance(document, dict) or "shards" not in document or "chunks" in document:
        return None
    try:
        return Index(document["shards"], list(map(_parse_shard_entry, document["shards"])))
    except BaleError as error:
        raise error._with_location(str(path)) from None
    except MALFORMED_JSON_ERRORS as error:
        raise CorruptError(f"the index is malformed ({type(error).__name__}: {error})", path=str(path)) from None


def _parse_shard_entry(entry: dict[str, Any]) -> ShardEntry:
    columns, packed = parse_columns(entry), entry.get("zip_data")
    if packed:
        codec_for(entry["compression"])
    files = FileEntry.parse(entry["raw_data"]), FileEntry.parse(packed) if packed else None
    return ShardEntry(_parse_count(entry["samples"]), columns, entry["compression"] if packed else None, *files)


def describe_shard(
    columns: Columns, compression: str | None, hashes: list[str], size_limit: int | None
) -> dict[str, Any]:
    """Return the description that is stored both in a shard and in its index entry."""
    return {
        "version": 2,
        "format": "mds",
        "compression": compression,
        "hashes": hashes,
        "size_limit": size_limit,
        "column_names": [name for name, _ in columns],
        "column_encodings": [kind for _, kind in columns],
        "column_sizes": [get_encoding(kind).size for _, kind in columns],
    }

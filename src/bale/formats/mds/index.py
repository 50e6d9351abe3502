"""`index.json`, and the part of an entry that a shard holds itself."""

import json
import operator
from typing import Any, NamedTuple

from bale.errors import BaleError, CorruptError, FormatError
from bale.formats.mds.encodings import encoding_named
from bale.io.paths import Path

INDEX_NAME = "index.json"
# Upstream's names, and bale's.
CODECS = {"zstd": "zstd", "gz": "gzip", "bz2": "bz2", "br": "brotli", "snappy": "snappy"}
MALFORMED = (ValueError, TypeError, LookupError, AttributeError, RecursionError)

# Each column's name and encoding, in lists, since JSON must hold them unchanged.
Columns = list[list[str]]


class ListedFile(NamedTuple):
    name: str
    size: int
    hashes: dict[str, str]

    @classmethod
    def of(cls, entry: dict[str, Any]) -> "ListedFile":
        hashes = {"" + name: digest.lower() for name, digest in (entry.get("hashes") or {}).items()}
        return cls("" + entry["basename"], _count(entry["bytes"]), hashes)


class ListedShard(NamedTuple):
    records: int
    columns: Columns
    # Upstream's text, which may have a level.
    compression: str | None
    plain: ListedFile | None
    packed: ListedFile | None


class Index(NamedTuple):
    entries: list[dict[str, Any]]
    shards: list[ListedShard]


def _count(value: Any) -> int:
    if not 0 <= operator.index(value) < 2**40:
        raise ValueError(f"{value} is not a count")
    return int(value)


def columns_in(entry: dict[str, Any]) -> Columns:
    if entry["format"] != "mds":
        raise FormatError(f"this is Mosaic's format {entry['format']!r:.40}, and bale reads only its MDS")
    if entry["version"] != 2:
        raise FormatError(f"this is MDS of version {entry['version']!r:.40}, and bale reads 2")
    columns = [
        ["" + name, "" + kind] for name, kind in zip(entry["column_names"], entry["column_encodings"], strict=True)
    ]
    if entry["column_sizes"] != [encoding_named(kind).size for _, kind in columns] or len(dict(columns)) < len(columns):
        raise ValueError("the columns' names or sizes do not fit their encodings")
    return columns


def codec_named(compression: str) -> str:
    if (name := compression.partition(":")[0]) not in CODECS:
        raise FormatError(f"MDS has no compression {compression!r:.40}")
    return CODECS[name]


def read_index(directory: Path) -> Index | None:
    """None if the file is some other program's."""
    place = directory / INDEX_NAME
    try:
        document = json.loads(place.read_bytes())
    except MALFORMED:
        return None
    if not isinstance(document, dict) or "shards" not in document or "chunks" in document:
        return None
    try:
        return Index(document["shards"], list(map(_listed, document["shards"])))
    except BaleError as error:
        raise error._with_location(str(place)) from None
    except MALFORMED as error:
        raise CorruptError(f"the index is malformed ({type(error).__name__}: {error})", path=str(place)) from None


def _listed(entry: dict[str, Any]) -> ListedShard:
    columns, packed = columns_in(entry), entry.get("zip_data")
    if packed:
        codec_named(entry["compression"])
    files = ListedFile.of(entry["raw_data"]), ListedFile.of(packed) if packed else None
    return ListedShard(_count(entry["samples"]), columns, entry["compression"] if packed else None, *files)


def description(columns: Columns, compression: str | None, hashes: list[str], size_limit: int | None) -> dict[str, Any]:
    return {
        "version": 2,
        "format": "mds",
        "compression": compression,
        "hashes": hashes,
        "size_limit": size_limit,
        "column_names": [name for name, _ in columns],
        "column_encodings": [kind for _, kind in columns],
        "column_sizes": [encoding_named(kind).size for _, kind in columns],
    }

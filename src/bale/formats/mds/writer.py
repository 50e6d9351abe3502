"""The writer for one MDS shard. `shard` describes the layout."""

import json
from typing import Any

from bale.formats.base.offset_table import in_runs, with_offset_table
from bale.formats.base.writer import ShardWriter, WriteOptions
from bale.formats.mds.hashes import ALGORITHMS, Digests
from bale.formats.mds.index import CODECS, codec_for, describe_shard
from bale.io.compression import arrow_codecs
from bale.io.compression.codecs import compress
from bale.io.sinks import Sink

_DEFAULT_HASHES = ("xxh3_64",)


def hashes_for(options: WriteOptions) -> list[str]:
    """Return the sorted names of the hash algorithms to write, or raise `ValueError` for an unknown one."""
    given = options.extra.get("hashes", _DEFAULT_HASHES)
    names = sorted({given} if isinstance(given, str) else set(given))
    unknown = [name for name in names if name not in ALGORITHMS]
    if unknown:
        raise ValueError(f"MDS has no hash {unknown[0]!r}. The choices are {', '.join(ALGORITHMS)}")
    return names


def compression_for(options: WriteOptions) -> str | None:
    """Return the chosen compression under the name that mosaicml-streaming uses."""
    return next((name for name, codec in CODECS.items() if codec == options.compression), options.compression)


class MdsWriter(ShardWriter):
    """Writes one shard. The records stay in memory until `finish`, because their offsets come first in the file."""

    def __init__(self, sink: Sink, options: WriteOptions) -> None:
        super().__init__(sink)
        self._description = describe_shard(options.schema or [], compression_for(options), hashes_for(options), None)
        self._records: list[bytes] = []
        self._index_entry: dict[str, Any] = {}

    def extend(self, payloads: list[bytes]) -> None:
        self._records += payloads

    def finish(self) -> None:
        description = self._description
        parts = with_offset_table(self._records, json.dumps(description, sort_keys=True).encode(), "an MDS shard")
        digests, zip_data = Digests(description["hashes"]), None
        compression = description["compression"]
        if compression:
            uncompressed = b"".join(parts)
            digests.add(uncompressed)
            codec, level = codec_for(compression), compression.partition(":")[2]
            if codec in arrow_codecs.CODECS:
                data = arrow_codecs.compress(uncompressed, codec)
            else:
                data = compress(uncompressed, codec, int(level) if level else None)
            compressed_digests = Digests(description["hashes"])
            compressed_digests.add(data)
            zip_data = {"bytes": len(data), "hashes": compressed_digests.finish()}
            self.sink.write(data)
        else:
            for buffer in in_runs(parts):
                digests.add(buffer)
                self.sink.write(buffer)
        raw_data = {"bytes": sum(map(len, parts)), "hashes": digests.finish()}
        self._index_entry = {**description, "samples": len(self._records), "raw_data": raw_data, "zip_data": zip_data}
        self.sink.close()

    def index_info(self) -> dict[str, Any]:
        """Return the shard's index entry, without the file names, which are chosen later."""
        return self._index_entry

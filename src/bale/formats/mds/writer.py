"""Writing one shard."""

import json
from typing import Any

from bale.formats.base.offset_table import in_runs, with_offset_table
from bale.formats.base.writer import ShardWriter, WriteOptions
from bale.formats.mds.hashes import ALGORITHMS, Digests
from bale.formats.mds.index import CODECS, codec_named, description
from bale.io.compression import arrow_codecs
from bale.io.compression.codecs import compress
from bale.io.sinks import Sink

_DEFAULT_HASHES = ("xxh3_64",)


def hashes_for(options: WriteOptions) -> list[str]:
    given = options.extra.get("hashes", _DEFAULT_HASHES)
    names = sorted({given} if isinstance(given, str) else set(given))
    if unknown := [name for name in names if name not in ALGORITHMS]:
        raise ValueError(f"MDS has no hash {unknown[0]!r}. The choices are {', '.join(ALGORITHMS)}")
    return names


def compression_for(options: WriteOptions) -> str | None:
    """By upstream's name."""
    return next((name for name, codec in CODECS.items() if codec == options.compression), options.compression)


class MdsWriter(ShardWriter):
    """The offsets come first, so the records wait in memory."""

    def __init__(self, sink: Sink, options: WriteOptions) -> None:
        super().__init__(sink)
        self._description = description(options.schema or [], compression_for(options), hashes_for(options), None)
        self._records: list[bytes] = []
        self._facts: dict[str, Any] = {}

    def extend(self, payloads: list[bytes]) -> None:
        self._records += payloads

    def finish(self) -> None:
        own = self._description
        parts = with_offset_table(self._records, json.dumps(own, sort_keys=True).encode(), "an MDS shard")
        digests, packed = Digests(own["hashes"]), None
        if compression := own["compression"]:
            digests.add(plain := b"".join(parts))
            codec, level = codec_named(compression), compression.partition(":")[2]
            is_arrows = codec in arrow_codecs.CODECS
            data = (
                arrow_codecs.compress(plain, codec)
                if is_arrows
                else compress(plain, codec, int(level) if level else None)
            )
            (packed_digests := Digests(own["hashes"])).add(data)
            packed = {"bytes": len(data), "hashes": packed_digests.finish()}
            self.sink.write(data)
        else:
            for run in in_runs(parts):
                digests.add(run)
                self.sink.write(run)
        plain_facts = {"bytes": sum(map(len, parts)), "hashes": digests.finish()}
        self._facts = {**own, "samples": len(self._records), "raw_data": plain_facts, "zip_data": packed}
        self.sink.close()

    def facts(self) -> dict[str, Any]:
        """The shard's entry in the index, without its names."""
        return self._facts

"""Writing one chunk, in the classic encoding."""

from typing import Any

from bale import _core
from bale.formats.base.offset_table import in_runs, with_offset_table
from bale.formats.base.writer import ShardWriter
from bale.io.compression.codecs import compress
from bale.io.sinks import Sink


class ChunkWriter(ShardWriter):
    """The offsets come first, so the items wait in memory."""

    def __init__(self, sink: Sink, codec: str | None) -> None:
        super().__init__(sink)
        self._codec = codec
        self._items: list[bytes] = []
        self._facts: dict[str, Any] = {}

    def extend(self, payloads: list[bytes]) -> None:
        self._items += payloads

    def finish(self) -> None:
        parts, crc = with_offset_table(self._items, b"", "a LitData chunk"), 0
        if self._codec:
            runs: Any = [compress(b"".join(parts), "zstd", int(self._codec.partition(":")[2] or 4))]
        else:
            runs = in_runs(parts)
        for run in runs:
            crc = _core.crc32c(run, crc)
            self.sink.write(run)
        size = sum(map(len, parts))
        self._facts = {"size": size, "item_bytes": size - len(parts[0]), "crc": crc}
        self.sink.close()

    def facts(self) -> dict[str, Any]:
        return self._facts

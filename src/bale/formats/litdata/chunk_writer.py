"""The writer for one LitData chunk, in the classic layout that `chunks` describes."""

from typing import Any

from bale import _core
from bale.formats.base.offset_table import in_runs, with_offset_table
from bale.formats.base.writer import ShardWriter
from bale.io.compression.codecs import compress
from bale.io.sinks import Sink


class ChunkWriter(ShardWriter):
    """Writes one chunk. The items stay in memory until `finish`, because their offsets come first in the file."""

    def __init__(self, sink: Sink, codec: str | None) -> None:
        super().__init__(sink)
        self._codec = codec
        self._items: list[bytes] = []
        self._summary: dict[str, Any] = {}

    def extend(self, payloads: list[bytes]) -> None:
        self._items += payloads

    def finish(self) -> None:
        parts, crc = with_offset_table(self._items, b"", "a LitData chunk"), 0
        if self._codec:
            buffers: Any = [compress(b"".join(parts), "zstd", int(self._codec.partition(":")[2] or 4))]
        else:
            buffers = in_runs(parts)
        for buffer in buffers:
            crc = _core.crc32c(buffer, crc)
            self.sink.write(buffer)
        size = sum(map(len, parts))
        self._summary = {"size": size, "item_bytes": size - len(parts[0]), "crc": crc}
        self.sink.close()

    def index_info(self) -> dict[str, Any]:
        """Return the chunk's uncompressed size, the size of its items alone, and the CRC of the file."""
        return self._summary

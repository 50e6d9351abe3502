"""Writing one chunk, in the classic encoding."""

from typing import Any

import numpy as np

from bale import _core
from bale.compression.codecs import compress
from bale.shards.writing import ShardWriter
from bale.storage.sinks import Sink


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
        offsets = np.cumsum([4 * (len(self._items) + 2), *map(len, self._items)])
        if offsets[-1] >= 2**32:
            raise ValueError("a LitData chunk must stay under 4 GiB. Choose a smaller shard_size")
        parts, crc = [np.append(len(self._items), offsets).astype("<u4").tobytes(), *self._items], 0
        if self._codec:
            runs: Any = [compress(b"".join(parts), "zstd", int(self._codec.partition(":")[2] or 4))]
        else:
            step = max(1, (256 << 10) * len(parts) // int(offsets[-1]))
            runs = (b"".join(parts[at : at + step]) for at in range(0, len(parts), step))
        for run in runs:
            crc = _core.crc32c(run, crc)
            self.sink.write(run)
        self._facts = {"size": int(offsets[-1]), "item_bytes": int(offsets[-1] - offsets[0]), "crc": crc}
        self.sink.close()

    def facts(self) -> dict[str, Any]:
        return self._facts

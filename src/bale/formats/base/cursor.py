"""Reading chosen rows of a shard by scanning it, for shards that must be decoded from the start of a block."""

from collections.abc import Iterator

from bale.aliases import Int64s
from bale.errors import CorruptError
from bale.formats.base.block import StoredBlock
from bale.formats.base.shard import Shard


class ScanCursor:
    """A scan that moves forward only. It holds one block at a time."""

    def __init__(self, shard: Shard, start: int) -> None:
        self._shard, self._blocks = shard, shard.scan(start)
        self._block: StoredBlock | None = None
        # The rows of the current block.
        self.start = self._stop = start

    def pieces(self, rows: Int64s) -> Iterator[tuple[StoredBlock, int]]:
        """The ascending `rows`, none before `start`, in pieces. Each has the size of the block that it keeps alive."""
        while len(rows):
            while self._block is None or rows[0] >= self._stop:
                if (block := next(self._blocks, None)) is None:
                    raise CorruptError("the file has fewer records than it had before", path=self._shard.file.name)
                self._block, self.start, self._stop = block, self._stop, self._stop + len(block)
            count, block = int(rows.searchsorted(self._stop)), self._block
            own, rows = rows[:count] - self.start, rows[count:]
            is_contiguous = own[-1] - own[0] + 1 == count and (count < 3 or (own[1:] > own[:-1]).all())
            yield block.take(slice(int(own[0]), int(own[-1]) + 1) if is_contiguous else own), block.size

    def read(self, rows: Int64s) -> list[StoredBlock]:
        return [piece for piece, _ in self.pieces(rows)]

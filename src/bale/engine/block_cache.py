"""Decoded blocks for random access to tables, where reading one record decodes its whole row group.

No plan knows which rows `dataset[i]` or a full shuffle will ask for, so the most recently used blocks are kept. All
datasets of the process share the cache, so its size does not grow with their number. If access jumps around in more
data than fits, each block is written to a temporary file once, in small segments that are cheap to read.
"""

import weakref
from bisect import bisect_right
from collections.abc import Iterable, Iterator
from functools import partial

from bale.aliases import Int64s
from bale.engine.spill import SpilledBlock, compact, spill
from bale.errors import BaleError, CorruptError
from bale.formats.base.block import Block, StoredBlock
from bale.formats.base.shard import Shard
from bale.runtime.locks import Lock

# A shard counts as read at random once this many reads have gone backwards, and at least one in eight.
_MIN_JUMPS = 3


class _CachedBlock:
    """One stored block, decoded from its start as far as was needed. If it is too large, only the end is kept."""

    def __init__(self, start: int, stop: int) -> None:
        self._start, self._stop, self._lock = start, stop, Lock()
        # The decoded pieces, with the first row of each.
        self._pieces: list[tuple[int, Block | SpilledBlock]] = []
        self._scan: Iterator[StoredBlock] | None = None
        self._end = start
        self.size, self.is_spilled = 0, False
        # How many rows were read since it was last decoded.
        self._served: int | None = None

    def clear(self) -> None:
        with self._lock:
            if not self.is_spilled:
                self._pieces, self._scan, self._end, self.size = [], None, self._start, 0

    def read(self, shard: Shard, rows: Int64s, limit: int, is_random: bool) -> list[Block]:
        with self._lock:
            if not self._pieces or rows[0] < self._pieces[0][0]:
                was_little_used = self._served is not None and 2 * self._served < self._stop - self._start
                self.clear()
                self._served = 0
                if is_random and was_little_used:
                    self._spill(shard)
            self._served = (self._served or 0) + len(rows)
            try:
                return list(self._take(shard, rows, limit))
            except BaseException:
                self.clear()  # A scan cannot go on after an error.
                raise

    def _next_piece(self, shard: Shard) -> tuple[int, StoredBlock]:
        self._scan = self._scan or shard.scan(self._start)
        piece, first = next(self._scan, None), self._end
        if piece is None:
            raise CorruptError("the file has fewer records than it had before", path=shard.file.name)
        self._end += len(piece)
        if self._end >= self._stop:
            self._scan = None
        return first, piece

    def _spill(self, shard: Shard) -> None:
        pieces: list[tuple[int, Block | SpilledBlock]] = []
        try:
            while self._end < self._stop:
                first, piece = self._next_piece(shard)
                locator = partial(_locate, piece.path, piece.numbers)
                pieces.append((first, spill([piece], locator, shard.options.scratch) or piece))
        except BaseException:
            self.clear()
            raise
        self._pieces, self.is_spilled = pieces, True

    def _take(self, shard: Shard, rows: Int64s, limit: int) -> Iterator[Block]:
        while len(rows):
            while rows[0] >= self._end:
                first, decoded = self._next_piece(shard)
                self._pieces.append((first, decoded))
                self.size += decoded.size
                while self.size > limit and len(self._pieces) > 1:
                    self.size -= self._pieces.pop(0)[1].size
            first, piece = self._pieces[bisect_right(self._pieces, rows[0], key=lambda pair: pair[0]) - 1]
            count = int(rows.searchsorted(first + len(piece)))
            taken, rows = piece.take(rows[:count] - first), rows[count:]
            if isinstance(piece, SpilledBlock):
                piece.unload()
            elif len(rows) and 2 * self.size > limit:
                taken = _detached(taken)
            yield taken


def _locate(path: str, numbers: Int64s, error: BaleError, row: int) -> None:
    error._with_location(path, int(numbers[row]))


class _CachedShard:
    def __init__(self, shard: Shard) -> None:
        self.bounds = [*shard.block_starts(), shard.count()]
        self.blocks: dict[int, _CachedBlock] = {}
        self._reads = self._jumps = self._last_row = 0

    def is_random(self, rows: Int64s) -> bool:
        """Take note of a read, and return whether the reads so far were in no order."""
        self._reads += 1
        self._jumps += bool(rows[0] < self._last_row)
        self._last_row = int(rows[-1])
        return self._jumps >= max(_MIN_JUMPS, self._reads / 8)


_lock = Lock()
_shards: "weakref.WeakKeyDictionary[Shard, _CachedShard]" = weakref.WeakKeyDictionary()
# The size of each block in memory, the most recently used last. A shard that is gone takes its blocks along.
_sizes: dict["weakref.ref[_CachedBlock]", int] = {}


def read(shard: Shard, rows: Int64s, limit: int) -> list[Block]:
    """The ascending `rows` of a shard. Afterwards the cache holds at most `limit` bytes."""
    cached = _shards.get(shard) or _shards.setdefault(shard, _CachedShard(shard))
    is_random, found = cached.is_random(rows), list[Block]()
    while len(rows):
        index = bisect_right(cached.bounds, rows[0]) - 1
        start, stop = cached.bounds[index : index + 2]
        block = cached.blocks.get(index) or cached.blocks.setdefault(index, _CachedBlock(start, stop))
        count = int(rows.searchsorted(stop))
        taken = block.read(shard, rows[:count], limit, is_random)
        if _touch(block, limit) and count < len(rows):
            taken = [_detached(own) for own in taken]
        found, rows = found + taken, rows[count:]
    return found


def _detached(block: Block) -> Block:
    """A copy that does not keep the rest of its block alive."""
    if not isinstance(block, StoredBlock) or block.locator:
        return block
    return compact([block], partial(_locate, block.path, block.numbers)) or block


def _touch(block: _CachedBlock, limit: int) -> bool:
    """Mark a block as the most recently used, and return whether others had to be dropped."""
    reference, dropped = weakref.ref(block), []
    with _lock:
        has_grown = _sizes.pop(reference, 0) < block.size
        if block.size:
            _sizes[reference] = block.size
        if has_grown:
            for dead in [other for other in _sizes if other() is None]:
                del _sizes[dead]
            excess = sum(_sizes.values()) - limit
            while excess > 0 and len(_sizes) > 1:
                dropped.append(next(iter(_sizes)))
                excess -= _sizes.pop(dropped[-1])
    for other in dropped:
        if old := other():
            old.clear()
    return bool(dropped)


def forget(shards: Iterable[Shard]) -> None:
    for shard in shards:
        _shards.pop(shard, None)

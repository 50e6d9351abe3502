"""Copies of blocks: compact ones in memory, and ones in a temporary file for what does not fit the budget."""

from collections.abc import Sequence
from functools import partial
from itertools import pairwise

import numpy as np

from bale.aliases import Int64s
from bale.errors import BaleError
from bale.formats.base.block import Block, Locator, gather, inverse
from bale.io.scratch import Scratch

# A spilled block is read back in segments of about this size.
_SEGMENT_SIZE = 64 << 10


def compact(blocks: Sequence[Block], locator: Locator) -> Block | None:
    """One block that holds only the records of these joinable `blocks`, or None if they cannot be copied."""
    serialized = blocks[0].serialize(blocks)
    return None if serialized is None else serialized.restore(np.frombuffer(serialized.data, np.uint8), locator)


class SpilledBlock:
    """Records in a temporary file, stored in `order`. It keeps the segment that was read last in memory."""

    def __init__(self, block: Block, locator: Locator, scratch: Scratch, order: Int64s) -> None:
        self._locator, self._order, self._places = locator, order, inverse(order)
        self._segment_rows = max(1, _SEGMENT_SIZE * len(block) // max(block.size, 1))
        starts = range(0, len(block), self._segment_rows)
        parts = (block.take(order[start : start + self._segment_rows]) for start in starts)
        segments = [segment for part in parts if (segment := part.serialize([part]))]
        self._restorers = [segment.restore for segment in segments]
        self._offsets = np.cumsum([0, *(len(segment.data) for segment in segments)]).tolist()
        pieces = zip(self._offsets, (segment.data for segment in segments), strict=False)
        self._file = scratch.temporary_copy("<spilled records>", pieces)
        self._latest: tuple[int, Block] | None = None
        # The bytes that it takes in memory.
        self.size = min(block.size, _SEGMENT_SIZE)

    def __len__(self) -> int:
        return len(self._order)

    def _locate(self, first: int, error: BaleError, row: int) -> None:
        self._locator(error, int(self._order[first + row]))

    def _segment(self, index: int) -> Block:
        latest = self._latest
        if latest is None or latest[0] != index:
            data = self._file.read(self._offsets[index], self._offsets[index + 1])
            latest = index, self._restorers[index](data, partial(self._locate, index * self._segment_rows))
            self._latest = latest
        return latest[1]

    def unload(self) -> None:
        self._latest = None

    def take(self, rows: Int64s) -> Block:
        order = self._places[rows].argsort()
        segments, inner = np.divmod(self._places[rows][order], self._segment_rows)
        cuts = [0, *(np.flatnonzero(np.diff(segments)) + 1).tolist(), len(rows)]
        blocks = [self._segment(int(segments[start])).take(inner[start:stop]) for start, stop in pairwise(cuts)]
        return gather(blocks, inverse(order))


def spill(
    blocks: Sequence[Block], locator: Locator, scratch: Scratch, order: Int64s | None = None
) -> SpilledBlock | None:
    """Write joinable blocks to a temporary file, in the `order` in which they will be used. None if they cannot be."""
    block = compact(blocks, locator)
    if block is None:
        return None
    return SpilledBlock(block, locator, scratch, np.arange(len(block)) if order is None else order)

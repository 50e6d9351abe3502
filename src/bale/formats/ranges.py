"""Reading one file on several threads, although nothing says where its frames begin.

Each range of bytes is read and checked alone, from the first thing in it that looks like a frame. Then, in order, the
guess is confirmed: intact frames must lead exactly from the last known boundary to it. If they do not, the file is
damaged, or a record is huge or holds a look-alike, and the ordinary scan reads the rest.
"""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from bale.aliases import ByteArray, Extents
from bale.formats.blocks import Block, ByteBlock, Stretch
from bale.storage.window import Window

if TYPE_CHECKING:
    from bale.formats.scanned import ScannedShard

RANGE_SIZE = 2 << 20


def split_into_ranges(shard: "ScannedShard") -> Iterator[Stretch]:
    chain, size = _Chain(shard), shard.source.size
    return (_Range(chain, start, min(start + RANGE_SIZE, size)) for start in range(0, size, RANGE_SIZE))


class _Chain:
    """The confirmed part of the file: it ends at `offset`, ahead of record `number`."""

    def __init__(self, shard: "ScannedShard") -> None:
        self.shard = shard
        self.offset = self.number = 0
        self.scan: tuple[Window, Iterator[ByteBlock]] | None = None

    def add(self, data: ByteArray, extents: Extents, size: int) -> Block:
        block = self.shard._block(data, self.offset, extents, self.number)
        self.offset += size
        self.number += len(block)
        return block


class _Range(Stretch):
    def __init__(self, chain: _Chain, start: int, end: int) -> None:
        self._chain, self._start, self._end = chain, start, end
        self._found: tuple[int, ByteArray, Extents, int] | None = None
        self.size = end - start

    def load(self) -> None:
        shard = self._chain.shard
        if self._chain.scan is None:
            data = shard.source.read(self._start, self._end)
            skipped, extents, size = shard._find_frames(data, self._start)
            self._found = (self._start + skipped, data[skipped:], extents, size) if size else None

    def blocks(self) -> Iterator[Block]:
        chain, source = self._chain, self._chain.shard.source
        found, self._found = self._found, None
        if chain.scan is None and found:
            start, data, extents, size = found
            if start > chain.offset:
                between = source.read(chain.offset, start)
                skipped, straddling, length = chain.shard._find_frames(between, chain.offset)
                if (skipped, length) == (0, len(between)):
                    yield chain.add(between, straddling, length)
            if start == chain.offset:
                yield chain.add(data, extents, size)
                if self._end < source.size or chain.offset == source.size:
                    return
        if chain.scan is None:
            window = Window.over(source, chain.offset)
            chain.scan = window, chain.shard._scan(window, chain.number)
        window, scan = chain.scan
        while (window.offset < self._end or self._end == source.size) and (block := next(scan, None)) is not None:
            yield block

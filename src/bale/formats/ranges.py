"""Reading one file on several threads, although nothing says where its frames begin.

Each range of bytes is read and checked alone, from the first thing in it that looks like a frame. Then, in order, the
guess is confirmed: intact frames must lead exactly from the last known boundary to it. If they do not, the file is
damaged, or a record is huge or holds a look-alike, and the ordinary scan reads the rest.
"""

from collections.abc import Iterator
from typing import NamedTuple, Protocol

from bale.aliases import ByteArray
from bale.formats.blocks import Block, ByteBlock, Stretch
from bale.storage.source import Source
from bale.storage.window import Window

RANGE_SIZE = 2 << 20


class Frames(NamedTuple):
    """Intact frames from `start` to `end` in the file, and their records, whose numbers are provisional."""

    start: int
    end: int
    blocks: list[ByteBlock]


class FramedShard(Protocol):
    source: Source

    def _find_frames(self, data: ByteArray, offset: int) -> Frames:
        """The frames from the first thing in `data` that looks like one. `data` is at `offset` in the file."""

    def _scan(self, window: Window, number: int = 0) -> Iterator[ByteBlock]: ...


def split_into_ranges(shard: FramedShard, start: int, end: int) -> Iterator[Stretch]:
    chain = _Chain(shard, start, end)
    return (_Range(chain, at, min(at + RANGE_SIZE, end)) for at in range(start, end, RANGE_SIZE))


class _Chain:
    """The confirmed part of the file: it ends at `offset`, ahead of record `number`."""

    def __init__(self, shard: FramedShard, offset: int, end: int) -> None:
        self.shard, self.offset, self.end = shard, offset, end
        self.number = 0
        self.scan: tuple[Window, Iterator[ByteBlock]] | None = None

    def add(self, frames: Frames) -> Iterator[Block]:
        if frames.start == self.offset:
            self.offset = frames.end
            for block in frames.blocks:
                if shift := self.number - block.numbers.item(0):
                    block.numbers = block.numbers + shift
                self.number += len(block)
                yield block


class _Range(Stretch):
    def __init__(self, chain: _Chain, start: int, end: int) -> None:
        self._chain, self._start, self._end = chain, start, end
        self._found: Frames | None = None
        self.size = end - start

    def _read(self, start: int, end: int) -> Frames:
        return self._chain.shard._find_frames(self._chain.shard.source.read(start, end), start)

    def load(self) -> None:
        if self._chain.scan is None:
            self._found = self._read(self._start, self._end)

    def blocks(self) -> Iterator[Block]:
        chain, is_last = self._chain, self._end == self._chain.end
        found, self._found = self._found, None
        if chain.scan is None and found and found.end > found.start:
            if found.start > chain.offset:
                yield from chain.add(self._read(chain.offset, found.start))
            yield from chain.add(found)
            if chain.offset == found.end and (not is_last or chain.offset == chain.end):
                return
        if chain.scan is None:
            window = Window.over(chain.shard.source, chain.offset, chain.end)
            chain.scan = window, chain.shard._scan(window, chain.number)
        window, scan = chain.scan
        while (window.offset < self._end or is_last) and (block := next(scan, None)) is not None:
            yield block

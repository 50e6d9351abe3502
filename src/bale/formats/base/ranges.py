"""Reading one file on several threads, although nothing says where its frames begin.

Each range of bytes is read and checked alone, from the first thing in it that looks like a frame. Then, in order, the
guess is confirmed: intact frames must lead exactly from the last known boundary to it. If they do not, the file is
damaged, or a record is huge or holds a look-alike, and the ordinary scan reads the rest.
"""

from collections.abc import Iterator
from typing import NamedTuple, Protocol

from bale.formats.base.block import StoredBlock
from bale.formats.base.payloads import PayloadBlock
from bale.formats.base.scan_task import ScanTask
from bale.io.buffered import BufferedStream
from bale.io.local import LocalFile

RANGE_SIZE = 2 << 20


class Frames(NamedTuple):
    """Intact frames from `start` to `end` in the file, and their records, whose numbers are provisional."""

    start: int
    end: int
    blocks: list[PayloadBlock]


class FramedShard(Protocol):
    def _read_range(self, descriptor: int, start: int, end: int, file_end: int) -> Frames:
        """The frames that begin between `start` and `end`, from the first thing that looks like one."""

    def _scan(self, window: BufferedStream, number: int = 0) -> Iterator[PayloadBlock]: ...


def split_into_ranges(shard: FramedShard, file: LocalFile, start: int, end: int) -> Iterator[ScanTask]:
    """`start` is where the first frame begins."""
    chain = _Chain(shard, file, start, end)
    # The kernel copies fastest from page to page, so even the first range starts at a round offset.
    return (_Range(chain, at, min(at + RANGE_SIZE, end)) for at in range(0, end, RANGE_SIZE))


class _Chain:
    """The confirmed part of the file: it ends at `offset`, ahead of record `number`."""

    def __init__(self, shard: FramedShard, file: LocalFile, offset: int, end: int) -> None:
        self.shard, self.file, self.offset, self.end = shard, file, offset, end
        self.number = 0
        self.scan: tuple[BufferedStream, Iterator[PayloadBlock]] | None = None

    def add(self, frames: Frames) -> Iterator[StoredBlock]:
        if frames.start == self.offset:
            self.offset = frames.end
            for block in frames.blocks:
                if shift := self.number - block.numbers.item(0):
                    block.numbers = block.numbers + shift
                self.number += len(block)
                yield block


class _Range(ScanTask):
    def __init__(self, chain: _Chain, start: int, end: int) -> None:
        self._chain, self._start, self._end = chain, start, end
        self._found: Frames | None = None
        self.size = end - start

    def _read(self, start: int, end: int) -> Frames:
        handle = self._chain.file.handle()
        frames = self._chain.shard._read_range(handle.descriptor, start, end, self._chain.end)
        self._chain.file.check_unchanged(handle)
        return frames

    def load(self) -> None:
        if self._chain.scan is None:
            self._found = self._read(self._start, self._end)

    def blocks(self) -> Iterator[StoredBlock]:
        chain, is_last = self._chain, self._end == self._chain.end
        found, self._found = self._found, None
        if chain.offset >= self._end and chain.scan is None:  # The frame before reached over all of this range.
            return
        if chain.scan is None and found and found.end > found.start:
            if found.start > chain.offset:
                yield from chain.add(self._read(chain.offset, found.start))
            yield from chain.add(found)
            if chain.offset == found.end and (not is_last or chain.offset == chain.end):
                return
        if chain.scan is None:
            window = BufferedStream.over(chain.file, chain.offset, chain.end)
            chain.scan = window, chain.shard._scan(window, chain.number)
        window, scan = chain.scan
        while (window.offset < self._end or is_last) and (block := next(scan, None)) is not None:
            yield block

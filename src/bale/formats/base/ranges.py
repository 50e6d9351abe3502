"""Reads one file on several threads, without an index of where its frames begin.

The file is cut into byte ranges. A thread reads and checks each range independently, starting from a guess: the first
bytes in the range that look like a frame. The guesses are then confirmed in file order. Intact frames must lead exactly
from the last known frame boundary to the guessed one.

If they do not, the file is damaged, or a record is huge, or a record contains bytes that look like a frame. The
ordinary sequential scan then reads the rest of the file.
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
    """The intact frames between the offsets `start` and `end`. The blocks' record numbers are provisional."""

    start: int
    end: int
    blocks: list[PayloadBlock]


class FramedShard(Protocol):
    """The methods that `split_into_ranges` needs from a shard."""

    def _read_range(self, descriptor: int, start: int, end: int, file_end: int) -> Frames:
        """Read the frames that begin between `start` and `end`, from the first bytes that look like a frame."""

    def _scan(self, window: BufferedStream, number: int = 0) -> Iterator[PayloadBlock]:
        """Read the frames sequentially, reporting any damage. `window` is positioned at record `number`."""


def split_into_ranges(shard: FramedShard, file: LocalFile, start: int, end: int) -> Iterator[ScanTask]:
    """Return a task for each range of `file`. The first frame begins at `start`, and the last one ends at `end`.

    The tasks may be loaded in any order and on any thread, but their blocks must be consumed in order.
    """
    prefix = _ConfirmedPrefix(shard, file, start, end)
    # The kernel copies page-aligned ranges fastest, so the first range starts at 0 rather than at `start`.
    return (_RangeTask(prefix, offset, min(offset + RANGE_SIZE, end)) for offset in range(0, end, RANGE_SIZE))


class _ConfirmedPrefix:
    """The part of the file whose frames are confirmed. It ends at `offset`, where record `number` begins."""

    def __init__(self, shard: FramedShard, file: LocalFile, offset: int, end: int) -> None:
        self.shard, self.file, self.offset, self.end = shard, file, offset, end
        self.number = 0
        # The sequential scan and its stream, once a guess has turned out wrong.
        self.fallback: tuple[BufferedStream, Iterator[PayloadBlock]] | None = None

    def add(self, frames: Frames) -> Iterator[StoredBlock]:
        """If `frames` begin where the prefix ends, extend it and yield their blocks with final record numbers."""
        if frames.start == self.offset:
            self.offset = frames.end
            for block in frames.blocks:
                shift = self.number - block.numbers.item(0)
                if shift:
                    block.numbers = block.numbers + shift
                self.number += len(block)
                yield block


class _RangeTask(ScanTask):
    """Reads one byte range. `load` runs on any thread, and `blocks` confirms the result in file order."""

    def __init__(self, prefix: _ConfirmedPrefix, start: int, end: int) -> None:
        self._prefix, self._start, self._end = prefix, start, end
        self._frames: Frames | None = None
        self.size = end - start

    def _read(self, start: int, end: int) -> Frames:
        handle = self._prefix.file.handle()
        frames = self._prefix.shard._read_range(handle.descriptor, start, end, self._prefix.end)
        self._prefix.file.check_unchanged(handle)
        return frames

    def load(self) -> None:
        if self._prefix.fallback is None:
            self._frames = self._read(self._start, self._end)

    def blocks(self) -> Iterator[StoredBlock]:
        prefix, is_last = self._prefix, self._end == self._prefix.end
        frames, self._frames = self._frames, None
        # The previous frame may span this whole range.
        if prefix.offset >= self._end and prefix.fallback is None:
            return
        if prefix.fallback is None and frames and frames.end > frames.start:
            if frames.start > prefix.offset:
                yield from prefix.add(self._read(prefix.offset, frames.start))
            yield from prefix.add(frames)
            if prefix.offset == frames.end and (not is_last or prefix.offset == prefix.end):
                return
        if prefix.fallback is None:
            window = BufferedStream.over(prefix.file, prefix.offset, prefix.end)
            prefix.fallback = window, prefix.shard._scan(window, prefix.number)
        # Advance the sequential scan only to the end of this range, so that each task stays small.
        window, blocks = prefix.fallback
        while (window.offset < self._end or is_last) and (block := next(blocks, None)) is not None:
            yield block

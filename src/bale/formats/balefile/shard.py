"""One `.bale` file."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from bale import _core
from bale.aliases import Int64s
from bale.columns.model import Column
from bale.damage import Damage
from bale.errors import BaleError, CorruptError
from bale.formats.balefile import encoding
from bale.formats.balefile.decoding import MessageDecoder
from bale.formats.balefile.encoding import COUNT, FIRST, KIND, START, Trailer
from bale.formats.balefile.index import Index, Page
from bale.formats.balefile.scanner import Scanner
from bale.formats.balefile.steps import StepIndex
from bale.formats.base.block import StoredBlock, skipping
from bale.formats.base.episodes import StepShard
from bale.formats.base.gatherer import FrameTable, GatherableShard
from bale.formats.base.payloads import Decoder, PayloadBlock, takes_detached
from bale.formats.base.ranges import Frames, split_into_ranges
from bale.formats.base.scan_task import ScanTask
from bale.formats.base.shard import ReadOptions
from bale.io.buffered import BufferedStream
from bale.io.file import File
from bale.io.file_objects import MemoryFile
from bale.io.local import LocalFile
from bale.io.prefetch import Ranges
from bale.runtime.locks import Lock, cached_property


class BaleShard(GatherableShard, StepShard):
    min_episode_size = 256 << 10

    def __init__(self, source: File, options: ReadOptions, decoder: Decoder) -> None:
        super().__init__(source, options)
        self._decoder = decoder
        self._scanner = Scanner(source.name, options, decoder)
        self._lock = Lock()
        self._index: Index | None = None
        self._read_directly: Callable[[int], Any] = _no_way

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "_read_directly": _no_way, "_index": None}

    @cached_property
    def _ending(self) -> tuple[Trailer | None, bool]:
        """The last trailer, and whether a dead writer or damage has left something after it."""
        if self.file.is_pipe:
            return None, False
        self.file.prefetch_ends()
        encoding.is_file_header(self.file.peek(encoding.FILE_HEADER_SIZE), self.file.name)
        if trailer := encoding.read_trailer(self.file, self.file.size):
            return trailer, False
        trailer = encoding.find_last_trailer(self.file)
        if trailer and isinstance(self.file, LocalFile) and self.file.is_being_appended_to():
            self.file.end_at(trailer.end)
            return trailer, False
        return trailer, True

    @cached_property
    def _sound_trailer(self) -> Trailer | None:
        trailer, has_tail = self._ending
        is_sound = (
            trailer
            and not has_tail
            and encoding.is_file_header(self.file.peek(encoding.FILE_HEADER_SIZE), self.file.name)
        )
        return trailer if is_sound else None

    @property
    def compression(self) -> str | None:
        trailer = self._ending[0]
        return encoding.CODECS[trailer.codec] if trailer and trailer.codec < len(encoding.CODECS) else None

    def own_metadata(self) -> dict[str, Any]:
        trailer, source, offset = self._ending[0], self.file, encoding.FILE_HEADER_SIZE
        if trailer is None:  # The first frame is where a writer puts it.
            header = _core.bale_read_header(source.peek(offset + encoding.FRAME_HEADER_SIZE)[offset:], offset)
            if not header or header[0] != encoding.METADATA:
                return {}
            if source.is_pipe:
                source = MemoryFile(
                    source.peek(offset + encoding.FRAME_HEADER_SIZE + encoding.padded(min(header[4], 1 << 28)))
                )
        elif not (offset := trailer.metadata):
            return {}
        frame = encoding.read_frame(source, offset)
        try:
            metadata = frame and _core.load_message(frame.payload, True, self.options.arrays == "stored", False)
        except BaleError as error:
            raise error._with_location(self.file.name, None, offset) from None
        if not isinstance(metadata, dict) and not self.options.damage.skips:  # Otherwise the scan reports it.
            self.options.damage.report(Damage(self.file.name, offset, None, None, "the metadata is damaged"))
        return metadata if isinstance(metadata, dict) else {}

    def _scan(self, window: BufferedStream, number: int = 0) -> Iterator[PayloadBlock]:
        return self._scanner.scan(window, number)

    def _stream(self) -> Iterator[PayloadBlock]:
        trailer, has_tail = self._ending
        stops_early = trailer is not None and not (has_tail and self.options.damage.skips)
        yield from self._scan(BufferedStream.over(self.file, 0, trailer.end if trailer and stops_early else None))
        if trailer and stops_early and has_tail:
            cause = "an append was interrupted here, or the end of the file is damaged"
            self.options.damage.report(Damage(self.file.name, trailer.end, self.file.size, trailer.records, cause))

    def scan_ranges(self) -> Ranges:
        trailer = self._sound_trailer
        return [(0, trailer.end if trailer else self.file.size)]

    def scan(self, start: int = 0) -> Iterator[StoredBlock]:
        trailer = self._sound_trailer
        if not start or trailer is None or self.options.damage.skips:
            return skipping(self._stream(), start)
        if start >= trailer.records:
            return iter(())
        [[offset, _, within]] = self._built_index().locate(np.array([start])).tolist()
        return skipping(self._scan(BufferedStream.over(self.file, offset, trailer.end), start - within), within)

    def scan_tasks(self) -> Iterator[ScanTask]:
        trailer = self._sound_trailer
        # A range of compressed frames could expand without bound.
        if trailer is None or trailer.codec or not isinstance(self.file, LocalFile):
            return super().scan_tasks()
        return split_into_ranges(self, self.file, encoding.FILE_HEADER_SIZE, trailer.end)

    def _read_range(self, descriptor: int, start: int, end: int, file_end: int) -> Frames:
        arguments = descriptor, start, end, file_end, self.options.max_record_size, takes_detached(self._decoder)
        data, extents, blobs, numbers, offsets, start, end = _core.bale_read_range(*arguments)
        block = PayloadBlock(self._decoder, data, extents, self.file.name, numbers, offsets).with_blobs(blobs)
        return Frames(start, end, [block] if len(numbers) else [])

    def _built_index(self) -> Index:
        if self._index is None:
            with self._lock:
                trailer = None if self.options.damage.skips else self._sound_trailer
                self._index = self._index or (Index.stored(self.file, trailer) if trailer else self._scanned_index())
        return self._index

    def _scanned_index(self) -> Index:
        pages, firsts, failure = [], [0], None
        try:
            for block in self._stream():
                assert block.offsets is not None
                starts, rows = np.unique(block.offsets, return_index=True)
                last = _core.bale_read_header(
                    self.file.read(starts[-1], starts[-1] + encoding.FRAME_HEADER_SIZE), int(starts[-1])
                )
                assert last is not None
                ends = np.append(starts[1:], starts[-1] + encoding.FRAME_HEADER_SIZE + encoding.padded(last[4]))
                pages.append(Page(starts, ends, rows + firsts[-1]))
                firsts.append(firsts[-1] + len(block))
        except BaleError as error:
            failure = error.with_traceback(None)
        index = Index(self.file, firsts, [])
        index.pages[:], index.failure = pages, failure
        return index

    def count(self, up_to: int | None = None) -> int:
        if not self.options.damage.skips and (trailer := self._sound_trailer):
            return trailer.records
        index = self._built_index()
        if index.failure and (up_to is None or index.firsts[-1] < up_to):
            raise index.failure._copy()
        return index.firsts[-1]

    @property
    def is_gatherable(self) -> bool:
        return super().is_gatherable and not self.options.damage.skips and not self.compression

    def frame_tables(self, rows: Int64s) -> list[FrameTable]:
        index = self._built_index()
        index.load_pages(rows)
        positions = set((index.bounds.searchsorted(rows, "right") - 1).tolist())
        pages = [(index.firsts[position], index.offsets[position]) for position in positions]
        return [FrameTable(first, offsets, self._decoder, "bale") for first, offsets in pages if offsets is not None]

    def _read_records(self, file: LocalFile, index: Index, rows: Int64s) -> PayloadBlock | None:
        """In one call, if each has an intact frame to itself."""
        handle, limit = file.handle(), self.options.max_record_size
        arguments = handle.descriptor, index.bounds, index.offsets, rows, limit, takes_detached(self._decoder)
        read = _core.bale_read_records(*arguments)
        if read is None and index.load_pages(rows):
            read = _core.bale_read_records(*arguments)
        file.check_unchanged(handle)
        if read is None:
            return None
        data, extents, places, blobs = read
        return PayloadBlock(self._decoder, data, extents, file.name, rows, places[:, 0]).with_blobs(blobs)

    def read(self, rows: Int64s) -> list[StoredBlock]:
        index = self._built_index()
        if isinstance(self.file, LocalFile) and (block := self._read_records(self.file, index, rows)):
            return [block]
        located = index.locate(rows)
        # Each record that has a frame to itself is read anew, so that no two share memory.
        is_new = np.append(True, (located[1:, 0] != located[:-1, 0]) | (located[1:, 2] == 0))
        places, frame_of_row = np.ascontiguousarray(located[is_new, :2]), np.cumsum(is_new) - 1
        self._scanner.check_size(int((places[:, 1] - places[:, 0]).max()) - 4 * encoding.GROUP_SIZE)
        data = self.file.read_extents(places)
        frames = _core.bale_check_frames(data, places)
        found = frames[frame_of_row[frame_of_row < len(frames)]]
        within = located[: len(found), 2]
        is_right = (found[:, KIND] <= encoding.GROUP) & (within < found[:, COUNT])
        is_right &= not index.is_stored or found[:, FIRST] + within == rows[: len(found)]
        if (bad := int(np.append(is_right, False).argmin())) < len(rows):
            raise CorruptError(
                encoding.BAD_CHECKSUM, path=self.file.name, record=int(rows[bad]), offset=int(located[bad, 0])
            )
        if (frames[:, KIND] == encoding.RECORD).all():
            self._scanner.check_size(int((frames[:, START + 1] - frames[:, START]).max()))
            return [
                PayloadBlock(
                    self._decoder, data, frames[:, START:].copy(), self.file.name, frames[:, FIRST], places[:, 0]
                )
            ]
        cuts = [*np.flatnonzero(is_new).tolist(), len(rows)]
        blocks: list[StoredBlock] = []
        for frame, offset, start, stop in zip(frames, places[:, 0].tolist(), cuts, cuts[1:], strict=False):
            [block] = self._scanner.blocks_of(data, offset + encoding.FRAME_HEADER_SIZE - frame[START], frame[None])
            blocks.append(block.take(within[start:stop]))
        return blocks

    @property
    def may_read_steps(self) -> bool:
        return not self.is_sequential and self._sound_trailer is not None and not self.compression

    @cached_property
    def _steps(self) -> StepIndex:
        return StepIndex(self.file, self.options)

    def step_counts(self, root: str, names: Sequence[str]) -> Int64s | None:
        return self.step_counts_at(root, names, (), np.arange(self.count()))

    def step_counts_at(self, root: str, names: Sequence[str], keep: Sequence[str], rows: Int64s) -> Int64s | None:
        if not self.may_read_steps:
            return None
        frames = self._built_index().locate(rows)[:, 0] if len(rows) else rows
        return self._steps.add(rows, frames, root, names, keep)

    def read_steps(self, root: str, name: str, rows: Int64s, steps: Int64s) -> Column:
        return self._steps.read(root, name, rows, steps)

    def read_kept(self, path: str, rows: Int64s) -> Column:
        return self._steps.read(None, path, rows, np.zeros_like(rows))

    def record(self, row: int) -> Any:
        try:
            record = self._read_directly(row)
            if record is not NotImplemented:
                return record
        except BaleError as error:
            raise error._with_location(self.file.name, row) from error.__cause__
        record = super().record(row)
        source, decoder = self.file, self._decoder
        if self._read_directly is _no_way and isinstance(source, LocalFile) and isinstance(decoder, MessageDecoder):
            index, limit = self._built_index(), self.options.max_record_size
            self._read_directly = _core.RecordReader(decoder.core, source, index.bounds, index.offsets, limit).read
        return record


def _no_way(row: int) -> Any:
    return NotImplemented

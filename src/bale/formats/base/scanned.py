"""Shards that store no index, so that counting and random access take one scan."""

from abc import abstractmethod
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from bale.aliases import Buffer, ByteArray, Extents, Int64s
from bale.damage import Damage
from bale.errors import BaleError, CorruptError, LimitError
from bale.formats.base.block import StoredBlock, skipping, without_damage
from bale.formats.base.gatherer import FrameCheck, FrameTable, GatherableShard
from bale.formats.base.payloads import Decoder, PayloadBlock, joined_extents
from bale.formats.base.shard import ReadOptions
from bale.io.buffered import CHUNK_SIZE, BufferedStream
from bale.io.compression.streams import open_decompressed
from bale.io.file import File
from bale.runtime.locks import Lock, cached_property


@dataclass
class Index:
    """Where the payloads are, counting bytes after decompression. It stops short at a `failure`."""

    extents: Extents
    # The records' numbers in the file, if skipped damage made them differ from their rows.
    numbers: Int64s | None = None
    failure: BaleError | None = None


class ScannedShard(GatherableShard):
    """A subclass finds the payloads. A compressed file is inflated into a copy when random access first needs it."""

    # How many bytes before and after a payload belong to its frame.
    margins: ClassVar[tuple[int, int]] = (0, 0)
    # How the core checks a frame when it gathers from many shards. With None, all reads go through `read`.
    frame_check: ClassVar[FrameCheck | None] = None

    stores_count = False

    def __init__(self, file: File, options: ReadOptions, decoder: Decoder) -> None:
        super().__init__(file, options)
        self.decoder = decoder
        self._lock = Lock()
        self._count: int | None = None
        self._seen = 0
        self._index: Index | None = None
        self._copy: File | None = None
        self._load_facts: Callable[[], dict[str, Any]] | None = None

    def __getstate__(self) -> dict[str, Any]:
        # The index takes 16 bytes for each record. The count is enough to know the length without a scan.
        return {**self.__dict__, "_copy": None, "_index": None, "_count": self._known_count()}

    def _known_count(self) -> int | None:
        return len(self._index.extents) if self._index and not self._index.failure else self._count

    @cached_property
    def stream_codec(self) -> str | None:
        """The codec that wraps the whole file."""
        return None

    @property
    def compression(self) -> str | None:
        return self.stream_codec

    @abstractmethod
    def _scan(self, window: BufferedStream, number: int = 0) -> Iterator[PayloadBlock]:
        """Yield what `_block` makes of the payloads, and report damage. The window is at record `number`."""

    def _find_extents(self) -> Extents | None:
        """A quicker way to find the payloads of an undamaged file. After None, `_scan` takes over."""
        return None

    def _first_damaged(self, data: ByteArray, extents: Extents) -> int | None:
        """Check payloads that were read through the index."""
        return None

    def _block(self, data: ByteArray, offset: int, extents: Extents, first_number: int) -> PayloadBlock:
        numbers = np.arange(first_number, first_number + len(extents))
        offsets = extents[:, 0] + (offset - self.margins[0])
        return PayloadBlock(self.decoder, data, extents, self.file.name, numbers, offsets)

    def _without_damage(self, block: PayloadBlock) -> Iterator[PayloadBlock]:
        return without_damage(block, self.options.damage)

    def _fill_record(self, window: BufferedStream, size: int, frame_size: int, number: int) -> bool:
        """Read a frame whose payload has `size` bytes, and return whether all of it is there."""
        if not window.may_hold(frame_size):
            return False
        if size > (limit := self.options.max_record_size):
            cause = f"the record has {size} bytes, which is more than max_record_size={limit}"
            raise LimitError(cause, path=self.file.name, record=number, offset=window.offset)
        return window.fill(frame_size)

    def _report(self, cause: str, offset: int | None, end: int | None, record: int | None, lost: int | None) -> None:
        self.options.damage.report(Damage(self.file.name, offset, end, record, cause, lost))

    def _window(self) -> BufferedStream:
        return open_decompressed(self.file, self.stream_codec)

    @property
    def is_sequential(self) -> bool:
        return super().is_sequential or self.stream_codec is not None

    @property
    def is_stream(self) -> bool:
        return self.stream_codec is not None and self._copy is None

    def _stream(self) -> Iterator[PayloadBlock]:
        count = 0
        for block in self._scan(self._window()):
            count += len(block)
            self._seen = max(self._seen, count)
            yield block
        self._count = count

    def scan(self, start: int = 0) -> Iterator[StoredBlock]:
        if start and not self.file.is_pipe and (self._copy or (self._index and self.stream_codec is None)):
            return self._blocks_by_index(start)
        return skipping(self._stream(), start)

    def _blocks_by_index(self, start: int) -> Iterator[StoredBlock]:
        index = self.index()
        ends = np.ascontiguousarray(index.extents[start:, 1])
        done = 0
        while done < len(ends):
            stop = int(np.searchsorted(ends, ends[done] + CHUNK_SIZE, "right"))
            block, damaged = self._read(np.arange(start + done, start + stop))
            yield block if damaged is None else block.take(slice(damaged))
            if damaged is not None:
                raise self._mismatch(block, damaged)
            done = stop
        self._raise_failure(index)

    def count(self, up_to: int | None = None) -> int:
        if self._count is not None:
            return self._count
        if up_to is not None and up_to <= self._seen:
            return self._seen
        if up_to is not None and self._index is None and not self._seen:
            # The first records of a huge file should not wait for all of it.
            for _ in self._stream():
                if self._seen >= up_to:
                    break
            return self._seen
        index = self.index()
        if up_to is None or len(index.extents) < up_to:
            self._raise_failure(index)
        return len(index.extents)

    @staticmethod
    def _raise_failure(index: Index) -> None:
        if index.failure:
            raise index.failure._copy()

    def index(self, *, with_copy: bool = False) -> Index:
        needs_copy = with_copy and self._copy is None and self.stream_codec is not None
        if self._index is None or needs_copy:
            with self._lock:
                self._index = self._index or self._load_index()
                if self._index is None or (needs_copy and self._copy is None):
                    with self.options.scratch.scanning(self.file, self._index_kind):
                        self._scan_once(needs_copy)
        assert self._index is not None
        return self._index

    def _scan_once(self, needs_copy: bool) -> None:
        """Make the index, and the copy if it is needed, unless another process has just put them in the cache."""
        scratch = self.options.scratch
        self._index = self._index or self._load_index()
        if needs_copy:
            found = self._index and not self._index.failure and scratch.find_copy(self.file, self._cache_key)
            self._copy = found or scratch.make_copy(self.file, self._cache_key, self._build_index())
        elif self._index is None and not self._build_index_quickly():
            deque(self._build_index(), maxlen=0)

    @property
    def needs_scan(self) -> bool:
        return self._known_count() is None and not self.options.scratch.load(self.file, self._index_kind)

    def own_facts(self) -> dict[str, Any]:
        # Random access to a compressed stream has to decompress it, which finds the offsets again.
        if self.stream_codec:
            return {}
        extents = self.index().extents.ravel()
        return {"offset_steps": np.diff(extents, prepend=0)}

    def adopt(self, count: int, load_facts: Callable[[], dict[str, Any]]) -> None:
        if not self.options.damage.skips:  # Otherwise only a new scan tells which records are intact.
            self._count, self._load_facts, self.stores_count = count, load_facts, True

    def _adopted_index(self) -> Index | None:
        facts = self._load_facts() if self._load_facts and not self.stream_codec else {}
        if "offset_steps" not in facts:
            return None
        steps = np.asarray(facts["offset_steps"], np.int64)
        extents = steps.cumsum().reshape(-1, 2) if len(steps) == 2 * (self._count or 0) else np.array([[-1, -1]])
        before, after = self.margins
        is_inside = extents.min(initial=before) >= before and extents.max(initial=0) + after <= self.file.size
        if not is_inside or steps.min(initial=0) < 0:
            raise CorruptError(
                "the manifest's offsets do not fit this shard. Rebuild the manifest", path=self.file.name
            )
        # A scan reports a record that is too large.
        return Index(extents) if steps[1::2].max(initial=0) <= self.options.max_record_size else None

    @property
    def _cache_key(self) -> str:
        return type(self).__name__

    @property
    def _index_kind(self) -> str:
        return f"{self._cache_key}-{self.options.max_record_size}-{int(self.options.damage.skips)}.index"

    def _load_index(self) -> Index | None:
        if adopted := self._adopted_index():
            return adopted
        stored = self.options.scratch.load(self.file, self._index_kind)
        return None if stored is None else Index(np.frombuffer(stored, np.int64).reshape(-1, 2))

    def _keep_index(self, index: Index, is_clean: bool) -> None:
        self._index = index
        if is_clean:  # Damage must be found again by each run, so that each reports it.
            self.options.scratch.store(self.file, self._index_kind, index.extents.tobytes())

    def _build_index_quickly(self) -> bool:
        # Its reads depend on one another, so none can be made ahead.
        is_slower = self.options.damage.skips or self.stream_codec or self.file.is_remote
        extents = None if is_slower else self._find_extents()
        if extents is not None:
            self._keep_index(Index(extents), True)
        return extents is not None

    def _build_index(self) -> Iterator[tuple[int, Buffer]]:
        """Scan the file, yielding the bytes of its frames and their offset."""
        before, after = self.margins
        extents, numbers, failure = [np.empty((0, 2), np.int64)], [np.empty(0, np.int64)], None
        try:
            for block in self._stream():
                assert block.offsets is not None
                first = int(block.extents[0, 0]) - before
                extents.append(block.extents + (block.offsets[0] - first))
                numbers.append(block.numbers)
                yield int(block.offsets[0]), block.data[first : block.extents[-1, 1] + after]
        except BaleError as error:
            failure = error.with_traceback(None)
        is_clean = failure is None and all(damage.path != self.file.name for damage in self.options.damage.found)
        self._keep_index(
            Index(np.concatenate(extents), None if is_clean else np.concatenate(numbers), failure), is_clean
        )

    def _read(self, rows: Int64s) -> tuple[PayloadBlock, int | None]:
        index = self.index(with_copy=True)
        before, after = self.margins
        frames = index.extents[rows] + (-before, after)
        try:
            data = (self._copy or self.file).read_extents(frames)
        except FileNotFoundError:
            if self._copy is None:
                raise
            self._copy = None  # The cache has evicted it.
            self.index(with_copy=True)
            data = (self._copy or self.file).read_extents(frames)
        extents = joined_extents(frames) + np.array((before, -after))
        numbers = rows if index.numbers is None else index.numbers[rows]
        block = PayloadBlock(self.decoder, data, extents, self.file.name, numbers, frames[:, 0])
        return block, self._first_damaged(data, extents)

    @staticmethod
    def _mismatch(block: StoredBlock, row: int) -> CorruptError:
        error = CorruptError("the record's checksum does not match. `bale repair` can save the intact records")
        block.locate(error, row)
        return error

    def read(self, rows: Int64s) -> list[StoredBlock]:
        block, damaged = self._read(rows)
        if damaged is not None:
            raise self._mismatch(block, damaged)
        return [block]

    @property
    def is_gatherable(self) -> bool:
        return self.frame_check is not None and super().is_gatherable

    def frame_tables(self, rows: Int64s) -> list[FrameTable]:
        assert self.frame_check is not None
        margins = (0, 0) if self.frame_check == "none" else self.margins
        return [FrameTable(0, self.index().extents, self.decoder, self.frame_check, margins)]

    def record(self, row: int) -> Any:
        self.index(with_copy=True)
        return super().record(row)

    def close(self) -> None:
        super().close()
        self._count, self._copy, self._index = self._known_count(), None, None

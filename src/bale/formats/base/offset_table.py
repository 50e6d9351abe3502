"""Shards that begin with a table of u32 offsets, as those of LitData and MDS do. The whole may be compressed."""

import contextlib
import os
from abc import abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, ClassVar, Generic, NoReturn, TypeVar

import numpy as np

from bale.aliases import Buffer, ByteArray, Extents, Int64s
from bale.damage import Damage
from bale.errors import BaleError, CorruptError, LimitError
from bale.formats.base.block import StoredBlock, skipping, without_damage
from bale.formats.base.gatherer import FrameTable, GatherableShard
from bale.formats.base.numbered import NumberedShard
from bale.formats.base.payloads import Decoder, PayloadBlock, joined_extents
from bale.formats.base.shard import ReadOptions
from bale.io.buffered import CHUNK_SIZE, BufferedStream
from bale.io.compression.streams import open_decompressed
from bale.io.file import File
from bale.io.local import LocalFile
from bale.runtime.locks import Lock, cached_property

_OFFSETS_AT_ONCE = 1 << 20


@dataclass
class Header:
    # Where each record begins, and where the last ends.
    offsets: Int64s

    @property
    def is_plain(self) -> bool:
        """Whether the bytes between two offsets are what the decoder takes."""
        return True


AnyHeader = TypeVar("AnyHeader", bound=Header)


class OffsetTableShard(NumberedShard, GatherableShard, Generic[AnyHeader]):
    """`total` is the number of records that the dataset's index states."""

    # What the format calls a shard.
    noun: ClassVar[str] = "shard"

    def __init__(self, source: File, options: ReadOptions, decoder: Decoder, total: int) -> None:
        super().__init__(source, options)
        self._decoder, self._total = decoder, total
        self._lock = Lock()
        self._opened: tuple[File, AnyHeader] | None = None

    def __getstate__(self) -> dict[str, Any]:
        # The header has an offset for each record, and is quick to read again.
        return {**super().__getstate__(), "_opened": None}

    def close(self) -> None:
        super().close()
        self._opened = None

    @property
    @abstractmethod
    def _stream_codec(self) -> str | None:
        """The codec that wraps the whole file."""

    @property
    def is_stream(self) -> bool:
        return self._stream_codec is not None and self._opened is None

    @property
    def _least_size(self) -> int:
        """How many bytes the index implies, before compression."""
        return 4 * self._total

    @abstractmethod
    def _read_header(self, window: BufferedStream, store: File | None) -> AnyHeader:
        """`store` holds the uncompressed bytes, if they can be read at random."""

    def _whole_content(self) -> BufferedStream:
        """For reading all of the shard."""
        return open_decompressed(self.file, self._stream_codec)

    def _fail(self, cause: str, record: int | None = None, offset: int | None = None) -> NoReturn:
        raise CorruptError(cause, path=self.file.name, record=record, offset=offset)

    def _numbers(self, window: BufferedStream, dtype: Any, count: int) -> Any:
        size = np.dtype(dtype).itemsize * count
        if not window.may_hold(size) or not window.fill(size):
            self._fail(window.breakage or f"the {self.noun} is cut off inside its header")
        return np.frombuffer(window.take(size), dtype)

    def _read_offsets(self, window: BufferedStream, count: int, firsts: range) -> Int64s:
        """In pieces, so that a false count is found out before it has cost much memory."""
        pieces = [self._numbers(window, "<u4", 1)]
        is_sound = pieces[0].item() in firsts
        for done in range(1, count, _OFFSETS_AT_ONCE):
            if not is_sound:
                break
            pieces.append(piece := self._numbers(window, "<u4", min(count - done, _OFFSETS_AT_ONCE)))
            is_sound = pieces[-2][-1] <= piece[0] and (piece[:-1] <= piece[1:]).all()
        if not is_sound:
            self._fail(f"the {self.noun}'s offsets are damaged")
        return np.concatenate(pieces, dtype=np.int64)

    def _check_sizes(self, offsets: Int64s, first: int) -> None:
        sizes, limit = np.diff(offsets), self.options.max_record_size
        if sizes.max() > limit:
            cause = f"the record has {sizes.max()} bytes, which is more than max_record_size={limit}"
            raise LimitError(cause, path=self.file.name, record=first + int(sizes.argmax()))

    def _block(self, data: ByteArray, extents: Extents, numbers: Int64s, offsets: Int64s | None) -> StoredBlock:
        return PayloadBlock(self._decoder, data, extents, self.file.name, numbers, offsets)

    def _stream(self, start: int) -> Iterator[StoredBlock]:
        codec = self._stream_codec
        window = BufferedStream.over(self.file) if start and codec is None else self._whole_content()
        return self._blocks_after(self._read_header(window, None if codec else self.file), window, start)

    def _blocks_after(self, header: AnyHeader, window: BufferedStream, start: int) -> Iterator[StoredBlock]:
        done = min(start, self._total)
        if start and self._stream_codec is None and header.offsets[done] <= self.file.size:
            return self._records_in(BufferedStream.over(self.file, int(header.offsets[done])), header, done)
        return skipping(self._records_in(window, header, 0), start)

    def _records_in(self, window: BufferedStream, header: AnyHeader, done: int) -> Iterator[StoredBlock]:
        """The window stands at record `done`."""
        offsets = header.offsets
        while done < self._total:
            self._check_sizes(offsets[done : done + 2], done)
            size = int(offsets[done + 1]) - window.offset
            if not window.may_hold(size) or not window.fill(size):
                self._fail(window.breakage or f"the {self.noun} is cut off", done, window.offset)
            # No further than the limit, so that a record beyond it is the first of its block, and is checked.
            reach = max(size, min(2 * CHUNK_SIZE, self.options.max_record_size))
            stop = int(offsets.searchsorted(window.offset + min(len(window), reach), "right")) - 1
            bounds = offsets[done : stop + 1] - window.offset
            extents = np.stack([bounds[:-1], bounds[1:]], 1)
            block = self._block(window.data, extents, np.arange(done, stop), offsets[done:stop])
            window.advance(int(bounds[-1]))
            yield block
            done = stop
        self._check_end(window)

    def _check_end(self, window: BufferedStream) -> None:
        if window.fill(1) or window.breakage:
            cause = window.breakage or f"there are bytes after the {self.noun}'s last record"
            self._fail(cause, self._total, window.offset)

    def _blocks_from(self, number: int) -> Iterator[StoredBlock]:
        for block in self._reported(number):
            yield from without_damage(block, self.options.damage)

    def _reported(self, done: int) -> Iterator[StoredBlock]:
        try:
            for block in self._stream(done):
                done = int(block.numbers[-1]) + 1
                yield block
        except CorruptError as error:
            lost = self._total - done
            self.options.damage.report(Damage(self.file.name, error.offset, None, done, error.cause, lost))

    def _stated_count(self, up_to: int | None) -> int:
        return self._checked_total

    @cached_property
    def _checked_total(self) -> int:
        """Callers allocate by the count, so the index is believed only as far as the shard's size bears it out."""
        if self._least_size > self.file.size:
            self._streamed_header()
        return self._total

    def _streamed_header(self) -> AnyHeader:
        codec = self._stream_codec
        return self._read_header(open_decompressed(self.file, codec), None if codec else self.file)

    def _open(self) -> tuple[File, AnyHeader]:
        with self._lock:
            if self._opened is None:
                store, scratch = self.file, self.options.scratch
                if self._stream_codec:
                    found = scratch.find_copy(store, "inflated")
                    store = found or scratch.make_copy(store, "inflated", self._inflated())
                self._opened = store, self._read_header(BufferedStream.over(store), store)
            return self._opened

    def _inflated(self) -> Iterator[tuple[int, Buffer]]:
        end = int(self._streamed_header().offsets[-1])
        window = self._whole_content()
        while window.offset < end and window.fill(1):
            yield window.offset, window.data
            window.advance(len(window))

    def _take_numbers(self, numbers: Int64s) -> list[StoredBlock]:
        return self._take_from(*(self._opened or self._open()), numbers)

    def _may_gather(self, header: AnyHeader) -> bool:
        """Whether the bytes between two offsets may be read and decoded without this object seeing them."""
        return False

    @property
    def is_gatherable(self) -> bool:
        return not self.options.damage.skips and super().is_gatherable

    def frame_tables(self, rows: Int64s) -> list[FrameTable]:
        _, header = self._opened or self._open()
        return [FrameTable(0, header.offsets, self._decoder)] if header.is_plain and self._may_gather(header) else []

    def _places_of(self, header: AnyHeader, numbers: Int64s) -> Extents:
        places = np.stack([header.offsets[numbers], header.offsets[numbers + 1]], 1)
        largest = int(numbers[(places[:, 1] - places[:, 0]).argmax()])
        self._check_sizes(header.offsets[largest : largest + 2], largest)
        return places

    def _take_from(self, store: File, header: AnyHeader, numbers: Int64s) -> list[StoredBlock]:
        places = self._places_of(header, numbers)
        if places[-1, 1] > store.size:
            self._fail(f"the {self.noun} is cut off", int(numbers[-1]), int(places[-1, 0]))
        return [self._block(store.read_extents(places), joined_extents(places), numbers, places[:, 0])]

    def record(self, row: int) -> Any:
        if self.options.damage.skips:
            return super().record(row)
        store, header = self._opened or self._open()
        if header.is_plain and row < self._total and type(store) is LocalFile:
            start, end = header.offsets[row : row + 2].tolist()
            if end <= store.size and end - start <= min(self.options.max_record_size, 1 << 30):
                handle = store.handle()
                data = os.pread(handle.descriptor, end - start, start)
                store.check_unchanged(handle)
                # After an error, the general path names the place.
                with contextlib.suppress(BaleError, IndexError):
                    return self._decoder.record(data, 0, end - start)
        return super().record(row)


def with_offset_table(records: list[bytes], gap: bytes, what: str) -> list[bytes]:
    """The parts of a shard. `gap` stands between the table and the records."""
    offsets = np.cumsum([4 * (len(records) + 2) + len(gap), *map(len, records)])
    if offsets[-1] >= 2**32:
        raise ValueError(f"{what} must stay under 4 GiB. Choose a smaller shard_size")
    return [np.append(len(records), offsets).astype("<u4").tobytes() + gap, *records]


def in_runs(parts: list[bytes]) -> Iterator[bytes]:
    """Joined into pieces that are worth a write, and still fit a core's cache."""
    step = max(1, (256 << 10) * len(parts) // sum(map(len, parts)))
    return (b"".join(parts[at : at + step]) for at in range(0, len(parts), step))

"""Reading one chunk.

Classic: u32 N, N + 1 u32 offsets from the start of the file, then the items. The whole of it, or each item, may be a
zstd frame. Framed (`LDFZ01`): a 24-byte header, N + 1 offsets into the joined items, a table of zstd frames, and the
frames. Arrow: a classic header of empty items, an Arrow file, its u32 length and `LDARW01`. The magic is trusted over
the index, which litdata sometimes gets wrong.
"""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from bale.aliases import ByteArray, Extents, Int64s
from bale.columns.ragged import lengths_to_offsets
from bale.errors import BaleError
from bale.formats.base.block import StoredBlock, ValueBlock
from bale.formats.base.offset_table import Header, OffsetTableShard
from bale.formats.base.payloads import Decoder, PayloadBlock, joined_extents
from bale.formats.base.scan_task import DeferredScanTask, ScanTask
from bale.formats.base.shard import ReadOptions
from bale.formats.litdata.arrow_rows import ArrowRows
from bale.io.buffered import BufferedStream
from bale.io.compression.codecs import decompress
from bale.io.file import File
from bale.io.local import LocalFile
from bale.runtime.locks import cached_property

_ZSTD, _FRAMED, _ARROW = b"\x28\xb5\x2f\xfd", b"LDFZ01\0\0", b"LDARW01\0"
_LARGE_ITEM = 64 << 10
_RUN_SIZE = 4 << 20
_FRAME = np.dtype([("first", "<u4"), ("count", "<u4"), ("offset", "<u8"), ("packed", "<u4"), ("plain", "<u4")])


@dataclass(frozen=True)
class ChunkEntry:
    """What the index says of a chunk. `block_size` is in bytes, and set if tokens are read in blocks."""

    items: int
    size: int | None
    token_bytes: int | None = None
    block_size: int | None = None
    has_packed_items: bool = False


@dataclass
class _Header(Header):
    frames: Any = None
    arrow: ArrowRows | None = None
    has_packed_items: bool = False

    @property
    def is_plain(self) -> bool:
        return self.frames is None and not self.arrow and not self.has_packed_items


def _ends_as_arrow(source: File) -> bool:
    return source.read(max(0, source.size - len(_ARROW)), source.size).tobytes() == _ARROW


class Chunk(OffsetTableShard[_Header]):
    noun = "chunk"

    def __init__(self, source: File, options: ReadOptions, decoder: Decoder, entry: ChunkEntry) -> None:
        total = (entry.token_bytes or 0) // entry.block_size if entry.block_size else entry.items
        super().__init__(source, options, decoder, total)
        self._entry = entry

    @property
    def _stream_codec(self) -> str | None:
        return "zstd" if self.file.peek(4) == _ZSTD else None

    @property
    def _least_size(self) -> int:
        return max(4 * self._entry.items, self._entry.token_bytes or 0)

    @property
    def compression(self) -> str | None:
        return "zstd" if self.file.peek(8).startswith((_ZSTD, _FRAMED)) or self._entry.has_packed_items else None

    @property
    def is_sequential(self) -> bool:
        # One record of an Arrow chunk costs as much to read as hundreds.
        return super().is_sequential or self.file.peek(8).startswith((_ZSTD, _FRAMED)) or _ends_as_arrow(self.file)

    @property
    def is_arrow(self) -> bool:
        return not self._stream_codec and self._open()[1].arrow is not None

    def _read_header(self, window: BufferedStream, store: File | None) -> _Header:
        entry, frames = self._entry, None
        window.fill(8)
        is_framed = window.data[:8].tobytes() == _FRAMED
        head = self._numbers(window, "<u4", 6 if is_framed else 1).tolist()
        if (count := head[3 if is_framed else 0]) != entry.items:
            self._fail(f"the chunk has {count} items, but the index says {entry.items}")
        first = 0 if is_framed else window.offset + 4 * (count + 1)
        offsets = self._read_offsets(window, count + 1, range(first, first + 1))
        if is_framed:
            if head[5] > count:
                self._fail("the chunk's table of frames is damaged")
            frames = self._numbers(window, _FRAME, head[5])
            if not np.array_equal(
                [*frames["first"].tolist(), count], lengths_to_offsets(frames["count"].astype(np.int64))
            ):
                self._fail("the chunk's table of frames is damaged")
            return _Header(offsets, frames)
        if store and store.size > offsets[-1] == offsets[0] and _ends_as_arrow(store):
            return _Header(offsets, arrow=ArrowRows(int(offsets[0]), self._total))
        # Releases before 0.2.40 leave the header out of the size.
        if entry.size not in (None, offsets[-1], offsets[-1] - offsets[0]) and not entry.has_packed_items:
            self._fail(f"the chunk has {offsets[-1]} bytes by its header, but the index says {entry.size}")
        if entry.token_bytes not in (None, offsets[-1] - offsets[0]):
            self._fail("the chunk has another number of tokens than the index says")
        if entry.block_size:
            offsets = offsets[0] + np.arange(self._total + 1) * entry.block_size
        return _Header(offsets, has_packed_items=entry.has_packed_items)

    def _block(self, data: ByteArray, extents: Extents, numbers: Int64s, offsets: Int64s | None) -> StoredBlock:
        block = PayloadBlock(self._decoder, data, extents, self.file.name, numbers, offsets)
        if not self._entry.has_packed_items or data[extents[0, 0] :][:4].tobytes() != _ZSTD:
            return block
        return ValueBlock(list(block.payloads()), self._unpack_item, self.file.name, numbers, 4 * len(data))

    def _unpack_item(self, packed: bytes) -> Any:
        item = decompress(packed, "zstd", self.options.max_record_size)
        return self._decoder.record(item, 0, len(item))

    def _runs(self, header: _Header, start: int, size: int) -> Iterator[Int64s]:
        """Records to read at once: about `size` bytes, and in whole groups if they are stored so."""
        count = size * self._total // self.file.size
        step = max(1, count) if header.is_plain else max(256, min(8192, count) // 256 * 256)
        return (np.arange(first, min(first + step, self._total)) for first in range(start, self._total, step))

    def _blocks_after(self, header: _Header, window: BufferedStream, start: int) -> Iterator[StoredBlock]:
        if self._has_large_items(self.file, header):
            runs = self._runs(header, start, _RUN_SIZE // 4)
        elif header.frames is None and not header.arrow:
            return super()._blocks_after(header, window, start)
        else:
            runs = self._runs(header, start, _RUN_SIZE)
        return (block for numbers in runs for block in self._take_from(self.file, header, numbers))

    def scan_tasks(self) -> Iterator[ScanTask]:
        header = None
        if self._is_read_in_place and self.file.size > _LARGE_ITEM * self._total:
            with contextlib.suppress(BaleError):  # The ordinary pass reports it.
                header = self._streamed_header()
        if header is None or not self._has_large_items(self.file, header):
            return super().scan_tasks()
        item_size = self.file.size // self._total
        return (
            DeferredScanTask(partial(self._take_from, self.file, header, numbers), item_size * len(numbers))
            for numbers in self._runs(header, 0, _RUN_SIZE)
        )

    def _check_end(self, window: BufferedStream) -> None:
        if not self._entry.block_size:
            super()._check_end(window)

    def _take_from(self, store: File, header: _Header, numbers: Int64s) -> list[StoredBlock]:
        if header.arrow:
            if self.options.raw:
                raise ValueError("Arrow chunks hold columns, so their records have no raw bytes")
            return header.arrow.take(store, self.file.name, numbers)
        if self._has_large_items(store, header):
            return [self._read_large_items(header, numbers)]
        if header.frames is None:
            return super()._take_from(store, header, numbers)
        self._places_of(header, numbers)
        positions = header.frames["first"].searchsorted(numbers, "right") - 1
        return [
            self._take_from_frame(header, position, numbers[positions == position]) for position in np.unique(positions)
        ]

    @cached_property
    def _is_read_in_place(self) -> bool:
        is_plain = not (self.options.raw or self.options.damage.skips or self._stream_codec)
        return type(self.file) is LocalFile and is_plain

    def _has_large_items(self, store: File, header: _Header) -> bool:
        """Whether their blobs are best read straight into their objects."""
        is_whole = store is self.file and header.is_plain and header.offsets[-1] == store.size
        return bool(is_whole and store.size > _LARGE_ITEM * self._total > 0 and self._is_read_in_place)

    def _read_large_items(self, header: _Header, numbers: Int64s) -> StoredBlock:
        file: Any = self.file
        places, handle = self._places_of(header, numbers), file.handle()
        read = self._decoder.read(handle.descriptor, places)  # type: ignore[attr-defined]
        file.check_unchanged(handle)
        # The ordinary read explains a failure.
        data, blobs = read or (file.read_extents(places), [])
        return PayloadBlock(self._decoder, data, joined_extents(places), file.name, numbers, places[:, 0]).with_blobs(
            blobs
        )

    def _take_from_frame(self, header: _Header, position: int, rows: Int64s) -> StoredBlock:
        first, count, offset, packed, plain = header.frames[position].tolist()
        base = header.offsets[first]
        if offset + packed > self.file.size or plain != header.offsets[first + count] - base:
            self._fail("the chunk is cut off, or its table of frames is damaged", first, offset)
        try:
            data = decompress(self.file.read(offset, offset + packed), "zstd", plain)
        except BaleError:
            data = b""
        if len(data) != plain:
            self._fail("the zstd data is damaged", first, offset)
        extents = np.stack([header.offsets[rows], header.offsets[rows + 1]], 1) - base
        return PayloadBlock(self._decoder, np.frombuffer(data, np.uint8), extents, self.file.name, rows, None)

"""The reader for one LitData chunk, as written by litdata 0.2.2 to 0.2.76.

A chunk has one of three layouts, all little-endian:

- Classic: a u32 count N, N + 1 u32 offsets from the start of the file, then the items. The whole chunk, or each item,
  may be a zstd frame.
- Framed: a 24-byte header that starts with `LDFZ01`, N + 1 offsets into the concatenated items, a table of zstd frames,
  then the frames.
- Arrow: a classic header of empty items, an Arrow IPC file, that file's u32 length, then `LDARW01`.

The magic bytes decide the layout, because litdata sometimes names the wrong one in the index.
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

_ZSTD_MAGIC, _FRAMED_MAGIC, _ARROW_MAGIC = b"\x28\xb5\x2f\xfd", b"LDFZ01\0\0", b"LDARW01\0"
_LARGE_ITEM_SIZE = 64 << 10
_READ_SIZE = 4 << 20
# One row of the frame table: the frame's first item, its number of items, its position in the file, and its sizes.
_FRAME = np.dtype([("first", "<u4"), ("count", "<u4"), ("offset", "<u8"), ("compressed", "<u4"), ("size", "<u4")])


@dataclass(frozen=True)
class ChunkEntry:
    """What the index says about one chunk. `block_size` is in bytes, and is set if tokens are read in blocks."""

    items: int
    size: int | None
    token_bytes: int | None = None
    block_size: int | None = None
    has_compressed_items: bool = False


@dataclass
class _Header(Header):
    """A chunk's offsets, with its frame table if it is framed, or its Arrow file if it has one."""

    frames: Any = None
    arrow: ArrowRows | None = None
    has_compressed_items: bool = False

    @property
    def is_plain(self) -> bool:
        return self.frames is None and not self.arrow and not self.has_compressed_items


def _has_arrow_footer(file: File) -> bool:
    return file.read(max(0, file.size - len(_ARROW_MAGIC)), file.size).tobytes() == _ARROW_MAGIC


class Chunk(OffsetTableShard[_Header]):
    """One chunk. Its records are its items, or fixed-size blocks of tokens if the entry has a `block_size`."""

    noun = "chunk"

    def __init__(self, file: File, options: ReadOptions, decoder: Decoder, entry: ChunkEntry) -> None:
        total = (entry.token_bytes or 0) // entry.block_size if entry.block_size else entry.items
        super().__init__(file, options, decoder, total)
        self._entry = entry

    @property
    def _stream_codec(self) -> str | None:
        return "zstd" if self.file.peek(4) == _ZSTD_MAGIC else None

    @property
    def _least_size(self) -> int:
        return max(4 * self._entry.items, self._entry.token_bytes or 0)

    @property
    def compression(self) -> str | None:
        return (
            "zstd"
            if self.file.peek(8).startswith((_ZSTD_MAGIC, _FRAMED_MAGIC)) or self._entry.has_compressed_items
            else None
        )

    @property
    def is_sequential(self) -> bool:
        # Reading one record of an Arrow chunk costs as much as reading hundreds.
        return (
            super().is_sequential
            or self.file.peek(8).startswith((_ZSTD_MAGIC, _FRAMED_MAGIC))
            or _has_arrow_footer(self.file)
        )

    @property
    def is_arrow(self) -> bool:
        return not self._stream_codec and self._open()[1].arrow is not None

    def _read_header(self, window: BufferedStream, store: File | None) -> _Header:
        entry, frames = self._entry, None
        window.fill(8)
        is_framed = window.data[:8].tobytes() == _FRAMED_MAGIC
        head = self._numbers(window, "<u4", 6 if is_framed else 1).tolist()
        count = head[3 if is_framed else 0]
        if count != entry.items:
            self._fail(f"the chunk has {count} items, but the index says {entry.items}")
        first = 0 if is_framed else window.offset + 4 * (count + 1)
        offsets = self._read_offsets(window, count + 1, range(first, first + 1))
        if is_framed:
            frame_count = head[5]
            if frame_count > count:
                self._fail("the chunk's frame table is damaged")
            frames = self._numbers(window, _FRAME, frame_count)
            expected_bounds = lengths_to_offsets(frames["count"].astype(np.int64))
            if not np.array_equal([*frames["first"].tolist(), count], expected_bounds):
                self._fail("the chunk's frame table is damaged")
            return _Header(offsets, frames)
        if store and store.size > offsets[-1] == offsets[0] and _has_arrow_footer(store):
            return _Header(offsets, arrow=ArrowRows(int(offsets[0]), self._total))
        # Releases before 0.2.40 leave the header out of the size.
        if entry.size not in (None, offsets[-1], offsets[-1] - offsets[0]) and not entry.has_compressed_items:
            self._fail(f"the chunk has {offsets[-1]} bytes by its header, but the index says {entry.size}")
        if entry.token_bytes not in (None, offsets[-1] - offsets[0]):
            self._fail("the chunk's number of tokens differs from what the index says")
        if entry.block_size:
            offsets = offsets[0] + np.arange(self._total + 1) * entry.block_size
        return _Header(offsets, has_compressed_items=entry.has_compressed_items)

    def _block(self, data: ByteArray, extents: Extents, numbers: Int64s, offsets: Int64s | None) -> StoredBlock:
        block = PayloadBlock(self._decoder, data, extents, self.file.name, numbers, offsets)
        if not self._entry.has_compressed_items or data[extents[0, 0] :][:4].tobytes() != _ZSTD_MAGIC:
            return block
        return ValueBlock(list(block.payloads()), self._decompress_item, self.file.name, numbers, 4 * len(data))

    def _decompress_item(self, compressed: bytes) -> Any:
        item = decompress(compressed, "zstd", self.options.max_record_size)
        return self._decoder.record(item, 0, len(item))

    def _row_groups(self, header: _Header, start: int, size: int) -> Iterator[Int64s]:
        """Split the rows from `start` into groups of about `size` bytes, to be read one group at a time.

        Framed and Arrow chunks store their rows in batches, so their groups are multiples of 256 rows.
        """
        count = size * self._total // self.file.size
        step = max(1, count) if header.is_plain else max(256, min(8192, count) // 256 * 256)
        return (np.arange(first, min(first + step, self._total)) for first in range(start, self._total, step))

    def _blocks_after(self, header: _Header, window: BufferedStream, start: int) -> Iterator[StoredBlock]:
        if self._has_large_items(self.file, header):
            groups = self._row_groups(header, start, _READ_SIZE // 4)
        elif header.frames is None and not header.arrow:
            return super()._blocks_after(header, window, start)
        else:
            groups = self._row_groups(header, start, _READ_SIZE)
        return (block for numbers in groups for block in self._take_from(self.file, header, numbers))

    def scan_tasks(self) -> Iterator[ScanTask]:
        """Return tasks that read large items in parallel. Other chunks get the ordinary scan."""
        header = None
        if self._can_read_in_place and self.file.size > _LARGE_ITEM_SIZE * self._total:
            with contextlib.suppress(BaleError):  # The ordinary scan reports the error.
                header = self._streamed_header()
        if header is None or not self._has_large_items(self.file, header):
            return super().scan_tasks()
        item_size = self.file.size // self._total
        return (
            DeferredScanTask(partial(self._take_from, self.file, header, numbers), item_size * len(numbers))
            for numbers in self._row_groups(header, 0, _READ_SIZE)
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
        # This call only checks the rows' offsets and sizes.
        self._places_of(header, numbers)
        positions = header.frames["first"].searchsorted(numbers, "right") - 1
        return [
            self._take_from_frame(header, position, numbers[positions == position]) for position in np.unique(positions)
        ]

    @cached_property
    def _can_read_in_place(self) -> bool:
        """Whether items can be read from the file by the core, which needs a local and uncompressed file."""
        is_plain = not (self.options.raw or self.options.damage.skips or self._stream_codec)
        return type(self.file) is LocalFile and is_plain

    def _has_large_items(self, store: File, header: _Header) -> bool:
        """Return whether the items are large enough to read their values straight into `bytes` objects."""
        is_whole = store is self.file and header.is_plain and header.offsets[-1] == store.size
        return bool(is_whole and store.size > _LARGE_ITEM_SIZE * self._total > 0 and self._can_read_in_place)

    def _read_large_items(self, header: _Header, numbers: Int64s) -> StoredBlock:
        file: Any = self.file
        extents, handle = self._places_of(header, numbers), file.handle()
        result = self._decoder.read(handle.descriptor, extents)  # type: ignore[attr-defined]
        file.check_unchanged(handle)
        # If the direct read failed, the ordinary read raises an error that explains why.
        data, blobs = result or (file.read_extents(extents), [])
        block = PayloadBlock(self._decoder, data, joined_extents(extents), file.name, numbers, extents[:, 0])
        return block.with_blobs(blobs)

    def _take_from_frame(self, header: _Header, position: int, rows: Int64s) -> StoredBlock:
        """Decompress the frame at `position` in the frame table, and return its records at `rows`."""
        first, count, offset, compressed, size = header.frames[position].tolist()
        base = header.offsets[first]
        if offset + compressed > self.file.size or size != header.offsets[first + count] - base:
            self._fail("the chunk is cut off, or its frame table is damaged", first, offset)
        try:
            data = decompress(self.file.read(offset, offset + compressed), "zstd", size)
        except BaleError:
            data = b""
        if len(data) != size:
            self._fail("the zstd data is damaged", first, offset)
        extents = np.stack([header.offsets[rows], header.offsets[rows + 1]], 1) - base
        return PayloadBlock(self._decoder, np.frombuffer(data, np.uint8), extents, self.file.name, rows, None)

    def _may_gather(self, header: _Header) -> bool:
        # The chunk's own reader puts large items straight into their objects.
        return not self._has_large_items(self.file, header)

"""Reading one chunk.

Classic: u32 N, N + 1 u32 offsets from the start of the file, then the items. The whole of it, or each item, may be a
zstd frame. Framed (`LDFZ01`): a 24-byte header, N + 1 offsets into the joined items, a table of zstd frames, and the
frames. Arrow: a classic header of empty items, an Arrow file, its u32 length and `LDARW01`. The magic is trusted over
the index, which litdata sometimes gets wrong.
"""

import contextlib
import os
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NoReturn

import numpy as np

from bale.aliases import Buffer, ByteArray, Int64s
from bale.compression.codecs import decompress
from bale.compression.streams import window_into
from bale.damage import Damage
from bale.errors import BaleError, CorruptError, LimitError
from bale.formats.litdata.arrow_rows import ArrowRows
from bale.runtime.locks import Lock, cached_property
from bale.shards.blocks import (
    Block,
    ByteBlock,
    Decoder,
    RecordTransform,
    ValueBlock,
    decodable_runs,
    joined_extents,
    skipping,
)
from bale.shards.reading import ReadOptions, Shard
from bale.storage.local import LocalFile
from bale.storage.scratch import Copy
from bale.storage.source import Source
from bale.storage.window import CHUNK_SIZE, Window

_ZSTD, _FRAMED, _ARROW = b"\x28\xb5\x2f\xfd", b"LDFZ01\0\0", b"LDARW01\0"
_FRAME = np.dtype([("first", "<u4"), ("count", "<u4"), ("offset", "<u8"), ("packed", "<u4"), ("plain", "<u4")])
_OFFSETS_AT_ONCE = 1 << 20


@dataclass(frozen=True)
class ChunkEntry:
    """What the index says of a chunk. `block_size` is in bytes, and set if tokens are read in blocks."""

    items: int
    size: int | None
    token_bytes: int | None = None
    block_size: int | None = None
    has_packed_items: bool = False


@dataclass
class _Header:
    # Where each record begins, and where the last ends.
    offsets: Int64s
    frames: Any = None
    arrow: ArrowRows | None = None


def _ends_as_arrow(source: Source) -> bool:
    return source.read(max(0, source.size - len(_ARROW)), source.size).tobytes() == _ARROW


class Chunk(Shard):
    def __init__(self, source: Source, options: ReadOptions, decoder: Decoder, entry: ChunkEntry) -> None:
        super().__init__(source, options)
        self._decoder, self._entry = decoder, entry
        self._total = (entry.token_bytes or 0) // entry.block_size if entry.block_size else entry.items
        self._lock = Lock()
        self._opened: tuple[Source, _Header] | None = None
        self._good: Int64s | None = None

    def __getstate__(self) -> dict[str, Any]:
        return {
            **self.__dict__,
            "_opened": None if self._opened and isinstance(self._opened[0], Copy) else self._opened,
        }

    def close(self) -> None:
        super().close()
        self._opened = None

    @property
    def _is_one_frame(self) -> bool:
        return self.source.peek(4) == _ZSTD

    @property
    def compression(self) -> str | None:
        return "zstd" if self.source.peek(8).startswith((_ZSTD, _FRAMED)) or self._entry.has_packed_items else None

    @property
    def is_sequential(self) -> bool:
        # One record of an Arrow chunk costs as much to read as hundreds.
        return super().is_sequential or self.source.peek(8).startswith((_ZSTD, _FRAMED)) or _ends_as_arrow(self.source)

    @property
    def is_arrow(self) -> bool:
        return not self._is_one_frame and self._open()[1].arrow is not None

    def _fail(self, cause: str, record: int | None = None, offset: int | None = None) -> NoReturn:
        raise CorruptError(cause, path=self.source.name, record=record, offset=offset)

    def _numbers(self, window: Window, dtype: Any, count: int) -> Any:
        size = np.dtype(dtype).itemsize * count
        if not window.may_hold(size) or not window.fill(size):
            self._fail(window.breakage or "the chunk is cut off inside its header")
        return np.frombuffer(window.take(size), dtype)

    def _read_offsets(self, window: Window, count: int, first: int) -> Int64s:
        """In pieces, so that a false count is found out before it has cost much memory."""
        pieces = [self._numbers(window, "<u4", 1)]
        is_sound = pieces[0].item() == first
        for done in range(1, count, _OFFSETS_AT_ONCE):
            if not is_sound:
                break
            pieces.append(piece := self._numbers(window, "<u4", min(count - done, _OFFSETS_AT_ONCE)))
            is_sound = pieces[-2][-1] <= piece[0] and (piece[:-1] <= piece[1:]).all()
        if not is_sound:
            self._fail("the chunk's offsets are damaged")
        return np.concatenate(pieces, dtype=np.int64)

    def _read_header(self, window: Window, store: Source | None) -> _Header:
        entry, frames = self._entry, None
        window.fill(8)
        is_framed = window.data[:8].tobytes() == _FRAMED
        head = self._numbers(window, "<u4", 6 if is_framed else 1).tolist()
        if (count := head[3 if is_framed else 0]) != entry.items:
            self._fail(f"the chunk has {count} items, but the index says {entry.items}")
        offsets = self._read_offsets(window, count + 1, 0 if is_framed else window.offset + 4 * (count + 1))
        if is_framed:
            if head[5] > count:
                self._fail("the chunk's table of frames is damaged")
            frames = self._numbers(window, _FRAME, head[5])
            if not np.array_equal(np.append(frames["first"], count), np.append(0, frames["count"].cumsum())):
                self._fail("the chunk's table of frames is damaged")
            return _Header(offsets, frames)
        if store and store.size > offsets[-1] == offsets[0] and _ends_as_arrow(store):
            return _Header(offsets, arrow=ArrowRows(int(offsets[0]), self._total))
        # Releases before 0.2.40 leave the header out of the size.
        if entry.size not in (None, offsets[-1], offsets[-1] - offsets[0]) and not entry.has_packed_items:
            self._fail(f"the chunk has {offsets[-1]} bytes by its header, but the index says {entry.size}")
        if entry.token_bytes not in (None, offsets[-1] - offsets[0]):
            self._fail("the chunk has another number of tokens than the index says")
        return _Header(offsets[0] + np.arange(self._total + 1) * entry.block_size if entry.block_size else offsets)

    def _check_sizes(self, offsets: Int64s, first: int) -> None:
        sizes, limit = np.diff(offsets), self.options.max_record_size
        if sizes.max() > limit:
            cause = f"the record has {sizes.max()} bytes, which is more than max_record_size={limit}"
            raise LimitError(cause, path=self.source.name, record=first + int(sizes.argmax()))

    def _block(self, data: ByteArray, extents: Int64s, rows: Int64s, offsets: Int64s | None) -> Block:
        block = ByteBlock(self._decoder, data, extents, self.source.name, rows, offsets)
        if not self._entry.has_packed_items or data[extents[0, 0] :][:4].tobytes() != _ZSTD:
            return block
        return ValueBlock(list(block.payloads()), self._unpack_item, self.source.name, rows, 4 * len(data))

    def _unpack_item(self, packed: bytes) -> Any:
        item = decompress(packed, "zstd", self.options.max_record_size)
        return self._decoder.record(item, 0, len(item))

    def _stream(self, start: int) -> Iterator[Block]:
        codec = "zstd" if self._is_one_frame else None
        window = window_into(self.source, codec)
        header = self._read_header(window, None if codec else self.source)
        offsets, done = header.offsets, 0
        if header.frames is not None or header.arrow:
            step = max(256, min(8192, (4 << 20) * self._total // self.source.size) // 256 * 256)
            for first in range(start, self._total, step):
                yield from self._take(self.source, header, np.arange(first, min(first + step, self._total)))
            return
        if start and codec is None and offsets[min(start, self._total)] <= self.source.size:
            done = min(start, self._total)
            window = Window.over(self.source, int(offsets[done]))
        while done < self._total:
            self._check_sizes(offsets[done : done + 2], done)
            size = int(offsets[done + 1]) - window.offset
            if not window.may_hold(size) or not window.fill(size):
                self._fail(window.breakage or "the chunk is cut off", done, window.offset)
            # No further than the limit, so that a record beyond it is the first of its block, and is checked.
            reach = max(size, min(2 * CHUNK_SIZE, self.options.max_record_size))
            stop = int(offsets.searchsorted(window.offset + min(len(window), reach), "right")) - 1
            bounds = offsets[done : stop + 1] - window.offset
            block = self._block(
                window.data, np.stack([bounds[:-1], bounds[1:]], 1), np.arange(done, stop), offsets[done:stop]
            )
            window.advance(int(bounds[-1]))
            yield from skipping(iter([block]), max(0, start - done))
            done = stop
        if not self._entry.block_size and (window.fill(1) or window.breakage):
            self._fail(window.breakage or "there are bytes after the chunk's last item", self._total, window.offset)

    def blocks(self, start: int = 0) -> Iterator[Block]:
        damage = self.options.damage
        return skipping(self._good_blocks(), start) if damage.skips else self._reported(self._stream(start))

    def _reported(self, blocks: Iterator[Block]) -> Iterator[Block]:
        done = 0
        try:
            for block in blocks:
                done = int(block.numbers[-1]) + 1
                yield block
        except CorruptError as error:
            lost = self._total - done
            self.options.damage.report(Damage(self.source.name, error.offset, None, done, error.cause, lost))

    def _good_blocks(self) -> Iterator[Block]:
        for block in self._reported(self._stream(0)):
            yield from decodable_runs(block, self.options.damage)

    def _good_rows(self) -> Int64s:
        if self._good is None:
            self._good = np.concatenate([np.empty(0, np.int64), *(block.numbers for block in self._good_blocks())])
        return self._good

    def count(self, up_to: int | None = None) -> int:
        return len(self._good_rows()) if self.options.damage.skips else self._checked_total

    @cached_property
    def _checked_total(self) -> int:
        """Callers allocate by the count, so the index is believed only as far as the chunk's size bears it out."""
        if max(4 * self._entry.items, self._entry.token_bytes or 0) > self.source.size:
            self._streamed_header()
        return self._total

    def _streamed_header(self) -> _Header:
        codec = "zstd" if self._is_one_frame else None
        return self._read_header(window_into(self.source, codec), None if codec else self.source)

    def _open(self) -> tuple[Source, _Header]:
        with self._lock:
            if self._opened is None:
                store, scratch = self.source, self.options.scratch
                if self._is_one_frame:
                    store = scratch.find_copy(store, "inflated") or scratch.make_copy(
                        store, "inflated", self._inflated()
                    )
                self._opened = store, self._read_header(Window.over(store), store)
            return self._opened

    def _inflated(self) -> Iterator[tuple[int, Buffer]]:
        end = int(self._streamed_header().offsets[-1])
        window = window_into(self.source, "zstd")
        while window.offset < end and window.fill(1):
            yield window.offset, window.data
            window.advance(len(window))

    def take(self, rows: Int64s) -> list[Block]:
        return self._take(
            *(self._opened or self._open()), self._good_rows()[rows] if self.options.damage.skips else rows
        )

    def _take(self, store: Source, header: _Header, rows: Int64s) -> list[Block]:
        if header.arrow:
            if self.options.raw:
                raise ValueError("Arrow chunks hold columns, so their records have no raw bytes")
            return header.arrow.take(store, self.source.name, rows)
        places = np.stack([header.offsets[rows], header.offsets[rows + 1]], 1)
        largest = int(rows[(places[:, 1] - places[:, 0]).argmax()])
        self._check_sizes(header.offsets[largest : largest + 2], largest)
        if header.frames is not None:
            positions = header.frames["first"].searchsorted(rows, "right") - 1
            return [
                self._take_from_frame(header, position, rows[positions == position])
                for position in np.unique(positions)
            ]
        if places[-1, 1] > store.size:
            self._fail("the chunk is cut off", int(rows[-1]), int(places[-1, 0]))
        return [self._block(store.read_extents(places), joined_extents(places), rows, places[:, 0])]

    def _take_from_frame(self, header: _Header, position: int, rows: Int64s) -> Block:
        first, count, offset, packed, plain = header.frames[position].tolist()
        base = header.offsets[first]
        if offset + packed > self.source.size or plain != header.offsets[first + count] - base:
            self._fail("the chunk is cut off, or its table of frames is damaged", first, offset)
        try:
            data = decompress(self.source.read(offset, offset + packed), "zstd", plain)
        except BaleError:
            data = b""
        if len(data) != plain:
            self._fail("the zstd data is damaged", first, offset)
        extents = np.stack([header.offsets[rows], header.offsets[rows + 1]], 1) - base
        return ByteBlock(self._decoder, np.frombuffer(data, np.uint8), extents, self.source.name, rows, None)

    def record(self, row: int, finish: RecordTransform) -> Any:
        store, header = self._opened or self._open()
        is_plain = header.frames is None and not (
            header.arrow or self._entry.has_packed_items or self.options.damage.skips
        )
        if is_plain and row < self._total and type(store) is LocalFile:
            start, end = header.offsets[row : row + 2].tolist()
            if end <= store.size and end - start <= min(self.options.max_record_size, 1 << 30):
                handle = store.handle()
                data = os.pread(handle.descriptor, end - start, start)
                store.confirm(handle)
                # After an error, the general path names the place.
                with contextlib.suppress(BaleError, IndexError):
                    record = self._decoder.record(data, 0, end - start)
                    return record if finish is None else finish(record)
        return super().record(row, finish)

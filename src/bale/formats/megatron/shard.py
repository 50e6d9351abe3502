"""The reader of one pair of files. The index is read in pages, of which 8 bytes for each record stay in memory."""

import functools
from collections.abc import Callable, Iterator
from itertools import pairwise
from typing import Any

import numpy as np

from bale import _core
from bale.aliases import Array, Buffer, ByteArray, Extents, Int64s
from bale.columns.model import Arrays, Column, Numbers, Struct
from bale.damage import Damage
from bale.errors import CorruptError, FormatError, LimitError
from bale.formats.base.block import StoredBlock
from bale.formats.base.gatherer import FrameTable, GatherableShard
from bale.formats.base.numbered import NumberedShard
from bale.formats.base.payloads import Decoder, PayloadBlock, RawDecoder, joined_extents, spans_at
from bale.formats.base.shard import ReadOptions
from bale.formats.megatron.index import Index
from bale.io.buffered import CHUNK_SIZE
from bale.io.file import File
from bale.runtime.locks import cached_property

_PAGE_RECORDS = 1 << 16
_REMOTE_BLOCK_SIZE = 4 << 20
_RAW_DECODER = RawDecoder()


class _Decoder:
    """Decodes tokens of one dtype. With a `mode`, the records also get that field."""

    def __init__(self, dtype: np.dtype[Any], mode: int | None) -> None:
        self._dtype, self._mode = dtype, mode

    def record(self, data: Buffer, start: int, end: int) -> dict[str, Any]:
        tokens = np.frombuffer(data, self._dtype, (end - start) // self._dtype.itemsize, start).copy()
        return {"tokens": tokens} if self._mode is None else {"tokens": tokens, "mode": self._mode}

    def columns(self, parts: list[tuple[ByteArray, Extents]], order: Int64s | None) -> Column:
        spans = _core.Spans.concatenated([spans_at(data, extents) for data, extents in parts])
        data, byte_offsets = (spans if order is None else spans.take(order)).joined()
        tokens, offsets = data.view(self._dtype), byte_offsets // self._dtype.itemsize
        lengths = offsets[1:] - offsets[:-1]
        is_stacked = len(lengths) and (lengths == lengths[0]).all()
        fields: dict[str, Column] = {
            "tokens": Arrays(tokens.reshape(len(lengths), lengths[0])) if is_stacked else Arrays(tokens, offsets)
        }
        if self._mode is not None:
            fields["mode"] = Numbers(np.full(len(lengths), self._mode, np.int64), is_python=True)
        return Struct(len(lengths), fields)

    def unselected(self) -> Decoder:
        return self


@functools.cache
def decoder_for(dtype: np.dtype[Any], mode: int | None = None) -> Decoder:
    """Shards must share a decoder in order to be read in one call."""
    return _Decoder(dtype, mode)


class MegatronShard(NumberedShard, GatherableShard):
    def __init__(self, data: File, index: File, options: ReadOptions) -> None:
        super().__init__(data, options)
        self._index_file, self._by_sequence = index, bool(options.extra.get("sequences"))
        self._pages: dict[int, Int64s] = {}

    def __getstate__(self) -> dict[str, Any]:
        return {**super().__getstate__(), "_pages": {}}

    def close(self) -> None:
        super().close()
        self._index_file.close()

    @cached_property
    def _index(self) -> Index:
        index = Index(self._index_file, self._by_sequence)
        if index.data_size != self.file.size and not self.options.damage.skips:
            raise CorruptError(self._size_fault(index), path=self.file.name)
        return index

    def _size_fault(self, index: Index) -> str:
        fault = "is cut off" if self.file.size < index.data_size else "does not match its index"
        return (
            f"the file {fault}: it has {self.file.size} bytes, but {self._index_file.name} describes {index.data_size}"
        )

    def adopt(self, count: int, load_facts: Callable[[], dict[str, Any]]) -> None:
        # A manifest vouches only for the `.bin`.
        if not self.options.damage.skips and self._index.count != count:
            cause = "the index has changed since the manifest was made. Rebuild that with `bale manifest`"
            raise CorruptError(cause, path=self._index_file.name)

    def check_copyable(self) -> None:
        if not self.options.damage.skips and not self._index.has_plain_documents:
            raise FormatError(
                "bale writes each document as one sequence, which would lose this file's sentences or modes. "
                "Pass sequences=True to make each sequence a document, or join them with bale.write(dest, dataset)",
                path=self._index_file.name,
            )

    def _stated_count(self, up_to: int | None) -> int:
        return self._index.count

    def _read_page(self, page: int) -> Int64s:
        if (offsets := self._pages.get(page)) is not None:
            return offsets
        return self._index.offsets(page * _PAGE_RECORDS, min((page + 1) * _PAGE_RECORDS, self._index.count))

    def _page(self, page: int) -> Int64s:
        return self._pages.setdefault(page, self._read_page(page))

    def stored_lengths(self, path: str) -> tuple[Int64s, Column] | None:
        if path != "tokens":
            return None
        index = self._index
        sizes = [np.diff(self._read_page(page)) for page in range(-(-index.count // _PAGE_RECORDS))]
        example = Struct(1, {path: Arrays(np.zeros((1, min(index.data_size, 1)), index.dtype))})
        return np.concatenate([np.empty(0, np.int64), *sizes]) // index.dtype.itemsize, example

    @property
    def _has_modes(self) -> bool:
        return self._by_sequence and self._index.has_modes

    def _decoder(self, mode: int | None = None) -> Decoder:
        return _RAW_DECODER if self.options.raw else decoder_for(self._index.dtype, mode)

    def _blocks(self, numbers: Int64s, places: Extents, read: Callable[[], ByteArray]) -> list[StoredBlock]:
        sizes, limit = places[:, 1] - places[:, 0], self.options.max_record_size
        if sizes.max() > limit:
            cause = f"the record has {sizes.max()} bytes, which is more than max_record_size={limit}"
            raise LimitError(cause, path=self.file.name, record=int(numbers[sizes.argmax()]))
        block = PayloadBlock(self._decoder(), read(), joined_extents(places), self.file.name, numbers, places[:, 0])
        if not self._has_modes:
            return [block]
        modes: Array = self._index.modes(int(numbers[0]), int(numbers[-1]) + 1)[numbers - numbers[0]]
        parts: list[StoredBlock] = []
        for start, stop in pairwise([0, *(np.flatnonzero(modes[1:] != modes[:-1]) + 1), len(modes)]):
            parts.append(part := block.take(slice(start, stop)))
            part.decoder = self._decoder(int(modes[start]))
        return parts

    def _take_numbers(self, numbers: Int64s) -> list[StoredBlock]:
        places = np.empty((len(numbers), 2), np.int64)
        pages, rows = numbers // _PAGE_RECORDS, numbers % _PAGE_RECORDS
        for start, stop in pairwise([0, *(np.flatnonzero(pages[1:] != pages[:-1]) + 1), len(pages)]):
            places[start:stop] = self._page(int(pages[start]))[rows[start:stop, None] + (0, 1)]
        return self._blocks(numbers, places, lambda: self.file.read_extents(places))

    def record(self, row: int) -> Any:
        if not self.options.damage.skips and row < self._index.count and not self._has_modes:
            page, place = divmod(row, _PAGE_RECORDS)
            start, end = self._page(page)[place : place + 2].tolist()
            if end - start <= self.options.max_record_size:
                return self._decoder().record(self.file.read(start, end), 0, end - start)
        return super().record(row)

    @property
    def is_gatherable(self) -> bool:
        return not self.options.damage.skips and super().is_gatherable

    def frame_tables(self, rows: Int64s) -> list[FrameTable]:
        pages = [] if self._has_modes else np.unique(rows // _PAGE_RECORDS).tolist()
        return [FrameTable(page * _PAGE_RECORDS, self._page(page), self._decoder()) for page in pages]

    def _report(self, error: CorruptError, record: int, lost: int | None) -> None:
        if not self.options.damage.skips:
            raise error
        self.options.damage.report(Damage(error.path or self.file.name, None, None, record, error.cause, lost))

    def _blocks_from(self, number: int) -> Iterator[StoredBlock]:
        try:
            index = self._index
        except CorruptError as error:
            self._report(error, 0, None)
            return
        cut_off = 0
        for first in range(number - number % _PAGE_RECORDS, index.count, _PAGE_RECORDS):
            try:
                offsets = self._read_page(first // _PAGE_RECORDS)
            except CorruptError as error:
                self._report(error, first, min(_PAGE_RECORDS, index.count - first))
                continue
            whole = offsets[: max(1, offsets.searchsorted(self.file.size, "right"))]
            cut_off += len(offsets) - len(whole)
            yield from self._scan_page(whole, first, max(number - first, 0))
        if index.data_size != self.file.size:
            mismatch = CorruptError(self._size_fault(index), path=self.file.name)
            self._report(mismatch, index.count - cut_off, cut_off or None)

    def _scan_page(self, offsets: Int64s, first: int, done: int) -> Iterator[StoredBlock]:
        # A record over the limit then has a block of its own, so the records before it are still returned.
        reach = min(_REMOTE_BLOCK_SIZE if self.file.is_slow_to_seek else CHUNK_SIZE, self.options.max_record_size)
        while done < len(offsets) - 1:
            stop = max(done + 1, int(offsets.searchsorted(offsets[done] + reach, "right")) - 1)
            places = np.stack([offsets[done:stop], offsets[done + 1 : stop + 1]], 1)
            read = functools.partial(self.file.read, int(offsets[done]), int(offsets[stop]))
            yield from self._blocks(np.arange(first + done, first + stop), places, read)
            done = stop

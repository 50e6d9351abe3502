"""Reading one shard: u32 N, N + 1 u32 offsets from the start of the file, its own description, and the records."""

import contextlib
import json
from collections.abc import Iterator
from typing import Any

import numpy as np

from bale.aliases import Int64s
from bale.errors import BaleError, CorruptError
from bale.formats.base.block import StoredBlock
from bale.formats.base.offset_table import Header, OffsetTableShard
from bale.formats.base.payloads import Decoder
from bale.formats.base.shard import ReadOptions
from bale.formats.mds.hashes import ALGORITHMS, Digests
from bale.formats.mds.index import CODECS, MALFORMED, ListedFile, ListedShard, codec_named, columns_in
from bale.io.buffered import BufferedStream
from bale.io.compression.streams import codec_of, open_decompressed
from bale.io.file import File
from bale.io.file_objects import MemoryFile
from bale.io.local import LocalFile
from bale.io.shard_names import plain_suffix
from bale.runtime.locks import Lock

_LONGEST_DESCRIPTION = 1 << 24


class MdsShard(OffsetTableShard[Header]):
    """A hash covers the whole shard, so checking it means reading all of that.

    A pass from the start checks first. Under random access, several ranks or workers may each read a small share, and
    none knows what the others read. So the reader of the middle record checks for all of them, which costs one more
    read of the shard in total. A reader that has read as many records as the shard holds checks too.
    """

    def __init__(self, source: File, options: ReadOptions, decoder: Decoder, entry: ListedShard) -> None:
        """`entry` has a compression only if that of `source` is meant."""
        super().__init__(source, options, decoder, entry.records)
        self._entry, self._file = entry, entry.packed if entry.compression else entry.plain
        self._is_checked = False
        # Random access begins with a pass if the shard must be inflated, or if damage is skipped.
        begins_with_pass = entry.compression or options.damage.skips
        self._awaits_check = bool(self._file and self._file.hashes and not begins_with_pass)
        self._records_read, self._has_read_middle, self._check_lock = 0, False, Lock()

    @property
    def _stream_codec(self) -> str | None:
        return codec_named(self._entry.compression) if self._entry.compression else None

    @property
    def compression(self) -> str | None:
        return self._stream_codec

    @property
    def is_sequential(self) -> bool:
        return super().is_sequential or self._stream_codec is not None

    def _read_header(self, window: BufferedStream, store: File | None) -> Header:
        # What comes before a cut is worth saving, but a shard that has lost bytes in its middle looks the same.
        if self._file and self._file.size != self.file.size and not (self._is_cut and self.options.damage.skips):
            cause = "the shard is cut off: it" if self._is_cut else "the shard"
            self._fail(f"{cause} has {self.file.size} bytes, but the index says {self._file.size}")
        if (count := self._numbers(window, "<u4", 1).item()) != self._total:
            self._fail(f"the shard has {count} records, but the index says {self._total}")
        table_end = 4 * (count + 2)
        offsets = self._read_offsets(window, count + 1, range(table_end, table_end + _LONGEST_DESCRIPTION))
        if self._entry.plain and offsets[-1] != self._entry.plain.size:
            self._fail(f"the shard has {offsets[-1]} bytes by its header, but the index says {self._entry.plain.size}")
        self._numbers(window, np.uint8, int(offsets[0]) - table_end)
        return Header(offsets)

    @property
    def _is_cut(self) -> bool:
        return self._file is not None and self.file.size < self._file.size

    def _stream(self, start: int) -> Iterator[StoredBlock]:
        for block in super()._stream(start):
            block.is_verified = not self._is_cut
            yield block

    def _whole_content(self) -> BufferedStream:
        """No record is handed out before the hashes have vouched for it."""
        source, file, codec = self.file, self._file, self._stream_codec
        if file and not self._is_checked and file.size == source.size and (file.hashes or self._checks_all):
            if source.is_slow_to_seek:
                source = MemoryFile(self._fetched(), source.name)
            self._check(BufferedStream.over(source), file)
            if codec and self._entry.plain and self._checks_all:
                self._check(open_decompressed(source, codec), self._entry.plain)
            # A local file that changes cannot be read any more.
            self._is_checked = source is self.file
            self._awaits_check = False
        return open_decompressed(source, codec)

    def record(self, row: int) -> Any:
        if self._awaits_check and row < self._total and type(self.file) is LocalFile:
            # The quick path for local files does not go through `_take_numbers`.
            self._note_reads(1, row == self._total // 2)
        return super().record(row)

    def _take_numbers(self, numbers: Int64s) -> list[StoredBlock]:
        store, header = self._opened or self._open()
        if self._awaits_check and store.is_slow_to_seek and 2 * len(numbers) > self._total:
            # Most of the shard is wanted anyway, so one download serves both the check and the records.
            store = MemoryFile(self._fetched(), store.name)
            self._check_once(store)
        elif self._awaits_check:
            self._note_reads(len(numbers), self._total // 2 in numbers)
        return self._take_from(store, header, numbers)

    def _note_reads(self, count: int, includes_middle: bool) -> None:
        self._records_read += count
        if includes_middle:
            self._has_read_middle = True
        # A look at a single record must not cost a whole shard.
        if self._records_read >= self._total or (self._has_read_middle and self._records_read > 1):
            self._check_once(self.file)

    def _check_once(self, source: File) -> None:
        with self._check_lock:
            # A wrong size has its own error.
            if self._awaits_check and self._file and self._file.size == source.size:
                self._check(BufferedStream.over(source), self._file)
            self._awaits_check = False

    @property
    def _checks_all(self) -> bool:
        """As `verify` does. For reading, the quickest hash is enough."""
        return self.options.damage.skips

    def _fetched(self) -> bytearray:
        window, data = BufferedStream.over(self.file), bytearray()
        while window.fill(1):
            data += window.data.data
            window.advance(len(window))
        return data

    def _check(self, window: BufferedStream, file: ListedFile) -> None:
        algorithms = [name for name in ALGORITHMS if name in file.hashes][: None if self._checks_all else 1]
        digests = Digests(algorithms)
        while algorithms and window.offset <= file.size and window.fill(1):
            digests.add(window.data)
            window.advance(len(window))
        for name, digest in digests.finish().items():
            if digest != file.hashes[name]:
                self._fail(f"the shard's {name} hash does not match, and cannot tell which of its records changed")


def begins_like_a_shard(head: bytes) -> bool:
    count = int.from_bytes(head[:4], "little")
    table_end = 4 * (count + 2)
    offsets = np.frombuffer(head[4 : min(table_end, len(head) // 4 * 4)], "<u4").astype(np.int64)
    is_table = len(offsets) and 0 < offsets[0] - table_end < _LONGEST_DESCRIPTION and (np.diff(offsets) >= 0).all()
    is_described = head[table_end:].startswith(b'{"column_') or (len(offsets) > 1000 and table_end + 9 > len(head))
    return bool(is_table and is_described)


def compression_of(source: File) -> str | None:
    """Of a shard without an index. Brotli and Snappy have no magic bytes."""
    by_codec = {codec: name for name, codec in CODECS.items()}
    if begins_like_a_shard(source.peek(1 << 16)):
        return None
    suffix = plain_suffix(source.name)
    return suffix if suffix in ("br", "snappy") else by_codec.get(codec_of(source.peek(12)) or "")


def own_entry(source: File) -> ListedShard:
    """What a shard says of itself."""
    compression = compression_of(source)
    window = open_decompressed(source, compression and codec_named(compression))
    count, first = np.frombuffer(window.take(8).ljust(8, b"\0"), "<u4").tolist()
    table_end, columns = 4 * (count + 2), None
    while window.offset < table_end and window.fill(1):
        window.advance(min(len(window), table_end - window.offset))
    try:
        with contextlib.suppress(*MALFORMED):
            columns = columns_in(json.loads(window.take(min(max(first - table_end, 0), _LONGEST_DESCRIPTION))))
    except BaleError as error:
        raise error._with_location(source.name) from None
    if columns is None:
        cause = "the shard's description is damaged or cut off. If its folder has an index, open that folder"
        raise CorruptError(cause, path=source.name)
    return ListedShard(count, columns, compression, None, None)

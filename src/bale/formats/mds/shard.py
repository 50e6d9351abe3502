"""The reader for one MDS shard, version 2, as written by mosaicml-streaming 0.13.

A shard is a u32 count N, then N + 1 u32 offsets from the start of the file, the shard's description as JSON, and the
records. Numbers are little-endian. The whole file may be compressed.
"""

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
from bale.formats.mds.index import CODECS, MALFORMED_JSON_ERRORS, FileEntry, ShardEntry, codec_for, parse_columns
from bale.io.buffered import BufferedStream
from bale.io.compression.streams import codec_of, open_decompressed
from bale.io.file import File
from bale.io.file_objects import MemoryFile
from bale.io.local import LocalFile
from bale.io.shard_names import plain_suffix
from bale.runtime.locks import Lock

_MAX_DESCRIPTION_SIZE = 1 << 24


class MdsShard(OffsetTableShard[Header]):
    """One shard. Its hashes cover the whole file, so checking them means reading all of it.

    A sequential scan checks the hash before it returns a record. With random access, several ranks or workers may each
    read a small share without knowing what the others read. So whichever reads the middle record checks for all of
    them, which costs one extra read of the shard in total. A reader also checks once it has read as many records as the
    shard has.
    """

    def __init__(self, file: File, options: ReadOptions, decoder: Decoder, entry: ShardEntry) -> None:
        """`entry.compression` must be None if `file` is the uncompressed copy of a compressed shard."""
        super().__init__(file, options, decoder, entry.records)
        self._entry = entry
        self._file_entry = entry.packed if entry.compression else entry.plain
        self._is_checked = False
        # If the shard is compressed or damage is skipped, random access starts with a scan, which checks the hash.
        begins_with_scan = entry.compression or options.damage.skips
        self._needs_check = bool(self._file_entry and self._file_entry.hashes and not begins_with_scan)
        self._records_read, self._has_read_middle = 0, False
        self._check_lock = Lock()

    @property
    def _stream_codec(self) -> str | None:
        return codec_for(self._entry.compression) if self._entry.compression else None

    @property
    def compression(self) -> str | None:
        return self._stream_codec

    @property
    def is_sequential(self) -> bool:
        return super().is_sequential or self._stream_codec is not None

    def _read_header(self, window: BufferedStream, store: File | None) -> Header:
        # The records before a truncation are worth recovering, but a shard that lost bytes in the middle looks the
        # same. So they are read only if damage is skipped, and are marked as unverified.
        if (
            self._file_entry
            and self._file_entry.size != self.file.size
            and not (self._is_truncated and self.options.damage.skips)
        ):
            cause = "the shard is cut off: it" if self._is_truncated else "the shard"
            self._fail(f"{cause} has {self.file.size} bytes, but the index says {self._file_entry.size}")
        if (count := self._numbers(window, "<u4", 1).item()) != self._total:
            self._fail(f"the shard has {count} records, but the index says {self._total}")
        table_end = 4 * (count + 2)
        offsets = self._read_offsets(window, count + 1, range(table_end, table_end + _MAX_DESCRIPTION_SIZE))
        if self._entry.plain and offsets[-1] != self._entry.plain.size:
            self._fail(f"the shard has {offsets[-1]} bytes by its header, but the index says {self._entry.plain.size}")
        self._numbers(window, np.uint8, int(offsets[0]) - table_end)
        return Header(offsets)

    @property
    def _is_truncated(self) -> bool:
        return self._file_entry is not None and self.file.size < self._file_entry.size

    def _stream(self, start: int) -> Iterator[StoredBlock]:
        for block in super()._stream(start):
            block.is_verified = not self._is_truncated
            yield block

    def _whole_content(self) -> BufferedStream:
        """Return the shard's content, after checking its hashes so that no unverified record is returned."""
        file, expected, codec = self.file, self._file_entry, self._stream_codec
        if (
            expected
            and not self._is_checked
            and expected.size == file.size
            and (expected.hashes or self._checks_all_hashes)
        ):
            if file.is_slow_to_seek:
                file = MemoryFile(self._download(), file.name)
            self._check_hashes(BufferedStream.over(file), expected)
            if codec and self._entry.plain and self._checks_all_hashes:
                self._check_hashes(open_decompressed(file, codec), self._entry.plain)
            # One check is enough for a local file, since reading it fails if it changes. Each download is checked.
            self._is_checked = file is self.file
            self._needs_check = False
        return open_decompressed(file, codec)

    def record(self, row: int) -> Any:
        if self._needs_check and row < self._total and type(self.file) is LocalFile:
            # The fast path for local files does not go through `_take_numbers`.
            self._count_reads(1, row == self._total // 2)
        return super().record(row)

    def _take_numbers(self, numbers: Int64s) -> list[StoredBlock]:
        store, header = self._opened or self._open()
        if self._needs_check and store.is_slow_to_seek and 2 * len(numbers) > self._total:
            # Most of the shard is wanted anyway, so one download serves both the check and the records.
            store = MemoryFile(self._download(), store.name)
            self._check_once(store)
        elif self._needs_check:
            self._count_reads(len(numbers), self._total // 2 in numbers)
        return self._take_from(store, header, numbers)

    def _count_reads(self, count: int, includes_middle: bool) -> None:
        """Count records that were read by random access, and check the hash when it is due."""
        self._records_read += count
        if includes_middle:
            self._has_read_middle = True
        # Reading a single record must not cost a read of the whole shard.
        if self._records_read >= self._total or (self._has_read_middle and self._records_read > 1):
            self._check_once(self.file)

    def _check_once(self, file: File) -> None:
        with self._check_lock:
            # `_read_header` reports a wrong size, with a clearer message.
            if self._needs_check and self._file_entry and self._file_entry.size == file.size:
                self._check_hashes(BufferedStream.over(file), self._file_entry)
            self._needs_check = False

    @property
    def _checks_all_hashes(self) -> bool:
        """Whether to check every listed hash, as `verify` does. Ordinary reads check only the fastest."""
        return self.options.damage.skips

    def _download(self) -> bytearray:
        window, data = BufferedStream.over(self.file), bytearray()
        while window.fill(1):
            data += window.data.data
            window.advance(len(window))
        return data

    def _check_hashes(self, window: BufferedStream, expected: FileEntry) -> None:
        algorithms = [name for name in ALGORITHMS if name in expected.hashes]
        if not self._checks_all_hashes:
            algorithms = algorithms[:1]
        digests = Digests(algorithms)
        while algorithms and window.offset <= expected.size and window.fill(1):
            digests.add(window.data)
            window.advance(len(window))
        for name, digest in digests.finish().items():
            if digest != expected.hashes[name]:
                self._fail(f"the shard's {name} hash does not match the index, so any of its records may have changed")

    def _may_gather(self, header: Header) -> bool:
        # Until the hash has been checked, the shard must see which records are read.
        return not self._needs_check


def looks_like_shard(head: bytes) -> bool:
    """Return whether `head` starts with a plausible offset table and description. MDS has no magic bytes."""
    count = int.from_bytes(head[:4], "little")
    table_end = 4 * (count + 2)
    offsets = np.frombuffer(head[4 : min(table_end, len(head) // 4 * 4)], "<u4").astype(np.int64)
    is_table = len(offsets) and 0 < offsets[0] - table_end < _MAX_DESCRIPTION_SIZE and (np.diff(offsets) >= 0).all()
    is_described = head[table_end:].startswith(b'{"column_') or (len(offsets) > 1000 and table_end + 9 > len(head))
    return bool(is_table and is_described)


def _detect_compression(file: File) -> str | None:
    """Return the compression of a shard without an index. Brotli and Snappy are recognized by the file name only."""
    by_codec = {codec: name for name, codec in CODECS.items()}
    if looks_like_shard(file.peek(1 << 16)):
        return None
    suffix = plain_suffix(file.name)
    return suffix if suffix in ("br", "snappy") else by_codec.get(codec_of(file.peek(12)) or "")


def read_shard_entry(file: File) -> ShardEntry:
    """Build an index entry from the shard's own header, for a shard that is opened without its index."""
    compression = _detect_compression(file)
    window = open_decompressed(file, compression and codec_for(compression))
    count, first = np.frombuffer(window.take(8).ljust(8, b"\0"), "<u4").tolist()
    table_end, columns = 4 * (count + 2), None
    while window.offset < table_end and window.fill(1):
        window.advance(min(len(window), table_end - window.offset))
    try:
        with contextlib.suppress(*MALFORMED_JSON_ERRORS):
            columns = parse_columns(json.loads(window.take(min(max(first - table_end, 0), _MAX_DESCRIPTION_SIZE))))
    except BaleError as error:
        raise error._with_location(file.name) from None
    if columns is None:
        cause = "the shard's description is damaged or cut off. If its folder has an index, open that folder"
        raise CorruptError(cause, path=file.name)
    return ShardEntry(count, columns, compression, None, None)

"""The reader for one tar archive, in the layout of webdataset 1.0.

A tar archive is a sequence of members. Each is a 512-byte header with a checksum, followed by its data, which is padded
to a multiple of 512 bytes. Two blocks of zeros end the archive. Adjacent members whose names share a key (the path up
to the first dot of the file name) form one record. The core's `TarScanner` parses the headers. This module feeds it
bytes, and finds the next header after damage.
"""

import warnings
from collections.abc import Generator, Iterator

import numpy as np

from bale import _core
from bale.aliases import Extents
from bale.errors import BaleError, DataWarning, FormatError, LimitError
from bale.formats.base.payloads import PayloadBlock
from bale.formats.base.probe import Probe, guess_file_type
from bale.formats.base.scanned import ScannedShard
from bale.io.buffered import CHUNK_SIZE, BufferedStream
from bale.runtime.locks import cached_property

BLOCK_SIZE = 512
# Most writers pad an archive with zeros to a multiple of this size.
PADDED_SIZE = 20 * BLOCK_SIZE
# No common tar blocking factor leaves more padding than this.
_MAX_PADDING = 1 << 20
# Why `TarScanner.scan` stopped. The values match the core's `Found`.
_NEEDS_MORE_DATA, _ZEROS, _DAMAGED = 1, 2, 3


def begins_with_header(data: bytes) -> bool:
    """Return whether `data` starts with a valid tar header."""
    scanner = _core.TarScanner(0)
    try:
        _, status = scanner.scan(data[:BLOCK_SIZE])
    except FormatError:
        return True
    return status == _NEEDS_MORE_DATA and (scanner.position > 0 or scanner.wanted > BLOCK_SIZE)


class TarShard(ScannedShard):
    """One archive. A record is known to be complete only after the next key or the end of the archive is seen."""

    frame_check = "none"

    @cached_property
    def stream_codec(self) -> str | None:
        # An uncompressed archive starts with a file name, which may happen to match a codec's magic bytes.
        probe = Probe(self.file)
        return None if probe.codec is None or begins_with_header(probe.head) else probe.codec

    def _scan(self, window: BufferedStream, number: int = 0) -> Iterator[PayloadBlock]:
        scan = _Scan(self, window, number)
        try:
            for block in scan.blocks():
                yield from self._without_damage(block)
        except BaleError as error:
            raise error._with_location(self.file.name) from None

    def _find_extents(self) -> Extents | None:
        """Locate all records from the headers alone. Return None if anything is irregular and needs a full scan."""
        scanner, size = _core.TarScanner(0), self.file.size
        found = [np.empty((0, 2), np.int64)]
        step, status = CHUNK_SIZE, _NEEDS_MORE_DATA
        while status == _NEEDS_MORE_DATA and scanner.position + scanner.wanted <= size:
            start = scanner.position
            try:
                records, status = scanner.scan(self.file.read(start, min(size, start + max(step, scanner.wanted))))
            except FormatError:
                return None
            self.check_no_stray_member(scanner)
            found.append(records)
            # If members are large, it is faster to read only around their headers.
            has_large_members = scanner.position - start > (32 << 10) * max(len(records), 1)
            step = 16 * BLOCK_SIZE if has_large_members else CHUNK_SIZE
        rest = size - scanner.position
        if status != _ZEROS or rest % BLOCK_SIZE or rest > 2 * PADDED_SIZE or self.file.read(size - rest, size).any():
            return None
        if scanner.open_record:
            found.append(np.array([scanner.open_record]))
        extents = np.concatenate(found)
        self.warn_of_skipped_members(scanner)
        return extents if np.diff(extents).max(initial=0) <= self.options.max_record_size else None

    def check_no_stray_member(self, scanner: _core.TarScanner) -> None:
        """Raise `FormatError` if the scanner saw a member that is not adjacent to the other members of its key."""
        if scanner.stray:
            raise FormatError(
                f"the member {scanner.stray!r:.200} is not adjacent to the others of its key, so records would be "
                "incomplete. Unpack the archive, and pack its files again sorted by name",
                path=self.file.name,
            )

    def warn_of_skipped_members(self, scanner: _core.TarScanner) -> None:
        for name, what in ((scanner.link, "links"), (scanner.without_extension, "files without an extension")):
            if name:
                self.warn(f"left out {what}, such as {name!r:.200}, as WebDataset does")

    def warn(self, cause: str) -> None:
        """Issue a `DataWarning`, at most once for each cause in this shard."""
        if cause not in self._warnings:
            self._warnings.add(cause)
            warnings.warn(f"{self.file.name}: {cause}", DataWarning, stacklevel=2)

    @cached_property
    def _warnings(self) -> set[str]:
        return set()


class _Scan:
    """One pass over an archive. The stream's buffer starts at the record that is not yet complete."""

    def __init__(self, shard: TarShard, window: BufferedStream, number: int) -> None:
        self._shard, self._window, self._number = shard, window, number
        self._scanner = _core.TarScanner(window.offset)
        self._archive_start = window.offset
        # The first record after damage is dropped, because it may have lost members.
        self._drops_next_record, self._is_verified = False, True

    def blocks(self) -> Iterator[PayloadBlock]:
        window, has_more_headers = self._window, True
        while has_more_headers:
            scanner = self._scanner
            if not self._read_next_header():
                has_more_headers = self._skip_damage(window.breakage or "the archive is cut off")
                continue
            records, status = scanner.scan(window.data[scanner.position - window.offset :])
            self._shard.check_no_stray_member(scanner)
            self._shard.warn_of_skipped_members(scanner)
            yield from self._make_blocks(records)
            if status == _DAMAGED:
                has_more_headers = self._skip_damage("a tar header is damaged")
            elif status == _ZEROS:
                has_more_headers = yield from self._skip_zeros()

    def _make_blocks(self, records: Extents) -> Iterator[PayloadBlock]:
        """Yield `records` as one block. If a record is too large, yield those before it and raise `LimitError`."""
        if self._drops_next_record and len(records):
            records, self._drops_next_record = records[1:], False
        window, sizes = self._window, np.diff(records).ravel()
        within_limit = int(np.append(sizes > self._shard.options.max_record_size, True).argmax())
        if within_limit:
            block = self._shard._block(window.data, window.offset, records[:within_limit] - window.offset, self._number)
            block.is_verified = self._is_verified
            self._number += within_limit
            yield block
        if within_limit < len(records):
            self._check_size(*records[within_limit].tolist())

    def _check_size(self, start: int, end: int) -> None:
        if end - start > (limit := self._shard.options.max_record_size):
            cause = f"the record has {end - start} bytes, which is more than max_record_size={limit}"
            raise LimitError(cause, record=self._number, offset=start)

    def _read_next_header(self) -> bool:
        """Buffer the stream up to the end of the next header, and return whether the file is that long."""
        window, scanner = self._window, self._scanner
        start = scanner.open_record[0] if scanner.open_record else scanner.position
        while window.offset < start and window.fill(1):
            window.advance(min(len(window), start - window.offset))
        size = scanner.position + scanner.wanted - window.offset
        if not window.may_hold(size):
            return False
        self._check_size(start, scanner.position)
        return window.fill(size)

    def _skip_zeros(self) -> Generator[PayloadBlock, None, bool]:
        """Skip the zeros that the scanner stopped at, and return whether more headers follow.

        Zeros normally end the archive, or one of several concatenated archives, and then the last record is yielded.
        Any other zeros mean that data was lost.
        """
        window, scanner = self._window, self._scanner
        last_extents = np.array([scanner.open_record] if scanner.open_record else [], np.int64).reshape(-1, 2)
        last = list(self._make_blocks(last_extents))
        window.advance(scanner.position - window.offset)
        while window.fill(1) and not window.data.any():
            window.advance(len(window))
        has_more = len(window) > 0
        if has_more:
            window.advance(int((window.data != 0).argmax()))
        zeros, size = window.offset - scanner.position, window.offset - self._archive_start
        window.fill(BLOCK_SIZE)
        is_padding = zeros == 2 * BLOCK_SIZE or (
            BLOCK_SIZE < zeros <= PADDED_SIZE + BLOCK_SIZE and size % PADDED_SIZE == 0
        )
        if has_more and not (is_padding and begins_with_header(window.data[:BLOCK_SIZE].tobytes())):
            self._number -= len(last)
            return self._skip_damage("there are zeros where a tar header should be, or other bytes after the archive")
        if not has_more and zeros > _MAX_PADDING:
            self._number -= len(last)
            return self._skip_damage("the archive ends in too many zeros, so it may be an unfinished copy")
        yield from last
        if has_more:
            self._shard.warn("another archive follows the end of the first. bale reads on, but webdataset does not")
        scanner.continue_at(window.offset)
        self._archive_start = window.offset
        if not has_more and (window.breakage or size % BLOCK_SIZE):
            return self._skip_damage(window.breakage or "the archive is cut off after its last record")
        return has_more

    def _skip_damage(self, cause: str) -> bool:
        """Report the damage, advance to the next valid header, and return whether there is one."""
        shard, window, scanner = self._shard, self._window, self._scanner
        start = scanner.open_record[0] if scanner.open_record else scanner.position
        if window.offset == scanner.position == 0:
            window.fill(BLOCK_SIZE)
            file_type = guess_file_type(window.data[:4096].tobytes())
            if file_type not in (None, "a tar archive"):
                cause = f"this is not a tar archive. It looks like {file_type}"
                if not shard.options.damage.skips:
                    raise FormatError(cause)
        # Unless damage is skipped, reporting it raises, so there is no need to search for its end.
        if not shard.options.damage.skips:
            shard._report(cause, start, None, self._number, None)
        if not window.may_hold(scanner.position + scanner.wanted - window.offset):
            window.skip_to_end()
        window.advance(min(len(window), max(0, scanner.position + 1 - window.offset)))
        has_more_headers = self._find_header()
        shard._report(cause, start, window.offset, self._number, None)
        self._scanner = _core.TarScanner(window.offset)
        self._drops_next_record, self._is_verified, self._number = True, False, self._number + 1
        return has_more_headers

    def _find_header(self) -> bool:
        """Advance the stream to the next valid header, and return whether there is one."""
        window = self._window
        while window.fill(BLOCK_SIZE) or window.breakage:
            if len(window) < BLOCK_SIZE:
                window.advance(len(window))
                window.resume()
                continue
            position = _core.tar_find_header(window.data)
            if position is not None:
                window.advance(position)
                return True
            # A header may start in the last 511 bytes.
            window.advance(len(window) - BLOCK_SIZE + 1)
        window.advance(len(window))
        return False

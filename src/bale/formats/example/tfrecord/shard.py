"""Reads the frames of one TFRecord file, and resynchronizes after damage. The package docstring has the layout."""

from collections.abc import Iterator

import numpy as np

from bale import _core
from bale.aliases import ByteArray, Extents
from bale.errors import FormatError
from bale.formats.base.payloads import PayloadBlock, takes_detached
from bale.formats.base.probe import Probe, guess_file_type
from bale.formats.base.ranges import Frames, split_into_ranges
from bale.formats.base.scan_task import ScanTask
from bale.formats.base.scanned import ScannedShard
from bale.io.buffered import CHUNK_SIZE, BufferedStream
from bale.io.local import LocalFile
from bale.runtime.locks import cached_property

# The header is the length and its checksum. The overhead also includes the checksum after the payload.
HEADER_SIZE = 12
OVERHEAD = 16
_MAX_PLAUSIBLE_LENGTH = 2**40


def begins_with_header(data: bytes | ByteArray) -> bool:
    """Return whether `data` begins with a frame header whose checksum matches."""
    return _core.tfrecord_declared_length(data) is not None


def holds_header(data: bytes | ByteArray) -> bool:
    """Return whether a frame header whose checksum matches occurs anywhere in `data`."""
    return _core.tfrecord_find_header(data, _MAX_PLAUSIBLE_LENGTH) is not None


class TFRecordShard(ScannedShard):
    """One TFRecord file, which may be compressed as a whole."""

    margins = (HEADER_SIZE, OVERHEAD - HEADER_SIZE)

    frame_check = "tfrecord"

    @cached_property
    def stream_codec(self) -> str | None:
        # The first length in an uncompressed file can look like a codec's magic number, so test its checksum first.
        probe = Probe(self.file)
        if begins_with_header(probe.start) or probe.codec is None:
            return None
        return probe.codec if probe.content or not holds_header(probe.head) else None

    def _scan(self, window: BufferedStream, number: int = 0) -> Iterator[PayloadBlock]:
        limit = self.options.max_record_size
        is_verified = True
        while window.fill(HEADER_SIZE) or len(window) or window.breakage:
            extents, end = _core.tfrecord_scan_frames(window.data, limit)
            if end:
                block = self._block(window.data, window.offset, extents, number)
                block.is_verified = is_verified
                number += len(block)
                window.advance(end)
                yield block
                if not window.fill(HEADER_SIZE):
                    continue
            # The next frame is either damaged or not fully buffered yet.
            length = _core.tfrecord_declared_length(window.data)
            if length is None and len(window) >= HEADER_SIZE:
                lost = self._skip_bad_header(window, number)
            elif length is None:
                lost = self._skip_truncated(window, number)
            elif end or len(window) < length + OVERHEAD or length > limit:
                if self._fill_record(window, length, length + OVERHEAD, number):
                    continue
                lost = self._skip_truncated(window, number)
            else:
                lost = self._skip_bad_payload(window, number, length + OVERHEAD)
            # Once an unknown number of records is lost, the numbers of all later records are only estimates.
            number += 1 if lost is None else lost
            is_verified &= lost is not None

    # Each `_skip_` method reports damage, which raises unless damage is being skipped, and then moves past it. It
    # returns the number of records lost, or None if that is uncertain.

    def _skip_truncated(self, window: BufferedStream, number: int) -> int | None:
        start, breakage, is_inside_record = window.offset, window.breakage, len(window) > 0
        cause = breakage or "the file is cut off inside this record"
        if start == 0 and (file_type := guess_file_type(window.data[:HEADER_SIZE].tobytes())):
            cause = self._wrong_format_cause(file_type)
        if not self.options.damage.skips:
            self._report(cause, start, None, number, None)
        window.skip_to_end()
        self._report(cause, start, window.offset, number, None)
        window.resume()
        return None if is_inside_record or window.fill(1) else 0

    def _skip_bad_payload(self, window: BufferedStream, number: int, size: int) -> int | None:
        start, cause = window.offset, "the record's checksum does not match"
        if not self.options.damage.skips:
            self._report(cause, start, start + size, number, 1)
        # If bytes were dropped or inserted, the length no longer leads to the next record.
        misses_next_frame = window.fill(size + HEADER_SIZE) and not begins_with_header(window.data[size:])
        if misses_next_frame and holds_header(window.data[1 : size + HEADER_SIZE]):
            self._find_next_frame(window)
            self._report(cause, start, window.offset, number, None)
            return None
        window.advance(size)
        self._report(cause, start, window.offset, number, 1)
        return 1

    def _skip_bad_header(self, window: BufferedStream, number: int) -> int | None:
        start = window.offset
        window.fill(1024)
        head = window.data[:4096].tobytes()
        cause = (
            "the record's length is damaged" if any(head[:HEADER_SIZE]) else "there are zeros where a record should be"
        )
        if start == 0 and (file_type := guess_file_type(head)):
            cause = self._wrong_format_cause(file_type)
        if not self.options.damage.skips:
            self._report(cause, start, None, number, None)
        # If only the length's checksum is damaged, a matching payload checksum proves that the length is right.
        size = int.from_bytes(head[:8], "little") + OVERHEAD
        if size <= min(self.options.max_record_size, 64 << 20) and window.may_hold(size) and window.fill(size):
            frame = window.data[:size]
            if _core.tfrecord_masked_crc(frame[HEADER_SIZE:-4]) == int.from_bytes(frame[-4:].tobytes(), "little"):
                window.advance(size)
                self._report(cause, start, window.offset, number, 1)
                return 1
        self._find_next_frame(window)
        self._report(cause, start, window.offset, number, None)
        return None

    def _wrong_format_cause(self, file_type: str) -> str:
        """Raise `FormatError` for a file of another type. If damage is being skipped, return the message instead."""
        cause = f"this is not a TFRecord file. It looks like {file_type}"
        if not self.options.damage.skips:
            raise FormatError(cause, path=self.file.name)
        return cause

    def _find_next_frame(self, window: BufferedStream) -> None:
        """Advance `window` to the next frame in which both checksums match, or to the end of the file."""
        start, bytes_checked = window.offset, 0
        window.advance(1)
        while window.fill(OVERHEAD):
            distance = _core.tfrecord_find_header(window.data, self.options.max_record_size)
            window.advance(len(window) - HEADER_SIZE + 1 if distance is None else distance)
            if distance is None:
                continue
            size = (_core.tfrecord_declared_length(window.data) or 0) + OVERHEAD
            is_complete = window.may_hold(size) and window.fill(size)
            if is_complete and _core.tfrecord_is_frame(window.data[:size]):
                return
            # A file full of headers that claim long payloads must not take quadratic time.
            bytes_checked += size if is_complete else 0
            window.advance(size if is_complete and bytes_checked > 16 * (window.offset - start + size) else 1)
        window.advance(len(window))

    def scan_tasks(self) -> Iterator[ScanTask]:
        if not isinstance(self.file, LocalFile) or self.is_sequential:
            return super().scan_tasks()
        return split_into_ranges(self, self.file, 0, self.file.size)

    def _read_range(self, descriptor: int, start: int, end: int, file_end: int) -> Frames:
        limit, detach = self.options.max_record_size, takes_detached(self.decoder)
        data, extents, blobs, first, last = _core.tfrecord_read_range(descriptor, start, end, file_end, limit, detach)
        blocks = [self._block(data, start, extents, 0).with_blobs(blobs)] if len(extents) else []
        return Frames(first, last, blocks)

    def _find_extents(self) -> Extents | None:
        """Find the payloads from the headers alone. Returns None if the headers do not lead to the end of the file."""
        offset, size, read_size, found = 0, self.file.size, CHUNK_SIZE, [np.empty((0, 2), np.int64)]
        while offset < size:
            data = self.file.read(offset, min(size, offset + read_size))
            extents, end = _core.tfrecord_scan_headers(data, self.options.max_record_size)
            if end == 0:
                return None
            found.append(extents + offset)
            offset += end
            # When payloads are large, reading only the headers is faster than reading everything.
            read_size = HEADER_SIZE if end // len(extents) > 32 << 10 else CHUNK_SIZE
        return np.concatenate(found) if offset == size else None

    def _first_damaged(self, data: ByteArray, extents: Extents) -> int | None:
        """Return the position of the first frame in `data` that is damaged or not where `extents` says, if any."""
        found, end = _core.tfrecord_scan_frames(data, self.options.max_record_size)
        if end == len(data) and found.tobytes() == extents.tobytes():
            return None
        differing = (found[: len(extents)] != extents[: len(found)]).any(axis=1).nonzero()[0]
        return int(differing[0]) if len(differing) else len(found)

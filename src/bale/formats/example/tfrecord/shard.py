"""Finding the frames of one file, and finding them again after damage."""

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

HEADER_SIZE = 12
OVERHEAD = 16
_ANY_LENGTH = 2**40


def begins_with_header(data: bytes | ByteArray) -> bool:
    return _core.tfrecord_declared_length(data) is not None


def holds_header(data: bytes | ByteArray) -> bool:
    return _core.tfrecord_find_header(data, _ANY_LENGTH) is not None


class TFRecordShard(ScannedShard):
    margins = (HEADER_SIZE, OVERHEAD - HEADER_SIZE)

    @cached_property
    def stream_codec(self) -> str | None:
        # A plain file's first length can spell a codec's magic, so its checksum is asked first.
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
            length = _core.tfrecord_declared_length(window.data)
            if length is None:
                lost = (
                    self._pass_bad_header(window, number)
                    if len(window) >= HEADER_SIZE
                    else self._pass_cut(window, number)
                )
            elif end or len(window) < length + OVERHEAD or length > limit:
                if self._fill_record(window, length, length + OVERHEAD, number):
                    continue
                lost = self._pass_cut(window, number)
            else:
                lost = self._pass_bad_payload(window, number, length + OVERHEAD)
            number += 1 if lost is None else lost
            is_verified &= lost is not None

    # Each of these reports damage and moves past it. It returns the number of records lost, if that is certain.

    def _pass_cut(self, window: BufferedStream, number: int) -> int | None:
        start, breakage, is_inside = window.offset, window.breakage, len(window) > 0
        cause = breakage or "the file is cut off inside this record"
        if start == 0 and (looks := guess_file_type(window.data[:HEADER_SIZE].tobytes())):
            cause = self._foreign(looks)
        if not self.options.damage.skips:
            self._report(cause, start, None, number, None)
        window.skip_to_end()
        self._report(cause, start, window.offset, number, None)
        window.resume()
        return None if is_inside or window.fill(1) else 0

    def _pass_bad_payload(self, window: BufferedStream, number: int, size: int) -> int | None:
        start, cause = window.offset, "the record's checksum does not match"
        if not self.options.damage.skips:
            self._report(cause, start, start + size, number, 1)
        # If bytes were dropped or inserted, the length no longer leads to the next record.
        is_astray = window.fill(size + HEADER_SIZE) and not begins_with_header(window.data[size:])
        if is_astray and holds_header(window.data[1 : size + HEADER_SIZE]):
            self._find_next_frame(window)
            self._report(cause, start, window.offset, number, None)
            return None
        window.advance(size)
        self._report(cause, start, window.offset, number, 1)
        return 1

    def _pass_bad_header(self, window: BufferedStream, number: int) -> int | None:
        start = window.offset
        window.fill(1024)
        head = window.data[:4096].tobytes()
        cause = (
            "the record's length is damaged" if any(head[:HEADER_SIZE]) else "there are zeros where a record should be"
        )
        if start == 0 and (looks := guess_file_type(head)):
            cause = self._foreign(looks)
        if not self.options.damage.skips:
            self._report(cause, start, None, number, None)
        # If only the length's checksum was hit, the payload's checksum vouches for the length.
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

    def _foreign(self, looks: str) -> str:
        cause = f"this is not a TFRecord file. It looks like {looks}"
        if not self.options.damage.skips:
            raise FormatError(cause, path=self.file.name)
        return cause

    def _find_next_frame(self, window: BufferedStream) -> None:
        """Move to the next place where both checksums hold, or to the end."""
        start, checked = window.offset, 0
        window.advance(1)
        while window.fill(OVERHEAD):
            at = _core.tfrecord_find_header(window.data, self.options.max_record_size)
            window.advance(len(window) - HEADER_SIZE + 1 if at is None else at)
            if at is None:
                continue
            size = (_core.tfrecord_declared_length(window.data) or 0) + OVERHEAD
            is_whole = window.may_hold(size) and window.fill(size)
            if is_whole and _core.tfrecord_is_frame(window.data[:size]):
                return
            # A file full of headers that claim long payloads must not take quadratic time.
            checked += size if is_whole else 0
            window.advance(size if is_whole and checked > 16 * (window.offset - start + size) else 1)
        window.advance(len(window))

    def scan_tasks(self) -> Iterator[ScanTask]:
        if not isinstance(self.file, LocalFile) or self.is_sequential:
            return super().scan_tasks()
        return split_into_ranges(self, self.file, 0, self.file.size)

    def _read_range(self, descriptor: int, start: int, end: int, file_end: int) -> Frames:
        arguments = descriptor, start, end, file_end, self.options.max_record_size, takes_detached(self.decoder)
        data, extents, blobs, first, last = _core.tfrecord_read_range(*arguments)
        return Frames(first, last, [self._block(data, start, extents, 0).with_blobs(blobs)] if len(extents) else [])

    def _find_extents(self) -> Extents | None:
        offset, size, step, found = 0, self.file.size, CHUNK_SIZE, [np.empty((0, 2), np.int64)]
        while offset < size:
            data = self.file.read(offset, min(size, offset + step))
            extents, end = _core.tfrecord_scan_headers(data, self.options.max_record_size)
            if end == 0:
                return None
            found.append(extents + offset)
            offset += end
            # Hopping from header to header beats reading large payloads.
            step = HEADER_SIZE if end // len(extents) > 32 << 10 else CHUNK_SIZE
        return np.concatenate(found) if offset == size else None

    def _first_damaged(self, data: ByteArray, extents: Extents) -> int | None:
        found, end = _core.tfrecord_scan_frames(data, self.options.max_record_size)
        if end == len(data) and found.tobytes() == extents.tobytes():
            return None
        differing = (found[: len(extents)] != extents[: len(found)]).any(axis=1).nonzero()[0]
        return int(differing[0]) if len(differing) else len(found)

"""Reads the frames of a `.bale` file in order, without using its index, and resynchronizes after damage."""

from collections.abc import Iterator

import numpy as np

from bale import _core
from bale.aliases import ByteArray, Int64s
from bale.damage import Damage
from bale.errors import BaleError, FormatError, LimitError
from bale.formats.balefile import encoding
from bale.formats.balefile.encoding import FIRST, FRAME_HEADER_SIZE, KIND, START
from bale.formats.base.payloads import Decoder, PayloadBlock
from bale.formats.base.probe import guess_file_type
from bale.formats.base.shard import ReadOptions
from bale.io.buffered import BufferedStream


class Scanner:
    """Turns the frames of one file into blocks of records. It keeps no position, so threads may share it."""

    def __init__(self, path: str, options: ReadOptions, decoder: Decoder) -> None:
        self._path, self._options, self._decoder = path, options, decoder

    def blocks_of(self, data: ByteArray, offset: int, frames: Int64s) -> Iterator[PayloadBlock]:
        """Yield the records in `frames`, a table of the intact frames in `data`, which begins at `offset` in the file.

        Consecutive RECORD frames form one block, and each GROUP frame forms its own. Other frames are ignored.
        """
        max_kind = frames[:, KIND].max(initial=0)
        if max_kind > encoding.TRAILER:
            raise encoding.upgrade_error("has frames of an unknown kind", self._path)
        if max_kind > encoding.GROUP:
            frames = frames[frames[:, KIND] <= encoding.GROUP]
        groups = np.flatnonzero(frames[:, KIND] == encoding.GROUP).tolist() if max_kind > encoding.RECORD else []
        start = 0
        for stop in [*groups, len(frames)]:
            if start < stop:
                records = frames[start:stop]
                extents, offsets = records[:, START:].copy(), records[:, START] + (offset - FRAME_HEADER_SIZE)
                yield PayloadBlock(self._decoder, data, extents, self._path, records[:, FIRST], offsets)
            if stop < len(frames):
                yield self._group_block(data, frames[stop], offset + int(frames[stop, START]) - FRAME_HEADER_SIZE)
            start = stop + 1

    def _group_block(self, data: ByteArray, frame: Int64s, offset: int) -> PayloadBlock:
        """Decompress the GROUP frame that begins at `offset` in the file."""
        _, codec, count, first, start, end = frame.tolist()
        limit = self._options.max_record_size
        try:
            messages, extents = encoding.decode_group(data[start:end], codec, count, limit, self._path)
            self.check_size(int((extents[:, 1] - extents[:, 0]).max()))
        except BaleError as error:
            raise error._with_location(self._path, first, offset) from None
        return PayloadBlock(
            self._decoder, messages, extents, self._path, np.arange(first, first + count), np.full(count, offset)
        )

    def check_size(self, size: int, record: int | None = None, offset: int | None = None) -> None:
        """Raise `LimitError` if `size` is more than `max_record_size`."""
        if size > (limit := self._options.max_record_size):
            cause = f"the record has {size} bytes, which is more than max_record_size={limit}"
            raise LimitError(cause, path=self._path, record=record, offset=offset)

    def _report(self, cause: str, start: int, end: int | None, record: int, lost: int | None) -> None:
        if lost:
            cause += (
                f"; record {record} is lost" if lost == 1 else f"; records {record} to {record + lost - 1} are lost"
            )
        self._options.damage.report(Damage(self._path, start, end, record, cause, lost))

    def scan(self, window: BufferedStream, number: int = 0) -> Iterator[PayloadBlock]:
        """Yield every record to the end of `window`, which is positioned at record `number`, and report damage."""
        if window.offset == 0 and not self._skip_file_header(window):
            return
        is_finished = False
        while window.fill(FRAME_HEADER_SIZE) or len(window):
            frames, size = _core.bale_scan_frames(window.data, window.offset, self._options.max_record_size)
            if size:
                data, offset = window.data, window.offset
                window.advance(size)
                is_finished = frames[-1, KIND] == encoding.TRAILER
                for block in self.blocks_of(data, offset, frames):
                    number = int(block.numbers[-1]) + 1
                    yield block
                continue
            # The next frame is either damaged or not fully buffered yet.
            if header := _core.bale_read_header(window.data, window.offset):
                size = FRAME_HEADER_SIZE + encoding.padded(header[4])
                if header[0] == encoding.RECORD and window.may_hold(size):
                    self.check_size(header[4], number, window.offset)
                if len(window) < size and window.may_hold(size) and window.fill(size):
                    continue
            number = self._skip_damage(window, number, size)
            is_finished = not window.fill(1)  # If the damage reaches the end, the missing trailer is part of it.
        if not is_finished:
            self._report("the file is unfinished or cut off", window.offset, window.offset, number, None)

    def _skip_file_header(self, window: BufferedStream) -> bool:
        """Check the file header and move past it. Returns whether the scan should continue."""
        window.fill(encoding.FILE_HEADER_SIZE)
        head = window.data[:4096].tobytes()
        window.advance(min(len(head), encoding.FILE_HEADER_SIZE))
        if encoding.is_file_header(head, self._path):
            return True
        file_type = None if encoding.MAGIC.startswith(head[:7]) else guess_file_type(head)
        cause = (
            f"this is not a .bale file. It looks like {file_type}"
            if file_type
            else "the file's header is damaged or cut off"
        )
        if file_type and not self._options.damage.skips:
            raise FormatError(cause, path=self._path)
        self._report(cause, 0, window.offset, 0, 0)
        return window.fill(1)

    def _skip_damage(self, window: BufferedStream, number: int, frame_size: int) -> int:
        """Report damage and move to the next intact frame header. Returns the number of the next record.

        `frame_size` is the size of the damaged frame if its header is intact, and 0 otherwise.
        """
        start = window.offset
        is_truncated = len(window) < (frame_size or FRAME_HEADER_SIZE)
        cause = "the file is unfinished or cut off" if is_truncated else "a frame's checksum does not match"
        if not self._options.damage.skips:
            self._report(cause, start, None, number, None)  # This raises.
        window.advance(min(frame_size or 8, len(window)))
        next_header = None
        while next_header is None and window.fill(FRAME_HEADER_SIZE):
            distance = _core.bale_find_header(window.data, window.offset)
            window.advance(len(window) - FRAME_HEADER_SIZE + 1 if distance is None else distance)
            next_header = None if distance is None else _core.bale_read_header(window.data, window.offset)
        if next_header is None:
            window.skip_to_end()
            self._report(cause, start, window.offset, number, None)
            return number
        kind, _, count, first, _ = next_header
        # A header holds the number of records before its frame, except that a page's header describes the records that
        # the page indexes, which end just before it.
        next_number = max(number, first + count if kind in (encoding.PAGE, encoding.GROUP_PAGE) else first)
        self._report(cause, start, window.offset, number, next_number - number)
        return next_number

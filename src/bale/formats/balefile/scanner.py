"""Reading a file's frames in order, without its index."""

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
    def __init__(self, path: str, options: ReadOptions, decoder: Decoder) -> None:
        self._path, self._options, self._decoder = path, options, decoder

    def blocks_of(self, data: ByteArray, offset: int, frames: Int64s) -> Iterator[PayloadBlock]:
        """The records in a table of intact frames. `data` is at `offset` in the file."""
        highest = frames[:, KIND].max(initial=0)
        if highest > encoding.TRAILER:
            raise encoding.needs_upgrade("has frames of an unknown kind", self._path)
        frames = frames if highest <= encoding.GROUP else frames[frames[:, KIND] <= encoding.GROUP]
        groups = [] if highest <= encoding.RECORD else np.flatnonzero(frames[:, KIND] == encoding.GROUP).tolist()
        start = 0
        for stop in [*groups, len(frames)]:
            if len(run := frames[start:stop]):
                offsets = run[:, START] + (offset - FRAME_HEADER_SIZE)
                yield PayloadBlock(self._decoder, data, run[:, START:].copy(), self._path, run[:, FIRST], offsets)
            if stop < len(frames):
                yield self.group(data, frames[stop], offset + int(frames[stop, START]) - FRAME_HEADER_SIZE)
            start = stop + 1

    def group(self, data: ByteArray, frame: Int64s, offset: int) -> PayloadBlock:
        _, codec, count, first, start, end = frame.tolist()
        limit = self._options.max_record_size
        try:
            plain, extents = encoding.unpack_group(data[start:end], codec, count, limit, self._path)
            self.check_size(int((extents[:, 1] - extents[:, 0]).max()))
        except BaleError as error:
            raise error._with_location(self._path, first, offset) from None
        return PayloadBlock(
            self._decoder, plain, extents, self._path, np.arange(first, first + count), np.full(count, offset)
        )

    def check_size(self, size: int, record: int | None = None, offset: int | None = None) -> None:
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
        """Every record from the window's place on, which is that of record `number`."""
        if window.offset == 0 and not self._pass_file_header(window):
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
            if header := _core.bale_read_header(window.data, window.offset):
                size = FRAME_HEADER_SIZE + encoding.padded(header[4])
                if header[0] == encoding.RECORD and window.may_hold(size):
                    self.check_size(header[4], number, window.offset)
                if len(window) < size and window.may_hold(size) and window.fill(size):
                    continue
            number = self._pass_damage(window, number, size)
            is_finished = not window.fill(1)  # If the damage reaches the end, the missing trailer is part of it.
        if not is_finished:
            self._report("the file is unfinished or cut off", window.offset, window.offset, number, None)

    def _pass_file_header(self, window: BufferedStream) -> bool:
        window.fill(encoding.FILE_HEADER_SIZE)
        head = window.data[:4096].tobytes()
        window.advance(min(len(head), encoding.FILE_HEADER_SIZE))
        if encoding.is_file_header(head, self._path):
            return True
        looks = None if encoding.MAGIC.startswith(head[:7]) else guess_file_type(head)
        cause = (
            f"this is not a .bale file. It looks like {looks}" if looks else "the file's header is damaged or cut off"
        )
        if looks and not self._options.damage.skips:
            raise FormatError(cause, path=self._path)
        self._report(cause, 0, window.offset, 0, 0)
        return window.fill(1)

    def _pass_damage(self, window: BufferedStream, number: int, size: int) -> int:
        """Move to the next intact header. `size` is that of the frame, if its own header is intact."""
        start = window.offset
        is_cut = len(window) < (size or FRAME_HEADER_SIZE)
        cause = "the file is unfinished or cut off" if is_cut else "a frame's checksum does not match"
        if not self._options.damage.skips:
            self._report(cause, start, None, number, None)
        window.advance(min(size or 8, len(window)))
        following = None
        while following is None and window.fill(FRAME_HEADER_SIZE):
            at = _core.bale_find_header(window.data, window.offset)
            window.advance(len(window) - FRAME_HEADER_SIZE + 1 if at is None else at)
            following = None if at is None else _core.bale_read_header(window.data, window.offset)
        if following is None:
            window.skip_to_end()
            self._report(cause, start, window.offset, number, None)
            return number
        kind, _, count, first, _ = following
        # Every frame tells how many records come before it. A page counts the frames that precede it.
        reached = max(number, first + count if kind in (encoding.PAGE, encoding.GROUP_PAGE) else first)
        self._report(cause, start, window.offset, number, reached - number)
        return reached

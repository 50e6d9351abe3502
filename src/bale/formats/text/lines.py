"""The base classes for shards of text. They handle encodings and track line numbers for error messages."""

from collections.abc import Iterator
from typing import Any, ClassVar

import numpy as np

from bale import _core
from bale.aliases import ByteArray, Extents, Int64s
from bale.errors import LimitError
from bale.formats.base.payloads import Decoder, PayloadBlock
from bale.formats.base.scanned import ScannedShard
from bale.formats.base.shard import ReadOptions
from bale.formats.base.text import checked_encoding, foreign_encoding, growing_pieces, text_codec, utf8_window
from bale.io.buffered import BufferedStream
from bale.io.file import File
from bale.runtime.locks import cached_property


class TextShard(ScannedShard):
    """A text file, which subclasses scan as UTF-8 whatever its encoding and compression."""

    def __init__(self, file: File, options: ReadOptions, decoder: Decoder) -> None:
        super().__init__(file, options, decoder)
        self._encoding = checked_encoding(options.extra.get("encoding"))

    @cached_property
    def compression(self) -> str | None:
        return text_codec(self.file)

    @cached_property
    def stream_codec(self) -> str | None:
        """The compression or non-UTF-8 encoding. Either one means that random access needs a decoded copy."""
        return self.compression or foreign_encoding(self.file.peek(4), self._encoding)

    @property
    def _cache_key(self) -> str:
        return f"{type(self).__name__}-{self._encoding}"

    def _window(self) -> BufferedStream:
        return utf8_window(self.file, self.compression, self._encoding)

    def _text_block(self, window: BufferedStream, extents: Extents, number: int, lines: Int64s) -> PayloadBlock:
        """Make a block of the records at `extents`. `lines` holds the line in which each record begins."""
        block = self._block(window.data, window.offset, extents, number)
        block.lines = block.numbers, lines
        return block

    def _check_sizes(self, extents: Extents, unfinished_size: int, number: int, lines: Int64s) -> None:
        """Raise `LimitError` if a record is larger than `max_record_size`.

        This checks the complete records at `extents` and the incomplete record after them, of which `unfinished_size`
        bytes have been read. `lines` therefore has one more item than `extents`.
        """
        limit = self.options.max_record_size
        sizes = np.append(extents[:, 1] - extents[:, 0], unfinished_size - 1)
        too_large = np.flatnonzero(sizes > limit)
        if len(too_large):
            row = int(too_large[0])
            cause = f"the record in line {lines[row]} is longer than max_record_size={limit}"
            raise LimitError(cause, path=self.file.name, record=number + row)


class LinesShard(TextShard):
    """A text file with one record on each line that is not blank."""

    # Whether a carriage return ends a line even if no line feed follows it.
    ends_at_lone_cr: ClassVar[bool] = False

    frame_check = "none"

    def _scan(self, window: BufferedStream, number: int = 0) -> Iterator[PayloadBlock]:
        line = 1
        for data, is_last in growing_pieces(window):
            extents, end = _core.find_lines(data, self.ends_at_lone_cr)
            if is_last and end < len(data):
                # The last line has no line feed.
                stop = len(data) - (self.ends_at_lone_cr and data[-1] == ord("\r"))
                extents, end = np.append(extents, [[end, stop]], 0), len(data)
            lines = np.arange(line, line + len(extents) + 1)
            self._check_sizes(extents, len(data) - end, number, lines)
            is_record = self._holds_record(data, extents)
            if is_record.any():
                block = self._text_block(window, extents[is_record], number, lines[:-1][is_record])
                number += len(block)
                yield from self._without_damage(block)
            line += len(extents)
            window.advance(end)
        if window.breakage:
            self._report(f"{window.breakage} (line {line})", window.offset, None, number, None)

    def _holds_record(self, data: ByteArray, extents: Extents) -> Any:
        """Return a mask of the lines at `extents` that are records, which by default are those that are not blank."""
        starts, ends = extents.T
        has_text = ends > starts
        for row in np.flatnonzero(has_text & (data[starts] <= ord(" "))):
            has_text[row] = bool(data[starts[row] : ends[row]].tobytes().strip())
        return has_text

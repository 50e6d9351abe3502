"""Shards of text, whose errors name a line."""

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
    def __init__(self, source: File, options: ReadOptions, decoder: Decoder) -> None:
        super().__init__(source, options, decoder)
        self._encoding = checked_encoding(options.extra.get("encoding"))

    @cached_property
    def compression(self) -> str | None:
        return text_codec(self.file)

    @cached_property
    def stream_codec(self) -> str | None:
        return self.compression or foreign_encoding(self.file.peek(4), self._encoding)

    @property
    def _cache_key(self) -> str:
        return f"{type(self).__name__}-{self._encoding}"

    def _window(self) -> BufferedStream:
        return utf8_window(self.file, self.compression, self._encoding)

    def _text_block(self, window: BufferedStream, extents: Extents, number: int, lines: Int64s) -> PayloadBlock:
        block = self._block(window.data, window.offset, extents, number)
        block.lines = block.numbers, lines
        return block

    def _check_sizes(self, extents: Extents, unfinished: int, number: int, lines: Int64s) -> None:
        """`lines` has one more than `extents`, for the record of which `unfinished` bytes have been read."""
        limit = self.options.max_record_size
        for row in np.flatnonzero(np.append(extents[:, 1] - extents[:, 0], unfinished - 1) > limit)[:1].tolist():
            cause = f"the record in line {lines[row]} is longer than max_record_size={limit}"
            raise LimitError(cause, path=self.file.name, record=number + row)


class LinesShard(TextShard):
    """A record in each line that is not blank."""

    ends_at_lone_cr: ClassVar[bool] = False

    def _scan(self, window: BufferedStream, number: int = 0) -> Iterator[PayloadBlock]:
        line = 1
        for data, is_last in growing_pieces(window):
            extents, end = _core.find_lines(data, self.ends_at_lone_cr)
            if is_last and end < len(data):
                stop = len(data) - (self.ends_at_lone_cr and data[-1] == ord("\r"))
                extents, end = np.append(extents, [[end, stop]], 0), len(data)
            lines = np.arange(line, line + len(extents) + 1)
            self._check_sizes(extents, len(data) - end, number, lines)
            kept = self._holds_record(data, extents)
            if kept.any():
                block = self._text_block(window, extents[kept], number, lines[:-1][kept])
                number += len(block)
                yield from self._without_damage(block)
            line += len(extents)
            window.advance(end)
        if window.breakage:
            self._report(f"{window.breakage} (line {line})", window.offset, None, number, None)

    def _holds_record(self, data: ByteArray, extents: Extents) -> Any:
        starts, ends = extents.T
        has_text = ends > starts
        for row in np.flatnonzero(has_text & (data[starts] <= ord(" "))):
            has_text[row] = bool(data[starts[row] : ends[row]].tobytes().strip())
        return has_text

"""A shard of JSON lines, which JSON Lines files are and CSV files are turned into."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from bale.aliases import Buffer, Int64s
from bale.errors import BaleError, LimitError
from bale.runtime.locks import cached_property
from bale.shards.blocks import ByteBlock, RecordDecoder
from bale.shards.json_values import read_line
from bale.shards.scanned import ScannedShard
from bale.shards.text import text_codec, utf8_window, wide_encoding
from bale.storage.window import Window


class LineDecoder(RecordDecoder):
    def record(self, data: Buffer, start: int, end: int) -> Any:
        return read_line(bytes(data[start:end]))


class _LineBlock(ByteBlock):
    lines: tuple[Int64s, Int64s]

    def place(self, error: BaleError, row: int) -> None:
        super().place(error, row)
        numbers, lines = self.lines
        error.cause += f" (line {lines[numbers.searchsorted(self.numbers[row])]})"
        error.args = (error.cause,)


class LinesShard(ScannedShard):
    @cached_property
    def compression(self) -> str | None:
        return text_codec(self.source)

    @cached_property
    def stream_codec(self) -> str | None:
        return self.compression or wide_encoding(self.source.peek(4))

    def _window(self) -> Window:
        return utf8_window(self.source, self.compression)

    def _scan(self, window: Window, number: int = 0) -> Iterator[ByteBlock]:
        line, limit, has_more = 1, self.options.max_record_size, window.fill(1)
        while len(window):
            data = window.data
            ends = np.flatnonzero(data == 10)
            if not has_more and window.breakage is None and data[-1] != 10:
                ends = np.append(ends, len(data))
            starts = np.append(0, ends[:-1] + 1)[: len(ends)]
            if (ends - starts).max(initial=0 if len(ends) else len(data)) > limit:
                raise LimitError(f"a line is longer than max_record_size={limit}", path=self.source.name, record=number)
            is_kept = ends > starts
            for row in np.flatnonzero(is_kept & (data[np.minimum(starts, len(data) - 1)] <= 32)):
                is_kept[row] = bool(data[starts[row] : ends[row]].tobytes().strip())
            if is_kept.any():
                plain = self._block(data, window.offset, np.stack([starts, ends], 1)[is_kept], number)
                block = _LineBlock(self.decoder, data, plain.extents, plain.path, plain.numbers, plain.offsets)
                block.lines = block.numbers, line + np.flatnonzero(is_kept)
                number += len(block)
                yield from self._decodable_runs(block)
            line += len(ends)
            window.advance(min(int(ends[-1]) + 1, len(data)) if len(ends) else 0)
            if not has_more:
                break
            # Doubling what is asked for keeps a long line from being searched over and over.
            known = len(window)
            window.fill(known + 1 if len(ends) or known < 1 << 20 else 2 * known)
            has_more = len(window) > known
        if window.breakage:
            self._report(f"{window.breakage} (line {line})", window.offset, None, number, None)

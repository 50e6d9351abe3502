"""CSV files as shards. One pass over all files finds the types of the columns, and a second one reads them."""

import warnings
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from bale import _core
from bale.aliases import Buffer, ByteArray, Extents, Int64s
from bale.columns.model import Column
from bale.columns.paths import Selection
from bale.errors import BaleError, CorruptError, DataWarning, FormatError, LimitError
from bale.runtime.cores import reading_threads
from bale.runtime.executor import ordered_map
from bale.runtime.locks import cached_property
from bale.schema.field import fields_of
from bale.shards.blocks import ByteBlock, RawDecoder, RecordDecoder
from bale.shards.csv import dialect as rows
from bale.shards.csv.dialect import CsvOptions, Head, Layout, QuotingError, fault_in, layout_of
from bale.shards.csv.types import Tally, unusual_value
from bale.shards.lines import ColumnarTextBlock, TextBlock, TextShard
from bale.shards.reading import ReadOptions
from bale.shards.text import NOT_UTF8, growing_pieces
from bale.storage.shard_names import last_suffix
from bale.storage.source import Source
from bale.storage.window import Window

_HEAD_SIZE = 64 << 10


class _LiteralQuotesError(Exception):
    """A TSV file does not parse with quoting."""


class _Decoder(RecordDecoder):
    def __init__(self, layout: Layout, kinds: dict[str, int], selection: Selection | None) -> None:
        self._layout, self._kinds = layout, kinds
        self._plan = [(name.encode(), kinds[name], not selection or selection.touches(name)) for name in layout.names]

    def record(self, data: Buffer, start: int, end: int) -> Any:
        return self.columns([(data, np.array([[start, end]]))], None).to_list()[0]  # type: ignore[list-item]

    def columns(self, parts: list[tuple[ByteArray, Extents]], order: Int64s | None) -> Column:
        return self._layout.dialect.parser.columns(parts, order, self._plan, self._unusual)  # type: ignore[no-any-return]

    def _unusual(self, column: int, text: str) -> Any:
        name = self._layout.names[column]
        return unusual_value(text, self._kinds[name], name)

    def unselected(self) -> "_Decoder":
        return _Decoder(self._layout, self._kinds, None)


class CsvShard(TextShard):
    block_class = ColumnarTextBlock

    def __init__(self, source: Source, options: ReadOptions, types: "_Types") -> None:
        super().__init__(source, options, RawDecoder())
        self._choices = CsvOptions.of(options.extra)
        # None once they are known.
        self._types: _Types | None = types
        self._tries_quotes = False
        self.first_dropped_line: int | None = None

    def __getstate__(self) -> dict[str, Any]:
        self._prepare()  # Or else each process would go through all files.
        return super().__getstate__()

    def _prepare(self) -> None:
        if types := self._types:
            kinds = types.kinds
            with self._lock:
                if self._types:
                    self.decoder, self._types = _Decoder(self.layout, kinds, self.options.selection), None

    @property
    def _cache_key(self) -> str:
        return f"csv-{_core.crc32c(repr([self.layout, self._choices, self._encoding]).encode())}"

    @cached_property
    def layout(self) -> Layout:
        window, size = self._window(), _HEAD_SIZE
        skipped = window.offset
        expected = rows.SUFFIX_DELIMITERS.get(last_suffix(self.source.name), ",")
        while True:
            is_whole = not window.fill(size + 1)
            head = Head(window.data[: size + is_whole].tobytes(), is_whole)
            found = len(head.rows(rows.Dialect(expected, "")))
            if is_whole or found >= (rows.HEAD_ROWS if size < 16 * _HEAD_SIZE else 2):
                break
            if size > 2 * self.options.max_record_size:
                self._check_sizes(np.empty((0, 2), np.int64), size, 0, np.array([found + 1]))
            size *= 4
        try:
            try:
                layout = layout_of(head, self._choices, expected)
            except QuotingError as error:
                if self._choices.quote is not None or rows.guess_delimiter(head, expected, "") != "\t":
                    raise CorruptError(error.cause) from None
                self._choices = replace(self._choices, quote="")
                layout = layout_of(head, self._choices, expected)
        except BaleError as error:
            raise error._at(self.source.name) from None
        return layout._replace(body_start=layout.body_start + skipped)

    def tally(self) -> dict[str, Tally]:
        layout = self.layout
        self._tries_quotes = layout.dialect.delimiter == "\t" and self._choices.quote is None
        try:
            return self._tally()
        except (_LiteralQuotesError, LimitError):
            if not self._tries_quotes:
                raise
            self._choices = replace(self._choices, quote="")
            del self.layout
        finally:
            self._tries_quotes = False
        return self._tally()

    def _tally(self) -> dict[str, Tally]:
        parser, names = self.layout.dialect.parser, self.layout.names
        tallies, count = [Tally() for _ in names], 0
        blocks = self._row_blocks(self._window())
        counted = ordered_map(
            lambda block: (block, parser.tally([block.part], len(names))), blocks, reading_threads(), caller_works=True
        )
        for block, table in counted:
            count += len(block)
            for column, (kinds, numbers, others, row, unclear, clear) in enumerate(table.tolist()):
                tally = tallies[column]
                tally.add(Tally(kinds, numbers, others, unclear, clear))
                if others and not tally.first_other and block.lines:
                    cells = parser.cells(block.data[slice(*block.extents[row])])
                    tally.first_other = self.source.name, int(block.lines[1][row]), cells[column]
        if not self.options.damage.skips:
            self._count = count
        return dict(zip(names, tallies, strict=True))

    def count(self, up_to: int | None = None) -> int:
        self._prepare()
        return super().count(up_to)

    def index(self, *, with_copy: bool = False) -> Any:
        self._prepare()
        return super().index(with_copy=with_copy)

    def _scan(self, window: Window, number: int = 0) -> Iterator[ByteBlock]:
        self._prepare()
        for block in self._row_blocks(window):
            yield from self._decodable_runs(block)

    def _row_blocks(self, window: Window) -> Iterator[TextBlock]:
        (dialect, names, body_start), line, number = self.layout, 1, 0
        dropped: int | None = None
        for data, is_last in growing_pieces(window):
            table, end, line_count = dialect.parser.rows(data, is_last, len(names))
            table = table[table[:, rows.START] >= body_start - window.offset]
            lines, states = line + table[:, rows.LINE], table[:, rows.STATE]
            self._check_sizes(table[:, :2], len(data) - end, number, np.append(lines, line + line_count))
            # In a single column, a blank line is all that an empty cell can look like.
            is_empty = (states == rows.EMPTY) | ((states == rows.BLANK) & (len(names) == 1))
            is_good = (states == rows.GOOD) | (is_empty & self._choices.keep_empty_rows)
            if dropped is None and (is_empty & ~is_good).any():
                dropped = int(lines[is_empty][0])
            if dropped is not None and (lines[is_good] > dropped).any():
                self.first_dropped_line = dropped
            start = 0
            for stop in [*np.flatnonzero(states >= rows.RAGGED).tolist(), len(table)]:
                good = start + np.flatnonzero(is_good[start:stop])
                if len(good):
                    yield self._text_block(window, np.ascontiguousarray(table[good, :2]), number, lines[good])
                number, start = number + len(good), stop + 1
                if stop < len(table):
                    self._report_row(window, table[stop].tolist(), int(lines[stop]), number)
                    number += 1
            line += line_count
            window.advance(end)
        if window.breakage:
            self._report(f"{window.breakage} (line {line})", window.offset, None, number, None)

    def _report_row(self, window: Window, row: list[int], line: int, number: int) -> None:
        start, end, _, cells, state = row
        if self._tries_quotes and state != rows.BAD_BYTES and (window.data[start:end] == ord('"')).any():
            raise _LiteralQuotesError
        if state == rows.BAD_BYTES:
            cause = f"line {line} {NOT_UTF8}"
            if not self.options.damage.skips:
                raise FormatError(cause, path=self.source.name)
        elif state == rows.RAGGED:
            cause = f"line {line} has {cells} cell{'s' * (cells != 1)}, but the header has {len(self.layout.names)}"
        else:
            cause = fault_in(line, state)
        # While quoting is on trial, what seems damaged may yet be good. The second pass reports it.
        if not (self._tries_quotes and self.options.damage.skips):
            self._report(cause, window.offset + start, window.offset + end, number, 1)


class _Types:
    def __init__(self, options: ReadOptions) -> None:
        self._options = options
        self.shards: list[CsvShard] = []

    @cached_property
    def kinds(self) -> dict[str, int]:
        tallies: dict[str, Tally] = defaultdict(Tally)
        for shard in self.shards:
            for name, tally in shard.tally().items():
                tallies[name].add(tally)
        for shard in [shard for shard in self.shards if shard.first_dropped_line][:1]:
            cause = f"rows of empty cells are left out, the first in line {shard.first_dropped_line}"
            warnings.warn(f"{shard.source.name}: {cause}. To keep them, pass keep_empty_rows=True", DataWarning, 2)
        fields, selection = dict(fields_of(self._options.schema or {})), self._options.selection
        return {
            name: tally.kind(name, fields.get(name), warns=not selection or selection.touches(name))
            for name, tally in tallies.items()
        }


def csv_shards(sources: list[Source], options: ReadOptions) -> list[CsvShard]:
    """Their columns share their types."""
    types = _Types(options)
    types.shards = [CsvShard(options.scratch.seekable(source), options, types) for source in sources]
    return types.shards.copy()

"""CSV files as shards. One pass over all files finds the types of the columns, and a second one reads them."""

import warnings
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from bale import _core
from bale.aliases import Buffer, ByteArray, Extents, Int64s
from bale.columns.model import Column
from bale.columns.paths import Selection
from bale.errors import NOT_UTF8, BaleError, CorruptError, DataWarning, FormatError, LimitError
from bale.formats.base.payloads import PayloadBlock, RawDecoder, RecordDecoder
from bale.formats.base.shard import ReadOptions
from bale.formats.base.text import growing_pieces
from bale.formats.text.csv import dialect as rows
from bale.formats.text.csv.dialect import CsvOptions, Head, Layout, QuotingError, fault_in, layout_of
from bale.formats.text.csv.types import Tally, unusual_value
from bale.formats.text.lines import TextShard
from bale.io.buffered import BufferedStream
from bale.io.file import File
from bale.io.shard_names import last_suffix
from bale.runtime.cores import reading_threads
from bale.runtime.executor import ordered_map
from bale.runtime.locks import cached_property
from bale.schema.field import iter_schema_fields

_HEAD_SIZE = 64 << 10


class _LiteralQuotesError(Exception):
    """A TSV file does not parse with quoting."""


class _Decoder(RecordDecoder):
    min_column_rows = 1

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


@dataclass
class _RowSurvey:
    """Tells empty rows that are records from the padding that spreadsheets leave after the last value."""

    values_end: int = 0
    trailing_empty_rows: int = 0
    first_empty_line: int | None = None
    first_inner_empty_line: int | None = None

    def add(self, table: Int64s, offset: int, lines: Int64s, is_empty: Any) -> None:
        """Take the next rows, whose text begins at `offset`."""
        if self.first_empty_line is None and is_empty.any():
            self.first_empty_line = int(lines[is_empty][0])
        filled = np.flatnonzero((table[:, rows.STATE] != rows.BLANK) & (table[:, rows.STATE] != rows.EMPTY))
        if not len(filled):
            self.trailing_empty_rows += int(is_empty.sum())
            return
        last = filled[-1]
        self.values_end = offset + int(table[last, rows.END])
        self.trailing_empty_rows = int(is_empty[last:].sum())
        if self.first_empty_line is not None and self.first_empty_line < lines[last]:
            self.first_inner_empty_line = self.first_empty_line


class CsvShard(TextShard):
    def __init__(self, source: File, options: ReadOptions, types: "_Types") -> None:
        super().__init__(source, options, RawDecoder())
        self._choices = CsvOptions.of(options.extra)
        # None once they are known.
        self._types: _Types | None = types
        self._tries_quotes = False
        # Where the last row with a value ends. The first pass finds it. Empty rows after it are padding.
        self._values_end = 0
        # The line of the first empty row that is kept as a record because values follow it.
        self.first_empty_line: int | None = None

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

    @property
    def _first_line(self) -> int:
        return 1 + (self._choices.skip_lines or 0)

    def _window(self) -> BufferedStream:
        """The text below the lines that `skip_lines=` leaves out, which need not be valid CSV."""
        window, line = super()._window(), 1
        for data, is_last in growing_pieces(window) if self._choices.skip_lines else ():
            extents, end = _core.find_lines(data, True)
            starts = np.append(extents[:, 0], end)
            if self._first_line - line < len(starts):
                window.advance(int(starts[self._first_line - line]))
                break
            line += len(extents)
            self._check_sizes(extents[:0], len(data) - end, 0, np.array([line]))
            window.advance(len(data) if is_last else end)
        return window

    @cached_property
    def layout(self) -> Layout:
        window, size = self._window(), _HEAD_SIZE
        skipped = window.offset
        expected = rows.SUFFIX_DELIMITERS.get(last_suffix(self.file.name), ",")
        while True:
            is_whole = not window.fill(size + 1)
            head = Head(window.data[: size + is_whole].tobytes(), is_whole, self._first_line)
            found = len(head.rows(rows.Dialect(expected, "")))
            if is_whole or found >= (rows.HEAD_ROWS if size < 16 * _HEAD_SIZE else 2):
                break
            if size > 2 * self.options.max_record_size:
                self._check_sizes(np.empty((0, 2), np.int64), size, 0, np.array([self._first_line + found]))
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
            raise error._with_location(self.file.name) from None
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
        tallies = [Tally() for _ in names]
        blocks = self._row_blocks(self._window(), is_first_pass=True)
        counted = ordered_map(
            lambda block: (block, parser.tally([block.part], len(names))), blocks, reading_threads(), caller_works=True
        )
        for block, table in counted:
            for column, (kinds, numbers, others, row, unclear, clear) in enumerate(table.tolist()):
                tally = tallies[column]
                tally.add(Tally(kinds, numbers, others, unclear, clear))
                if others and not tally.first_other and block.lines:
                    cells = parser.cells(block.data[slice(*block.extents[row])])
                    tally.first_other = self.file.name, int(block.lines[1][row]), cells[column]
        return dict(zip(names, tallies, strict=True))

    def count(self, up_to: int | None = None) -> int:
        self._prepare()
        return super().count(up_to)

    def index(self, *, with_copy: bool = False) -> Any:
        self._prepare()
        return super().index(with_copy=with_copy)

    def _scan(self, window: BufferedStream, number: int = 0) -> Iterator[PayloadBlock]:
        self._prepare()
        for block in self._row_blocks(window):
            yield from self._without_damage(block)

    def _row_blocks(self, window: BufferedStream, *, is_first_pass: bool = False) -> Iterator[PayloadBlock]:
        """The first pass cannot tell padding yet, so it yields those empty rows too. It also counts the records."""
        (dialect, names, body_start), line, number = self.layout, self._first_line, 0
        keep_empty_rows = self._choices.keep_empty_rows
        survey = _RowSurvey()
        for data, is_last in growing_pieces(window):
            table, end, line_count = dialect.parser.rows(data, is_last, len(names))
            table = table[table[:, rows.START] >= body_start - window.offset]
            lines, states = line + table[:, rows.LINE], table[:, rows.STATE]
            self._check_sizes(table[:, :2], len(data) - end, number, np.append(lines, line + line_count))
            # In a single column, a blank line is all that an empty cell can look like.
            is_empty = (states == rows.EMPTY) | ((states == rows.BLANK) & (len(names) == 1))
            is_kept = is_empty & (keep_empty_rows is not False)
            if is_first_pass:
                survey.add(table, window.offset, lines, is_kept)
            elif keep_empty_rows is None:
                is_kept &= table[:, rows.START] < self._values_end - window.offset
            is_good = (states == rows.GOOD) | is_kept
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
        if is_first_pass and keep_empty_rows is None:
            self._values_end, self.first_empty_line = survey.values_end, survey.first_inner_empty_line
            number -= survey.trailing_empty_rows
        if is_first_pass and not self.options.damage.skips:
            self._count = number

    def _report_row(self, window: BufferedStream, row: list[int], line: int, number: int) -> None:
        start, end, _, cells, state = row
        if self._tries_quotes and state != rows.BAD_BYTES and (window.data[start:end] == ord('"')).any():
            raise _LiteralQuotesError
        if state == rows.BAD_BYTES:
            cause = f"line {line} {NOT_UTF8}"
            if not self.options.damage.skips:
                raise FormatError(cause, path=self.file.name)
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
        for shard in [shard for shard in self.shards if shard.first_empty_line][:1]:
            cause = f"rows of empty cells are records of missing values, the first in line {shard.first_empty_line}"
            warnings.warn(f"{shard.file.name}: {cause}. To drop them, pass keep_empty_rows=False", DataWarning, 2)
        fields, selection = dict(iter_schema_fields(self._options.schema or {})), self._options.selection
        return {
            name: tally.kind(name, fields.get(name), warns=not selection or selection.touches(name))
            for name, tally in tallies.items()
        }


def csv_shards(sources: list[File], options: ReadOptions) -> list[CsvShard]:
    """Their columns share their types."""
    types = _Types(options)
    types.shards = [CsvShard(options.scratch.seekable(source), options, types) for source in sources]
    return types.shards.copy()

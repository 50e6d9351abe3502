"""Reads CSV files in two passes: the first infers the column types from all files, and the second decodes rows.

The first pass runs lazily, when a record or a count is first needed. It also counts the records of each file, and finds
out whether the quotes in a TSV file are ordinary text.
"""

import warnings
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import astuple, dataclass, replace
from functools import partial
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
from bale.formats.text.csv.dialect import CsvOptions, Head, Layout, QuotingError, infer_layout, quoting_error_message
from bale.formats.text.csv.types import ColumnStats, parse_unusual_cell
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
    """A TSV file failed to parse with quoting, so its quotes must be ordinary text."""


class _Decoder(RecordDecoder):
    """Decodes rows into columns of the inferred `kinds`, skipping the columns that are not selected."""

    min_column_rows = 1

    def __init__(self, layout: Layout, kinds: dict[str, int], selection: Selection | None) -> None:
        self._layout, self._kinds = layout, kinds
        self._plan = [(name.encode(), kinds[name], not selection or selection.touches(name)) for name in layout.names]

    def record(self, data: Buffer, start: int, end: int) -> Any:
        return self.columns([(data, np.array([[start, end]]))], None).to_list()[0]  # type: ignore[list-item]

    def columns(self, parts: list[tuple[ByteArray, Extents]], order: Int64s | None) -> Column:
        return self._layout.dialect.parser.columns(parts, order, self._plan, self._parse_unusual_cell)  # type: ignore[no-any-return]

    def _parse_unusual_cell(self, column: int, text: str) -> Any:
        name = self._layout.names[column]
        return parse_unusual_cell(text, self._kinds[name], name)

    def unselected(self) -> "_Decoder":
        return _Decoder(self._layout, self._kinds, None)


@dataclass
class _EmptyRowTracker:
    """Distinguishes empty rows that are records from the padding that spreadsheets leave after the last value."""

    values_end: int = 0
    trailing_empty_rows: int = 0
    first_empty_line: int | None = None
    first_inner_empty_line: int | None = None

    def add(self, table: Int64s, offset: int, lines: Int64s, is_empty: Any) -> None:
        """Account for the next `table` of rows, whose text begins at `offset`."""
        if self.first_empty_line is None and is_empty.any():
            self.first_empty_line = int(lines[is_empty][0])
        nonempty = np.flatnonzero((table[:, rows.STATE] != rows.BLANK) & (table[:, rows.STATE] != rows.EMPTY))
        if not len(nonempty):
            self.trailing_empty_rows += int(is_empty.sum())
            return
        last = nonempty[-1]
        self.values_end = offset + int(table[last, rows.END])
        self.trailing_empty_rows = int(is_empty[last:].sum())
        if self.first_empty_line is not None and self.first_empty_line < lines[last]:
            self.first_inner_empty_line = self.first_empty_line


class CsvShard(TextShard):
    """One CSV file. It has its own dialect and header, but shares its column types with the other files."""

    def __init__(self, file: File, options: ReadOptions, inference: "_TypeInference") -> None:
        super().__init__(file, options, RawDecoder())
        self._csv_options = CsvOptions.of(options.extra)
        # This becomes None once the types are known and the decoder is built.
        self._inference: _TypeInference | None = inference
        self._all_stats: dict[str, Any] = {}
        self._is_trying_quotes = False
        # The offset at which the last row with a value ends, as found by the first pass. Later empty rows are padding.
        self._values_end = 0
        # The line of the first empty row that is kept as a record because values follow it.
        self.first_empty_line: int | None = None

    def __getstate__(self) -> dict[str, Any]:
        self._ensure_decoder()  # Otherwise each worker process would repeat the first pass.
        return super().__getstate__()

    def _ensure_decoder(self) -> None:
        """Run the first pass over all files if it has not run yet, and build this shard's decoder."""
        if inference := self._inference:
            kinds = inference.kinds
            with self._lock:
                if self._inference:
                    self._all_stats = inference.saved_stats
                    self.decoder, self._inference = _Decoder(self.layout, kinds, self.options.selection), None

    @property
    def _cache_key(self) -> str:
        return f"csv-{_core.crc32c(repr([self.layout, self._csv_options, self._encoding]).encode())}"

    @property
    def _first_line(self) -> int:
        return 1 + (self._csv_options.skip_lines or 0)

    def _window(self) -> BufferedStream:
        """Open the text after the lines that `skip_lines=` excludes. Those lines need not be valid CSV."""
        window, line = super()._window(), 1
        for data, is_last in growing_pieces(window) if self._csv_options.skip_lines else ():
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
        """The dialect and header, inferred from a head that grows until it holds enough rows."""
        window, size = self._window(), _HEAD_SIZE
        skipped = window.offset
        expected = rows.SUFFIX_DELIMITERS.get(last_suffix(self.file.name), ",")
        while True:
            is_whole = not window.fill(size + 1)
            head = Head(window.data[: size + is_whole].tobytes(), is_whole, self._first_line)
            row_count = len(head.rows(rows.Dialect(expected, "")))
            if is_whole or row_count >= (rows.HEAD_ROWS if size < 16 * _HEAD_SIZE else 2):
                break
            if size > 2 * self.options.max_record_size:
                self._check_sizes(np.empty((0, 2), np.int64), size, 0, np.array([self._first_line + row_count]))
            size *= 4
        try:
            try:
                layout = infer_layout(head, self._csv_options, expected)
            except QuotingError as error:
                # TSV files often contain literal quotes, so try again without quoting.
                if self._csv_options.quote is not None or rows.guess_delimiter(head, expected, "") != "\t":
                    raise CorruptError(error.cause) from None
                self._csv_options = replace(self._csv_options, quote="")
                layout = infer_layout(head, self._csv_options, expected)
        except BaleError as error:
            raise error._with_location(self.file.name) from None
        return layout._replace(body_start=layout.body_start + skipped)

    def shared_facts(self) -> Any:
        self._ensure_decoder()
        return self._all_stats

    def own_facts(self) -> dict[str, Any]:
        return super().own_facts() | self._first_pass_facts()

    def _first_pass_facts(self) -> dict[str, Any]:
        return {"values_end": self._values_end, "quote": self._csv_options.quote}

    def _restore_first_pass(self, facts: dict[str, Any]) -> None:
        self._values_end = facts["values_end"]
        if facts["quote"] != self._csv_options.quote:
            self._csv_options = replace(self._csv_options, quote=facts["quote"])
            self.__dict__.pop("layout", None)

    def adopt(self, count: int, load_facts: Callable[[], dict[str, Any]]) -> None:
        facts = load_facts()
        self._restore_first_pass(facts)
        super().adopt(count, partial(dict, facts))

    def column_stats(self) -> dict[str, ColumnStats]:
        """Return the result of the first pass over this file, from the cache if it is there."""
        scratch, kind = self.options.scratch, f"{self._index_kind}.types"
        if self.options.damage.skips:  # Each run must find the damage again, so that it reports it.
            return self._first_pass()
        with scratch.scanning(self.file, kind):
            if stored := scratch.load(self.file, kind):
                facts = _core.loads(stored)
                self._restore_first_pass(facts)
                self._count, self.first_empty_line = facts["count"], facts["first_empty_line"]
                return _stats_from(facts["columns"])
            all_stats = self._first_pass()
            facts = {"count": self._count, "first_empty_line": self.first_empty_line, "columns": _saved(all_stats)}
            scratch.store(self.file, kind, _core.dumps(facts | self._first_pass_facts()))
            return all_stats

    def _first_pass(self) -> dict[str, ColumnStats]:
        """Run the first pass over this file. If a TSV file fails to parse with quoting, repeat the pass without it."""
        layout = self.layout
        self._is_trying_quotes = layout.dialect.delimiter == "\t" and self._csv_options.quote is None
        try:
            return self._collect_stats()
        except (_LiteralQuotesError, LimitError):
            if not self._is_trying_quotes:
                raise
            self._csv_options = replace(self._csv_options, quote="")
            del self.layout
        finally:
            self._is_trying_quotes = False
        return self._collect_stats()

    def _collect_stats(self) -> dict[str, ColumnStats]:
        parser, names = self.layout.dialect.parser, self.layout.names
        all_stats = [ColumnStats() for _ in names]
        blocks = self._row_blocks(self._window(), is_first_pass=True)
        counted = ordered_map(
            lambda block: (block, parser.tally([block.part], len(names))), blocks, reading_threads(), caller_works=True
        )
        for block, table in counted:
            for column, (kinds, numbers, others, row, unclear, clear) in enumerate(table.tolist()):
                stats = all_stats[column]
                stats.add(ColumnStats(kinds, numbers, others, unclear, clear))
                if others and not stats.first_other and block.lines:
                    cells = parser.cells(block.data[slice(*block.extents[row])])
                    stats.first_other = self.file.name, int(block.lines[1][row]), cells[column]
        return dict(zip(names, all_stats, strict=True))

    def count(self, up_to: int | None = None) -> int:
        self._ensure_decoder()
        return super().count(up_to)

    def index(self, *, with_copy: bool = False) -> Any:
        self._ensure_decoder()
        return super().index(with_copy=with_copy)

    def _scan(self, window: BufferedStream, number: int = 0) -> Iterator[PayloadBlock]:
        self._ensure_decoder()
        for block in self._row_blocks(window):
            yield from self._without_damage(block)

    def _row_blocks(self, window: BufferedStream, *, is_first_pass: bool = False) -> Iterator[PayloadBlock]:
        """Yield blocks of the rows that are records, and report the malformed rows.

        The first pass does not know yet which empty rows are padding, so it yields those too. It also stores the number
        of records.
        """
        dialect, names, body_start = self.layout
        line, number = self._first_line, 0
        keep_empty_rows = self._csv_options.keep_empty_rows
        empty_rows = _EmptyRowTracker()
        for data, is_last in growing_pieces(window):
            table, end, line_count = dialect.parser.rows(data, is_last, len(names))
            table = table[table[:, rows.START] >= body_start - window.offset]
            lines, states = line + table[:, rows.LINE], table[:, rows.STATE]
            self._check_sizes(table[:, :2], len(data) - end, number, np.append(lines, line + line_count))
            # In a table of one column, an empty cell is indistinguishable from a blank line.
            is_empty = (states == rows.EMPTY) | ((states == rows.BLANK) & (len(names) == 1))
            is_kept = is_empty & (keep_empty_rows is not False)
            if is_first_pass:
                empty_rows.add(table, window.offset, lines, is_kept)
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
            self._values_end, self.first_empty_line = empty_rows.values_end, empty_rows.first_inner_empty_line
            number -= empty_rows.trailing_empty_rows
        if is_first_pass and not self.options.damage.skips:
            self._count = number

    def _report_row(self, window: BufferedStream, row: list[int], line: int, number: int) -> None:
        """Report a malformed row, given as an entry of the core's row table."""
        start, end, _, cells, state = row
        if self._is_trying_quotes and state != rows.BAD_BYTES and (window.data[start:end] == ord('"')).any():
            raise _LiteralQuotesError
        if state == rows.BAD_BYTES:
            cause = f"line {line} {NOT_UTF8}"
            if not self.options.damage.skips:
                raise FormatError(cause, path=self.file.name)
        elif state == rows.RAGGED:
            cause = f"line {line} has {cells} cell{'s' * (cells != 1)}, but the header has {len(self.layout.names)}"
        else:
            cause = quoting_error_message(line, state)
        # A row that seems damaged may be fine if quoting is later turned off, so leave the report to the second pass.
        if not (self._is_trying_quotes and self.options.damage.skips):
            self._report(cause, window.offset + start, window.offset + end, number, 1)


class _TypeInference:
    """Infers the column types once for all shards of a dataset."""

    def __init__(self, options: ReadOptions, saved_stats: dict[str, Any] | None = None) -> None:
        """`saved_stats` are the results of an earlier first pass, which then need no shards."""
        self._options, self.saved_stats = options, saved_stats or {}
        self.shards: list[CsvShard] = []

    @cached_property
    def kinds(self) -> dict[str, int]:
        """The kind of each column, by name. The first access scans every file."""
        all_stats = defaultdict(ColumnStats, _stats_from(self.saved_stats))
        for shard in self.shards:
            for name, stats in shard.column_stats().items():
                all_stats[name].add(stats)
        self.saved_stats = _saved(all_stats)
        if first := next((shard for shard in self.shards if shard.first_empty_line), None):
            cause = f"rows of empty cells are records of missing values, the first in line {first.first_empty_line}"
            warnings.warn(f"{first.file.name}: {cause}. To drop them, pass keep_empty_rows=False", DataWarning, 2)
        fields, selection = dict(iter_schema_fields(self._options.schema or {})), self._options.selection
        return {
            name: stats.kind(name, fields.get(name), warns=not selection or selection.touches(name))
            for name, stats in all_stats.items()
        }


def _saved(all_stats: dict[str, ColumnStats]) -> dict[str, Any]:
    return {name: astuple(stats) for name, stats in all_stats.items()}


def _stats_from(saved: dict[str, Any]) -> dict[str, ColumnStats]:
    return {name: ColumnStats(*values) for name, values in saved.items()}


def csv_shard_opener(options: ReadOptions, saved_stats: dict[str, Any]) -> Callable[[File], CsvShard]:
    return partial(CsvShard, options=options, inference=_TypeInference(options, saved_stats))


def csv_shards(files: list[File], options: ReadOptions) -> list[CsvShard]:
    """Return a shard for each file. Columns with the same name get the same type in all of them."""
    inference = _TypeInference(options)
    inference.shards = [CsvShard(options.scratch.seekable(file), options, inference) for file in files]
    return inference.shards.copy()

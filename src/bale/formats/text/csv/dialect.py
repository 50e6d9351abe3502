"""Infers a CSV file's dialect (delimiter and quoting) and its header from the first lines.

People save tables with titles above the header, with semicolons or tabs, and with spaces after the delimiter. The
heuristics here accept those. When a first row could equally be a title, a header or a record, they raise an error that
names the option to pass, because a wrong guess would lose a record silently.
"""

import functools
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from bale import _core
from bale.errors import NOT_UTF8, CorruptError, FormatError

# The columns of the row table that the core's parser returns, and the values of its STATE column.
START, END, LINE, CELLS, STATE = range(5)
GOOD, BLANK, EMPTY, RAGGED, TEXT_AFTER_QUOTE, OPEN_QUOTE, BAD_BYTES = range(7)

# How many rows the heuristics examine.
HEAD_ROWS = 50
SUFFIX_DELIMITERS = {"csv": ",", "tsv": "\t"}
_NUMBER = re.compile(r"\s*[-+]?[.,]?[0-9][0-9.,]*([eE][-+]?[0-9]+)?\s*")
_YEAR = re.compile(r"\s*(1[89]|20)[0-9]{2}\s*")
_MISSING = frozenset({"", "na", "n/a", "nan", "null", "none", "\\n"})
# U+FFFF is a noncharacter that does not occur in text, so using it as the delimiter keeps each row in one cell.
_NO_DELIMITER = "\uffff"


@dataclass(frozen=True)
class Dialect:
    """How rows are split into cells.

    `quote` is empty if quotes are ordinary text. `skips_spaces` drops the spaces after a delimiter. `is_prose` treats a
    delimiter that is followed by a space as ordinary text, which suits a single column of sentences.
    """

    delimiter: str
    quote: str = '"'
    skips_spaces: bool = False
    is_prose: bool = False

    @property
    def parser(self) -> _core.CsvParser:
        return _cached_parser(self)


@functools.lru_cache(64)
def _cached_parser(dialect: Dialect) -> _core.CsvParser:
    return _core.CsvParser(dialect.delimiter.encode(), dialect.quote.encode(), dialect.skips_spaces, dialect.is_prose)


@dataclass(frozen=True)
class CsvOptions:
    """The options of `bale.open`. None stands for one that was not given."""

    delimiter: str | None = None
    quote: str | None = None
    header: bool | tuple[str, ...] | None = None
    skip_lines: int | None = None
    keep_empty_rows: bool | None = None

    @classmethod
    def of(cls, given: Mapping[str, Any]) -> "CsvOptions":
        delimiter, header = given.get("delimiter") or None, given.get("header")
        # Saying quote=None or False most likely means "none".
        quote = (given["quote"] or "") if "quote" in given else None
        if delimiter is not None and (not isinstance(delimiter, str) or len(delimiter) != 1 or delimiter in "\r\n"):
            raise ValueError(f"a delimiter is one character, not {delimiter!r}")
        if quote and (not isinstance(quote, str) or len(quote) != 1 or not quote.isascii() or quote == delimiter):
            raise ValueError(
                f"a quote is one ASCII character that is not the delimiter, or empty for none, not {quote!r}"
            )
        if (
            isinstance(header, Sequence)
            and not isinstance(header, str)
            and all(isinstance(name, str) for name in header)
        ):
            header = tuple(header)
            if not header or len(set(header)) < len(header):
                raise ValueError("header= needs a different name for each column")
        elif not isinstance(header, bool | None):
            raise TypeError(f"header must be True, False or a list of names, not {header!r}")
        skip_lines, keep_empty_rows = given.get("skip_lines"), given.get("keep_empty_rows")
        if skip_lines is not None and (not isinstance(skip_lines, int) or skip_lines < 0):
            raise ValueError(f"skip_lines is the number of lines above the table, not {skip_lines!r}")
        return cls(delimiter, quote, header, skip_lines, None if keep_empty_rows is None else bool(keep_empty_rows))


class Row(NamedTuple):
    """One parsed row. `start` and `end` are offsets in the text."""

    cells: list[str]
    start: int
    end: int
    line: int
    state: int


class Head(NamedTuple):
    """The start of a file's text. `is_whole` is true if it is the entire text."""

    text: bytes
    is_whole: bool
    first_line: int = 1

    def rows(self, dialect: Dialect) -> list[Row]:
        """Parse the first `HEAD_ROWS` rows that are neither blank nor empty."""
        table = dialect.parser.rows(self.text, self.is_whole, 0)[0]
        nonempty = table[(table[:, STATE] != BLANK) & (table[:, STATE] != EMPTY)][:HEAD_ROWS].tolist()
        return [
            Row(dialect.parser.cells(self.text[start:end]), start, end, self.first_line + line, state)
            for start, end, line, _, state in nonempty
        ]


def _most_common_width(rows: list[list[str]]) -> tuple[int, int]:
    """Return `(count, width)`: `width` is the most common number of cells, and `count` rows have it."""
    return max(((count, width) for width, count in Counter(map(len, rows)).items()), default=(0, 0))


def _has_space_after_delimiter(rows: list[list[str]]) -> bool:
    return any(cell.startswith(" ") for row in rows for cell in row[1:])


def _number_columns(rows: list[list[str]]) -> Iterator[tuple[str, list[str]]]:
    """Yield `(first cell, numbers)` for each column that has only numbers and missing values below its first cell."""
    for name, *cells in zip(*rows, strict=False):
        values = [cell for cell in cells if cell.strip().lower() not in _MISSING]
        if values and all(map(_NUMBER.fullmatch, values)):
            yield name, values


def _has_header_over_numbers(rows: list[list[str]]) -> bool:
    """Return whether the first row is clearly a header, because it has a name above a column of numbers.

    A year counts as a name if none of the numbers below it is a year.
    """
    for name, values in _number_columns(rows):
        if _YEAR.fullmatch(name):
            if not any(map(_YEAR.fullmatch, values)):
                return True
        elif not _NUMBER.fullmatch(name) and name.strip().lower() not in _MISSING:
            return True
    return False


def _score_delimiter(rows: list[list[str]], is_expected: bool) -> tuple[int, bool, int] | None:
    """Score the delimiter that produced `rows`. A higher score is better, and None rules the delimiter out."""
    multi_cell_rows = [row for row in rows if len(row) > 1]
    if not multi_cell_rows:
        return None
    count, width = _most_common_width(multi_cell_rows)
    if len(rows[0]) > 1:
        fits = count > 1 or 2 * count > len(rows)
    elif is_expected:
        fits = not _has_space_after_delimiter(multi_cell_rows) or _has_header_over_numbers(multi_cell_rows)
    else:
        # A first line with one cell is either a title, or the header of a single column of sentences.
        title_count = rows.index(multi_cell_rows[0])
        fits = (
            not _has_space_after_delimiter(multi_cell_rows)
            and count >= max(2, title_count)
            and 5 * count >= 4 * (len(rows) - title_count)
        )
    return (count, is_expected, width) if fits else None


def guess_delimiter(head: Head, expected: str | None, quote: str = '"') -> str | None:
    """Return the most likely delimiter, or None for a single column. `expected` is what the file's suffix suggests."""

    def split_rows(delimiter: str) -> list[list[str]]:
        return [row.cells for row in head.rows(Dialect(delimiter, quote))]

    rows = split_rows(expected) if expected else []
    if rows and len(rows[0]) > 1 and 2 * sum(len(row) == len(rows[0]) for row in rows) >= len(rows):
        return expected
    scores = {delimiter: _score_delimiter(split_rows(delimiter), delimiter == expected) for delimiter in ",\t;|"}
    return max(filter(scores.get, scores), key=lambda delimiter: scores[delimiter] or (), default=None)


def looks_like_table(head: Head) -> bool:
    """Return whether the text is a table, for a file whose name does not say so.

    It is not enough that the lines contain commas or tabs, because plain text would lose its first line as a header.
    """
    delimiter = guess_delimiter(head, ",")
    rows = [row.cells for row in head.rows(Dialect(delimiter))] if delimiter else []
    multi_cell_rows = [row for row in rows if len(row) > 1]
    return len(set(map(len, multi_cell_rows))) == 1 and _has_header_over_numbers(multi_cell_rows)


class Layout(NamedTuple):
    """A file's dialect and column names, and where its records begin."""

    dialect: Dialect
    names: list[str]
    # Rows that begin before this offset in the text are titles or the header.
    body_start: int


def infer_layout(head: Head, options: CsvOptions, expected: str) -> Layout:
    """Work out whatever `options` leave open. `expected` is the delimiter that the file's suffix suggests."""
    # Excel can declare the delimiter in a first line such as "sep=;". Blanking that line keeps the offsets valid.
    sep_line = re.match(rb"sep=([^\r\n])(?=\r|\n|$)", head.text)
    if sep_line:
        head = head._replace(text=b" " * sep_line.end() + head.text[sep_line.end() :])
    quote = '"' if options.quote is None else options.quote
    delimiter = options.delimiter or (sep_line and sep_line[1].decode("latin-1"))
    if not delimiter and not (isinstance(options.header, tuple) and len(options.header) == 1):
        delimiter = guess_delimiter(head, expected, quote)
    dialect = Dialect(delimiter or expected, quote)
    rows = head.rows(dialect)
    is_one_column = len(options.header) == 1 if isinstance(options.header, tuple) else rows and len(rows[0].cells) == 1
    cells = next((row.cells for row in rows if len(row.cells) > 1), [])
    if not delimiter and is_one_column:
        dialect = replace(dialect, is_prose=True)
    elif any(cells[1:]) and all(cell.startswith(" ") for cell in cells[1:] if cell):
        dialect = replace(dialect, skips_spaces=True)
    rows, start = head.rows(dialect), sep_line.end() + 1 if sep_line else 0
    if isinstance(options.header, tuple):
        return Layout(dialect, list(options.header), start)
    if options.header is False:
        return Layout(dialect, [f"column_{number}" for number in range(len(rows[0].cells) if rows else 1)], start)
    if not rows:
        return Layout(dialect, [], start)
    rows = rows[_title_count(rows, dialect, options) :]
    header = rows[0]
    is_header_explicit = options.header is True or options.skip_lines is not None
    if is_header_explicit and len(header.cells) == 1 and delimiter and not (options.delimiter or sep_line):
        # The user has confirmed a header with one name, so the apparent delimiters below it are ordinary text.
        return Layout(Dialect(_NO_DELIMITER, quote), _column_names(header), header.end)
    if options.header is None:
        _check_header_is_not_a_record(rows)
    return Layout(dialect, _column_names(_with_default_names(rows) if options.header else header), header.end)


def _title_count(rows: list[Row], dialect: Dialect, options: CsvOptions) -> int:
    """Return how many of `rows` are titles or comments above the header. Raises `FormatError` if that is ambiguous."""
    width = 1 if dialect.is_prose else _most_common_width([row.cells for row in rows])[1]
    if width == 1 or options.skip_lines is not None:
        return 0
    count = next((number for number, row in enumerate(rows) if not _could_be_title(row.cells, width)), 0)
    first = next((number for number in range(count) if not _is_comment(rows[number].cells)), None)
    if first is None or _is_clearly_title(rows[first], rows[count - 1], rows[count:]):
        return count
    if options.header:
        return first
    raise FormatError(
        f"line {rows[first].line}, {rows[first].cells[0]!r:.60}, could be a title or the header. "
        f"Pass skip_lines={rows[count].line - 1} if it is a title, or header=True if it is the header"
    )


def _is_comment(cells: list[str]) -> bool:
    return cells[0].startswith("#")


def _could_be_title(cells: list[str], width: int) -> bool:
    return not any(cell.strip() for cell in cells[1:]) or (len(cells) < width and _is_comment(cells))


def _is_clearly_title(title: Row, last_title: Row, table: list[Row]) -> bool:
    """Return whether `title` is unlikely to be a header, either of one column or of two with a name missing."""
    is_set_apart = table[0].line > last_title.line + 1
    is_padded = len(title.cells) > 2
    is_phrase = len(title.cells[0].split()) > 2
    return is_set_apart or is_padded or is_phrase or _has_header_over_numbers([row.cells for row in table])


def _check_header_is_not_a_record(rows: list[Row]) -> None:
    table = [row.cells for row in rows]
    names = [cell for cell in table[0] if cell.strip()]
    if names and all(map(_NUMBER.fullmatch, names)):
        cause = "holds only numbers"
    elif any(_NUMBER.fullmatch(name) for name, _ in _number_columns(table)) and not _has_header_over_numbers(table):
        cause = "has numbers where the rows below it do"
    else:
        return
    raise FormatError(
        f"line {rows[0].line} {cause}, so it may be a record and not the header. "
        "Pass header=True if it names the columns, or header=False if it is a record"
    )


def _with_default_names(rows: list[Row]) -> Row:
    """Return the first row, with a default name for each unnamed column that has values, except the first column."""
    filled = {column for row in rows[1:] for column, cell in enumerate(row.cells) if column and cell.strip()}
    names = [
        f"column_{column}" if column in filled and not name.strip() else name
        for column, name in enumerate(rows[0].cells)
    ]
    return rows[0]._replace(cells=names)


class QuotingError(CorruptError):
    """The header has a stray quote."""


def _column_names(header: Row) -> list[str]:
    """Return the names in the header row. Raises if the row is malformed, or if a name is missing or repeated."""
    if header.state == BAD_BYTES:
        raise FormatError(f"line {header.line} {NOT_UTF8}")
    if header.state in (TEXT_AFTER_QUOTE, OPEN_QUOTE):
        raise QuotingError(quoting_error_message(header.line, header.state))
    names = [cell.strip() for cell in header.cells]
    while names[1:] and not names[-1]:
        names.pop()
    # pandas leaves only the first name empty. An empty name elsewhere suggests a header that spans two rows.
    if "" in names[1:]:
        column = names.index("", 1) + 1
        raise FormatError(
            f"the header in line {header.line} has no name for column {column}. "
            f"If the names are in the next row, pass skip_lines={header.line}"
        )
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise FormatError(f"the header in line {header.line} has the name {repeated[0]!r:.100} twice")
    return names


def quoting_error_message(line: int, state: int) -> str:
    cause = "a quote is never closed" if state == OPEN_QUOTE else "text follows a closing quote"
    return f"line {line} is not valid CSV: {cause}. If quotes are ordinary text, pass quote=''"

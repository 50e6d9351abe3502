"""How a table's text is cut into cells, and which row names them. Both are told from its first lines."""

import functools
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from bale import _core
from bale.errors import NOT_UTF8, CorruptError, FormatError

# The columns of the core's table of rows, and the states of a row.
START, END, LINE, CELLS, STATE = range(5)
GOOD, BLANK, EMPTY, RAGGED, TEXT_AFTER_QUOTE, OPEN_QUOTE, BAD_BYTES = range(7)

HEAD_ROWS = 50
SUFFIX_DELIMITERS = {"csv": ",", "tsv": "\t"}
_NUMBER = re.compile(r"\s*[-+]?[.,]?[0-9][0-9.,]*([eE][-+]?[0-9]+)?\s*")
_YEAR = re.compile(r"\s*(1[89]|20)[0-9]{2}\s*")
_MISSING = frozenset({"", "na", "n/a", "nan", "null", "none", "\\n"})
# Unicode keeps this code point out of text, so as a delimiter it leaves each row in one cell.
_NO_DELIMITER = "\uffff"


@dataclass(frozen=True)
class Dialect:
    """`quote` is empty if quotes are ordinary text. If it `is_prose`, so is a delimiter that a space follows."""

    delimiter: str
    quote: str = '"'
    skips_spaces: bool = False
    is_prose: bool = False

    @property
    def parser(self) -> _core.CsvParser:
        return _parser_of(self)


@functools.lru_cache(64)
def _parser_of(dialect: Dialect) -> _core.CsvParser:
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
    cells: list[str]
    start: int
    end: int
    line: int
    state: int


class Head(NamedTuple):
    """The start of a file's text, which `is_whole` if no more follows."""

    text: bytes
    is_whole: bool
    first_line: int = 1

    def rows(self, dialect: Dialect) -> list[Row]:
        """The first few that hold anything."""
        table = dialect.parser.rows(self.text, self.is_whole, 0)[0]
        filled = table[(table[:, STATE] != BLANK) & (table[:, STATE] != EMPTY)][:HEAD_ROWS].tolist()
        return [
            Row(dialect.parser.cells(self.text[start:end]), start, end, self.first_line + line, state)
            for start, end, line, _, state in filled
        ]


def _usual_width(rows: list[list[str]]) -> tuple[int, int]:
    """How many rows have the commonest number of cells, and that number."""
    return max(((count, width) for width, count in Counter(map(len, rows)).items()), default=(0, 0))


def _is_spaced(rows: list[list[str]]) -> bool:
    return any(cell.startswith(" ") for row in rows for cell in row[1:])


def _number_columns(rows: list[list[str]]) -> Iterator[tuple[str, list[str]]]:
    """The first cell and the numbers of each column that has only numbers and missing values below its first cell."""
    for name, *cells in zip(*rows, strict=False):
        values = [cell for cell in cells if cell.strip().lower() not in _MISSING]
        if values and all(map(_NUMBER.fullmatch, values)):
            yield name, values


def _has_named_numbers(rows: list[list[str]]) -> bool:
    """Whether the first row is evidently a header: one of its cells could not be a value of the numbers below."""
    for name, values in _number_columns(rows):
        if _YEAR.fullmatch(name):
            if not any(map(_YEAR.fullmatch, values)):
                return True
        elif not _NUMBER.fullmatch(name) and name.strip().lower() not in _MISSING:
            return True
    return False


def _merit(rows: list[list[str]], is_expected: bool) -> tuple[int, bool, int] | None:
    """How well a delimiter that makes these rows fits. None if it does not count."""
    split = [row for row in rows if len(row) > 1]
    if not split:
        return None
    count, width = _usual_width(split)
    if len(rows[0]) > 1:
        fits = count > 1 or 2 * count > len(rows)
    elif is_expected:
        fits = not _is_spaced(split) or _has_named_numbers(split)
    else:
        # A first line of one cell is a title, or else the name of a column of sentences.
        titles = rows.index(split[0])
        fits = not _is_spaced(split) and count >= max(2, titles) and 5 * count >= 4 * (len(rows) - titles)
    return (count, is_expected, width) if fits else None


def guess_delimiter(head: Head, expected: str | None, quote: str = '"') -> str | None:
    """`expected` is what the file's name suggests. None for a single column."""

    def rows_under(delimiter: str) -> list[list[str]]:
        return [row.cells for row in head.rows(Dialect(delimiter, quote))]

    rows = rows_under(expected) if expected else []
    if rows and len(rows[0]) > 1 and 2 * sum(len(row) == len(rows[0]) for row in rows) >= len(rows):
        return expected
    merits = {delimiter: _merit(rows_under(delimiter), delimiter == expected) for delimiter in ",\t;|"}
    return max(filter(merits.get, merits), key=lambda delimiter: merits[delimiter] or (), default=None)


def looks_like_table(head: Head) -> bool:
    """Whether text is a table although its name does not say so.

    Lines that merely hold commas or tabs are not enough, since the first would be lost as a header.
    """
    delimiter = guess_delimiter(head, ",")
    rows = [row.cells for row in head.rows(Dialect(delimiter))] if delimiter else []
    split = [row for row in rows if len(row) > 1]
    return len(set(map(len, split))) == 1 and _has_named_numbers(split)


class Layout(NamedTuple):
    dialect: Dialect
    names: list[str]
    # Rows that begin before this offset in the text are titles or the header.
    body_start: int


def layout_of(head: Head, options: CsvOptions, expected: str) -> Layout:
    declared = re.match(rb"sep=([^\r\n])(?=\r|\n|$)", head.text)
    if declared:
        head = head._replace(text=b" " * declared.end() + head.text[declared.end() :])
    quote = '"' if options.quote is None else options.quote
    delimiter = options.delimiter or (declared and declared[1].decode("latin-1"))
    if not delimiter and not (isinstance(options.header, tuple) and len(options.header) == 1):
        delimiter = guess_delimiter(head, expected, quote)
    dialect = Dialect(delimiter or expected, quote)
    rows = head.rows(dialect)
    is_one_column = len(options.header) == 1 if isinstance(options.header, tuple) else rows and len(rows[0].cells) == 1
    split = next((row.cells for row in rows if len(row.cells) > 1), [])
    if not delimiter and is_one_column:
        dialect = replace(dialect, is_prose=True)
    elif any(split[1:]) and all(cell.startswith(" ") for cell in split[1:] if cell):
        dialect = replace(dialect, skips_spaces=True)
    rows, start = head.rows(dialect), declared.end() + 1 if declared else 0
    if isinstance(options.header, tuple):
        return Layout(dialect, list(options.header), start)
    if options.header is False:
        return Layout(dialect, [f"column_{number}" for number in range(len(rows[0].cells) if rows else 1)], start)
    if not rows:
        return Layout(dialect, [], start)
    rows = rows[_title_count(rows, dialect, options) :]
    header = rows[0]
    is_stated = options.header is True or options.skip_lines is not None
    if is_stated and len(header.cells) == 1 and delimiter and not (options.delimiter or declared):
        # The caller has confirmed a header of one name, so what looked like delimiters below it is text.
        return Layout(Dialect(_NO_DELIMITER, quote), _names_in(header), header.end)
    if options.header is None:
        _refuse_record_as_header(rows)
    return Layout(dialect, _names_in(_with_default_names(rows) if options.header else header), header.end)


def _title_count(rows: list[Row], dialect: Dialect, options: CsvOptions) -> int:
    """How many of `rows` stand above the header."""
    width = 1 if dialect.is_prose else _usual_width([row.cells for row in rows])[1]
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
    """Whether `title` is unlikely to be the header of one column, or of two with one name missing."""
    is_set_apart = table[0].line > last_title.line + 1
    is_padded = len(title.cells) > 2
    is_phrase = len(title.cells[0].split()) > 2
    return is_set_apart or is_padded or is_phrase or _has_named_numbers([row.cells for row in table])


def _refuse_record_as_header(rows: list[Row]) -> None:
    table = [row.cells for row in rows]
    names = [cell for cell in table[0] if cell.strip()]
    if names and all(map(_NUMBER.fullmatch, names)):
        cause = "holds only numbers"
    elif any(_NUMBER.fullmatch(name) for name, _ in _number_columns(table)) and not _has_named_numbers(table):
        cause = "has numbers where the rows below it do"
    else:
        return
    raise FormatError(
        f"line {rows[0].line} {cause}, so it may be a record and not the header. "
        "Pass header=True if it names the columns, or header=False if it is a record"
    )


def _with_default_names(rows: list[Row]) -> Row:
    """The first row, with a name for each later column that holds values and has none."""
    filled = {column for row in rows[1:] for column, cell in enumerate(row.cells) if column and cell.strip()}
    names = [
        f"column_{column}" if column in filled and not name.strip() else name
        for column, name in enumerate(rows[0].cells)
    ]
    return rows[0]._replace(cells=names)


class QuotingError(CorruptError):
    """The header has a stray quote."""


def _names_in(header: Row) -> list[str]:
    if header.state == BAD_BYTES:
        raise FormatError(f"line {header.line} {NOT_UTF8}")
    if header.state in (TEXT_AFTER_QUOTE, OPEN_QUOTE):
        raise QuotingError(fault_in(header.line, header.state))
    names = [cell.strip() for cell in header.cells]
    while names[1:] and not names[-1]:
        names.pop()
    # pandas leaves only the first name empty. A gap elsewhere is the mark of a header of two rows.
    if "" in names[1:]:
        column = names.index("", 1) + 1
        raise FormatError(
            f"the header in line {header.line} has no name for column {column}. "
            f"If the names are in the next row, pass skip_lines={header.line}"
        )
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise FormatError(f"the header in line {header.line} has the name {repeated[0]!r:.100} twice")
    return names


def fault_in(line: int, state: int) -> str:
    cause = "a quote is never closed" if state == OPEN_QUOTE else "text follows a closing quote"
    return f"line {line} is not valid CSV: {cause}. If quotes are ordinary text, pass quote=''"

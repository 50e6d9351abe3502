"""CSV and TSV. A column's type comes from all of its cells, so the text is read twice."""

import csv
import re
from collections import Counter
from collections.abc import Callable, Iterator
from itertools import chain, islice, zip_longest
from typing import Any

from bale.errors import CorruptError, FormatError, LimitError, SchemaError
from bale.shards.text import text_codec, utf8_window
from bale.storage.source import Source

_INTEGER = r"(?:0|-?[1-9][0-9]*)"
# With a point or a signed exponent: 12e3 is as likely to be an id. A longer integer would be rounded.
_REAL = (
    r"-?(?:0|[1-9][0-9]{0,14})"
    r"|-?(?:(?:0|[1-9][0-9]*)?\.[0-9]+|(?:0|[1-9][0-9]*)\.)(?:[eE][-+]?[0-9]+)?|-?[1-9][eE][-+][0-9]+"
)
_TYPES: dict[str, tuple[Callable[[str], Any], Callable[[str], Any]]] = {
    "int": (re.compile(_INTEGER).fullmatch, int),
    "float": (re.compile(f"{_REAL}|-?inf|nan|NaN").fullmatch, float),
    "decimal comma": (re.compile(_REAL.replace(r"\.", ",")).fullmatch, lambda cell: float(cell.replace(",", "."))),
    "bool": (
        re.compile("[Tt]rue|[Ff]alse|TRUE|FALSE").fullmatch,
        lambda cell: {"true": True, "false": False, "1": True, "0": False}[cell.lower()],
    ),
}


def _lines(source: Source, max_size: int) -> Iterator[str]:
    window, number, rest = utf8_window(source, text_codec(source)), 0, b""
    while (has_more := window.fill(len(rest) + 1) or len(window) > 0) or rest:
        lines = (rest + window.take(len(window))).splitlines(keepends=True)
        rest = lines.pop() if has_more else b""
        if len(rest) > max_size:
            raise LimitError(
                f"line {number + len(lines) + 1} is longer than max_record_size={max_size}", path=source.name
            )
        for line in lines:
            number += 1
            if window.breakage and line is lines[-1]:
                break
            try:
                yield line.rstrip(b"\r\n").decode() + "\n"
            except UnicodeError:
                raise FormatError(f"line {number} is not UTF-8. Save the file as UTF-8", path=source.name) from None
    if window.breakage:
        raise CorruptError(f"{window.breakage} (line {number})", path=source.name)


def guess_delimiter(lines: list[str]) -> str | None:
    """The one under which most lines have the same number of cells, if that is more than one."""

    def merit(delimiter: str) -> tuple[int, int]:
        try:
            widths = Counter(len(row) for row in csv.reader(lines, delimiter=delimiter) if len(row) > 1)
        except csv.Error:
            return 0, 0
        return max(((count, width) for width, count in widths.items()), default=(0, 0))

    best = max(",\t;|", key=merit)
    rows = sum(1 for row in csv.reader(lines, delimiter=best) if row) if merit(best)[0] else 1
    return best if 2 * merit(best)[0] > rows or merit(best)[0] > 1 else None


class Table:
    """One file's header and rows."""

    def __init__(self, source: Source, delimiter: str | None, max_size: int) -> None:
        self.source, self.delimiter, self._max_size = source, delimiter, max_size

    def rows(self) -> Iterator[tuple[int, dict[str, str]]]:
        """Each row's line number and cells. Blank lines, and titles above the header, are passed over."""
        csv.field_size_limit(2**31 - 1)
        lines = _lines(self.source, self._max_size)
        head = list(islice(lines, 50))
        declared = re.fullmatch(r"sep=(.)\n", head[0]) if head else None
        head[:1] = ["\n"] if declared else head[:1]
        self.delimiter = self.delimiter or (declared[1] if declared else guess_delimiter(head) or ",")
        separated = next((line for line in head if self.delimiter in line), "")
        is_spaced = bool(separated) and all(
            cell.startswith(" ") for cell in separated.rstrip().split(self.delimiter)[1:] if cell
        )
        reader, names = (
            csv.reader(chain(head, lines), delimiter=self.delimiter, strict=True, skipinitialspace=is_spaced),
            None,
        )
        try:
            widths = Counter(len(row) for row in csv.reader(head, delimiter=self.delimiter) if any(row))
            width = max(widths, key=lambda width: (widths[width], width), default=1)
            for row in reader:
                is_blank = not any(cell.strip() for cell in row)
                if (is_blank and (len(row) < 2 or names is None)) or (
                    names is None and width > 1 and _is_title(row, width)
                ):
                    continue
                if names is None:
                    names = self._names(row, reader.line_num)
                elif len(row) < len(names) - names.count(None) or any(
                    cell for cell, name in zip_longest(row, names) if name is None
                ):
                    wanted = len(names) - names.count(None)
                    cause = f"line {reader.line_num} has {len(row)} cells, but the header has {wanted}"
                    raise CorruptError(cause, path=self.source.name)
                elif not is_blank:
                    yield (
                        reader.line_num,
                        {name: cell for name, cell in zip(names, row, strict=False) if name is not None},
                    )
        except csv.Error as error:
            raise CorruptError(f"line {reader.line_num} is not valid CSV: {error}", path=self.source.name) from None

    def _names(self, header: list[str], line: int) -> list[str | None]:
        names = [cell.strip() for cell in header]
        while names and not names[-1]:
            names.pop()
        # pandas leaves only the first name empty. A gap elsewhere is the mark of a header of two rows.
        if "" in names[1:]:
            cause = f"the header in line {line} has no name for column {names.index('', 1) + 1}. Keep one row of names"
            raise FormatError(cause, path=self.source.name)
        if repeated := [name for name, count in Counter(names).items() if count > 1]:
            raise FormatError(f"the header in line {line} has the name {repeated[0]!r} twice", path=self.source.name)
        return [*names, *[None] * (len(header) - len(names))]


def _is_title(row: list[str], width: int) -> bool:
    return not any(cell.strip() for cell in row[1:]) or (len(row) < width and row[0].startswith("#"))


def column_types(tables: list[Table]) -> dict[str, str]:
    """The type of each column that is not text."""
    possible: dict[str, list[str]] = {}
    # For a column such as 1,234 that could hold thousands or decimals, its first line. None once it is clear.
    doubts: dict[str, tuple[str, int] | None] = {}
    for table in tables:
        for line, row in table.rows():
            for name, cell in row.items():
                if (cell := cell.strip()) and possible.get(name) != []:
                    kinds = possible.get(name) or [
                        kind for kind in _TYPES if kind != "decimal comma" or table.delimiter == ";"
                    ]
                    possible[name] = [kind for kind in kinds if _TYPES[kind][0](cell)]
                    if "," in cell:
                        is_unclear = re.fullmatch(r"-?[1-9][0-9]{0,2},[0-9]{3}", cell) is not None
                        doubts[name] = doubts.get(name, (table.source.name, line)) if is_unclear else None
    for name, doubt in doubts.items():
        possible[name] = [] if doubt else possible[name]
    return {name: kinds[0] for name, kinds in possible.items() if kinds}


def typed_rows(table: Table, types: dict[str, str]) -> Iterator[dict[str, Any]]:
    """An empty cell is None, except in a column of text."""
    for line, cells in table.rows():
        row: dict[str, Any] = cells
        for name in types.keys() & row.keys():
            try:
                row[name] = _TYPES[types[name]][1](cell) if (cell := row[name].strip()) else None
            except (ValueError, KeyError):
                raise SchemaError(
                    f"{row[name]!r:.40} in line {line} is not a valid {types[name]}", path=table.source.name, field=name
                ) from None
        yield row

"""CSV and TSV files with a header line. They are read, not written."""

import csv
from collections.abc import Iterator

from bale import _core
from bale.errors import BaleError
from bale.runtime.locks import cached_property
from bale.schema.field import fields_of
from bale.shards.format import Format
from bale.shards.json_values import write_line
from bale.shards.lines import LineDecoder, LinesShard
from bale.shards.probe import Probe
from bale.shards.reading import Contents, ReadOptions
from bale.shards.tables import Table, column_types, guess_delimiter, typed_rows
from bale.storage.source import Source
from bale.storage.window import PieceStream, Window


class _Columns:
    """The types that all of a dataset's files share."""

    def __init__(self, tables: list[Table], options: ReadOptions) -> None:
        self._tables, self._schema = tables, options.schema or {}

    @cached_property
    def types(self) -> dict[str, str]:
        types = column_types(self._tables)
        for name, field in fields_of(self._schema):
            if not field._holds_numbers:
                types.pop(name, None)
            elif name not in types:
                types[name] = next((kind for kind in ("bool", "int") if kind in field._type_name), "float")
        return types


class _Shard(LinesShard):
    def __init__(self, table: Table, options: ReadOptions, columns: _Columns) -> None:
        super().__init__(table.source, options, LineDecoder())
        self._table, self._columns = table, columns
        self.stream_codec = "csv"

    @property
    def _cache_key(self) -> str:
        return f"csv-{_core.crc32c(repr([self._table.delimiter, self._columns.types]).encode())}"

    def _window(self) -> Window:
        return Window(PieceStream(self._pieces()))

    def _pieces(self) -> Iterator[bytes]:
        piece = bytearray()
        try:
            for row in typed_rows(self._table, self._columns.types):
                piece += write_line(row)
                if len(piece) > 1 << 18:
                    yield bytes(piece)
                    piece.clear()
        except BaleError:
            yield bytes(piece)
            raise
        yield bytes(piece)


class Csv(Format):
    name = "csv"
    suffixes = ("csv", "tsv")
    read_options = ("delimiter",)
    is_text = True

    def sniff(self, probe: Probe) -> bool:
        lines = (probe.text or "").splitlines(keepends=True)[:50]
        delimiter = guess_delimiter(lines) if len(lines) > 1 and lines[0].lstrip()[:1] not in ("{", "[", "<") else None
        widths = (
            [
                len(row)
                for row in csv.reader(lines[:-1] if len(lines) > 2 else lines, delimiter=delimiter)
                if len(row) > 1
            ]
            if delimiter
            else []
        )
        return len(widths) > 1 and len(set(widths)) == 1

    def open(self, sources: list[Source], options: ReadOptions) -> Contents:
        if options.raw:
            raise ValueError("the rows of a CSV file have no raw form")
        tables = [
            Table(options.scratch.seekable(source), options.extra.get("delimiter"), options.max_record_size)
            for source in sources
        ]
        columns = _Columns(tables, options)
        return Contents([_Shard(table, options, columns) for table in tables])


FORMAT = Csv()

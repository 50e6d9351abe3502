"""A table with a column of paths, in JSON Lines, CSV or Parquet."""

import posixpath
from dataclasses import replace
from typing import Any, cast

from bale.errors import CorruptError, FormatError
from bale.formats.base.payloads import PayloadBlock
from bale.formats.base.probe import Probe
from bale.formats.base.shard import ReadOptions, Shard
from bale.formats.media_folder.rows import RowLoader, is_path_column
from bale.formats.media_folder.shard import shards_of
from bale.formats.text.csv.shard import csv_shards
from bale.formats.text.lines import LinesShard
from bale.io.confinement import Confinement
from bale.io.file import File
from bale.io.file_objects import FileObject
from bale.io.paths import Path
from bale.io.split_names import standard_split_name
from bale.message.json_text import JsonDecoder, read_line, write_line
from bale.schema.field import Field

_PATH_COLUMNS = ("file_name", "image_path", "path", "filename", "filepath", "file", "image")


class Manifest:
    """Its `rows` are lines of JSON."""

    def __init__(self, source: File, root: Path | Confinement, options: ReadOptions) -> None:
        self._name, self._root, self._options = source.name, root, options
        source, plain = options.scratch.seekable(source), replace(options, fields=None, schema=None)
        self._column: str | None = options.extra.get("path_column")
        if source.peek(4) == b"PAR1":
            self.rows = _parquet_rows(source)
        elif (Probe(source).text or "").lstrip().startswith("{") or source.name.endswith(".jsonl"):
            blocks = LinesShard(source, plain, JsonDecoder()).scan()
            self.rows = [line for block in blocks for line in cast(PayloadBlock, block).payloads()]
        else:
            self.rows = self._csv_rows(source, plain)
            return
        first = read_line(self.rows[0]) if self.rows else {}
        names = [name for name, value in first.items() if isinstance(value, str)] if isinstance(first, dict) else []
        usual = _PATH_COLUMNS[:1] if isinstance(root, Confinement) else _PATH_COLUMNS
        self._column = self._column or _first_among(usual, names) or "file_name"

    def _csv_rows(self, source: File, options: ReadOptions) -> list[bytes]:
        names = csv_shards([source], options)[0].layout.names
        self._column = self._column or _first_among(_PATH_COLUMNS, names)
        if names and self._column not in names and not any(map(is_path_column, names)):
            cause = f"no column of paths is among {', '.join(names)}. Name it with path_column="
            raise FormatError(cause, path=source.name)
        texts = [name for name in names if name in (self._column, "label_text") or is_path_column(name)]
        [shard] = csv_shards([source], replace(options, schema=dict.fromkeys(texts, Field(str))))
        return [write_line(row) for block in shard.scan() for row in block.records()]

    def path_and_split(self, line: bytes) -> tuple[str, str | None]:
        """The path in a row, and the value of its `split` column."""
        try:
            row = read_line(line)
        except CorruptError:  # Reading the record reports it.
            return "", None
        if not isinstance(row, dict):
            return "", None
        path = row.get(self._column)
        split = next((value for name, value in row.items() if name.lower() == "split"), None)
        return (
            posixpath.normpath(path.replace("\\", "/")) if isinstance(path, str) else "",
            None if split is None else standard_split_name(str(split).strip()),
        )

    def shards(self, rows: list[bytes]) -> list[Shard]:
        return shards_of(self._name, rows, RowLoader(self._root, self._options, self._column), self._options)


def _first_among(usual: tuple[str, ...], names: list[str]) -> str | None:
    exact = (name for name in usual if name in names)
    return next(exact, None) or next((name for one in usual for name in names if name.lower() == one), None)


def _parquet_rows(source: File) -> list[bytes]:
    import pyarrow.parquet as pq  # Slow to import.

    from bale.columns.arrow.bale_metadata import read_bale_metadata
    from bale.columns.arrow.reader import ArrowReader
    from bale.formats.table.blocks import FAULTS

    rows: list[Any] = []
    try:
        file = pq.ParquetFile(FileObject(source), pre_buffer=False, page_checksum_verification=True)
        layout = read_bale_metadata(file.schema_arrow, file.metadata.metadata or {}).layout
        for batch in file.iter_batches(use_threads=False):
            arrays = dict(zip(batch.schema.names, batch.columns, strict=True))
            rows += (
                write_line(row, is_exact=True) for row in ArrowReader().records(len(batch), arrays, layout).to_list()
            )
    except FAULTS as error:
        raise CorruptError(f"the Parquet file is cut off or damaged: {error!s:.200}", path=source.name) from None
    return rows

"""Reads a table that lists media files, whether it is JSON Lines, CSV or Parquet."""

import posixpath
from collections.abc import Sequence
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
from bale.io.shard_names import is_media
from bale.io.split_names import standard_split_name
from bale.message.json_text import JsonDecoder, read_line, write_line
from bale.schema.field import Field

_PATH_COLUMNS = (
    "file_name",
    "image_path",
    "path",
    "filename",
    "filepath",
    "file",
    "image",
    "file_path",
    "audio_filepath",
    "audio_path",
    "audio",
    "video_path",
    "video",
)
# These CSV columns are text even if all their values look like numbers.
_TEXT_COLUMNS = ("label_text", "sentence")


class MediaManifest:
    """A table with a column of paths, which are relative to `prefix` in `root`. Its `rows` are lines of JSON."""

    def __init__(self, file: File, root: Path | Confinement, options: ReadOptions, prefix: str = "") -> None:
        self._name, self._root, self._options, self._prefix = file.name, root, options, prefix
        self._column: str | None = options.extra.get("path_column")
        file = options.scratch.seekable(file)
        table_options = replace(options, fields=None, schema=None)
        if file.peek(4) == b"PAR1":
            self.rows = _parquet_rows(file)
        elif (Probe(file).text or "").lstrip().startswith("{") or file.name.endswith(".jsonl"):
            blocks = LinesShard(file, table_options, JsonDecoder()).scan()
            self.rows = [line for block in blocks for line in cast(PayloadBlock, block).payloads()]
        else:
            self.rows = self._csv_rows(file, table_options)
            return
        self._column = self._column or self._column_in_first_row() or "file_name"

    def _column_in_first_row(self) -> str | None:
        row = read_line(self.rows[0]) if self.rows else {}
        if not isinstance(row, dict):
            raise FormatError("the rows of a manifest must be JSON objects, one on each line", path=self._name)
        texts = [name for name, value in row.items() if isinstance(value, str)]
        column = _find_column(texts)
        if column is None or not isinstance(self._root, Confinement) or column.strip().lower() == "file_name":
            return column
        # In what `bale extract` writes, a column such as `path` is ordinary text.
        path = _normalize(row[column])
        if any(map(is_path_column, row)) or b'"$file"' in self.rows[0] or not is_media(path):
            return None
        try:
            return column if (self._root / path).exists() else None
        except FormatError:
            return None

    def _csv_rows(self, file: File, options: ReadOptions) -> list[bytes]:
        names = csv_shards([file], options)[0].layout.names
        self._column = self._column or _find_column(names)
        if names and self._column not in names and not any(map(is_path_column, names)):
            cause = f"none of the columns {', '.join(names)} is known to hold paths. Name one with path_column="
            raise FormatError(cause, path=file.name)
        texts = [name for name in names if name in (self._column, *_TEXT_COLUMNS) or is_path_column(name)]
        [shard] = csv_shards([file], replace(options, schema=dict.fromkeys(texts, Field(str))))
        return [write_line(row) for block in shard.scan() for row in block.records()]

    def path_and_split(self, line: bytes) -> tuple[str, str | None]:
        """Return the path in a row, and the value of its `split` column."""
        try:
            row = read_line(line)
        except CorruptError:  # Reading the record reports it.
            return "", None
        if not isinstance(row, dict):
            return "", None
        path = row.get(self._column)
        split = next((value for name, value in row.items() if name.strip().lower() == "split"), None)
        return (
            _normalize(path) if isinstance(path, str) else "",
            None if split is None else standard_split_name(str(split).strip()),
        )

    def shards(self, rows: list[bytes]) -> list[Shard]:
        loader = RowLoader(self._root, self._options, self._column, self._prefix)
        return shards_of(self._name, rows, loader, self._options)


def _normalize(path: str) -> str:
    return posixpath.normpath(path.replace("\\", "/"))


def _find_column(names: Sequence[str]) -> str | None:
    """Return the name that most likely is the column of paths. An exact spelling wins over another case or padding."""
    spellings = {name.strip().lower(): name for name in names}
    exact = (column for column in _PATH_COLUMNS if column in names)
    similar = (spellings[column] for column in _PATH_COLUMNS if column in spellings)
    return spellings.get("file_name") or next(exact, None) or next(similar, None)


def _parquet_rows(file: File) -> list[bytes]:
    import pyarrow.parquet as pq  # Slow to import.

    from bale.columns.arrow.bale_metadata import read_bale_metadata
    from bale.columns.arrow.reader import ArrowReader
    from bale.formats.table.blocks import FAULTS

    rows: list[Any] = []
    try:
        table = pq.ParquetFile(FileObject(file), pre_buffer=False, page_checksum_verification=True)
        layout = read_bale_metadata(table.schema_arrow, table.metadata.metadata or {}).layout
        for batch in table.iter_batches(use_threads=False):
            arrays = dict(zip(batch.schema.names, batch.columns, strict=True))
            rows += (
                write_line(row, is_exact=True) for row in ArrowReader().records(len(batch), arrays, layout).to_list()
            )
    except FAULTS as error:
        raise CorruptError(f"the Parquet file is cut off or damaged: {error!s:.200}", path=file.name) from None
    return rows

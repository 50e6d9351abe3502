"""Reading one Parquet file.

pyarrow's own threads never get the file: one that still holds a Python object when Python exits ends the process.
"""

import contextlib
import math
from collections.abc import Iterator, Mapping
from typing import Any

import pyarrow.parquet as pq

from bale.columns.arrow.array_encodings import recode_array
from bale.formats.table.parquet.arrow_schema import metadata_with_json_shapes, times_in_seconds
from bale.formats.table.parquet.footer import column_chunks
from bale.formats.table.shard import TableShard
from bale.io.file import File
from bale.io.file_objects import FileObject
from bale.io.prefetch import Ranges
from bale.runtime.locks import cached_property

# The columns of a larger row group are read a part at a time.
_LARGEST_WHOLE_READ = 64 << 20


class ParquetShard(TableShard):
    file_kind = "Parquet"
    _footer: Any = None
    # The types of the columns that pyarrow does not read as they were written.
    _retyped: Mapping[str, Any] = {}

    @property
    def compression(self) -> str | None:
        with self.reporting():
            return next((chunk.codec for chunk in column_chunks(self.file)), None) if self.heading.schema else None
        return None

    def _file(self, source: File, buffer_size: int = 0) -> Any:
        file = FileObject(source)
        return pq.ParquetFile(
            file, metadata=self._footer, buffer_size=buffer_size, pre_buffer=False, page_checksum_verification=True
        )

    def read_outline(self) -> tuple[Any, Mapping[bytes, bytes], list[int]]:
        try:
            file = self._file(self.file)
        except ValueError:
            if (footer := metadata_with_json_shapes(self.file)) is None:
                raise
            self._footer = footer
            file = self._file(self.file)
        footer = self._footer = file.metadata
        counts = [footer.row_group(group).num_rows for group in range(footer.num_row_groups)]
        # Some early writers left the total at 0.
        if min(counts, default=0) < 0 or footer.num_rows not in (0, sum(counts)):
            raise ValueError("its counts of rows disagree")
        schema, metadata = file.schema_arrow, footer.metadata or {}
        self._retyped = times_in_seconds(schema, metadata)
        for name, arrow_type in self._retyped.items():
            schema = schema.set(schema.get_field_index(name), schema.field(name).with_type(arrow_type))
        return schema, metadata, counts

    def stored_size(self, group: int) -> int:
        return int(self._footer.row_group(group).total_byte_size)

    @cached_property
    def _ranges(self) -> dict[int, Ranges]:
        """A footer that makes no sense gives none, and pyarrow reports it."""
        ranges: dict[int, Ranges] = {}
        names = None if self.wanted_names is None else set(self.wanted_names)
        with contextlib.suppress(ValueError, LookupError, TypeError, AttributeError):
            for chunk in column_chunks(self.file):
                if (names is None or chunk.root in names) and 0 <= chunk.start < chunk.end <= self.file.size:
                    ranges.setdefault(chunk.group, []).append((chunk.start, chunk.end))
        return ranges

    def ranges_of_group(self, group: int) -> Ranges:
        return self._ranges.get(group, [])

    def read_group(self, source: File, group: int, names: list[str] | None, most_rows: int) -> Iterator[Any]:
        is_large = self.stored_size(group) > _LARGEST_WHOLE_READ
        room = self.options.read_ahead // 4 if source.is_remote else _LARGEST_WHOLE_READ // 4
        file = self._file(source, max(64 << 10, room // self._footer.num_columns) if is_large else 0)
        # pyarrow takes a name with a dot for a path too.
        for batch in file.iter_batches(most_rows, [group], names, use_threads=False):
            batch = batch if names is None else batch.select(names)
            for name, arrow_type in self._retyped.items():
                if (position := batch.schema.get_field_index(name)) >= 0:
                    field = batch.schema.field(position).with_type(arrow_type)
                    batch = batch.set_column(position, field, recode_array(batch.column(position), arrow_type))
            yield batch

    def null_counts(self) -> dict[str, float]:
        counts: dict[str, float] = {}
        with self.reporting():
            for path, _, count, *_ in column_chunks(self.file) if self.heading.schema else ():
                counts[path] = counts.get(path, 0) + (math.inf if count is None else count)
        return counts

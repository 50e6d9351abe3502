"""Reading one Parquet file.

pyarrow decodes a fixed number of rows at a time, so that number is chosen beforehand, from the sizes in the footer. If
those cannot rule out that a few rows expand hugely, a probe first finds the longest values.

pyarrow's own threads never get the file, because one that still holds a Python object when Python exits aborts the
process.
"""

import contextlib
import math
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from bale.aliases import Array, Int64s
from bale.columns.arrow.array_encodings import recode_array
from bale.columns.arrow.extensions import storage_type
from bale.columns.arrow.sizes import row_sizes
from bale.formats.base.shard import ReadOptions
from bale.formats.table.parquet import footer
from bale.formats.table.parquet.arrow_schema import metadata_with_json_shapes, times_in_seconds
from bale.formats.table.parquet.chunk_reader import ChunkReader
from bale.formats.table.pieces import check_row_size, rows_per_piece
from bale.formats.table.shard import TableShard
from bale.io.file import File
from bale.io.prefetch import Ranges
from bale.runtime.locks import cached_property

# The column chunks of a larger row group are read through a buffer, a part at a time.
_MAX_UNBUFFERED_SIZE = 64 << 20
_MIN_BUFFER_SIZE = 64 << 10
# The chunks of a local row group up to this stored size are read in one call.
_MAX_PRELOAD_SIZE = 16 << 20
# The most that one batch may take if every row happens to have the longest values.
_MAX_BATCH_SIZE = 32 << 20
_PROBE_ROWS = 4


class ParquetShard(TableShard):
    file_kind = "Parquet"
    # pyarrow's `FileMetaData`.
    _file_metadata: Any = None
    # The result of `read_column_chunks`, and for each leaf the names from the root column down to it.
    _chunks: Array
    _leaf_paths: list[list[str]]
    # The original types of the columns that pyarrow reads as another type.
    _written_types: Mapping[str, Any] = {}

    def __init__(self, file: File, options: ReadOptions) -> None:
        super().__init__(file, options)
        # Opening a reader takes time for every column of the file, so readers are reused from group to group.
        self._idle_readers: list[tuple[ChunkReader, Any]] = []

    @property
    def compression(self) -> str | None:
        if not self.table_schema.names or not self._chunks.size:
            return None
        return footer.CODECS.get(int(self._chunks["codec"][0, 0]))

    def _open_reader(self, file: ChunkReader, buffer_size: int = 0, read_dictionary: list[int] | None = None) -> Any:
        # `pq.ParquetFile` would index the names of all columns each time, which is slow for wide tables.
        reader = pq.ParquetReader()
        reader.open(
            file,
            metadata=self._file_metadata,
            buffer_size=buffer_size,
            read_dictionary=read_dictionary,
            pre_buffer=False,
            page_checksum_verification=True,
            arrow_extensions_enabled=True,
        )
        return reader

    def read_metadata(self) -> tuple[Any, Mapping[bytes, bytes], list[int]]:
        try:
            reader = self._open_reader(ChunkReader(self.file))
        except ValueError:
            self._file_metadata = metadata_with_json_shapes(self.file)
            if self._file_metadata is None:
                raise
            reader = self._open_reader(ChunkReader(self.file))
        metadata = self._file_metadata = reader.metadata
        row_counts = [metadata.row_group(group).num_rows for group in range(metadata.num_row_groups)]
        # Some early writers left the total at 0.
        if min(row_counts, default=0) < 0 or metadata.num_rows not in (0, sum(row_counts)):
            raise ValueError("its total number of rows differs from the sum over its row groups")
        self._chunks = footer.read_column_chunks(self.file, len(row_counts), metadata.num_columns)
        self._leaf_paths = reader.column_paths
        schema, key_values = reader.schema_arrow, metadata.metadata or {}
        self._written_types = times_in_seconds(schema, key_values)
        for name, arrow_type in self._written_types.items():
            schema = schema.set(schema.get_field_index(name), schema.field(name).with_type(arrow_type))
        return schema, key_values, row_counts

    def _leaves_of(self, names: list[str] | None) -> Int64s:
        """Return the indices of the leaves of the columns `names`, or of all columns."""
        if names is None:
            return np.arange(len(self._leaf_paths))
        return self._wanted_leaves if names is self.wanted_names else self._find_leaves(names)

    @cached_property
    def _wanted_leaves(self) -> Int64s:
        return self._find_leaves(self.wanted_names or self.table_schema.names)

    def _find_leaves(self, names: list[str]) -> Int64s:
        roots = set(names)
        return np.flatnonzero([path[0] in roots for path in self._leaf_paths])

    @cached_property
    def _chunk_sizes(self) -> Array:
        """The estimated decoded size of each chunk, by group and leaf."""
        chunks = self._chunks
        value_sizes = footer.VALUE_SIZES.take(chunks["physical_type"], mode="clip").astype(float)
        for leaf in np.flatnonzero(chunks["physical_type"][0] == footer.FIXED_LEN_BYTE_ARRAY).tolist():
            value_sizes[:, leaf] = self._file_metadata.schema.column(leaf).length
        # If the footer does not record the size of decoded strings, that of their pages is the best guess.
        string_sizes = np.where(chunks["byte_array_size"] < 0, chunks["uncompressed_size"], chunks["byte_array_size"])
        string_sizes[chunks["physical_type"] != footer.BYTE_ARRAY] = 0
        return chunks["value_count"].clip(0) * value_sizes + string_sizes.clip(0)  # type: ignore[no-any-return]

    def estimated_size(self, group: int, names: list[str] | None) -> float:
        return float(self._chunk_sizes[group, self._leaves_of(names)].sum())

    @cached_property
    def _needs_probe(self) -> Array:
        """For each group and leaf, whether the footer leaves open that one batch of strings expands hugely."""
        chunks = self._chunks
        shares_bytes = chunks["encodings"] & (footer.DICTIONARY_ENCODINGS | footer.PREFIX_ENCODING) != 0
        stored = chunks["uncompressed_size"].astype(float)
        # Older writers do not record the decoded size. Then all that is known is that no value exceeds its chunk.
        largest = np.where(chunks["byte_array_size"] < 0, stored * chunks["value_count"], chunks["byte_array_size"])
        may_expand = largest > np.maximum(_MAX_BATCH_SIZE, 2 * stored)
        return (chunks["physical_type"] == footer.BYTE_ARRAY) & shares_bytes & may_expand  # type: ignore[no-any-return]

    def may_exceed_estimate(self, group: int) -> bool:
        is_unknown = self._needs_probe[group] & (self._chunks[group]["byte_array_size"] < 0)
        return bool(is_unknown[self._wanted_leaves].any())

    def _extents(self, group: int, leaves: Int64s) -> Int64s:
        """Return the (start, end) of each chunk that lies inside the file. pyarrow reports the others as damage."""
        starts, sizes = self._chunks["start"][group, leaves], self._chunks["compressed_size"][group, leaves]
        extents = np.stack([starts, starts + sizes], 1)
        return extents[(starts >= 0) & (sizes > 0) & (sizes <= self.file.size - starts)]  # type: ignore[no-any-return]

    def ranges_of_group(self, group: int) -> Ranges:
        return [(start, end) for start, end in self._extents(group, self._wanted_leaves).tolist()]

    @contextlib.contextmanager
    def _reader_for(self, file: File, group: int, leaves: Int64s) -> Iterator[Any]:
        """Provide a reader that suits the size of the chunks, and that no other thread is using."""
        if self._chunks["uncompressed_size"][group, leaves].sum() > _MAX_UNBUFFERED_SIZE:
            total = self.options.read_ahead // 4 if file.is_remote else _MAX_UNBUFFERED_SIZE // 4
            yield self._open_reader(ChunkReader(file), max(_MIN_BUFFER_SIZE, total // len(leaves)))
            return
        if file is not self.file or file.is_remote:
            yield self._open_reader(ChunkReader(file))
            return
        try:
            chunk_reader, reader = self._idle_readers.pop()
        except IndexError:
            chunk_reader = ChunkReader(file)
            reader = self._open_reader(chunk_reader)
        extents = self._extents(group, leaves)
        if len(extents) > 1 and np.diff(extents).sum() <= _MAX_PRELOAD_SIZE:
            chunk_reader.preload(extents)
        yield reader
        chunk_reader.unload()
        if group == self._groups[-1]:
            self._idle_readers.clear()
        else:
            self._idle_readers.append((chunk_reader, reader))

    def read_group(self, file: File, group: int, names: list[str] | None) -> Iterator[Any]:
        leaves, batch_size = self._leaves_of(names), self._batch_size(file, group, names)
        remaining, batch = self.row_count(group), None
        with self._reader_for(file, group, leaves) as reader:
            for batch in reader.iter_batches(batch_size, [group], None if names is None else leaves.tolist(), False):
                remaining -= len(batch)
                if remaining > 0:
                    yield self._with_written_types(batch)
        # The last batch comes after the reader is released, because the caller may never ask for another.
        if batch is not None and remaining <= 0:
            yield self._with_written_types(batch)

    def _with_written_types(self, batch: Any) -> Any:
        for name, arrow_type in self._written_types.items():
            position = batch.schema.get_field_index(name)
            if position >= 0:
                field = batch.schema.field(position).with_type(arrow_type)
                batch = batch.set_column(position, field, recode_array(batch.column(position), arrow_type))
        return batch

    def _batch_size(self, file: File, group: int, names: list[str] | None) -> int:
        """Return how many rows pyarrow should decode at a time. Raises `LimitError` if the average row is too large."""
        row_count, size = max(self.row_count(group), 1), self.estimated_size(group, names)
        check_row_size(size / row_count, self.options.max_record_size)
        batch_size = rows_per_piece(row_count, size)
        leaves = self._leaves_of(names)
        risky_leaves = leaves[self._needs_probe[group, leaves]].tolist()
        if not risky_leaves:
            return batch_size
        has_prefixes = self._chunks["encodings"][group] & footer.PREFIX_ENCODING
        dictionary_leaves = [leaf for leaf in risky_leaves if not has_prefixes[leaf]]
        reader = self._open_reader(ChunkReader(file), _MIN_BUFFER_SIZE, dictionary_leaves)
        largest_row = 0.0
        for leaf in risky_leaves:
            values_per_row = max(1.0, self._chunks["value_count"][group, leaf] / row_count)
            largest_row += values_per_row * self._probe_longest_value(reader, group, leaf)
        safe_rows = max(1, int(_MAX_BATCH_SIZE / max(largest_row, 1)))
        return min(batch_size, 1 << (safe_rows.bit_length() - 1))

    def _probe_longest_value(self, reader: Any, group: int, leaf: int) -> float:
        """Return the size of the longest string in a chunk's dictionary, or else in its first rows."""
        try:
            batch = next(reader.iter_batches(_PROBE_ROWS, [group], [leaf], False), None)
        except pa.ArrowException:
            # pyarrow cannot read every nested leaf alone. If the bytes are bad, the real read reports that.
            return float(self._chunks["uncompressed_size"][group, leaf])
        return 0 if batch is None else _longest_string(batch.column(0))

    def null_counts(self) -> dict[str, float]:
        if not self._groups:
            return {}
        counts = self._chunks["null_count"]
        totals = np.where(counts < 0, math.inf, counts).sum(axis=0).tolist()
        by_path: dict[str, float] = {}
        for path, total in zip(map(".".join, self._leaf_paths), totals, strict=True):
            by_path[path] = by_path.get(path, 0) + total
        return by_path


def _longest_string(array: Any) -> float:
    """Return the size of the longest string in a possibly nested array that has one leaf, or in its dictionary."""
    while storage_type(array.type).num_fields:
        array = array.storage if isinstance(array, pa.ExtensionArray) else array
        array = array.field(0) if isinstance(array, pa.StructArray) else array.values
    values = array.dictionary if isinstance(array, pa.DictionaryArray) else array
    return float(row_sizes(values, np.arange(len(values))).max(initial=0))

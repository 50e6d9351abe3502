"""The reading code that Parquet and Arrow files share.

Both are sequences of row groups. A group can be decoded only from its start, and comes out in pieces (see `pieces.py`).
"""

import contextlib
from abc import abstractmethod
from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import chain
from typing import Any, ClassVar, NamedTuple

import numpy as np
import pyarrow as pa

from bale.aliases import Int64s
from bale.columns.arrow import types
from bale.columns.arrow.bale_metadata import BaleMetadata, read_bale_metadata
from bale.columns.arrow.declared_schema import DeclaredSchema
from bale.columns.arrow.specs import NONE_MASKS_COLUMN, OVERFLOW_COLUMN, RESERVED_COLUMNS
from bale.damage import Damage
from bale.errors import BaleError, LimitError
from bale.formats.base.block import StoredBlock, skipping
from bale.formats.base.cursor import ScanCursor
from bale.formats.base.scan_task import ScanTask
from bale.formats.base.shard import ReadOptions, Shard
from bale.formats.table.blocks import FAULTS, TableBlock
from bale.formats.table.pieces import Piece, to_pieces
from bale.formats.table.table_schema import TableSchema
from bale.io.file import File
from bale.io.overlays import preload
from bale.io.prefetch import Ranges, merge_ranges
from bale.io.remote import warm_up
from bale.runtime.locks import cached_property
from bale.schema.field import Schema

# In a scan, threads decode whole groups up to these limits at the same time. Larger groups are streamed.
_MAX_TASK_SIZE, _MAX_TASK_ROWS = 48 << 20, 1 << 16


class _Metadata(NamedTuple):
    schema: TableSchema
    bale: BaleMetadata
    # The first row of each group, followed by the total number of rows.
    group_bounds: Int64s


class TableShard(Shard):
    # The format's name in error messages.
    file_kind: ClassVar[str]
    decodes_whole_blocks = True

    def __init__(self, file: File, options: ReadOptions) -> None:
        super().__init__(file, options)
        # The decoded size of a row in the latest piece.
        self._measured_row_size: int | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.file, self.options)

    @abstractmethod
    def read_metadata(self) -> tuple[Any, Mapping[bytes, bytes], list[int]]:
        """Return the Arrow schema, the file's key-value metadata, and the number of rows in each group."""

    @abstractmethod
    def estimated_size(self, group: int, names: list[str] | None) -> float:
        """Estimate the decoded size of a group's columns `names`, or of all of them, from the file's metadata alone."""

    @abstractmethod
    def may_exceed_estimate(self, group: int) -> bool:
        """Return whether the group's `wanted_names` may decode to far more than `estimated_size`."""

    @abstractmethod
    def ranges_of_group(self, group: int) -> Ranges:
        """Return the byte ranges that hold the group's `wanted_names`."""

    @abstractmethod
    def read_group(self, file: File, group: int, names: list[str] | None) -> Iterator[Any]:
        """Yield the group's record batches, with all columns or with those in `names`."""

    @abstractmethod
    def null_counts(self) -> dict[str, float]:
        """Return the number of nulls in each leaf column, by its path in Parquet. It is infinite if unknown."""

    @property
    def is_sequential(self) -> bool:
        return True

    @contextlib.contextmanager
    def reporting_damage(self, record: int | None = None, lost: int | None = None) -> Iterator[None]:
        """Report the errors that bad bytes cause as damage, which raises unless damage is skipped."""
        try:
            yield
        except GeneratorExit:  # A paused scan may be closed while Python exits, when the names below are gone.
            raise
        except BaleError as error:
            raise error._with_location(self.file.name, record) from None
        except MemoryError:
            raise LimitError(
                "there is not enough memory to decode the rows", path=self.file.name, record=record
            ) from None
        except FAULTS as error:
            if getattr(error, "errno", None):  # The operating system failed, so the bytes are not to blame.
                raise
            cause = f"the {self.file_kind} file is cut off or damaged: {str(error).strip():.200}"
            self.options.damage.report(Damage(self.file.name, None, None, record, cause, lost))

    @cached_property
    def _metadata(self) -> _Metadata:
        """If the metadata is damaged and damage is skipped, this describes an empty table."""
        with self.reporting_damage():
            arrow_schema, key_values, row_counts = self.read_metadata()
            bale_metadata = BaleMetadata({}, {})
            with self.reporting_damage():
                bale_metadata = read_bale_metadata(arrow_schema, key_values)
            schema = TableSchema(arrow_schema, bale_metadata.layout, self.options)
            return _Metadata(schema, bale_metadata, np.cumsum([0, *row_counts], dtype=np.int64))
        return _Metadata(TableSchema(pa.schema([]), {}, self.options), BaleMetadata({}, {}), np.zeros(1, np.int64))

    @property
    def table_schema(self) -> TableSchema:
        return self._metadata.schema

    def own_metadata(self) -> dict[str, Any]:
        return self._metadata.bale.metadata

    @property
    def _group_bounds(self) -> Int64s:
        return self._metadata.group_bounds

    @property
    def _groups(self) -> range:
        return range(len(self._group_bounds) - 1)

    def row_count(self, group: int) -> int:
        return int(self._group_bounds[group + 1] - self._group_bounds[group])

    def block_starts(self) -> list[int]:
        starts = self._group_bounds[:-1]
        return (self._good_rows.searchsorted(starts) if self.options.damage.skips else starts).tolist()  # type: ignore[no-any-return]

    @cached_property
    def wanted_names(self) -> list[str] | None:
        """The columns that `fields=` needs, or None for all. There is at least one, so that rows can be counted."""
        selection, names = self.options.selection, self.table_schema.names
        names = [name for name in names if name not in self.options.dropped] or names[:1]
        if selection is None:
            return names if self.options.dropped else None
        all_names = set(names)

        def is_wanted(name: str) -> bool:
            return (
                name in (OVERFLOW_COLUMN, NONE_MASKS_COLUMN)
                or selection.touches(name)
                or selection.touches(types.path_field_name(name, all_names))
            )

        return list(filter(is_wanted, names)) or names[:1]

    def expect_schema(self, schema: Schema) -> None:
        """Note that `schema` will be applied to the records, as if it had been in the options from the start."""
        self.options = replace(self.options, schema=schema)
        self.table_schema.applied_schema = schema

    def project(self, options: ReadOptions) -> Shard:
        return type(self)(self.file, replace(options, schema=options.schema or self.options.schema))

    def scan_ranges(self) -> Ranges:
        if self.options.damage.skips and "_metadata" not in self.__dict__:
            # This runs early on another thread. Reading the metadata here could report damage out of order.
            return super().scan_ranges()
        return merge_ranges(chain.from_iterable(map(self.ranges_of_group, self._groups)))

    def _file_for(self, group: int) -> File:
        """Return the file to read a group from. A remote group's columns are downloaded at once if they are small."""
        ranges = self.ranges_of_group(group) if self.file.is_remote else []
        is_small = 0 < sum(end - start for start, end in ranges) <= self.options.read_ahead // 4
        return preload(self.file, ranges) if is_small else self.file

    def _read_pieces(self, group: int, file: File | None = None) -> Iterator[Piece]:
        remaining = self.row_count(group)
        file = file or self._file_for(group)
        batches = self.read_group(file, group, self.wanted_names) if remaining else ()
        for piece in to_pieces(batches, self.table_schema):
            remaining -= piece.row_count
            if remaining < 0:
                break
            self._measured_row_size = max(1, piece.size // piece.row_count)
            yield piece
        if remaining:
            raise ValueError("the number of rows in a group differs from the file's metadata")

    def _to_blocks(self, group: int, pieces: Iterator[Piece]) -> Iterator[StoredBlock]:
        first, stop = self._group_bounds[group : group + 2].tolist()
        while True:
            piece = None
            with self.reporting_damage(first, stop - first):
                piece = next(pieces, None)
            if piece is None:
                return
            yield TableBlock(piece, self.file.name, first)
            first += piece.row_count

    def _stream(self, first_group: int) -> Iterator[StoredBlock]:
        for group in self._groups[first_group:]:
            yield from self._to_blocks(group, self._read_pieces(group))

    def scan(self, start: int = 0) -> Iterator[StoredBlock]:
        if start and self.options.damage.skips:
            if start >= self.count():
                return iter(())
            start = int(self._good_rows[start])
        group = int(self._group_bounds.searchsorted(start, "right")) - 1 if start else 0
        return skipping(self._stream(group), start - int(self._group_bounds[group]))

    def decoded_size(self) -> int:
        return int(sum(self.estimated_size(group, None) for group in self._groups))

    def scan_tasks(self) -> Iterator[ScanTask]:
        for group in self._groups:
            count, row_size = self.row_count(group), self._measured_row_size
            size = max(int(self.estimated_size(group, self.wanted_names)), count * (row_size or 0))
            is_size_known = row_size is not None or not self.may_exceed_estimate(group)
            if is_size_known and size <= _MAX_TASK_SIZE and count <= _MAX_TASK_ROWS:
                yield _GroupTask(self, group, size, count)
            else:
                yield from map(ScanTask, self._to_blocks(group, self._read_pieces(group)))

    @cached_property
    def _good_rows(self) -> Int64s:
        """The numbers of the rows that can be read when damage is skipped."""
        return np.concatenate([np.empty(0, np.int64), *(block.numbers for block in self._stream(0))])

    def count(self, up_to: int | None = None) -> int:
        return len(self._good_rows) if self.options.damage.skips else int(self._group_bounds[-1])

    def read(self, rows: Int64s) -> list[StoredBlock]:
        return [block for own in self.split_by_block(rows) for block in ScanCursor(self, int(own[0])).read(own)]

    def first_dictionaries(self) -> Any:
        """Return a record batch that has the first dictionary of each dictionary column, or None if there is none."""
        schema = self.table_schema
        names = [column.name for column in schema.arrow if isinstance(column.type, pa.DictionaryType)]
        with self.reporting_damage():
            batch = next(self.read_group(self.file, 0, names), None) if names and self._groups else None
            return None if batch is None else schema.batch_schema(batch.schema).decode(batch.slice(0, 1))
        return None


class _GroupTask(ScanTask):
    """Decodes one whole row group."""

    def __init__(self, shard: TableShard, group: int, size: int, rows: int) -> None:
        self._shard, self._group, self.size, self.rows = shard, group, size, rows
        self._loaded: list[Piece] | None = None
        # Prefetched bytes must be claimed in order, so this cannot wait for `load`, which runs on any thread.
        self._file = shard._file_for(group)

    def load(self) -> None:
        # After an error, `blocks` reads the group again and reports the error in order.
        with contextlib.suppress(MemoryError, LimitError, *FAULTS):
            self._loaded = list(self._shard._read_pieces(self._group, self._file))

    def blocks(self) -> Iterator[StoredBlock]:
        pieces = self._shard._read_pieces(self._group, self._file) if self._loaded is None else iter(self._loaded)
        return self._shard._to_blocks(self._group, pieces)


def prefetch_metadata(shards: list[TableShard]) -> None:
    """Read the metadata of remote files concurrently."""
    if shards[0].file.is_remote and not shards[0].options.damage.skips:
        warm_up(lambda shard: shard.table_schema, shards)


def declared_types(shards: list[TableShard]) -> bytes | None:
    """Return `serialize_declared_types` for the files of a dataset."""
    prefetch_metadata(shards)
    tables = [shard.table_schema for shard in shards]
    return serialize_declared_types(tables, shards[0].first_dictionaries(), keeps_views=True)


def serialize_declared_types(tables: list[TableSchema], first_batch: Any, *, keeps_views: bool) -> bytes | None:
    """Return a serialized `DeclaredSchema` of the columns that are read by their Arrow type alone, if there are any.

    `first_batch` supplies the dictionaries, and may be None.
    """
    schemas = []
    for table in tables:
        described = {name for name, (spec, _) in table.layout.items() if spec[0] != "arrow"}.union(RESERVED_COLUMNS)
        columns = [column for column in table.arrow if column.name not in described]
        if not keeps_views:
            columns = [column.with_type(types.without_views(column.type)) for column in columns]
        schemas.append(pa.schema(columns, table.arrow.metadata))
    if first_batch is not None and not keeps_views:
        first_batch = tables[0].batch_schema(first_batch.schema).decode(first_batch.slice(0, 1))
    declared = DeclaredSchema.from_schemas(schemas, first_batch)
    return declared.to_bytes() if len(declared.schema) else None

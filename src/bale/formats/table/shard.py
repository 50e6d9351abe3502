"""What reading a Parquet file and an Arrow file share. Both are groups of rows, each of which is decoded as a whole."""

import contextlib
from abc import abstractmethod
from collections.abc import Iterator, Mapping
from itertools import chain
from typing import Any, ClassVar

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
from bale.formats.table.blocks import FAULTS, Rows, TableBlock, TableSchema
from bale.io.file import File
from bale.io.overlays import preload
from bale.io.prefetch import Ranges, merge_ranges
from bale.io.remote import warm_up
from bale.runtime.locks import cached_property

_RUN_SIZE, _MOST_ROWS = 4 << 20, 1 << 14
# Threads share the decoding of groups up to this size. Larger ones are streamed.
_SMALL_GROUP = 48 << 20


class TableShard(Shard):
    file_kind: ClassVar[str]
    decodes_whole_blocks = True

    def __init__(self, source: File, options: ReadOptions) -> None:
        super().__init__(source, options)
        # As decoded, which only decoding tells.
        self._row_size: int | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.file, self.options)

    @abstractmethod
    def read_outline(self) -> tuple[Any, Mapping[bytes, bytes], list[int]]:
        """The Arrow schema, the file's metadata, and the number of rows in each group."""

    @abstractmethod
    def stored_size(self, group: int) -> int: ...

    @abstractmethod
    def ranges_of_group(self, group: int) -> Ranges:
        """The bytes that reading its `wanted_names` takes."""

    @abstractmethod
    def read_group(self, source: File, group: int, names: list[str] | None, most_rows: int) -> Iterator[Any]:
        """Its batches, with only the columns in `names`."""

    @abstractmethod
    def null_counts(self) -> dict[str, float]:
        """For each leaf column's path, as Parquet spells it. Infinite where the file does not tell."""

    @property
    def is_sequential(self) -> bool:
        return True

    @contextlib.contextmanager
    def reporting(self, record: int | None = None, lost: int | None = None) -> Iterator[None]:
        try:
            yield
        except BaleError as error:
            raise error._with_location(self.file.name, record) from None
        except MemoryError:
            raise LimitError(
                "there is not enough memory to decode the rows", path=self.file.name, record=record
            ) from None
        except FAULTS as error:
            if getattr(error, "errno", None):
                raise
            cause = f"the {self.file_kind} file is cut off or damaged: {str(error).strip():.200}"
            self.options.damage.report(Damage(self.file.name, None, None, record, cause, lost))

    @cached_property
    def _outline(self) -> tuple[TableSchema, BaleMetadata, Int64s]:
        with self.reporting():
            schema, metadata, counts = self.read_outline()
            notes = BaleMetadata({}, {})
            with self.reporting():
                notes = read_bale_metadata(schema, metadata)
            return TableSchema(schema, notes.layout, self.options), notes, np.cumsum([0, *counts], dtype=np.int64)
        return TableSchema(pa.schema([]), {}, self.options), BaleMetadata({}, {}), np.zeros(1, np.int64)

    @property
    def heading(self) -> TableSchema:
        return self._outline[0]

    def own_metadata(self) -> dict[str, Any]:
        return self._outline[1].metadata

    @property
    def _firsts(self) -> Int64s:
        return self._outline[2]

    def block_starts(self) -> list[int]:
        firsts = self._firsts[:-1]
        return (self._good_rows.searchsorted(firsts) if self.options.damage.skips else firsts).tolist()  # type: ignore[no-any-return]

    @cached_property
    def wanted_names(self) -> list[str] | None:
        selection, names = self.options.selection, self.heading.schema.names
        if selection is None:
            return None

        def is_wanted(name: str) -> bool:
            return (
                name in (OVERFLOW_COLUMN, NONE_MASKS_COLUMN)
                or selection.touches(name)
                or selection.touches(types.path_field_name(name, names))
            )

        return list(filter(is_wanted, names)) or names[:1]

    def project(self, options: ReadOptions) -> Shard:
        return type(self)(self.file, options)

    def scan_ranges(self) -> Ranges:
        if self.options.damage.skips and "_outline" not in self.__dict__:
            return super().scan_ranges()  # Reading the outline may report damage, which must wait for its turn.
        return merge_ranges(chain.from_iterable(map(self.ranges_of_group, range(len(self._firsts) - 1))))

    def _source_of(self, group: int) -> File:
        """The columns of a remote group come in one go, unless they are too large for that."""
        ranges = self.ranges_of_group(group) if self.file.is_remote else []
        is_small = 0 < sum(end - start for start, end in ranges) <= self.options.read_ahead // 4
        return preload(self.file, ranges) if is_small else self.file

    def _runs(self, group: int, source: File | None = None) -> Iterator[Rows]:
        left = int(self._firsts[group + 1] - self._firsts[group])
        source = source or self._source_of(group)
        row_size = self._row_size or max(1, self.stored_size(group) // max(left, 1))
        most = max(1, min(_RUN_SIZE // row_size, _MOST_ROWS if self._row_size else _MOST_ROWS // 4))
        # Batches of the usual sizes then never span two runs.
        for batch in self.read_group(source, group, self.wanted_names, 1 << most.bit_length() - 1) if left else ():
            if (left := left - len(batch)) < 0:
                break
            rows = Rows(batch, self.heading)
            self._row_size = max(1, rows.size // max(len(batch), 1))
            yield rows
        if left:
            raise ValueError("a group has another number of rows than the file says")

    def _blocks_in(self, group: int, runs: Iterator[Rows]) -> Iterator[StoredBlock]:
        first, stop = self._firsts[group : group + 2].tolist()
        with self.reporting(first, stop - first):
            for rows in runs:
                yield TableBlock(rows, self.file.name, first)
                first += len(rows.batch)

    def _stream(self, first_group: int) -> Iterator[StoredBlock]:
        for group in range(first_group, len(self._firsts) - 1):
            yield from self._blocks_in(group, self._runs(group))

    def scan(self, start: int = 0) -> Iterator[StoredBlock]:
        if start and self.options.damage.skips:
            if start >= self.count():
                return iter(())
            start = int(self._good_rows[start])
        group = int(self._firsts.searchsorted(start, "right")) - 1 if start else 0
        return skipping(self._stream(group), start - int(self._firsts[group]))

    def decoded_size(self) -> int:
        # A dictionary can make a column far smaller than its values, which take at least their width.
        row_size = sum(map(_least_width, self.heading.schema.types))
        return max(sum(map(self.stored_size, range(len(self._firsts) - 1))), row_size * int(self._firsts[-1]))

    def scan_tasks(self) -> Iterator[ScanTask]:
        for group, count in enumerate(np.diff(self._firsts).tolist()):
            size = max(count * (self._row_size or 8 * len(self.heading.schema)), self.stored_size(group))
            if size <= (_SMALL_GROUP if self._row_size else _SMALL_GROUP // 8) and count <= 1 << 16:
                yield _GroupRead(self, group, size, count)
            else:
                yield from map(ScanTask, self._blocks_in(group, self._runs(group)))

    @cached_property
    def _good_rows(self) -> Int64s:
        return np.concatenate([np.empty(0, np.int64), *(block.numbers for block in self._stream(0))])

    def count(self, up_to: int | None = None) -> int:
        return len(self._good_rows) if self.options.damage.skips else int(self._firsts[-1])

    def read(self, rows: Int64s) -> list[StoredBlock]:
        return [block for own in self.split_by_block(rows) for block in ScanCursor(self, int(own[0])).read(own)]

    def first_rows(self) -> Any:
        """Only of the columns that have dictionaries. None if there are none."""
        names = [column.name for column in self.heading.schema if isinstance(column.type, pa.DictionaryType)]
        with self.reporting():
            return next(self.read_group(self.file, 0, names, 1), None) if names and len(self._firsts) > 1 else None
        return None


def _least_width(arrow_type: Any) -> int:
    is_fixed = pa.types.is_primitive(arrow_type) and not pa.types.is_null(arrow_type)
    return max(1, arrow_type.bit_width // 8) if is_fixed else 4


class _GroupRead(ScanTask):
    def __init__(self, shard: TableShard, group: int, size: int, rows: int) -> None:
        self._shard, self._group, self.size, self.rows = shard, group, size, rows
        self._loaded: list[Rows] | None = None
        # What has been fetched ahead must be taken in order.
        self._source = shard._source_of(group)

    def load(self) -> None:
        with contextlib.suppress(MemoryError, *FAULTS):  # It is met again, and reported in its turn.
            self._loaded = list(self._shard._runs(self._group, self._source))

    def blocks(self) -> Iterator[StoredBlock]:
        runs = self._shard._runs(self._group, self._source) if self._loaded is None else iter(self._loaded)
        return self._shard._blocks_in(self._group, runs)


def read_outlines(shards: list[TableShard]) -> None:
    """Of remote files, at the same time."""
    if shards[0].file.is_remote and not shards[0].options.damage.skips:
        warm_up(lambda shard: shard.heading, shards)


def declared_types(shards: list[TableShard]) -> bytes | None:
    read_outlines(shards)
    return declared_types_of([shard.heading for shard in shards], shards[0].first_rows(), keeps_views=True)


def declared_types_of(headings: list[TableSchema], first_rows: Any, *, keeps_views: bool) -> bytes | None:
    """Of the columns that are read by their type alone."""
    schemas = []
    for heading in headings:
        noted = {name for name, (spec, _) in heading.layout.items() if spec[0] != "arrow"}.union(RESERVED_COLUMNS)
        columns = [column for column in heading.schema if column.name not in noted]
        columns = columns if keeps_views else [column.with_type(types.without_views(column.type)) for column in columns]
        schemas.append(pa.schema(columns, heading.schema.metadata))
    if first_rows is not None and not keeps_views:
        first_rows = Rows(first_rows.slice(0, 1), headings[0]).batch
    declaration = DeclaredSchema.from_schemas(schemas, first_rows)
    return declaration.to_bytes() if len(declaration.schema) else None

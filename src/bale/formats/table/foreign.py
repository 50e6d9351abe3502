"""The tables of other libraries, which come through Arrow's C stream interface."""

from collections.abc import Iterator
from itertools import chain
from typing import NoReturn

from bale.aliases import Int64s
from bale.columns.arrow.bale_metadata import read_bale_metadata
from bale.formats.base.block import StoredBlock, skipping
from bale.formats.base.shard import Contents, ReadOptions, Shard
from bale.formats.table.blocks import Rows, TableBlock, TableSchema
from bale.formats.table.shard import declared_types_of
from bale.io.file_objects import ArrowStream

_RUN_SIZE = 2 << 20


class _StreamShard(Shard):
    file: ArrowStream

    def __init__(self, source: ArrowStream, options: ReadOptions) -> None:
        super().__init__(source, options)
        schema = source.reader.schema
        self.notes = read_bale_metadata(schema, schema.metadata or {})
        self.heading = TableSchema(schema, self.notes.layout, options)
        self.first_rows = next(source.reader, None)

    def scan(self, start: int = 0) -> Iterator[StoredBlock]:
        return skipping(self._all_blocks(), start)

    def _all_blocks(self) -> Iterator[StoredBlock]:
        first = 0
        for batch in chain([] if self.first_rows is None else [self.first_rows], self.file.reader):
            step = max(1, _RUN_SIZE * len(batch) // max(batch.get_total_buffer_size(), 8 * len(batch), 1))
            for start in range(0, len(batch), step):
                yield TableBlock(Rows(batch.slice(start, step), self.heading), self.file.name, first + start)
            first += len(batch)

    def count(self, up_to: int | None = None) -> NoReturn:
        self.file.refuse()

    def read(self, rows: Int64s) -> NoReturn:
        self.file.refuse()


def contents_of(source: ArrowStream, options: ReadOptions) -> Contents:
    shard = _StreamShard(source, options)
    declared = declared_types_of([shard.heading], shard.first_rows, keeps_views=False)
    return Contents([shard], shard.notes.metadata, declared_types=lambda: declared)

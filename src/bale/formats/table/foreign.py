"""Reading the tables of other libraries, which arrive through Arrow's C stream interface."""

from collections.abc import Iterator
from itertools import chain
from typing import NoReturn

from bale.aliases import Int64s
from bale.columns.arrow.bale_metadata import read_bale_metadata
from bale.errors import LimitError
from bale.formats.base.block import StoredBlock, skipping
from bale.formats.base.shard import Contents, ReadOptions, Shard
from bale.formats.table.blocks import TableBlock
from bale.formats.table.pieces import split_batch
from bale.formats.table.shard import serialize_declared_types
from bale.formats.table.table_schema import TableSchema
from bale.io.file_objects import ArrowStream


class _StreamShard(Shard):
    """A shard that can be scanned only once, and cannot be counted or indexed."""

    file: ArrowStream

    def __init__(self, stream: ArrowStream, options: ReadOptions) -> None:
        super().__init__(stream, options)
        schema = stream.reader.schema
        self.bale_metadata = read_bale_metadata(schema, schema.metadata or {})
        self.table_schema = TableSchema(schema, self.bale_metadata.layout, options)
        self.first_batch = next(stream.reader, None)

    def scan(self, start: int = 0) -> Iterator[StoredBlock]:
        return skipping(self._all_blocks(), start)

    def _all_blocks(self) -> Iterator[StoredBlock]:
        first = 0
        try:
            for batch in chain([] if self.first_batch is None else [self.first_batch], self.file.reader):
                for piece in split_batch(batch, self.table_schema):
                    yield TableBlock(piece, self.file.name, first)
                    first += piece.row_count
        except LimitError as error:
            raise error._with_location(self.file.name, first) from None

    def count(self, up_to: int | None = None) -> NoReturn:
        self.file.refuse()

    def read(self, rows: Int64s) -> NoReturn:
        self.file.refuse()


def contents_of(stream: ArrowStream, options: ReadOptions) -> Contents:
    """Return the contents of another library's table. This reads its first batch."""
    shard = _StreamShard(stream, options)
    declared = serialize_declared_types([shard.table_schema], shard.first_batch, keeps_views=False)
    return Contents([shard], shard.bale_metadata.metadata, declared_types=lambda: declared)

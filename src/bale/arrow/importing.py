"""The tables of other libraries, which come through Arrow's C stream interface."""

from collections.abc import Iterator
from itertools import chain
from typing import NoReturn

from bale.aliases import Int64s
from bale.arrow.blocks import Heading, Rows, TableBlock
from bale.arrow.notes import read_notes
from bale.arrow.shard import declared_types_of
from bale.shards.blocks import Block, skipping
from bale.shards.reading import Contents, ReadOptions, Shard
from bale.storage.file_objects import ArrowSource

_RUN_SIZE = 2 << 20


class _StreamShard(Shard):
    source: ArrowSource

    def __init__(self, source: ArrowSource, options: ReadOptions) -> None:
        super().__init__(source, options)
        schema = source.reader.schema
        self.notes = read_notes(schema, schema.metadata or {})
        self.heading = Heading(schema, self.notes.layout, options)
        self.first_rows = next(source.reader, None)

    def blocks(self, start: int = 0) -> Iterator[Block]:
        return skipping(self._all_blocks(), start)

    def _all_blocks(self) -> Iterator[Block]:
        first = 0
        for batch in chain([] if self.first_rows is None else [self.first_rows], self.source.reader):
            step = max(1, _RUN_SIZE * len(batch) // max(batch.get_total_buffer_size(), 8 * len(batch), 1))
            for start in range(0, len(batch), step):
                yield TableBlock(Rows(batch.slice(start, step), self.heading), self.source.name, first + start)
            first += len(batch)

    def count(self, up_to: int | None = None) -> NoReturn:
        self.source.refuse()

    def take(self, rows: Int64s) -> NoReturn:
        self.source.refuse()


def contents_of(source: ArrowSource, options: ReadOptions) -> Contents:
    shard = _StreamShard(source, options)
    declared = declared_types_of([shard.heading], shard.first_rows, keeps_views=False)
    return Contents([shard], shard.notes.metadata, declared_types=lambda: declared)

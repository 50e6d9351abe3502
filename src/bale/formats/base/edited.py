"""A shard whose records are edited after decoding, as when they gain partition columns or get new labels."""

from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import Any, Protocol, Self

from bale.aliases import Int64s
from bale.columns.joining import concatenated, taken
from bale.columns.model import Column
from bale.formats.base.blocks import Block, columns_of
from bale.formats.base.shard import ReadOptions, Shard
from bale.io.prefetch import Ranges


class Edit(Protocol):
    def record(self, record: Any, /) -> Any: ...

    def column(self, column: Column, /) -> Column: ...


class _EditedBlock(Block):
    def __init__(self, block: Block, edit: Edit | None) -> None:
        super().__init__(block.path, block.numbers, block.offsets)
        self._block, self._edit = block, edit

    @property
    def size(self) -> int:
        return self._block.size

    def take(self, rows: slice | Int64s) -> Self:
        part = super().take(rows)
        part._block = self._block.take(rows)
        return part

    def _decode(self) -> Iterator[Any]:
        return self._block.records(self._edit.record if self._edit else None)

    def _joins(self, other: Block) -> bool:
        return isinstance(other, _EditedBlock)

    def _columns(self, blocks: Sequence[Self], order: Int64s | None) -> Column:
        columns = []
        for edit, own in groupby(blocks, lambda block: block._edit):
            column = columns_of([block._block for block in own])
            columns.append(edit.column(column) if edit else column)
        return concatenated(columns) if order is None else taken(concatenated(columns), order)


class EditedShard(Shard):
    """Without an `edit` the records stay as they are, but can share a column with those of edited shards."""

    def __init__(self, shard: Shard, edit: Edit | None) -> None:
        super().__init__(shard.file, shard.options)
        self._shard, self._edit = shard, edit
        self.stores_count, self.lists_files = shard.stores_count, shard.lists_files

    @property
    def compression(self) -> str | None:
        return self._shard.compression

    @property
    def is_sequential(self) -> bool:
        return self._shard.is_sequential

    def own_metadata(self) -> dict[str, Any] | None:
        return self._shard.own_metadata()

    def block_starts(self) -> list[int]:
        return self._shard.block_starts()

    def scan_ranges(self) -> Ranges:
        return self._shard.scan_ranges()

    def project(self, options: ReadOptions) -> Shard:
        return EditedShard(self._shard.project(options), self._edit)

    def scan(self, start: int = 0) -> Iterator[Block]:
        return (_EditedBlock(block, self._edit) for block in self._shard.scan(start))

    def count(self, up_to: int | None = None) -> int:
        return self._shard.count(up_to)

    def read(self, rows: Int64s) -> list[Block]:
        return [_EditedBlock(block, self._edit) for block in self._shard.read(rows)]

    def close(self) -> None:
        self._shard.close()

"""Folders named `key=value`, which stand for a column that their files leave out."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, Self

from bale.aliases import Int64s
from bale.columns.model import Column, Objects
from bale.columns.paths import is_dicts
from bale.shards.blocks import Block, columns_of, in_order
from bale.shards.reading import Contents, ReadOptions, Shard
from bale.storage.read_ahead import Ranges

Partition = dict[str, Any]
_NULL = "__HIVE_DEFAULT_PARTITION__"
_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,17}")


def partition_of(path: str) -> Partition:
    if "=" not in path:
        return {}
    from urllib.parse import unquote  # Slow to import.

    pairs = (folder.partition("=") for folder in path.split("/")[:-1])
    return {unquote(key): None if value == _NULL else unquote(value) for key, sign, value in pairs if key and sign}


def with_partitions(contents: Contents, partitions: list[Partition]) -> Contents:
    """A key's values are integers if all of them can be."""
    pairs = [(key, value) for partition in partitions for key, value in partition.items() if value is not None]
    texts = {key for key, value in pairs if not _INTEGER.fullmatch(value)}
    shards: list[Shard] = [
        _PartitionShard(
            shard, {key: value if value is None or key in texts else int(value) for key, value in own.items()}
        )
        for shard, own in zip(contents.shards, partitions, strict=True)
    ]
    return replace(contents, shards=shards, adds_fields=True)


def _completed(record: Any, partition: Partition) -> Any:
    """Some programs keep the column in the files too. That one stands."""
    if isinstance(record, dict):
        record.update({key: value for key, value in partition.items() if key not in record})
    return record


class _PartitionBlock(Block):
    def __init__(self, block: Block, partition: Partition) -> None:
        super().__init__(block.path, block.numbers, block.offsets)
        self._block, self._partition = block, partition

    @property
    def size(self) -> int:
        return self._block.size

    def pick(self, rows: slice | Int64s) -> Self:
        part = super().pick(rows)
        part._block = self._block.pick(rows)
        return part

    def _decode(self) -> Iterator[Any]:
        return (_completed(record, self._partition) for record in self._block.records())

    def _joins(self, other: Block) -> bool:
        return isinstance(other, _PartitionBlock) and other._partition.keys() == self._partition.keys()

    def _columns(self, blocks: Sequence[Self], order: Int64s | None) -> Column:
        records = columns_of([block._block for block in blocks], order)
        partitions = in_order([block._partition for block in blocks for _ in range(len(block))], order)
        if not is_dicts(records) or records.key_order is not None or records.fields.keys() & self._partition.keys():
            return Objects(list(map(_completed, records.to_list(), partitions)))
        added: dict[Any, Column] = {key: Objects([own[key] for own in partitions]) for key in self._partition}
        return replace(records, fields=records.fields | added)


class _PartitionShard(Shard):
    def __init__(self, shard: Shard, partition: Partition) -> None:
        super().__init__(shard.source, shard.options)
        self._shard, self._partition, self.stores_count = shard, partition, shard.stores_count

    @property
    def compression(self) -> str | None:
        return self._shard.compression

    @property
    def is_sequential(self) -> bool:
        return self._shard.is_sequential

    def group_starts(self) -> list[int]:
        return self._shard.group_starts()

    def ranges_of_pass(self) -> Ranges:
        return self._shard.ranges_of_pass()

    def narrowed(self, options: ReadOptions) -> Shard:
        return _PartitionShard(self._shard.narrowed(options), self._partition)

    def blocks(self, start: int = 0) -> Iterator[Block]:
        return (_PartitionBlock(block, self._partition) for block in self._shard.blocks(start))

    def count(self, up_to: int | None = None) -> int:
        return self._shard.count(up_to)

    def take(self, rows: Int64s) -> list[Block]:
        return [_PartitionBlock(block, self._partition) for block in self._shard.take(rows)]

    def close(self) -> None:
        self._shard.close()

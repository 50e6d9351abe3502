"""Record numbers across shards. Shards are counted only as far as a question needs."""

from bisect import bisect_right
from collections.abc import Iterator
from typing import Any

from bale.aliases import Int64s
from bale.formats.base import Shard
from bale.formats.blocks import Block, Finish, Stretch
from bale.threads import Lock


class ShardList:
    def __init__(self, shards: list[Shard]) -> None:
        self.shards = shards
        # Where each shard begins, for all that follow a fully counted one.
        self._starts = [0]
        self._lock = Lock()
        self.is_closed = False
        self.record = shards[0].record if len(shards) == 1 else self._record_among_many

    def count(self, up_to: int | None = None) -> int:
        """How many records there are, or `up_to` if that is less."""
        starts = self._starts
        while len(starts) <= len(self.shards) and (up_to is None or starts[-1] < up_to):
            with self._lock:
                if len(starts) <= len(self.shards):
                    wanted = None if up_to is None else max(up_to - starts[-1], 0)
                    count = self.shards[len(starts) - 1].count(wanted)
                    if up_to is not None and starts[-1] + count >= up_to:
                        return up_to
                    starts.append(starts[-1] + count)
        return starts[-1] if up_to is None else min(starts[-1], up_to)

    def _record_among_many(self, index: int, finish: Finish) -> Any:
        if index >= self._starts[-1] and self.count(index + 1) <= index:
            raise IndexError("the dataset has no such record")
        position = bisect_right(self._starts, index) - 1
        return self.shards[position].record(index - self._starts[position], finish)

    def take(self, indices: Int64s) -> tuple[list[Block], Int64s]:
        """Blocks of the records at `indices`, and where among their records each index is."""
        order = indices.argsort(kind="stable")
        ascending = indices[order]
        if self.count(int(ascending[-1]) + 1) <= ascending[-1]:
            raise IndexError(f"the dataset has no record {ascending[-1]}")
        blocks: list[Block] = []
        done = 0
        while done < len(ascending):
            position = bisect_right(self._starts, ascending[done]) - 1
            is_last_counted = position + 1 == len(self._starts)
            stop = len(ascending) if is_last_counted else int(ascending.searchsorted(self._starts[position + 1]))
            blocks += self.shards[position].take(ascending[done:stop] - self._starts[position])
            done = stop
        return blocks, order.argsort(kind="stable")

    def blocks(self, start: int = 0, stop: int | None = None) -> Iterator[Block]:
        """The records from `start` to `stop`. Nothing after them is read."""
        left = None if stop is None else stop - start
        if left is not None and left <= 0:
            return
        position = 0
        if start and len(self.shards) > 1:
            self.count(start + 1)
            position = bisect_right(self._starts, start) - 1
        skipped = start - self._starts[position]
        for shard in self.shards[position:]:
            for block in shard.blocks(skipped):
                if self.is_closed:
                    raise ValueError("the dataset is closed")
                if left is not None and len(block) >= left:
                    yield block.pick(slice(left))
                    return
                left = None if left is None else left - len(block)
                if len(block):
                    yield block
            skipped = 0

    def stretches(self) -> Iterator[Stretch]:
        for shard in self.shards:
            for stretch in shard.stretches():
                if self.is_closed:
                    raise ValueError("the dataset is closed")
                yield stretch

    def close(self) -> None:
        self.is_closed = True
        for shard in self.shards:
            shard.close()

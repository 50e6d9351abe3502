"""Record numbers across shards. Shards are counted only as far as a question needs."""

from bisect import bisect_right
from collections import deque
from collections.abc import Iterator
from itertools import pairwise
from resource import RUSAGE_SELF, getrusage
from typing import Any, NamedTuple

import numpy as np

from bale.aliases import Int64s
from bale.formats.base.blocks import Block, PayloadBlock, RecordTransform, ScanTask
from bale.formats.base.shard import ReadOptions, Shard
from bale.io.file_objects import Pipe
from bale.io.remote import concurrently, warm_up
from bale.runtime.cores import core_count, reading_threads
from bale.runtime.executor import ordered_map
from bale.runtime.locks import Lock, cached_property
from bale.views.backing import Backing, Step, Taken
from bale.views.order import RUN_SIZE, Runs
from bale.views.passes import in_turn

# How much of the compressed shards that come next is inflated while an earlier one is in use.
_INFLATED_AHEAD = 36 << 20
# What a block keeps for each record beside its bytes.
_RECORD_OVERHEAD = 32
# Taking less than this is not worth a thread.
_LEAST_PART = 2 << 20


class _Wanted(NamedTuple):
    shard: Shard
    rows: Int64s

    def take(self) -> list[Block]:
        return self.shard.read(self.rows)


def _take_in_parts(wanted: list[_Wanted], count: int) -> list[list[Block]]:
    """In `count` parts with as many records each, on several threads."""
    step = -(-sum(len(rows) for _, rows in wanted) // count)
    parts: list[list[_Wanted]] = [[] for _ in range(count)]
    done = 0
    for shard, rows in wanted:
        for piece in filter(len, np.split(rows, range(step - done % step, len(rows), step))):
            parts[done // step].append(_Wanted(shard, piece))
            done += len(piece)

    def take(part: list[_Wanted]) -> list[Block]:
        return [block for one in part for block in one.take()]

    return list(ordered_map(take, parts, count, caller_works=True))


class ShardList(Backing):
    is_closed = False

    def __init__(self, shards: list[Shard], *, is_fetched_ahead: bool = False) -> None:
        """One that `is_fetched_ahead` is part of a longer pass, which the caller makes with `in_turn`."""
        self.shards, self._is_fetched_ahead = shards, is_fetched_ahead
        self.is_remote = any(shard.file.is_remote for shard in shards)
        # Whether the last records that were taken had to come from the disk.
        self._is_cold = False
        # About how many bytes of each of them had to be copied from a local file.
        self._taken_size = 0
        # Where each shard begins, for all that follow a fully counted one.
        self._starts = [0]
        self._lock = Lock()
        self.pipe = next((shard.file for shard in shards if isinstance(shard.file, Pipe)), None)
        if len(shards) == 1:  # This spares a call.
            self.record = shards[0].record  # type: ignore[method-assign,assignment]

    @cached_property
    def is_sequential(self) -> bool:
        return any(shard.is_sequential for shard in self.shards[:32])

    @cached_property
    def record_size(self) -> float:
        return sum(shard.file.size for shard in self.shards) / max(self.count(), 1)

    def description(self) -> str:
        return "data"

    @property
    def known_size(self) -> int | None:
        sizes = [shard.file.known_size for shard in self.shards]
        return None if None in sizes else sum(filter(None, sizes))

    def _count_ahead(self, position: int, wants_all: bool) -> int:
        """Count some shards from `position` on at once, and return where they end."""
        # Skipped damage is reported as it is found, which must be in order.
        if not self.is_remote or self.shards[0].options.damage.skips:
            return len(self.shards)
        # Doubling does at most twice the work that was needed.
        ahead = self.shards[position : None if wants_all else 2 * position]
        warm_up(lambda shard: shard.count(), ahead if ahead[1:] else ())
        return position + len(ahead)

    def count(self, up_to: int | None = None) -> int:
        starts, counted = self._starts, 0
        while len(starts) <= len(self.shards) and (up_to is None or starts[-1] < up_to):
            with self._lock:
                if len(starts) <= len(self.shards):
                    if len(starts) > counted:
                        counted = self._count_ahead(len(starts) - 1, up_to is None)
                    wanted = None if up_to is None else max(up_to - starts[-1], 0)
                    count = self.shards[len(starts) - 1].count(wanted)
                    if up_to is not None and starts[-1] + count >= up_to:
                        return up_to
                    starts.append(starts[-1] + count)
        return starts[-1] if up_to is None else min(starts[-1], up_to)

    def runs(self) -> Runs:
        """Of about 4 MiB as stored, or a format's own groups."""
        self.count()
        bounds = [np.zeros(1, np.int64)]
        for shard, (first, stop) in zip(self.shards, pairwise(self._starts), strict=True):
            count = stop - first
            step = max(1, RUN_SIZE * count // max(shard.file.size, 1))
            bounds.append(first + np.append(shard.block_starts() or np.arange(0, count, step), count))
        return Runs(np.unique(np.concatenate(bounds)))

    def narrowed(self, options: ReadOptions) -> Backing:
        return ShardList([shard.project(options) for shard in self.shards])

    def record(self, number: int, finish: RecordTransform) -> Any:
        if number >= self._starts[-1] and self.count(number + 1) <= number:
            raise IndexError("the dataset has no such record")
        position = bisect_right(self._starts, number) - 1
        return self.shards[position].record(number - self._starts[position], finish)

    def take(self, numbers: Int64s, step: Step | None = None) -> Taken:
        order = numbers.argsort(kind="stable")
        ascending = numbers[order]
        if self.count(int(ascending[-1]) + 1) <= ascending[-1]:
            raise IndexError(f"the dataset has no record {ascending[-1]}")
        wanted: list[_Wanted] = []
        done = 0
        while done < len(ascending):
            position = bisect_right(self._starts, ascending[done]) - 1
            is_last_counted = position + 1 == len(self._starts)
            stop = len(ascending) if is_last_counted else int(ascending.searchsorted(self._starts[position + 1]))
            wanted.append(_Wanted(self.shards[position], ascending[done:stop] - self._starts[position]))
            done = stop
        return self._take_from_each(wanted, len(numbers)), order.argsort(kind="stable")

    def _take_from_each(self, wanted: list[_Wanted], count: int) -> list[Block]:
        """At the same time where reads wait, for a server or for the disk, and where there is much to copy."""
        before = getrusage(RUSAGE_SELF).ru_inblock if wanted[1:] else None
        worthy_parts = min(count * self._taken_size // _LEAST_PART, count)
        if wanted[1:] and (self.is_remote or self._is_cold):
            taken = concurrently(_Wanted.take, wanted)
        elif worthy_parts > 1 and not any(shard.is_sequential for shard, _ in wanted):
            taken = _take_in_parts(wanted, min(worthy_parts, reading_threads()))
        else:
            taken = [one.take() for one in wanted]
        if before is not None:
            # Each of these is 512 bytes. Less than a page for each shard is some other part of the program.
            self._is_cold = getrusage(RUSAGE_SELF).ru_inblock - before >= 4 * len(wanted)
        first = taken[0][0]
        self._taken_size = (
            abs(first.size) // len(first) if isinstance(first, PayloadBlock) and not self.is_remote else 0
        )
        return [block for blocks in taken for block in blocks]

    def blocks(self, start: int = 0, stop: int | None = None) -> Iterator[Block]:
        left = None if stop is None else stop - start
        if left is not None and left <= 0:
            return
        position = 0
        if start and len(self.shards) > 1:
            self.count(start + 1)
            position = bisect_right(self._starts, start) - 1
        skipped = start - self._starts[position]
        is_whole = not start and stop is None
        for blocks in self._passes() if is_whole else self._blocks_from(position, skipped):
            for block in blocks:
                if self.is_closed:
                    raise ValueError("the dataset is closed")
                if left is not None and len(block) >= left:
                    yield block.take(slice(left))
                    return
                left = None if left is None else left - len(block)
                if len(block):
                    yield block

    def _in_turn(self, position: int = 0, skipped: int = 0, *, is_eager: bool = False) -> Iterator[Shard]:
        shards = self.shards[position:]
        return iter(shards) if self._is_fetched_ahead else in_turn(shards, begins_inside=skipped > 0, is_eager=is_eager)

    def _blocks_from(self, position: int, skipped: int) -> Iterator[Iterator[Block]]:
        for shard in self._in_turn(position, skipped):
            yield shard.scan(skipped)
            skipped = 0

    def _passes(self) -> Iterator[Iterator[Block]]:
        """The blocks of each shard."""
        if not self._inflates_ahead:
            return self._blocks_from(0, 0)
        threads = reading_threads()
        share = _INFLATED_AHEAD // (threads + 1)

        def begin(shard: Shard) -> Iterator[Block]:
            # The caller is waiting for the first shard.
            return _read_ahead(shard.scan(), 0 if shard is self.shards[0] else share)

        return ordered_map(begin, self._in_turn(), threads, caller_works=True, weigh=lambda _: 1, budget=threads + 1)

    @property
    def _inflates_ahead(self) -> bool:
        if len(self.shards) < 2 or core_count() == 1 or self.pipe:
            return False
        if self.is_remote and any(shard.file.is_slow_to_seek for shard in self.shards):
            return False  # What is fetched ahead must be read in order.
        # Skipped damage is reported as it is found, which must be in order.
        return not self.shards[0].options.damage.skips and self.shards[0].compression is not None

    def scan_tasks(self) -> Iterator[ScanTask]:
        if self._inflates_ahead:
            yield from map(ScanTask, self.blocks())
            return
        for shard in self._in_turn(is_eager=True):
            for read in shard.scan_tasks():
                if self.is_closed:
                    raise ValueError("the dataset is closed")
                yield read

    def close(self) -> None:
        self.is_closed = True
        for shard in self.shards:
            shard.close()


def _read_ahead(blocks: Iterator[Block], size: int) -> Iterator[Block]:
    """Draw about `size` bytes of blocks now. An error waits for its turn."""
    ready: deque[Block] = deque()
    failure = None
    try:
        while size > 0 and (block := next(blocks, None)) is not None:
            ready.append(block)
            size -= abs(block.size) + _RECORD_OVERHEAD * len(block)
    except Exception as error:
        failure = error

    def in_turn() -> Iterator[Block]:
        while ready:
            yield ready.popleft()
        if failure:
            raise failure
        yield from blocks

    return in_turn()

"""Scanning shards in order, while the next ones are fetched or decompressed."""

from collections import deque
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing
from functools import partial
from typing import Any

from bale.formats.base.block import Block
from bale.formats.base.scan_task import ScanTask
from bale.formats.base.shard import Shard
from bale.formats.base.shard_list import ShardList
from bale.io.cached_file import file_to_fetch_from
from bale.io.prefetch import Fetchable, FileRequest, Prefetcher, Ranges
from bale.runtime.cores import core_count, reading_threads
from bale.runtime.executor import ordered_map

# How much of the next compressed shards is decompressed while an earlier one is in use.
_DECOMPRESSED_AHEAD = 36 << 20
# What a block keeps for each record besides its bytes.
_RECORD_OVERHEAD = 32
_NOTHING = FileRequest(0, lambda: (None, []))


def _ranges_of(shards: ShardList, index: int) -> tuple[Fetchable | None, Ranges]:
    file = file_to_fetch_from(shards[index].file)
    return file, shards[index].scan_ranges() if file else []


class _Requests(Sequence[FileRequest]):
    """A request for each shard. They are made on demand, since a manifest's shards are opened only then."""

    def __init__(self, shards: ShardList, first: int, begins_inside: bool, budget: int) -> None:
        self._shards, self._first, self._begins_inside, self._budget = shards, first, begins_inside, budget

    def __len__(self) -> int:
        return len(self._shards) - self._first

    def __getitem__(self, position: Any) -> Any:
        if self._begins_inside and not position:
            return _NOTHING
        index = self._first + position
        size = self._shards.known_size(index)
        return FileRequest(self._budget if size is None else size, partial(_ranges_of, self._shards, index))


def prefetch_shards(
    shards: ShardList, first: int = 0, *, begins_inside: bool = False, is_eager: bool = False
) -> Generator[Shard, None, None]:
    """Yield each shard from the index `first` on, for the caller to read whole before it asks for the next one.

    If the scan `begins_inside` the first shard, that one is left to fetch for itself. For `is_eager`, see `Prefetcher`.
    """
    indices = range(first, len(shards))
    if not shards.is_remote or not indices:
        yield from map(shards.__getitem__, indices)
        return
    budget = shards[first].options.read_ahead
    threads = min(shard.file.requests_at_once for shard in shards.opened())
    requests = _Requests(shards, first, begins_inside, budget)
    with closing(Prefetcher(requests, budget, threads, is_shared=True, is_eager=is_eager)) as prefetcher:
        for index in indices:
            prefetcher.advance_to(index - first)
            yield shards[index]


def scan_shards(
    shards: ShardList, first: int, start: int, *, is_whole: bool, is_parallel: bool, prefetches: bool
) -> Iterator[tuple[int, ScanTask]]:
    """The tasks of each shard from row `start` of the shard `first`, with the shard's index.

    `is_whole` says that all records are wanted, and `is_parallel` that several threads will run the tasks.
    """
    decompresses_ahead = is_whole and _can_decompress_ahead(shards)
    shares_reading = is_whole and is_parallel and not decompresses_ahead
    upcoming: Iterator[Shard] = map(shards.__getitem__, range(first, len(shards)))
    if prefetches:
        upcoming = prefetch_shards(shards, first, begins_inside=start > 0, is_eager=shares_reading)
    scans: Iterator[Iterator[ScanTask]]
    if decompresses_ahead:
        scans = _decompressing_ahead(upcoming, shards[0])
    elif shares_reading:
        scans = (shard.scan_tasks() for shard in upcoming)
    else:
        scans = (map(ScanTask, shard.scan(0 if index else start)) for index, shard in enumerate(upcoming))
    for index, tasks in enumerate(scans, first):
        for task in tasks:
            yield index, task


def _can_decompress_ahead(shards: ShardList) -> bool:
    if len(shards) < 2 or core_count() == 1 or shards.pipe:
        return False
    # Prefetched bytes must be read in order, and skipped damage must be reported in order.
    first = shards[0]
    if any(shard.file.is_remote and shard.file.is_slow_to_seek for shard in shards.opened()):
        return False
    return not first.options.damage.skips and first.compression is not None


def _decompressing_ahead(shards: Iterator[Shard], first: Shard) -> Iterator[Iterator[ScanTask]]:
    threads = reading_threads()
    share = min(_DECOMPRESSED_AHEAD, first.options.memory // 4) // (threads + 1)

    def begin(shard: Shard) -> Iterator[ScanTask]:
        # The caller is already waiting for the first shard.
        return map(ScanTask, _read_ahead(shard.scan(), 0 if shard is first else share))

    return ordered_map(begin, shards, threads, caller_works=True, weigh=lambda _: 1, budget=threads + 1)


def _read_ahead(blocks: Iterator[Block], size: int) -> Iterator[Block]:
    """Read about `size` bytes of the blocks now. An error is raised only after the blocks before it."""
    ready: deque[Block] = deque()
    failure = None
    try:
        while size > 0 and (block := next(blocks, None)) is not None:
            ready.append(block)
            size -= block.size + _RECORD_OVERHEAD * len(block)
    except Exception as error:
        failure = error

    def all_blocks() -> Iterator[Block]:
        while ready:
            yield ready.popleft()
        if failure:
            raise failure
        yield from blocks

    return all_blocks()

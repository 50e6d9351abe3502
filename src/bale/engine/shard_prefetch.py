"""Scanning shards in order, while the next ones are fetched or decompressed."""

from collections import deque
from collections.abc import Generator, Iterator
from contextlib import closing
from functools import partial

from bale.formats.base.block import Block
from bale.formats.base.scan_task import ScanTask
from bale.formats.base.shard import Shard
from bale.io.cached_file import file_to_fetch_from
from bale.io.prefetch import Fetchable, FileRequest, Prefetcher, Ranges
from bale.runtime.cores import core_count, reading_threads
from bale.runtime.executor import ordered_map

# How much of the next compressed shards is decompressed while an earlier one is in use.
_DECOMPRESSED_AHEAD = 36 << 20
# What a block keeps for each record besides its bytes.
_RECORD_OVERHEAD = 32
_NOTHING = FileRequest(0, lambda: (None, []))


def _ranges_of(shard: Shard) -> tuple[Fetchable | None, Ranges]:
    file = file_to_fetch_from(shard.file)
    return file, shard.scan_ranges() if file else []


def _request_for(shard: Shard) -> FileRequest:
    if not shard.file.is_remote:
        return _NOTHING
    size = shard.file.known_size
    return FileRequest(shard.options.read_ahead if size is None else size, partial(_ranges_of, shard))


def prefetch_shards(
    shards: list[Shard], *, begins_inside: bool = False, is_eager: bool = False
) -> Generator[Shard, None, None]:
    """Yield each shard, for the caller to read whole before it asks for the next one.

    If the scan `begins_inside` the first shard, that one is left to fetch for itself. For `is_eager`, see `Prefetcher`.
    """
    remote = [shard for shard in shards if shard.file.is_remote]
    if not remote:
        yield from shards
        return
    requests = list(map(_request_for, shards))
    if begins_inside:
        requests[0] = _NOTHING
    threads, budget = min(shard.file.requests_at_once for shard in remote), remote[0].options.read_ahead
    with closing(Prefetcher(requests, budget, threads, is_shared=True, is_eager=is_eager)) as prefetcher:
        for index, shard in enumerate(shards):
            prefetcher.advance_to(index)
            yield shard


def scan_shards(
    shards: list[Shard], start: int, *, is_whole: bool, is_parallel: bool, prefetches: bool
) -> Iterator[tuple[int, ScanTask]]:
    """The tasks of each shard from row `start` of the first, with the shard's index.

    `is_whole` says that all records are wanted, and `is_parallel` that several threads will run the tasks.
    """
    decompresses_ahead = is_whole and _can_decompress_ahead(shards)
    shares_reading = is_whole and is_parallel and not decompresses_ahead
    upcoming = prefetch_shards(shards, begins_inside=start > 0, is_eager=shares_reading) if prefetches else iter(shards)
    scans: Iterator[Iterator[ScanTask]]
    if decompresses_ahead:
        scans = _decompressing_ahead(upcoming, shards[0])
    elif shares_reading:
        scans = (shard.scan_tasks() for shard in upcoming)
    else:
        scans = (map(ScanTask, shard.scan(0 if index else start)) for index, shard in enumerate(upcoming))
    for index, tasks in enumerate(scans):
        for task in tasks:
            yield index, task


def _can_decompress_ahead(shards: list[Shard]) -> bool:
    if len(shards) < 2 or core_count() == 1:
        return False
    # Pipes and prefetched bytes must be read in order, and skipped damage must be reported in order.
    if any(shard.file.is_pipe or (shard.file.is_remote and shard.file.is_slow_to_seek) for shard in shards):
        return False
    return not shards[0].options.damage.skips and shards[0].compression is not None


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

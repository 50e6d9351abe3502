"""Reading a view: as blocks, records or batches, or at chosen rows."""

import os
from collections.abc import Callable, Iterable, Iterator
from itertools import chain
from typing import Any, Self, TypeVar

import numpy as np

from bale.aliases import Int64s
from bale.columns.known_columns import KnownColumns
from bale.columns.ragged import to_tensors
from bale.engine import block_cache
from bale.engine.batches import decode_batch
from bale.engine.run import Requests, Run, Task
from bale.engine.scan import map_in_order
from bale.engine.shard_prefetch import scan_shards
from bale.formats.base.block import Block
from bale.formats.base.scan_task import ScanTask
from bale.formats.base.shard_list import ShardList
from bale.runtime.progress import Progress
from bale.views.files import Files, ShardRows, files_of, leaves_of
from bale.views.slice import limited
from bale.views.view import Context, View

Result = TypeVar("Result")

# Smaller records take longer to decode than to read. Larger ones would take much memory if several were read ahead.
_READ_AHEAD_RECORD_SIZES = range(32 << 10, 4 << 20)
_MAX_SCANNED_BLOCK_SIZE = 4 << 20


class EngineContext(Context):
    """The context that views read through. Inside a `Run` it has a task, and takes rows from the run's plan."""

    task: Task | None = None

    def __init__(self, memory: int, *, is_parallel: bool = False, prefetches_shards: bool = True) -> None:
        """Turn `prefetches_shards` off if the caller prefetches the shards itself, as part of a longer scan."""
        self.memory, self.is_parallel, self._prefetches_shards = memory, is_parallel, prefetches_shards

    def for_task(self, task: Task) -> Self:
        other = object.__new__(type(self))  # `copy.copy` takes several times as long.
        other.__dict__ = {**self.__dict__, "task": task}
        return other

    def read(self, view: View, rows: Int64s) -> Block:
        planned = self.task.take_planned(view, rows, self) if self.task and view.is_prefetched else None
        return view.read(rows, self) if planned is None else planned

    def read_shard(self, files: Files, wanted: ShardRows) -> list[Block]:
        if files.shards[wanted.shard].decodes_whole_blocks:
            blocks = block_cache.read(files.shards[wanted.shard], wanted.rows, self.memory // 2)
            return [files.edited(wanted.shard, block) for block in blocks]
        return files.read_shard(wanted)

    def scan_shards(self, shards: ShardList, first: int, start: int, is_whole: bool) -> Iterator[tuple[int, ScanTask]]:
        return scan_shards(
            shards, first, start, is_whole=is_whole, is_parallel=self.is_parallel, prefetches=self._prefetches_shards
        )

    def scan_rows(self, view: View, start: int, stop: int | None) -> Iterator[ScanTask]:
        def rows_of(steps: range) -> tuple[Int64s, Int64s]:
            numbers = np.arange(steps.start, steps.stop)
            return numbers + start, numbers

        def read(task: Task) -> Iterable[Block]:
            view.check_open(seeks=False)
            block = task.read(rows_of(task.steps)[0], self.for_task(task))
            # The task's size was a guess, which is too low for records that stand for other files.
            fitting = max(1, _MAX_SCANNED_BLOCK_SIZE * len(block) // max(block.size, 1))
            if fitting >= len(block):
                return [block]
            return [block.take(slice(first, first + fitting)) for first in range(0, len(block), fitting)]

        with Run(view, Requests(max(view.count(stop) - start, 0), 1, rows_of), self) as run:
            yield from map(ScanTask, run.map(read, threads=0))

    def map_blocks(self, view: View, function: Callable[[Block], Result]) -> Iterator[Result]:
        return map_blocks(view, function)

    def records(self, view: View) -> Iterator[Any]:
        return records(view)

    def batches(self, view: View) -> Iterator[tuple[Any, int]]:
        return batches(view, None)


def context_for(view: View, **options: bool) -> EngineContext:
    return EngineContext(view.info.options.memory, **options)


def blocks(view: View, *, prefetches_shards: bool = True) -> Iterator[Block]:
    """All records in order, read in the caller's thread. No block is empty."""
    tasks = view.scan(context_for(view, prefetches_shards=prefetches_shards))
    return filter(len, chain.from_iterable(task.blocks() for task in tasks))


def map_blocks(
    view: View,
    function: Callable[[Block], Result],
    size: int | None = None,
    drop_last: bool = False,
    progress: Progress | None = None,
) -> Iterator[Result]:
    """Call `function` on each `size` records, on several threads unless the view calls the user's functions.

    Without a `size`, it gets the blocks as they were read, which bounds memory however large the records are.
    """
    uses_threads = not view.pipe and not view.info.is_mapped
    return _map_scan(view, function, size, drop_last, progress or Progress(), uses_threads)


def _map_scan(
    view: View,
    function: Callable[[Block], Result],
    size: int | None,
    drop_last: bool,
    progress: Progress,
    uses_threads: bool,
) -> Iterator[Result]:
    done = 0
    while True:
        owner = os.getpid()
        tasks = limited(view, done, None).scan(context_for(view, is_parallel=True))
        for result, count in map_in_order(tasks, function, size, drop_last, uses_threads, progress):
            yield result
            done += count
            if uses_threads and owner != os.getpid():
                break  # A forked child has none of the threads, so it starts a new scan from where it is.
        else:
            return


def _blocks_for_records(view: View) -> Iterator[Block]:
    """Like `blocks`, but other threads read ahead if the records turn out to be large."""
    scanned, files = blocks(view), files_of(view)
    first = next(scanned, None)
    if first is None:
        return
    # Switching to threads starts the scan again. That must be cheap, and must not report any damage twice.
    can_restart = files is not None and not (files.pipe or files.is_remote or files.info.options.damage.skips)
    is_large = first.size // len(first) in _READ_AHEAD_RECORD_SIZES
    if files is not None and can_restart and is_large and not view.is_sequential and not files.shards[0].lists_files:
        # The user's functions run only when a block is decoded, which still happens in the caller's thread.
        scanned = _map_scan(view, lambda block: block, None, False, Progress(), uses_threads=True)
    else:
        yield first
    del first
    yield from scanned


def records(view: View) -> Iterator[Any]:
    def by_block() -> Iterator[Iterator[Any]]:
        yield from (block.records() for block in _blocks_for_records(view))
        view.finish_scan()

    return chain.from_iterable(by_block())


def batches(view: View, size: int | None, drop_last: bool = False) -> Iterator[tuple[Any, int]]:
    """Each batch as users get it, and its number of records."""
    known = KnownColumns(view.info.fields or ())
    for batch in map_blocks(view, lambda block: decode_batch(block, view.info), size, drop_last):
        columns = batch.completed(known)
        yield to_tensors(columns) if view.info.wants_tensors else columns, batch.size
    view.finish_scan()


def close(view: View) -> None:
    view.close()
    for files in leaves_of(view):
        block_cache.forget(files.shards.opened())

"""Scanning on several threads.

Each thread loads a few megabytes, and then waits for its turn to add their records to the batch being gathered. It
decodes the batches that this completes, while their bytes are still in its cache.
"""

import threading
from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

from bale.errors import BaleError
from bale.formats.base.block import Block, gather
from bale.formats.base.scan_task import ScanTask
from bale.runtime.cores import core_count, reading_threads
from bale.runtime.executor import ordered_map
from bale.runtime.progress import Progress

Result = TypeVar("Result")

# Handing a thread less than this costs more than it saves.
_TASK_SIZE = 1 << 20
# Rows can take no bytes at all, so a task is limited by their number too.
_TASK_ROWS = 1 << 15
# Two batches in flight keep the threads busy. This limits their bytes, since decoding can make them eight times larger.
_MAX_AHEAD = 16 << 20
# Ctrl-C cannot stop the caller while it decodes a batch, so it leaves larger ones to other threads.
_LARGEST_QUICK_BATCH = 1 << 14


class _Gatherer:
    """Cuts blocks into the groups that make a batch each."""

    def __init__(self, size: int | None, drop_last: bool) -> None:
        self._size, self._drop_last = size, drop_last
        self._group: list[Block] = []
        self._room = size or 0
        self.has_failed = False
        # About how many bytes a group takes.
        self.group_size = 0

    def add(self, block: Block) -> Iterator[list[Block]]:
        if self._size is None:
            yield from [[block]] if len(block) else []
            return
        self.group_size = self._size * block.size // max(len(block), 1)
        start = 0
        while len(block) - start >= self._room:
            yield [*self._group, block.take(slice(start, start + self._room))]
            self._group, start, self._room = [], start + self._room, self._size
        if start < len(block):
            self._group.append(block.take(slice(start, None)) if start else block)
            self._room -= len(block) - start

    def rest(self) -> list[list[Block]]:
        return [self._group] if self._group and not self._drop_last else []


class _Task:
    def __init__(self, previous: "threading.Lock | None") -> None:
        # Each task's lock is held until it has had its turn.
        self.previous, self.turn = previous, threading.Lock()
        self.turn.acquire()
        self.reads: list[ScanTask] = []
        self.size = self.rows = 0
        self.is_last = False
        self.failure: Exception | None = None


def _tasks(reads: Iterable[ScanTask], min_size: int) -> Iterator[_Task]:
    task = _Task(None)
    try:
        for read in reads:
            task.reads.append(read)
            task.size += read.size + 1024
            task.rows += read.rows
            if task.size >= min_size or task.rows >= _TASK_ROWS:
                yield task
                task = _Task(task.turn)
    except Exception as error:
        task.failure = error
    task.is_last = True
    yield task


def _gather(task: _Task, gatherer: _Gatherer) -> list[list[Block]]:
    groups: list[list[Block]] = []
    try:
        try:
            for read in task.reads:
                read.load()
        except BaleError:
            pass  # It is read again in its turn, in a slower way that finds the last good record.
        finally:
            if task.previous:
                task.previous.acquire()
        if gatherer.has_failed:
            return []
        for read in task.reads:
            for block in read.blocks():
                groups.extend(gatherer.add(block))
    except Exception as error:
        task.failure = error
    finally:
        # The records ahead of a failure still make a short batch.
        if (task.is_last or task.failure) and not gatherer.has_failed:
            groups += gatherer.rest()
        gatherer.has_failed |= task.failure is not None
        task.reads = []
        task.turn.release()
    return groups


def map_in_order(
    reads: Iterable[ScanTask],
    function: Callable[[Block], Result],
    size: int | None,
    drop_last: bool,
    uses_threads: bool,
    progress: Progress,
) -> Iterator[tuple[Result, int]]:
    """The result of `function` for each `size` records, and their number. Without a `size`, it gets each block."""
    gatherer = _Gatherer(size, drop_last)
    if not uses_threads or core_count() == 1:
        for task in _tasks(reads, 0):
            groups = _gather(task, gatherer)
            progress.advance(sum(len(block) for group in groups for block in group), task.size)
            yield from ((function(gather(group)), sum(map(len, group))) for group in groups)
            if task.failure:
                raise task.failure
        return

    threads = reading_threads()

    def share_of_read_ahead(task: _Task) -> float:
        task_size = max(task.size, _TASK_SIZE)
        return task_size / min(max(2 * threads * task_size, 2 * gatherer.group_size), _MAX_AHEAD)

    def run(task: _Task) -> tuple[_Task, list[tuple[Result, int]]]:
        results = []
        try:
            for group in _gather(task, gatherer):
                results.append((function(gather(group)), sum(map(len, group))))
        except Exception as error:
            task.failure = error
        return task, results[::-1]

    for task, results in ordered_map(
        run,
        _tasks(reads, _TASK_SIZE),
        threads,
        caller_works=(size or 0) <= _LARGEST_QUICK_BATCH,
        weigh=share_of_read_ahead,
        budget=1,
    ):
        progress.advance(sum(count for _, count in results), task.size)
        while results:
            yield results.pop()
        if task.failure:
            raise task.failure

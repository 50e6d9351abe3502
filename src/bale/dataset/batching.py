"""Batches on several threads.

Each thread loads a few megabytes, takes its turn to add their records to the batch being gathered, and decodes the
batches that this completes while their bytes are still in its cache.
"""

import threading
from collections.abc import Iterable, Iterator
from typing import Any

from bale.dataset.pipeline import Pipeline
from bale.errors import BaleError
from bale.formats.blocks import Block, Stretch
from bale.progress import Progress
from bale.thread_pool import ordered_map
from bale.threads import core_count

# Handing a thread less than this costs more than it saves.
_TASK_SIZE = 1 << 20
# With the number of threads, this bounds memory. A long list of small integers grows eightfold when it is decoded.
_READ_AHEAD = 16 << 20
_MAX_THREADS = 4
# Ctrl-C cannot stop the caller while it decodes a batch, so it leaves larger ones to other threads.
_LARGEST_QUICK_BATCH = 1 << 14


class _Gatherer:
    """Cuts blocks into the groups that make a batch each."""

    def __init__(self, size: int | None, drop_last: bool) -> None:
        self._size, self._drop_last = size, drop_last
        self._group: list[Block] = []
        self._room = size or 0
        self.has_failed = False

    def add(self, block: Block) -> Iterator[list[Block]]:
        if self._size is None:
            yield from [[block]] if len(block) else []
            return
        start = 0
        while len(block) - start >= self._room:
            yield [*self._group, block.pick(slice(start, start + self._room))]
            self._group, start, self._room = [], start + self._room, self._size
        if start < len(block):
            self._group.append(block.pick(slice(start, None)) if start else block)
            self._room -= len(block) - start

    def rest(self) -> list[list[Block]]:
        return [self._group] if self._group and not self._drop_last else []


class _Task:
    def __init__(self, previous: "threading.Lock | None") -> None:
        # Each task's lock is held until it has had its turn.
        self.previous, self.turn = previous, threading.Lock()
        self.turn.acquire()
        self.stretches: list[Stretch] = []
        self.size = 0
        self.is_last = False
        self.failure: Exception | None = None


def _tasks(stretches: Iterable[Stretch], least_size: int) -> Iterator[_Task]:
    task = _Task(None)
    try:
        for stretch in stretches:
            task.stretches.append(stretch)
            task.size += stretch.size + 1024
            if task.size >= least_size:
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
            for stretch in task.stretches:
                stretch.load()
        except BaleError:
            pass  # In its turn the stretch reads the slow way, which finds the last good record.
        finally:
            if task.previous:
                task.previous.acquire()
        if gatherer.has_failed:
            return []
        for stretch in task.stretches:
            for block in stretch.blocks():
                groups.extend(gatherer.add(block))
    except Exception as error:
        task.failure = error
    finally:
        # The records ahead of a failure still make a short batch.
        if (task.is_last or task.failure) and not gatherer.has_failed:
            groups += gatherer.rest()
        gatherer.has_failed |= task.failure is not None
        task.stretches = []
        task.turn.release()
    return groups


def batches_of(
    stretches: Iterable[Stretch],
    pipeline: Pipeline,
    size: int | None,
    drop_last: bool,
    reads_ahead: bool,
    progress: Progress,
) -> Iterator[tuple[Any, int]]:
    """Each batch and its number of records."""
    gatherer = _Gatherer(size, drop_last)

    def run(task: _Task) -> tuple[_Task, list[tuple[Any, int]]]:
        batches = []
        try:
            for group in _gather(task, gatherer):
                batches.append((pipeline.batch(group), sum(map(len, group))))
        except Exception as error:
            task.failure = error
        return task, batches[::-1]

    threads = min(core_count(), _MAX_THREADS) if reads_ahead and core_count() > 1 else 0
    tasks = _tasks(stretches, _TASK_SIZE if threads else 0)
    helps = (size or 0) <= _LARGEST_QUICK_BATCH
    for task, batches in ordered_map(
        run, tasks, threads, helps=helps, weigh=lambda task: task.size, budget=_READ_AHEAD
    ):
        progress.advance(sum(count for _, count in batches), task.size)
        while batches:
            yield batches.pop()
        if task.failure:
            raise task.failure

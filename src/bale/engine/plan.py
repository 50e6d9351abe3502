"""The read plan, for views in which random access is slow: remote files, compressed streams and tables.

A run knows which rows each of its steps needs. The plan sends the rows of the coming steps down the view tree to the
leaves, and groups them by the block that they are stored in. Each group is a `Load`, which is read once, ahead of time
if the budget allows, and dropped after its last step. The plan only saves reads: what it lacks, a view reads itself.
"""

from collections import deque
from collections.abc import Callable, Iterator
from functools import partial
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from bale.aliases import Int64s
from bale.engine.load import Load, MemoryBudget
from bale.formats.base.block import Block, gather, inverse
from bale.io.file import File
from bale.runtime.cores import reading_threads
from bale.runtime.executor import Background
from bale.runtime.locks import Lock
from bale.views.files import Files
from bale.views.shuffle import WINDOW_SIZE, block_size
from bale.views.view import Context, View

# The plan looks at least this far ahead in each lane. A block that is used for longer is read again.
_HORIZON_SIZE, _MAX_HORIZON_ROWS = 512 << 20, 1 << 20
# Smaller loads that are used at the same time are merged, since each costs some time in every step.
_MERGED_LOAD_SIZE = 4 << 20
# A local block is decoded when it is this many bytes of output away from its first use.
_LOCAL_LEAD = 32 << 20


class Requests(NamedTuple):
    """`rows_of(steps)` gives the rows that these steps read, and the step of each.

    A step has about `rows_per_step` rows, which come from as many separate parts of the order as there are `lanes`.
    """

    step_count: int
    rows_per_step: int
    rows_of: Callable[[range], tuple[Int64s, Int64s]]
    lanes: int = 1


class _Uses(NamedTuple):
    """Rows of one leaf in the order of their steps, each with the index of its load."""

    steps: Int64s
    rows: Int64s
    load_indices: Int64s
    loads: list[Load]


def _leaf_rows(view: View, rows: Int64s, steps: Int64s) -> Iterator[tuple[View, Int64s, Int64s]]:
    if not view.is_sequential or not len(rows):
        return
    if view.is_prefetched:
        yield view, rows, steps
        return
    for parent, own, places in view.inputs(rows):
        yield from _leaf_rows(parent, own, steps if places is None else steps[places])


def _group_starts(*keys: Int64s) -> Int64s:
    """Where any of the keys changes, including the first place."""
    changes = np.logical_or.reduce([key[1:] != key[:-1] for key in keys])
    return np.append(0, np.flatnonzero(changes) + 1)


class _Leaf:
    """The part of the plan for one view whose blocks are prefetched."""

    def __init__(self, view: View, budget: MemoryBudget) -> None:
        self._view, self._budget, self._row_size = view, budget, view.record_size(decoded=True)
        blocks = view.blocks()
        self._block_bounds, self.block_size = blocks.bounds, block_size(view, blocks)
        # Uses whose load has not been made yet, since later steps may add to it.
        self.pending: list[tuple[Int64s, Int64s]] = []
        self.planned: list[_Uses] = []
        self._latest_in_order: Load | None = None

    def make_loads(self, before: int, longest_wait: int) -> list[Load]:
        """The loads that are first used before this step. A block that waits longer between uses is read again."""
        if not self.pending:
            return []
        rows, steps = map(np.concatenate, zip(*self.pending, strict=True))
        if (steps[1:] < steps[:-1]).any():
            order = steps.argsort(kind="stable")
            rows, steps = rows[order], steps[order]
        # A mix without shuffling goes back once at the end of each pass.
        is_in_order = int(np.count_nonzero(rows[1:] < rows[:-1])) <= 1
        bounds = self._block_bounds
        if is_in_order and isinstance(self._view, Files) and self._view.has_streams:
            bounds = self._view.shard_bounds()  # Scanning each shard spares making a decompressed copy of it.
        blocks = bounds.searchsorted(rows, "right")
        by_block = blocks.astype(np.min_scalar_type(len(bounds))).argsort(kind="stable")
        sorted_steps = steps[by_block]
        waits = np.append(0, np.diff(sorted_steps) > longest_wait).cumsum()
        starts = _group_starts(blocks[by_block], waits)
        stops = np.append(starts[1:], len(rows))

        loads, load_indices = list[Load](), np.full(len(rows), -1)
        for group in self._merged(starts, stops, sorted_steps, before, is_in_order):
            uses = np.concatenate([by_block[start:stop] for start, stop in group])
            load_indices[uses] = len(loads)
            loads.append(Load(self._view, rows[uses], steps[uses], self._budget, is_in_order))
            if is_in_order:
                loads[-1].follow(self._latest_in_order)
                self._latest_in_order = loads[-1]
        is_later = load_indices < 0
        self.pending = [(rows[is_later], steps[is_later])] if is_later.any() else []
        if self.pending:
            steps, rows, load_indices = steps[~is_later], rows[~is_later], load_indices[~is_later]
        if loads:
            self.planned = [*self.planned, _Uses(steps, rows, load_indices, loads)]
        return loads

    def _merged(
        self, starts: Int64s, stops: Int64s, steps: Int64s, before: int, is_in_order: bool
    ) -> Iterator[list[tuple[int, int]]]:
        """The ranges of uses that make each load, in the order of their first steps."""
        firsts, lasts = steps[starts], steps[stops - 1]
        by_first = firsts.argsort(kind="stable")
        by_first = by_first[: firsts[by_first].searchsorted(before)]
        group: list[tuple[int, int]] = []
        size = group_last = 0.0
        for start, stop, first, last in np.stack([starts, stops, firsts, lasts], 1)[by_first].tolist():
            own_size = (stop - start) * self._row_size
            if group and (size + own_size > _MERGED_LOAD_SIZE or first >= group_last or is_in_order):
                yield group
                group, size = [], 0
            group_last = min(group_last, last) if group else last
            group.append((start, stop))
            size += own_size
        if group:
            yield group

    def find(self, rows: Int64s, steps: range) -> tuple[Int64s, list[Load]] | None:
        """The index of each row's load in a list of loads, if these steps were planned to use all the rows."""
        planned_rows, indices, loads = [], [], list[Load]()
        for uses in self.planned:
            start, stop = uses.steps.searchsorted((steps.start, steps.stop)).tolist()
            if start < stop:
                planned_rows.append(uses.rows[start:stop])
                indices.append(uses.load_indices[start:stop] + len(loads))
                loads = loads + uses.loads if loads else uses.loads
        if not loads:
            return None
        known, index_of = np.concatenate(planned_rows), np.concatenate(indices)
        if len(known) == len(rows) and (known == rows).all():
            return index_of, loads
        order = known.argsort(kind="stable")
        places = order.take(known[order].searchsorted(rows), mode="clip")
        return (index_of[places], loads) if (known[places] == rows).all() else None


class ReadPlan:
    """Threads share it. They ask for the steps in roughly ascending order."""

    def __init__(self, view: View, requests: Requests, first: int, context: Context, uses_threads: bool) -> None:
        options = view.info.options
        self._view, self._requests, self._context, self._uses_threads = view, requests, context, uses_threads
        self._budget, self._read_ahead = MemoryBudget(options.memory), min(options.read_ahead, options.memory // 2)
        self._step_size = max(requests.rows_per_step * view.record_size(decoded=True), 1)
        self._is_remote = view.is_remote
        self._lock = Lock()
        self._background = Background(File.requests_at_once if self._is_remote else reading_threads() - 1 or 1)
        self._leaves: dict[View, _Leaf] = {}
        # The rows of the steps before `_known` have been looked at, and those before `_planned` all have their loads.
        self._known = self._planned = first
        # Loads that have not been started, and those that were started early. Both are ordered by their first step.
        self._waiting: deque[Load] = deque()
        self._early: deque[Load] = deque()
        self._early_size = 0.0
        self._has_begun = False

    def _steps_in(self, size: float) -> int:
        return max(1, int(size / self._step_size))

    def _plan_more(self) -> None:
        step_count, rows_per_step, rows_of, lanes = self._requests
        # Each leaf of a mix keeps a block in use until the other leaves have gone through theirs.
        size = lanes * max(_HORIZON_SIZE, 2 * sum(leaf.block_size for leaf in self._leaves.values()))
        horizon = min(self._steps_in(size), max(1, _MAX_HORIZON_ROWS // rows_per_step))
        steps = range(self._known, min(self._known + horizon, step_count))
        for view, rows, own_steps in _leaf_rows(self._view, *rows_of(steps)):
            if view not in self._leaves:
                self._leaves[view] = _Leaf(view, self._budget)
            self._leaves[view].pending.append((rows, own_steps))
        self._known = steps.stop
        before = step_count if steps.stop == step_count else steps.start
        if before > self._planned:
            longest_wait = self._steps_in(lanes * WINDOW_SIZE)
            loads = [load for leaf in self._leaves.values() for load in leaf.make_loads(before, longest_wait)]
            self._waiting += sorted(loads, key=lambda load: load.first_step)
            self._planned = before

    def advance_to(self, stop: int) -> None:
        """Start the loads that the steps before `stop` need, and as many of the next ones as may be read ahead."""
        with self._lock:
            if self._background.is_cancelled:
                return
            # Until the first step is done, reading ahead would only delay it.
            lead = self._steps_in(self._read_ahead if self._is_remote else _LOCAL_LEAD) if self._has_begun else 0
            while self._planned < min(stop + lead, self._requests.step_count):
                self._plan_more()
            while self._early and self._early[0].first_step < stop:
                self._early_size -= self._early.popleft().size
            while self._waiting and self._waiting[0].first_step < stop + lead:
                load = self._waiting[0]
                if load.first_step >= stop:
                    if self._early_size + load.size > self._read_ahead or not self._budget.can_prefetch(load):
                        break
                    self._early.append(load)
                    self._early_size += load.size
                self._start(self._waiting.popleft())

    def _start(self, load: Load) -> None:
        # The user's functions must not run on threads that the user did not ask for.
        may_use_thread = (load.view.is_remote or self._uses_threads) and not load.view.info.is_mapped
        if may_use_thread and self._budget.can_prefetch(load):
            self._budget.expect(load)
            self._background.add(partial(load.prefetch, self._context))

    def take(self, view: View, rows: Int64s, steps: range, context: Context) -> Block | None:
        leaf = self._leaves.get(view)
        found = leaf.find(rows, steps) if leaf else None
        if found is None:
            return None
        load_indices, loads = found
        order = (load_indices * (int(rows.max()) + 1) + rows).argsort()
        load_indices, rows = load_indices[order], rows[order]
        starts = _group_starts(load_indices)
        wanted = [
            (loads[index], rows[start:stop])
            for index, (start, stop) in zip(
                load_indices[starts].tolist(), pairwise([*starts.tolist(), len(rows)]), strict=True
            )
        ]
        # Rather than wait for a load that another thread is reading, read one of the others.
        for load, own in wanted:
            if not load.is_complete and not load.is_busy:
                load.read_up_to(int(own[-1]), context)
        blocks: list[Block] = []
        for load, own in wanted:
            taken = load.take(own, context)
            if taken is None:
                return None
            blocks += taken
        return gather(blocks, None if (order[1:] > order[:-1]).all() else inverse(order))

    def release(self, done: int) -> None:
        """Drop what only the steps before `done` needed."""
        self._budget.release(done)
        self._has_begun = True
        with self._lock:
            for leaf in self._leaves.values():
                if leaf.planned and leaf.planned[0].steps[-1] < done:
                    leaf.planned = leaf.planned[1:]

    def close(self) -> None:
        self._background.cancel()
        self._budget.close()
        with self._lock:
            self._leaves = {}
            self._waiting.clear()
            self._early.clear()

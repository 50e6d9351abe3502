"""A pass that knows which records it will take, and so reads those of each run in one go."""

from collections import deque
from collections.abc import Callable
from functools import partial
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from bale.aliases import Int64s
from bale.formats.base.blocks import Block, picked
from bale.io.file import File
from bale.runtime.executor import Background
from bale.runtime.locks import Lock, Once
from bale.views.backing import Backing, Demand, Taken

# So much is planned at a time. A run that lies across the border of two such stages is read twice.
_STAGE_SIZE, _MOST_RECORDS_IN_STAGE = 1 << 30, 1 << 21
# A run is read again rather than kept while this much else goes by.
_LONGEST_WAIT = 64 << 20


class _Load:
    """The records of one run that the steps from `first` to `last` take."""

    def __init__(self, backing: Backing, run: int, numbers: Int64s, first: int, last: int) -> None:
        self.backing, self.run, self.first, self.last = backing, run, first, last
        self.numbers = np.unique(numbers)
        self.size = len(self.numbers) * backing.record_size
        self.taken = Once(partial(_take, backing, self.numbers, len(self.numbers) < len(numbers)))


def _take(backing: Backing, numbers: Int64s, is_shared: bool) -> Taken:
    blocks, order = backing.take(numbers)
    for block in blocks:
        block.is_shared = is_shared
    return blocks, order


class Pass:
    """It only saves reads: what it lacks, a backing takes itself. Threads ask for the steps in about ascending order.

    `numbers_in` gives the records that some steps take, each with its step. There are about `step_size` in one, from
    as many stretches of the order as there are `lanes`.
    """

    def __init__(
        self,
        backing: Backing,
        step_count: int,
        step_size: int,
        numbers_in: Callable[[range], tuple[Int64s, Int64s]],
        lanes: int = 1,
    ) -> None:
        self._backing, self._step_count, self._numbers_in = backing, step_count, numbers_in
        step_bytes = max(step_size * backing.record_size, 1)
        self._stage = max(1, min(int(lanes * _STAGE_SIZE / step_bytes), _MOST_RECORDS_IN_STAGE // step_size))
        self._longest_wait = max(1, int(lanes * _LONGEST_WAIT / step_bytes))
        self._budget = backing.shards[0].options.read_ahead // 2 if backing.is_remote else 0
        self._lock, self._background = Lock(), Background(File.requests_at_once)
        self._bounds: dict[Backing, Int64s] = {}
        # Those that are needed later, the earliest first, and those that are in use or on their way.
        self._waiting: deque[_Load] = deque()
        self._begun: dict[tuple[Backing, int], list[_Load]] = {}
        self._planned = 0
        self._held = 0.0

    def _loads_for(self, backing: Backing, demands: list[Demand]) -> list[_Load]:
        if backing not in self._bounds:
            self._bounds[backing] = backing.runs().bounds
        numbers = np.concatenate([demand.numbers for demand in demands])
        steps = np.concatenate([demand.steps for demand in demands])
        runs = self._bounds[backing].searchsorted(numbers, "right")
        order = (runs * self._stage + (steps - self._planned)).argsort(kind="stable")
        numbers, steps, runs = numbers[order], steps[order], runs[order]
        cuts = np.flatnonzero((np.diff(runs) != 0) | (np.diff(steps) > self._longest_wait)) + 1
        return [
            _Load(backing, int(runs[start]), numbers[start:stop], int(steps[start]), int(steps[stop - 1]))
            for start, stop in pairwise([0, *cuts.tolist(), len(numbers)])
            if start < stop
        ]

    def _plan_stage(self) -> None:
        steps = range(self._planned, min(self._planned + self._stage, self._step_count))
        demands: dict[Backing, list[Demand]] = {}
        for demand in self._backing.demands(*self._numbers_in(steps)):
            demands.setdefault(demand.backing, []).append(demand)
        loads = [load for backing, own in demands.items() for load in self._loads_for(backing, own)]
        self._waiting += sorted(loads, key=lambda load: load.first)
        self._planned = steps.stop

    def step(self, number: int) -> "_Step":
        """Begins what this step needs, and of remote data what comes next."""
        with self._lock:
            while self._planned <= number or (
                self._budget and not self._waiting and self._planned < min(number + self._stage, self._step_count)
            ):
                self._plan_stage()
            while self._waiting and (self._waiting[0].first <= number or self._held < self._budget):
                load = self._waiting.popleft()
                self._begun[load.backing, load.run] = [*self._begun.get((load.backing, load.run), ()), load]
                self._held += load.size
                if load.backing.is_remote:
                    self._background.add(load.taken)
        return _Step(self, number)

    def release(self, number: int) -> None:
        """The steps up to this one are done."""
        with self._lock:
            for key, loads in [pair for pair in self._begun.items() if pair[1][0].last <= number]:
                self._held -= sum(load.size for load in loads if load.last <= number)
                self._begun[key] = [load for load in loads if load.last > number]
                if not self._begun[key]:
                    del self._begun[key]

    def close(self) -> None:
        self._background.cancel()
        with self._lock:
            self._begun.clear()
            self._waiting.clear()

    def serve(self, backing: Backing, numbers: Int64s, step: int) -> Taken | None:
        if backing not in self._bounds:
            return None
        order = numbers.argsort(kind="stable")
        ascending = numbers[order]
        runs = self._bounds[backing].searchsorted(ascending, "right")
        cuts = [0, *(np.flatnonzero(runs[1:] != runs[:-1]) + 1).tolist(), len(runs)]
        blocks: list[Block] = []
        places, done = [], 0
        for start, stop in pairwise(cuts):
            loads = self._begun.get((backing, int(runs[start])), ())
            if not (load := next((load for load in loads if load.first <= step <= load.last), None)):
                return None
            at = load.numbers.searchsorted(wanted := ascending[start:stop])
            if load.numbers.take(at, mode="clip").tobytes() != wanted.tobytes():
                return None
            kept, kept_order = load.taken()
            own, own_order = ([kept[0].take(kept_order[at])], None) if len(kept) == 1 else picked(kept, kept_order[at])
            blocks += own
            places.append(np.arange(done, stop) if own_order is None else done + own_order)
            done = stop
        return blocks, np.concatenate(places)[order.argsort()]


class _Step(NamedTuple):
    plan: Pass
    number: int

    def serve(self, backing: Backing, numbers: Int64s) -> Taken | None:
        return self.plan.serve(backing, numbers, self.number)

"""The batches of an epoch under a `Budget`, which are the same for any number of ranks.

An epoch puts blocks of rows in random order and groups them into windows, and each window is cut into batches only when
it is read. So the number of batches in every window must be known without cutting it. A record's weight is the share
of a batch that it takes among records of its own length. Filling batches longest first needs at most the window's
weight, plus one, plus the logarithm of the ratio between the largest and the smallest capacity. Each window is allotted
at least that many. Weights add up, so one pass that sums them by block serves all epochs, and all are equally long.
"""

import math
from collections.abc import Iterator

import numpy as np

from bale.aliases import Array, Int64s
from bale.loader.budget import Budget
from bale.loader.budget_cuts import Window, capacities, spans
from bale.runtime.locks import Lock
from bale.views.order import Blocks, Lanes, Permutation, key_of

# The weight of a whole batch. Weights are integers, so that their sums are the same on every machine.
_BATCH = 1 << 28
# Where random access is cheap, the blocks are single rows, or short runs if there would be more than this many.
_MAX_RUNS = 1 << 19
_WINDOW_ROWS = 1 << 18
# A pass over the lengths takes this many at a time, which stay in the processor's cache.
_PASS_ROWS = 1 << 15
# The read plan looks about two million rows ahead, and the threads then ask for the same windows.
_CACHED_ROWS = 1 << 22


def _weights(lengths: Array, budget: Budget, most: int) -> Array:
    weights: Array = np.ceil(_BATCH / capacities(lengths, budget, most))
    return weights


def _block_weights(lengths: Array, bounds: Int64s, budget: Budget) -> Int64s:
    table = None
    if lengths.itemsize <= 2:
        table = _weights(np.arange(int(lengths.max()) + 1), budget, len(lengths)).astype(np.int64)
    sums, starts = np.zeros(len(bounds) - 1, np.int64), np.arange(0, len(lengths), _PASS_ROWS)
    firsts, ends = bounds.searchsorted(starts, "right") - 1, bounds[:-1].searchsorted(starts + _PASS_ROWS)
    for start, first, end in zip(starts.tolist(), firsts.tolist(), ends.tolist(), strict=True):
        own = lengths[start : start + _PASS_ROWS]
        weights = _weights(own, budget, len(lengths)) if table is None else table.take(own)
        sums[first:end] += np.add.reduceat(weights, np.maximum(bounds[first:end] - start, 0)).astype(np.int64)
    return sums


class Layout:
    """What all epochs share: the blocks, their weights, and the numbers of windows and of batches."""

    def __init__(self, lengths: Array, budget: Budget, blocks: Blocks | None) -> None:
        self.lengths, self.budget, count = lengths, budget, len(lengths)
        if blocks is None:
            self.bounds = np.append(np.arange(0, count, -(-count // _MAX_RUNS) or 1), count)
            self.window_count = min(-(-count // _WINDOW_ROWS), len(self.bounds) - 1)
        else:
            self.bounds, self.window_count = blocks.bounds, -(-(len(blocks.bounds) - 1) // blocks.per_window)
        if self.window_count < 2 or not count:
            self.batch_count = Window(lengths, budget).batches_needed() if count else 0
            return
        self._weights = _block_weights(lengths, self.bounds, budget)
        most, fewest = capacities(np.array([lengths.min(), lengths.max()]), budget, count).tolist()
        self._spare = _BATCH + math.ceil(1024 * math.log(most / fewest)) * (_BATCH // 1024)
        # A random window shows how many more batches it takes to keep the padding low.
        sample = lengths[Permutation(count, 0)(np.arange(min(count // self.window_count, _WINDOW_ROWS)))]
        wanted = Window(sample, budget).batches_needed() * _BATCH - int(_weights(sample, budget, count).sum())
        spare = max(self._spare, wanted) * self.window_count
        self.batch_count = min((int(self._weights.sum()) + spare) // _BATCH, count)

    def allot(self, blocks: Int64s, firsts: Int64s) -> Int64s:
        """The number of batches in each window. The windows begin at `firsts` in this order of the blocks."""
        if self.window_count < 2:
            return np.array([self.batch_count])
        sizes = np.add.reduceat(np.diff(self.bounds)[blocks], firsts)
        counts: Int64s = np.minimum((np.add.reduceat(self._weights[blocks], firsts) + self._spare) // _BATCH, sizes)
        while left := self.batch_count - int(counts.sum()):
            roomy = np.flatnonzero(counts < sizes)[:left]
            counts[roomy] = np.minimum(counts[roomy] + left // len(roomy), sizes[roomy])
        return counts


class BudgetOrder:
    """The numbered batches of one epoch. Without a key, the windows follow the stored order. Threads may share it."""

    def __init__(self, layout: Layout, key: int | None, lanes: int | None) -> None:
        self._layout, self._key, self._lanes = layout, key, Lanes(layout.batch_count, lanes or 1)
        self.batch_count, self.record_count = layout.batch_count, len(layout.lengths)
        block_count, window_count = len(layout.bounds) - 1, max(layout.window_count, 1)
        self._blocks = np.arange(block_count)
        if key is not None and window_count > 1:
            self._blocks = Permutation(block_count, key)(self._blocks)
        self._first_blocks = np.arange(window_count + 1) * block_count // window_count
        self._first_batches = np.append(0, layout.allot(self._blocks, self._first_blocks[:-1]).cumsum())
        self._cached: dict[int, tuple[Int64s, Int64s]] = {}
        self._most_cached = max(2 * self._lanes.number + 2, _CACHED_ROWS * window_count // max(self.record_count, 1))
        self._lock = Lock()

    def _window(self, number: int) -> tuple[Int64s, Int64s]:
        """The window's rows batch after batch, and the bounds of its batches."""
        with self._lock:
            found = self._cached.pop(number) if number in self._cached else self._cut(number)
            self._cached[number] = found
            if len(self._cached) > self._most_cached:
                del self._cached[next(iter(self._cached))]
            return found

    def _cut(self, number: int) -> tuple[Int64s, Int64s]:
        layout, blocks = self._layout, self._blocks[self._first_blocks[number] : self._first_blocks[number + 1]]
        rows = spans(layout.bounds[blocks], layout.bounds[blocks + 1] - layout.bounds[blocks])
        count = int(self._first_batches[number + 1] - self._first_batches[number])
        key = None if self._key is None else key_of(self._key, number, 3)
        indices, bounds = Window(layout.lengths[rows], layout.budget).batches(count, key)
        return rows[indices], bounds

    def _by_window(self, numbers: Int64s) -> Iterator[tuple[Int64s, Int64s, Int64s]]:
        """For each window that these batches are in: which of them it has, their rows, and their sizes."""
        places = self._lanes.places(numbers)
        windows = self._first_batches.searchsorted(places, "right") - 1
        for window in dict.fromkeys(windows.tolist()):
            (rows, bounds), wanted = self._window(window), np.flatnonzero(windows == window)
            own = places[wanted] - self._first_batches[window]
            sizes = bounds[own + 1] - bounds[own]
            yield wanted, rows[spans(bounds[own], sizes)], sizes

    def batches(self, numbers: Int64s) -> tuple[Int64s, Int64s]:
        """The rows of these batches one after another, and the size of each. There is at least one."""
        parts = list(self._by_window(numbers))
        if len(parts) == 1:
            return parts[0][1:]
        wanted, rows, sizes = map(np.concatenate, zip(*parts, strict=True))
        order = wanted.argsort()
        return rows[spans((sizes.cumsum() - sizes)[order], sizes[order])], sizes[order]

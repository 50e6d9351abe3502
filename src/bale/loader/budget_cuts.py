"""Cutting a window of records into batches under a `Budget`. Checkpoints depend on the cuts, so they must not change.

The records are sorted longest first, and each batch takes as many as fit. That gives the fewest batches. Then the ones
with the most padding are split, until there are as many as the caller asks for.
"""

import heapq
from collections.abc import Iterator
from itertools import islice

import numpy as np

from bale.aliases import Array, Int64s
from bale.loader.budget import Budget
from bale.views.order import Permutation, key_of

# Padding as a share of the real lengths. Mixing neighbours and the luck of an epoch add to the first.
_PLANNED_PADDING, _MAX_PADDING = 0.055, 0.075
# A batch is split at a random place among those that save this share of what the best one does.
_GOOD_SPLIT = 0.85
# Lengths are neighbours if their doubles agree above this bit, which is to within about 3%.
_NEIGHBOUR_SHIFT = 47


def capacities(lengths: Array, budget: Budget, most: int) -> Array:
    """How many records fit a batch whose longest has each of these lengths, as doubles."""
    lengths = lengths.astype(np.float64, copy=False)
    with np.errstate(divide="ignore", over="ignore"):
        counts: Array = float(budget.total) / lengths
    np.floor(counts, out=counts)
    np.minimum(counts, min(budget.max_records or most, most), out=counts)
    counts -= counts * lengths > budget.total  # The division may have rounded up.
    return counts


class Window:
    """Records with these lengths. A cut is the list of each batch's first place in the sorted order."""

    def __init__(self, lengths: Array, budget: Budget) -> None:
        self._lengths = lengths.astype(np.float64)
        self._order = self._sorted_order(lengths)
        self._sorted = self._lengths[self._order]
        self._capacities = capacities(self._sorted, budget, len(lengths)).astype(np.int64)
        self._totals = np.append(0, self._sorted.cumsum())

    @staticmethod
    def _sorted_order(lengths: Array) -> Int64s:
        # NumPy's stable sort is the faster one for narrow integers. The order of ties has no effect.
        return lengths.argsort(kind="stable" if lengths.itemsize <= 2 else None)[::-1]

    def _fullest_cut(self, first_size: int = 0) -> list[int]:
        starts, start, capacity_at = [0] if first_size else [], first_size, self._capacities.item
        while start < len(self._sorted):
            starts.append(start)
            start += capacity_at(start)
        return starts

    def _padding(self, starts: Int64s, stops: Int64s) -> Array:
        padding: Array = self._sorted[starts] * (stops - starts) - (self._totals[stops] - self._totals[starts])
        return padding

    def _padding_of(self, starts: list[int]) -> float:
        bounds = np.array([*sorted(starts), len(self._sorted)])
        return float(self._padding(bounds[:-1], bounds[1:]).cumsum()[-1])

    def _splits(self, cut: list[int], key: int | None) -> Iterator[tuple[int, float]]:
        """The place of each further split, and the padding that it saves."""

        def entries(bounds: Int64s) -> Iterator[tuple[float, int, int]]:
            starts, stops = bounds[:-1], bounds[1:]
            own = zip((-self._padding(starts, stops)).tolist(), (starts - stops).tolist(), starts.tolist(), strict=True)
            return (entry for entry in own if entry[1] < -1)

        heap = list(entries(np.array([*cut, len(self._sorted)])))
        heapq.heapify(heap)
        while heap:
            _, negated_size, start = heapq.heappop(heap)
            stop = start - negated_size
            savings = (self._sorted[start] - self._sorted[start + 1 : stop]) * np.arange(stop - start - 1, 0, -1)
            choice = int(savings.argmax()) if savings.any() else len(savings) // 2
            if key is not None and savings.any():
                good = np.flatnonzero(savings >= _GOOD_SPLIT * savings[choice])
                choice = int(good[key_of(key, start, stop) % len(good)])
            yield start + 1 + choice, float(savings[choice])
            for entry in entries(np.array([start, start + 1 + choice, stop])):
                heapq.heappush(heap, entry)

    def batches_needed(self) -> int:
        """How many batches keep the padding low, and leave an epoch some choice of where to cut."""
        cut = self._fullest_cut()
        count, excess = len(cut), self._padding_of(cut) - _PLANNED_PADDING * self._totals[-1]
        splits = self._splits(cut, None)
        while excess > 0 and (split := next(splits, None)):
            count, excess = count + 1, excess - split[1]
        has_choice = len(cut) > 1 and self._capacities[0] != self._capacities[-1]
        return min(max(count, len(cut) + int(has_choice)), len(self._sorted))

    def _cut(self, count: int, key: int | None) -> list[int]:
        cut = self._fullest_cut()
        if key is not None and 1 < len(cut) < count:
            # A first batch of random size moves all the later bounds, and costs at most one batch.
            cut = self._fullest_cut(1 + key_of(key, 0) % self._capacities.item(0))
        return cut + [place for place, _ in islice(self._splits(cut, key), count - len(cut))]

    def batches(self, count: int, key: int | None) -> tuple[Int64s, Int64s]:
        """The records' indices batch after batch, and the bounds of `count` batches. Only a key makes them random."""
        for own_key in (None,) if key is None else (key, key_of(key, 1), key_of(key, 2), None):
            cut = self._cut(count, own_key)
            if self._padding_of(cut) <= _MAX_PADDING * self._totals[-1]:
                break
        bounds, size = np.array([*sorted(cut), len(self._sorted)]), len(self._sorted)
        # Neighbours with the same capacity can take each other's places in any batch.
        is_new = (np.diff(self._sorted.view(np.int64) >> _NEIGHBOUR_SHIFT) != 0) | (np.diff(self._capacities) != 0)
        groups = np.empty(size, np.min_scalar_type(np.count_nonzero(is_new)))
        groups[self._order] = np.append(0, is_new.cumsum())
        indices = np.arange(size) if key is None else Permutation(size, key_of(key, 3))(np.arange(size))
        indices = indices[groups[indices].argsort(kind="stable")]
        if key is None:
            turns = np.minimum.reduceat(indices, bounds[:-1]).argsort()
        else:
            turns = Permutation(count, key_of(key, 4))(np.arange(count))
        sizes = np.diff(bounds)[turns]
        return indices[spans(bounds[turns], sizes)], np.append(0, sizes.cumsum())


def spans(starts: Int64s, sizes: Int64s) -> Int64s:
    """The ranges with these starts and sizes, one after another."""
    shifts: Int64s = starts - (sizes.cumsum() - sizes)
    return np.arange(int(sizes.sum())) + shifts.repeat(sizes)

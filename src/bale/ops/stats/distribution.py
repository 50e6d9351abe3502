"""What many numbers come to, in bounded memory."""

import math
from typing import Any, NamedTuple

import numpy as np

from bale.aliases import Array, Int64s

QUANTILES = {"1%": 0.01, "25%": 0.25, "50%": 0.5, "75%": 0.75, "99%": 0.99}
MOST_COMMON = 10
_BINS = 20
# Numbers wait until there are enough to be worth sorting, and are then taken in pieces that fit a cache.
_LEAST_AT_ONCE, _MOST_AT_ONCE = 1 << 15, 1 << 19
# So many different values are counted exactly. More are thinned to evenly spaced ranks, each time with an error of half
# a step. Like the digits of a counter, only summaries of equally many pieces are merged, so errors add up slowly.
_MOST_EXACT, _RANKS = 1 << 14, 1 << 12


class _Points(NamedTuple):
    """Different values in ascending order, and how many each stands for."""

    values: Array
    counts: Int64s

    @classmethod
    def of(cls, values: Array) -> "_Points":
        if values.dtype.kind in "iu" and int(values.max()) - int(low := values.min()) < min(2 * len(values), 1 << 20):
            wide = np.uint64 if values.dtype == np.uint64 else np.int64
            counts = np.bincount(np.subtract(values, low, dtype=wide).view(np.int64))
            return cls((found := np.flatnonzero(counts)).astype(wide) + wide(low), counts[found])
        return cls(*np.unique(values, return_counts=True))

    def merged(self, other: "_Points") -> "_Points":
        values, counts = np.concatenate([self.values, other.values]), np.concatenate([self.counts, other.counts])
        order = values.argsort(kind="stable")
        return _Points(values[order], counts[order]).summed()

    def summed(self) -> "_Points":
        firsts = np.flatnonzero(np.append(True, self.values[1:] != self.values[:-1]))
        return _Points(self.values[firsts], np.add.reduceat(self.counts, firsts))

    def at(self, ranks: Any) -> Any:
        return self.values[self.counts.cumsum().searchsorted(ranks, "right")]

    def thinned(self) -> "_Points":
        bounds = np.linspace(0, self.counts.sum(), _RANKS + 1).round().astype(np.int64)
        return _Points(self.at((bounds[:-1] + bounds[1:]) // 2), np.diff(bounds)).summed()


class Distribution:
    """NaN and the infinities are counted, and left out of all else."""

    def __init__(self) -> None:
        self._waiting: list[Array] = []
        self._waiting_size = self._count = self._nan = self._infinite = 0
        self._mean = self._squares = 0.0
        self._low: Any = math.inf
        self._high: Any = -math.inf
        self._levels: dict[int, _Points] = {}
        self._is_exact = True

    def add(self, values: Array) -> None:
        """They are flat integers or floats."""
        if self._waiting and (self._waiting[0].dtype != values.dtype or len(values) >= _LEAST_AT_ONCE):
            self._take_waiting()
        if len(values) >= _LEAST_AT_ONCE:
            for start in range(0, len(values), _MOST_AT_ONCE):
                self._take(values[start : start + _MOST_AT_ONCE])
        elif len(values):
            self._waiting.append(values.copy())  # A view would keep all of its block.
            self._waiting_size += len(values) + 32
            if self._waiting_size >= _LEAST_AT_ONCE:
                self._take_waiting()

    def _take_waiting(self) -> None:
        if self._waiting:
            self._take(np.concatenate(self._waiting))
        self._waiting, self._waiting_size = [], 0

    def _take(self, values: Array) -> None:
        points = _Points.of(values)
        if values.dtype.kind == "f" and not np.isfinite(points.values[[0, -1]]).all():
            self._nan += int(points.counts[np.isnan(points.values)].sum())
            self._infinite += int(points.counts[np.isinf(points.values)].sum())
            points = _Points(points.values[finite := np.isfinite(points.values)], points.counts[finite])
        if not len(points.values):
            return
        self._low, self._high = min(self._low, points.values[0].item()), max(self._high, points.values[-1].item())
        self._add_moments(points)
        level, points = 0, self._bounded(points)
        while level in self._levels:
            points = self._bounded(points.merged(self._levels.pop(level)))
            level += not self._is_exact
        self._levels[level] = points

    def _bounded(self, points: _Points) -> _Points:
        self._is_exact &= len(points.values) <= _MOST_EXACT
        return points if self._is_exact or len(points.values) <= _RANKS else points.thinned()

    def _add_moments(self, points: _Points) -> None:
        """By differences from the mean, since sums of squares cancel for numbers such as timestamps."""
        count, values, counts = int(points.counts.sum()), points.values.astype(float), points.counts.astype(float)
        with np.errstate(all="ignore"):
            mean = float(values[0] + np.einsum("i,i", values - values[0], counts) / count)
            values -= mean
            squares = float(np.einsum("i,i,i", values, values, counts))
        step, total = mean - self._mean, self._count + count
        self._squares += squares + (step * step * self._count * count / total if self._count else 0)
        self._mean, self._count = self._mean + step * (count / total), total

    def _points(self) -> _Points | None:
        self._take_waiting()
        merged = None
        for points in self._levels.values():
            merged = points if merged is None else merged.merged(points)
        return merged

    def figures(self) -> dict[str, Any]:
        points = self._points()
        counts = {"count": self._count + self._nan + self._infinite, "nan": self._nan, "infinite": self._infinite}
        if points is None:
            return counts | dict.fromkeys(["min", "max", "mean", "std", "quantiles", "histogram"]) | {"estimated": []}
        fractions, ranks = np.modf(np.array(list(QUANTILES.values())) * (self._count - 1))
        below, above = (points.at(at).astype(float) for at in (ranks, np.minimum(ranks + 1, self._count - 1)))
        quantiles = np.where(below == above, below, below * (1 - fractions) + above * fractions)
        return counts | {
            "min": self._low,
            "max": self._high,
            "mean": self._mean if math.isfinite(self._mean) else None,
            "std": math.sqrt(self._squares / self._count) if math.isfinite(self._squares) else None,
            "quantiles": dict(zip(QUANTILES, quantiles.tolist(), strict=True)),
            "histogram": self._histogram(points),
            "estimated": [] if self._is_exact else ["quantiles", "histogram"],
        }

    def _histogram(self, points: _Points) -> dict[str, Any]:
        """Each bin includes its lower edge, and the last its upper one too."""
        low, high = self._low, self._high
        if points.values.dtype.kind != "f":
            width = (high - low) // _BINS + 1
            edges = list(range(low, high + width + 1, width))
        else:
            shares = np.linspace(0, 1, _BINS + 1 if low < high else 2)
            edges = np.sort(float(low) * (1 - shares) + float(high) * shares).tolist()
        bins = np.array(edges[1:-1], None if isinstance(edges[0], float) else points.values.dtype)
        counts = np.bincount(bins.searchsorted(points.values, "right"), points.counts, len(edges) - 1)
        return {"edges": edges, "counts": counts.astype(np.int64).tolist()}

    def commonest(self) -> tuple[list[tuple[Any, int]], int | None]:
        """Values with their counts, and how many different ones there are if those are exact."""
        if (points := self._points()) is None:
            return [], 0
        # Below a few steps, a count may be thinning's own.
        least = 1 if self._is_exact else 16 * self._count / _RANKS
        top = (-points.counts).argsort(kind="stable")[:MOST_COMMON]
        top = top[points.counts[top] >= least]
        pairs = zip(points.values[top].tolist(), points.counts[top].tolist(), strict=True)
        return list(pairs), len(points.values) if self._is_exact else None

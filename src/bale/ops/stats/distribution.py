"""Summarizes a stream of numbers in bounded memory: mean, deviation, quantiles, histogram and commonest values.

Each chunk of numbers becomes a summary of distinct values and their counts. When there are too many distinct values, a
summary is downsampled to evenly spaced ranks, which adds an error of up to half the step between them. From then on,
only summaries of equally many chunks are merged, like carries in a binary counter, so the errors add up slowly.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from bale.aliases import Array, Int64s

QUANTILES = {"1%": 0.01, "25%": 0.25, "50%": 0.5, "75%": 0.75, "99%": 0.99}
MAX_COMMONEST = 10
_BINS = 20
# Numbers are buffered until there are enough to be worth sorting, and processed in chunks that fit the CPU's cache.
_MIN_CHUNK = 1 << 15
_MAX_CHUNK = 1 << 19
# Up to this many distinct values are counted exactly.
_MAX_EXACT_VALUES = 1 << 14
# The number of values that a downsampled summary keeps.
_RANKS = 1 << 12


class _Summary(NamedTuple):
    """Distinct values in ascending order, and how many numbers each one stands for."""

    values: Array
    counts: Int64s

    @classmethod
    def of(cls, values: Array) -> "_Summary":
        if values.dtype.kind in "iu":
            low = values.min()
            # For integers in a narrow range, counting is faster than sorting.
            if int(values.max()) - int(low) < min(2 * len(values), 1 << 20):
                wide = np.uint64 if values.dtype == np.uint64 else np.int64
                counts = np.bincount(np.subtract(values, low, dtype=wide).view(np.int64))
                present = np.flatnonzero(counts)
                return cls(present.astype(wide) + wide(low), counts[present])
        return cls(*np.unique(values, return_counts=True))

    def merged(self, other: "_Summary") -> "_Summary":
        values, counts = np.concatenate([self.values, other.values]), np.concatenate([self.counts, other.counts])
        order = values.argsort(kind="stable")
        return _Summary(values[order], counts[order]).deduplicated()

    def deduplicated(self) -> "_Summary":
        firsts = np.flatnonzero(np.append(True, self.values[1:] != self.values[:-1]))
        return _Summary(self.values[firsts], np.add.reduceat(self.counts, firsts))

    def at(self, ranks: Any) -> Any:
        return self.values[self.counts.cumsum().searchsorted(ranks, "right")]

    def downsampled(self) -> "_Summary":
        bounds = np.linspace(0, self.counts.sum(), _RANKS + 1).round().astype(np.int64)
        return _Summary(self.at((bounds[:-1] + bounds[1:]) // 2), np.diff(bounds)).deduplicated()


class Distribution:
    """NaN and the infinities are counted separately, and are left out of all other statistics."""

    def __init__(self) -> None:
        self._buffer: list[Array] = []
        self._buffer_size = self._count = self._nan = self._infinite = 0
        self._mean = self._squares = 0.0
        self._low: Any = math.inf
        self._high: Any = -math.inf
        self._levels: dict[int, _Summary] = {}
        self._is_exact = True

    def add(self, values: Array) -> None:
        """Add a flat array of integers or floats."""
        if self._buffer and (self._buffer[0].dtype != values.dtype or len(values) >= _MIN_CHUNK):
            self._flush_buffer()
        if len(values) >= _MIN_CHUNK:
            for start in range(0, len(values), _MAX_CHUNK):
                self._add_chunk(values[start : start + _MAX_CHUNK])
        elif len(values):
            self._buffer.append(values.copy())  # A view would keep its whole block in memory.
            self._buffer_size += len(values) + 32
            if self._buffer_size >= _MIN_CHUNK:
                self._flush_buffer()

    def _flush_buffer(self) -> None:
        if self._buffer:
            self._add_chunk(np.concatenate(self._buffer))
        self._buffer, self._buffer_size = [], 0

    def _add_chunk(self, values: Array) -> None:
        summary = _Summary.of(values)
        if values.dtype.kind == "f" and not np.isfinite(summary.values[[0, -1]]).all():
            self._nan += int(summary.counts[np.isnan(summary.values)].sum())
            self._infinite += int(summary.counts[np.isinf(summary.values)].sum())
            finite = np.isfinite(summary.values)
            summary = _Summary(summary.values[finite], summary.counts[finite])
        if not len(summary.values):
            return
        self._low, self._high = min(self._low, summary.values[0].item()), max(self._high, summary.values[-1].item())
        self._add_moments(summary)
        level, summary = 0, self._bounded(summary)
        while level in self._levels:
            summary = self._bounded(summary.merged(self._levels.pop(level)))
            level += not self._is_exact
        self._levels[level] = summary

    def _bounded(self, summary: _Summary) -> _Summary:
        self._is_exact &= len(summary.values) <= _MAX_EXACT_VALUES
        return summary if self._is_exact or len(summary.values) <= _RANKS else summary.downsampled()

    def _add_moments(self, summary: _Summary) -> None:
        """Update the mean and variance from deviations, since plain sums of squares lose precision for timestamps."""
        count, values, counts = int(summary.counts.sum()), summary.values.astype(float), summary.counts.astype(float)
        with np.errstate(all="ignore"):
            mean = float(values[0] + np.einsum("i,i", values - values[0], counts) / count)
            values -= mean
            squares = float(np.einsum("i,i,i", values, values, counts))
        step, total = mean - self._mean, self._count + count
        self._squares += squares + (step * step * self._count * count / total if self._count else 0)
        self._mean, self._count = self._mean + step * (count / total), total

    def _merged_summary(self) -> _Summary | None:
        self._flush_buffer()
        merged = None
        for summary in self._levels.values():
            merged = summary if merged is None else merged.merged(summary)
        return merged

    def to_json(self) -> dict[str, Any]:
        summary = self._merged_summary()
        counts = {"count": self._count + self._nan + self._infinite, "nan": self._nan, "infinite": self._infinite}
        if summary is None:
            return counts | dict.fromkeys(["min", "max", "mean", "std", "quantiles", "histogram"]) | {"estimated": []}
        fractions, ranks = np.modf(np.array(list(QUANTILES.values())) * (self._count - 1))
        below, above = (summary.at(at).astype(float) for at in (ranks, np.minimum(ranks + 1, self._count - 1)))
        quantiles = np.where(below == above, below, below * (1 - fractions) + above * fractions)
        return counts | {
            "min": self._low,
            "max": self._high,
            "mean": self._mean if math.isfinite(self._mean) else None,
            "std": math.sqrt(self._squares / self._count) if math.isfinite(self._squares) else None,
            "quantiles": dict(zip(QUANTILES, quantiles.tolist(), strict=True)),
            "histogram": self._histogram(summary),
            "estimated": [] if self._is_exact else ["quantiles", "histogram"],
        }

    def _histogram(self, summary: _Summary) -> dict[str, Any]:
        """Return the edges and counts. Each bin includes its lower edge, and the last bin also its upper edge."""
        low, high = self._low, self._high
        if summary.values.dtype.kind != "f":
            width = (high - low) // _BINS + 1
            edges = list(range(low, high + width + 1, width))
        else:
            shares = np.linspace(0, 1, _BINS + 1 if low < high else 2)
            edges = np.sort(float(low) * (1 - shares) + float(high) * shares).tolist()
        bins = np.array(edges[1:-1], None if isinstance(edges[0], float) else summary.values.dtype)
        counts = np.bincount(bins.searchsorted(summary.values, "right"), summary.counts, len(edges) - 1)
        return {"edges": edges, "counts": counts.astype(np.int64).tolist()}

    def commonest(self) -> tuple[list[tuple[Any, int]], int | None]:
        """Return the commonest values with their counts, and the number of distinct values if that is known exactly."""
        summary = self._merged_summary()
        if summary is None:
            return [], 0
        # A count of only a few steps may be an artifact of downsampling.
        min_count = 1 if self._is_exact else 16 * self._count / _RANKS
        top = (-summary.counts).argsort(kind="stable")[:MAX_COMMONEST]
        top = top[summary.counts[top] >= min_count]
        pairs = zip(summary.values[top].tolist(), summary.counts[top].tolist(), strict=True)
        return list(pairs), len(summary.values) if self._is_exact else None

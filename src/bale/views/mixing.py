"""`mix`: sources take turns by their weights."""

import math
import operator
from bisect import bisect_left
from collections.abc import Callable, Sequence
from fractions import Fraction
from numbers import Rational
from typing import Any

import numpy as np

from bale import _core
from bale.aliases import Int64s
from bale.views.derived import Origin
from bale.views.joining import Joined, by_source
from bale.views.order import MIX, BlockShuffle, Runs, Shuffle, key_of
from bale.views.reordering import has_blocks
from bale.views.view import View

_LONGEST = 2**62
# A stretch of a mix takes a window of each source, so it must be long to be worth reading alone.
_RUN_SIZE = 256 << 20


def _exact(weight: Any) -> Fraction:
    """A float stands for the simple fraction that it is nearest to, or else for its digits."""
    if not 0 <= weight < math.inf:
        raise ValueError(f"a weight must be a finite number and not negative, unlike {weight!r}")
    if isinstance(weight, Rational):
        return Fraction(int(weight.numerator), int(weight.denominator))
    written = Fraction(str(weight) if isinstance(weight, np.floating) else repr(float(weight)))
    simple = written.limit_denominator(10**6)
    return simple if float(simple) == float(written) else written


class _Walk:
    """One source's records, pass after pass."""

    def __init__(self, view: View, key: int | None, runs: Runs | None) -> None:
        self._count, self._key, self._runs = len(view), key, runs
        self._orders: dict[int, Callable[[Int64s], Int64s]] = {}

    def _order(self, turn: int) -> Callable[[Int64s], Int64s]:
        assert self._key is not None
        if not (order := self._orders.get(turn)):
            key = key_of(self._key, turn)
            order = Shuffle(self._count, key) if self._runs is None else BlockShuffle(self._runs, key)
            self._orders = {**dict(list(self._orders.items())[-7:]), turn: order}
        return order

    def __call__(self, indices: Int64s) -> Int64s:
        turns, places = np.divmod(indices, self._count)
        if self._key is None:
            return places
        distinct = set(turns.tolist()) if len(turns) < 64 else np.unique(turns).tolist()
        if len(distinct) == 1:
            return self._order(distinct.pop())(places)
        order = turns.argsort(kind="stable")
        for own in np.split(order, np.flatnonzero(np.diff(turns[order])) + 1):
            places[own] = self._order(int(turns[own[0]]))(places[own])
        return places


class Mixed(Joined):
    def __init__(
        self,
        sources: Sequence[View],
        weights: Sequence[Any],
        length: int | None,
        seed: int | None,
        blocks: bool | None,
        start: Sequence[int] | None,
    ) -> None:
        shares = list(map(_exact, weights))
        self._start = [0] * len(sources) if start is None else list(map(operator.index, start))
        if not len(sources) == len(shares) == len(self._start):
            raise ValueError(f"there are {len(sources)} datasets, and each needs one weight, and one count in start=")
        if not any(shares) or min(self._start) < 0 or not 0 <= operator.index(length or 0) < _LONGEST:
            raise ValueError("at least one weight must be positive, and neither length nor start negative")
        # A retired source keeps its index, which the others' orders depend on.
        self._active = [index for index, share in enumerate(shares) if share]
        super().__init__([sources[index] for index in self._active], sources)
        self._shares = [shares[index] / sum(shares) for index in self._active]
        self._parts, self._wholes = np.ones((2, len(self._active) - 1), np.int64)
        self._cut(0, len(self._active))
        self._seed = None if seed is None else operator.index(seed)
        self._has_blocks = has_blocks(blocks, super().is_sequential) and seed is not None
        self._walks = [
            _Walk(
                view,
                None if seed is None else key_of(self._seed or 0, MIX, index),
                view.runs() if self._has_blocks else None,
            )
            for index, view in zip(self._active, self.parents, strict=True)
        ]
        if empty := [index for index in self._active if not len(sources[index])]:
            raise ValueError(f"dataset {empty[0]} has no records. Give it the weight 0")
        self._count = self._longest_without_repeats(sources) if length is None else int(length)

    def _cut(self, low: int, high: int) -> None:
        """The shares of the halves, as the core takes them."""
        if high - low > 1:
            cut = (low + high) // 2
            share = Fraction(sum(self._shares[cut:high]), sum(self._shares[low:high])).limit_denominator(_LONGEST)
            self._parts[cut - 1], self._wholes[cut - 1] = share.numerator, share.denominator
            self._cut(low, cut)
            self._cut(cut, high)

    def _counts_among(self, count: int, low: int, high: int) -> list[int]:
        if high - low == 1:
            return [count]
        cut = (low + high) // 2
        later = count * int(self._parts[cut - 1]) // int(self._wholes[cut - 1])
        return self._counts_among(count - later, low, cut) + self._counts_among(later, cut, high)

    def counts(self, count: int) -> list[int]:
        counts = self._start.copy()
        for index, own in zip(self._active, self._counts_among(count, 0, len(self._active)), strict=True):
            counts[index] += own
        return counts

    def _longest_without_repeats(self, sources: Sequence[View]) -> int:
        """Each source may finish the pass that it is in."""
        sizes = {index: len(sources[index]) for index in self._active}
        ends = {index: size * max(1, -(-self._start[index] // size)) for index, size in sizes.items()}

        def overruns(count: int) -> bool:
            counts = self.counts(count)
            return any(counts[index] > end for index, end in ends.items())

        return bisect_left(range(sum(sizes.values()) + 1), True, key=overruns) - 1

    def __len__(self) -> int:
        return self._count

    def description(self) -> str:
        sources = ", ".join(
            f"{index}: {share} of {view.description()} from {self._start[index]}"
            for index, share, view in zip(self._active, self._shares, self.parents, strict=True)
        )
        return f"mix([{sources}], length={self._count}, seed={self._seed}, blocks={self._has_blocks})"

    @property
    def is_sequential(self) -> bool:
        return (self._has_blocks or self._seed is None) and super().is_sequential

    @property
    def record_size(self) -> float:
        return sum(
            float(share) * view.backing.record_size for share, view in zip(self._shares, self.parents, strict=True)
        )

    def origins(self, numbers: Int64s) -> list[Origin]:
        sources, indices = _core.mix_turns(numbers, self._parts, self._wholes)
        return [
            Origin(self.parents[at], self._walks[at](indices[places] + self._start[self._active[at]]), places)
            for at, places in by_source(sources)
        ]

    def runs(self) -> Runs:
        return Runs.of_even_size(len(self), self.record_size, _RUN_SIZE, 1)

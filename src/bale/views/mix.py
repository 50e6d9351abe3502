"""`mix`: sources take turns by their weights."""

import math
import operator
from bisect import bisect_left
from collections.abc import Sequence
from fractions import Fraction
from numbers import Rational
from typing import Any

import numpy as np

from bale import _core
from bale.aliases import Int64s
from bale.views.join import by_source, join
from bale.views.order import MIX, Blocks, Order, key_of
from bale.views.shuffle import WINDOW_SIZE, block_size, checked_blocks, shuffled_order
from bale.views.view import Context, Input, SizedView, View

_LONGEST = 2**62
# Reading any part of a mix takes a window of each source, so its blocks must be long to be worth reading alone.
_BLOCK_SIZE = 256 << 20


def _exact(weight: Any) -> Fraction:
    """The weight as a fraction. A float such as 1 / 3 becomes the simple fraction that it rounds from, if any."""
    if not 0 <= weight < math.inf:
        raise ValueError(f"Each weight must be finite and not negative, but one is {weight!r}")
    if isinstance(weight, Rational):
        return Fraction(int(weight.numerator), int(weight.denominator))
    written = Fraction(str(weight) if isinstance(weight, np.floating) else repr(float(weight)))
    simple = written.limit_denominator(10**6)
    return simple if float(simple) == float(written) else written


class _Passes:
    """The rows of one source, pass after pass. Each pass has its own shuffle, unless `key` is None."""

    def __init__(self, count: int, key: int | None, blocks: Blocks | None, window: bool | int) -> None:
        self._count, self._key, self._blocks, self._window = count, key, blocks, window
        self._orders: dict[int, Order] = {}

    def _order(self, turn: int) -> Order:
        assert self._key is not None
        if not (order := self._orders.get(turn)):
            order = shuffled_order(self._count, self._blocks, self._window, key_of(self._key, turn))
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


class Mix(SizedView):
    def __init__(
        self,
        sources: Sequence[View],
        weights: Sequence[Any],
        length: int | None,
        seed: int | None,
        blocks: bool | int | None,
        start: Sequence[int] | None,
    ) -> None:
        shares = list(map(_exact, weights))
        self._start = [0] * len(sources) if start is None else list(map(operator.index, start))
        if not len(sources) == len(shares) == len(self._start):
            raise ValueError(f"There are {len(sources)} datasets, and each needs one weight and one count in start=")
        if not any(shares) or min(self._start) < 0 or not 0 <= operator.index(length or 0) < _LONGEST:
            raise ValueError("At least one weight must be positive, and length and start must not be negative")
        # A retired source keeps its index, which the others' orders depend on.
        self._active = [index for index, share in enumerate(shares) if share]
        self._chosen_length, self._chosen_blocks = length, False if seed is None else checked_blocks(blocks)
        # Retired sources count here, so that retiring one does not change the labels.
        joined, info = join(sources)
        super().__init__([joined[index] for index in self._active], info)
        self._shares = [shares[index] / sum(shares) for index in self._active]
        self._parts, self._wholes = np.ones((2, len(self._active) - 1), np.int64)
        self._cut(0, len(self._active))
        self._seed = None if seed is None else operator.index(seed)
        if empty := [index for index in self._active if not len(sources[index])]:
            raise ValueError(f"Dataset {empty[0]} has no records. Give it the weight 0")
        self._plan_passes(self._chosen_blocks)
        self.length = self._longest_without_repeats() if length is None else int(length)

    def _plan_passes(self, chosen: bool | int | None) -> None:
        """The sources divide one window among them, by their shares."""
        has_blocks = super().is_sequential if chosen is None else bool(chosen)
        layouts = [view.blocks() if has_blocks else None for view in self.parents]
        self._window = chosen or has_blocks
        if chosen is None and has_blocks:
            sizes = (block_size(view, own) for view, own in zip(self.parents, layouts, strict=True) if own)
            self._window = max(1, round(WINDOW_SIZE / sum(map(operator.mul, self._shares, sizes))))
        self._passes = []
        for index, view, share, layout in zip(self._active, self.parents, self._shares, layouts, strict=True):
            key = None if self._seed is None else key_of(self._seed, MIX, index)
            window = self._window if isinstance(self._window, bool) else max(1, round(self._window * share))
            self._passes.append(_Passes(len(view), key, layout, window))

    def _cut(self, low: int, high: int) -> None:
        """Halve the sources recursively, and store the share of each later half for the core."""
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

    def _longest_without_repeats(self) -> int:
        """The length at which the first source has finished the pass that it started in."""
        sizes = dict(zip(self._active, map(len, self.parents), strict=True))
        ends = {index: size * max(1, -(-self._start[index] // size)) for index, size in sizes.items()}

        def overruns(count: int) -> bool:
            counts = self.counts(count)
            return any(counts[index] > end for index, end in ends.items())

        return bisect_left(range(sum(sizes.values()) + 1), True, key=overruns) - 1

    def describe(self) -> str:
        sources = ", ".join(
            f"{index}: {share} of {view.describe()} from {self._start[index]}"
            for index, share, view in zip(self._active, self._shares, self.parents, strict=True)
        )
        return f"mix([{sources}], length={self.length}, seed={self._seed}, blocks={self._window})"

    @property
    def is_sequential(self) -> bool:
        return (bool(self._window) or self._seed is None) and super().is_sequential

    def record_size(self, decoded: bool = False) -> float:
        pairs = zip(self._shares, self.parents, strict=True)
        return sum(float(share) * view.record_size(decoded) for share, view in pairs)

    def inputs(self, rows: Int64s) -> list[Input]:
        sources, indices = _core.mix_turns(rows, self._parts, self._wholes)
        return [
            Input(self.parents[at], self._passes[at](indices[places] + self._start[self._active[at]]), places)
            for at, places in by_source(sources)
        ]

    def blocks(self) -> Blocks:
        return Blocks.of_even_size(self.length, self.record_size(), _BLOCK_SIZE, 1)

    def keeps_fields(self, paths: Sequence[str]) -> bool:
        return True

    def project(self, paths: Sequence[str]) -> View:
        return self.with_parents([parent.project(paths) for parent in self.parents])

    def as_released(self, parents: Sequence[View], context: Context) -> View:
        other = self.with_parents(parents)
        has_blocks = any(parent.is_sequential for parent in parents)
        other._plan_passes(has_blocks if self._chosen_blocks is None else self._chosen_blocks)
        other.length = other._longest_without_repeats() if self._chosen_length is None else self.length
        return other

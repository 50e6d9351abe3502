"""`shuffle`: all records in a random order, which keeps to blocks where random access is slow."""

import operator
from collections.abc import Sequence
from numbers import Integral
from typing import Any

import numpy as np

from bale.aliases import Int64s
from bale.views.order import SHUFFLE, Blocks, BlockShuffle, Lanes, Order, Permutation, WindowShuffle, key_of
from bale.views.view import Context, ReorderingView, View

# A shuffle of blocks mixes about this many decoded bytes at a time. Two such windows fit the default memory budget.
WINDOW_SIZE = 160_000_000
# What the engine keeps for each record of a window, besides its bytes.
RECORD_OVERHEAD = 160


def checked_blocks(blocks: Any) -> bool | int | None:
    """The argument `blocks=`: False for a full shuffle, a number of blocks to mix, or True for eight."""
    if blocks is None or isinstance(blocks, bool | np.bool_):
        return None if blocks is None else bool(blocks)
    if not isinstance(blocks, Integral):
        raise TypeError(f"blocks must be True, False, None or a number, not {blocks!r}")
    if blocks < 1:
        raise ValueError(f"blocks must be at least 1, not {blocks}")
    return int(blocks)


def block_size(view: View, blocks: Blocks) -> float:
    """The mean number of bytes that one of the view's blocks takes in a window."""
    return max(1.0, (view.record_size(decoded=True) + RECORD_OVERHEAD) * len(view) / max(len(blocks.bounds) - 1, 1))


def default_window(view: View, size: float = WINDOW_SIZE) -> int:
    """How many of the view's blocks a shuffle mixes at a time, unless it is told."""
    blocks = view.blocks()
    return max(1, min(round(size / block_size(view, blocks)), len(blocks.bounds) - 1))


def shuffled_order(
    count: int, blocks: Blocks | None, window: bool | int, key: int, lanes: Lanes | None = None
) -> Order:
    """`window` is a resolved `blocks=`, and `blocks` are needed unless it is False."""
    if window is False or blocks is None:
        return Permutation(count, key)
    return BlockShuffle(blocks, key) if window is True else WindowShuffle(blocks, window, key, lanes or Lanes(count, 1))


class Shuffle(ReorderingView):
    keeps_all_rows = True

    def __init__(self, parent: View, seed: int, blocks: bool | int | None) -> None:
        super().__init__([parent], parent.info)
        self._seed, self.length, self._chosen = operator.index(seed), len(parent), checked_blocks(blocks)
        self._window = (parent.is_sequential and default_window(parent)) if self._chosen is None else self._chosen
        key = key_of(self._seed, SHUFFLE)
        self._order = shuffled_order(self.length, parent.blocks() if self._window else None, self._window, key)

    def describe(self) -> str:
        return f"{self.parents[0].describe()}.shuffle({self._seed}, blocks={self._window})"

    def parent_rows(self, rows: Int64s) -> Int64s:
        return self._order(rows)

    @property
    def is_sequential(self) -> bool:
        return bool(self._window) and super().is_sequential

    def blocks(self) -> Blocks:
        if isinstance(self._order, Permutation):
            return Blocks.of_even_size(self.length, self.record_size())
        return self._order.windows

    def as_released(self, parents: Sequence[View], context: Context) -> View:
        return Shuffle(parents[0], self._seed, parents[0].is_sequential if self._chosen is None else self._chosen)

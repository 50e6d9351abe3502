"""Random orders, as pure functions of a key and a position. Checkpoints name them, so they must never change."""

from itertools import pairwise
from typing import NamedTuple

import numpy as np

from bale import _core
from bale.aliases import Int64s
from bale.formats.base.shard_list import BLOCK_SIZE

# These keep the orders of views apart from one another, and from those of the Loader.
SHUFFLE, SPLIT, MIX = -1, -2, -3


def _mix(value: int) -> int:
    value = (value + 0x9E3779B97F4A7C15) % 2**64
    value = (value ^ value >> 30) * 0xBF58476D1CE4E5B9 % 2**64
    value = (value ^ value >> 27) * 0x94D049BB133111EB % 2**64
    return value ^ value >> 31


def key_of(*numbers: int) -> int:
    """Unlike a sum, this gives (seed, epoch + 1) and (seed + 1, epoch) different keys."""
    key = 0
    for number in numbers:
        key = _mix(key ^ number % 2**64)
    return key


class Blocks(NamedTuple):
    """The first row of each block, and the end. `blocks=True` mixes `per_window` of them at a time."""

    bounds: Int64s
    per_window: int = 8

    @classmethod
    def of_even_size(cls, count: int, record_size: float, size: int = BLOCK_SIZE, per_window: int = 8) -> "Blocks":
        return cls(np.append(np.arange(0, count, max(1, int(size / max(record_size, 1)))), count), per_window)

    def moved(self, bounds: Int64s, count: int) -> "Blocks":
        """For a view of `count` records above, in which these blocks begin at `bounds`."""
        return Blocks(np.unique(np.append(bounds.clip(0, count), [0, count])), self.per_window)


class Permutation:
    """Any record may go anywhere."""

    def __init__(self, count: int, key: int) -> None:
        self._count, self._key = count, key

    def __call__(self, positions: Int64s) -> Int64s:
        return _core.permuted(positions, self._count, self._key)


def _in_random_order(blocks: Blocks, key: int) -> tuple[Int64s, Int64s]:
    """The first row of each block, and its first position after shuffling. The last position is the end."""
    count = len(blocks.bounds) - 1
    order = Permutation(count, key)(np.arange(count))
    return blocks.bounds[order], np.append(0, np.diff(blocks.bounds)[order].cumsum())


class BlockShuffle:
    """`blocks=True`: blocks in random order, and then the records of each `per_window` blocks shuffled together."""

    def __init__(self, blocks: Blocks, key: int) -> None:
        self._key, self._per_window = key, blocks.per_window
        self._firsts, self._starts = _in_random_order(blocks, key)

    def __call__(self, positions: Int64s) -> Int64s:
        return _core.shuffled_in_windows(positions, self._starts, self._firsts, self._per_window, self._key)

    @property
    def windows(self) -> Blocks:
        """Each is as large as memory should hold, so a further shuffle takes one at a time."""
        return Blocks(np.append(self._starts[: -1 : self._per_window], self._starts[-1]), 1)


class Lanes:
    """An epoch's order cut into `number` parts, which take turns. The longer ones come first."""

    def __init__(self, count: int, number: int) -> None:
        self.number = number = max(1, min(number, count))
        lanes = np.arange(number + 1)
        self.bounds: Int64s = lanes * (count // number) + np.minimum(lanes, count % number)

    def places(self, positions: Int64s) -> Int64s:
        """Where in the uncut order these positions are."""
        return positions if self.number == 1 else self.bounds[positions % self.number] + positions // self.number


class WindowShuffle:
    """`blocks=N`: a shuffle of blocks with windows of even size, in which each lane has its own blocks.

    The blocks are put in random order and cut into the lanes. Then each lane shuffles windows of its own blocks. Two
    lanes that share a block each get a random part of its records.
    """

    def __init__(self, blocks: Blocks, per_window: int, key: int, lanes: Lanes) -> None:
        self._key = key
        self._firsts, self._starts = _in_random_order(blocks, key)
        shared = np.setdiff1d(lanes.bounds, self._starts)
        self._shared_blocks = np.unique(self._starts.searchsorted(shared) - 1)
        windows = [0]
        for start, stop in pairwise(lanes.bounds.tolist()):
            inner = self._starts[self._starts.searchsorted(start, "right") : self._starts.searchsorted(stop)]
            ends = np.append(inner, stop)
            # Windows of equal size, so that the last one is not left with a single block.
            count = -(-len(ends) // per_window)
            windows += ends[np.arange(1, count + 1) * len(ends) // count - 1].tolist()
        self.windows = Blocks(np.unique(windows), 1)

    def __call__(self, positions: Int64s) -> Int64s:
        windows = self.windows.bounds
        positions = _core.shuffled_in_windows(positions, windows, windows[:-1], 1, self._key)
        blocks = self._starts.searchsorted(positions, "right") - 1
        rows = positions - self._starts[blocks]
        for block in np.intersect1d(blocks, self._shared_blocks).tolist() if len(self._shared_blocks) else ():
            size = int(self._starts[block + 1] - self._starts[block])
            rows[blocks == block] = Permutation(size, key_of(self._key, block, 2))(rows[blocks == block])
        return self._firsts[blocks] + rows


Order = Permutation | BlockShuffle | WindowShuffle

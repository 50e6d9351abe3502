"""Orders that are pure functions of seed, epoch and position. Saved states name them, so they must never change."""

import numpy as np

from bale.aliases import Int64s

VERSION = 1
BLOCKS_PER_WINDOW = 8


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


def permuted(positions: Int64s, count: int, key: int) -> Int64s:
    """Where a random permutation of `range(count)` sends `positions`.

    A Feistel network permutes the next even power of two, and is applied again to what falls outside.
    """
    half = max(((count - 1).bit_length() + 1) // 2, 3)
    shift, mask, keys = np.uint64(half), np.uint64(2**half - 1), [np.uint64(key_of(key, step)) for step in range(6)]
    result, pending = positions.astype(np.uint64), np.arange(len(positions))
    while len(pending):
        left, right = result[pending] >> shift, result[pending] & mask
        for round_key in keys:
            mixed = (right + round_key) * np.uint64(0xBF58476D1CE4E5B9)
            mixed = (mixed ^ mixed >> np.uint64(29)) * np.uint64(0x94D049BB133111EB)
            left, right = right, left ^ mixed >> np.uint64(64 - half)
        result[pending] = left << shift | right
        pending = pending[result[pending] >= count]
    return result.astype(np.int64)


class Windows:
    """The shuffle of blocks: runs of records in random order, and then the records of a few runs at a time."""

    def __init__(self, bounds: Int64s, key: int | None) -> None:
        count = len(bounds) - 1
        order = np.arange(count) if key is None else permuted(np.arange(count), count, key)
        self._key, self._blocks = key, np.stack([bounds[:-1], bounds[1:]], 1)[order]
        self.starts: Int64s = np.append(0, np.diff(bounds)[order].cumsum())[:-1:BLOCKS_PER_WINDOW]

    def records(self, window: int) -> Int64s:
        """The records at the positions from `starts[window]` on."""
        blocks = self._blocks[window * BLOCKS_PER_WINDOW :][:BLOCKS_PER_WINDOW]
        rows = np.concatenate([np.arange(start, stop) for start, stop in blocks.tolist()])
        return (
            rows if self._key is None else rows[permuted(np.arange(len(rows)), len(rows), key_of(self._key, window, 1))]
        )


class Lanes:
    """An epoch's order cut into `number` parts, which take turns. The longer ones come first."""

    def __init__(self, count: int, number: int) -> None:
        self.number = number = max(1, min(number, count))
        lanes = np.arange(number + 1)
        self.bounds: Int64s = lanes * (count // number) + np.minimum(lanes, count % number)

    def places(self, positions: Int64s) -> Int64s:
        """Where in the uncut order these positions are."""
        return positions if self.number == 1 else self.bounds[positions % self.number] + positions // self.number

    def reached(self, consumed: int) -> Int64s:
        """For each lane, its next place after so many positions."""
        turns, ahead = divmod(consumed, self.number)
        return self.bounds[:-1] + turns + (np.arange(self.number) < ahead)

"""Which positions of an epoch's order a rank gets in each step."""

import numpy as np

from bale.aliases import Int64s


class Schedule:
    """The steps from the position `consumed` on. If it `pads`, the last one is full too, with repeats."""

    def __init__(
        self, count: int, consumed: int, batch_size: int, world_size: int, *, drops_last: bool, pads: bool, deals: bool
    ) -> None:
        """One that `deals` gives a rank every `world_size`th position of a step, and not a stretch."""
        self._count, self._batch_size, self._world_size = count, batch_size, world_size
        self._pads, self._deals, self._step_size = pads, deals, batch_size * world_size
        self._starts = range(consumed, count - (self._step_size - 1 if drops_last else 0), self._step_size)

    def __len__(self) -> int:
        return len(self._starts)

    def consumed_after(self, step: int) -> int:
        return min(self._starts[step] + self._step_size, self._count)

    def _share(self, size: int, rank: int) -> Int64s:
        if size < self._world_size:
            return np.array([rank % size])
        if self._deals:
            return np.arange(rank, size, self._world_size)
        each, left_over = divmod(size, self._world_size)
        first = rank * each + min(rank, left_over)
        return np.arange(first, first + each + (rank < left_over))

    def positions(self, step: int, rank: int) -> tuple[Int64s, int]:
        """With the number of those that come ahead of the repeats."""
        start = self._starts[step]
        size = min(self._step_size, self._count - start)
        share = self._share(self._step_size if self._pads else size, rank)
        if size == self._step_size:
            return share + start, len(share)
        return share % size + start, int((share < size).sum())

    def all_positions(self, steps: range, rank: int) -> tuple[Int64s, Int64s]:
        """Each with its step."""
        full = np.arange(steps.start, steps.stop - 1)
        positions = (self._starts.start + full * self._step_size)[:, None] + self._share(self._step_size, rank)
        last, _ = self.positions(steps[-1], rank)
        return np.append(positions, last), np.append(full.repeat(self._batch_size), np.full(len(last), steps[-1]))

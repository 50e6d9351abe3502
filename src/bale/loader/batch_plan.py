"""Which positions of an epoch's order a rank gets in each step."""

import numpy as np

from bale.aliases import Int64s


def step_count(count: int, per_step: int, drops_last: bool) -> int:
    return count // per_step if drops_last else -(-count // per_step)


class BatchPlan:
    """The steps from the position `consumed` on.

    With `pads`, the last step is filled up with repeats. With `round_robin`, a rank gets every `world_size`th position
    of a step instead of consecutive ones.
    """

    def __init__(
        self,
        count: int,
        consumed: int,
        batch_size: int,
        world_size: int,
        *,
        drops_last: bool,
        pads: bool,
        round_robin: bool,
    ) -> None:
        self._count, self.batch_size, self.world_size = count, batch_size, world_size
        self._pads, self._round_robin, self._step_size = pads, round_robin, batch_size * world_size
        self._starts = range(consumed, count - (self._step_size - 1 if drops_last else 0), self._step_size)
        self._end = consumed + len(self._starts) * self._step_size if drops_last else count
        self._last_step = len(self._starts) - 1
        self._last_start = self._starts[-1] if self._starts else consumed
        if len(self._starts) > 1 and self._end - self._last_start < world_size and not pads:
            # Some ranks would get nothing in the last step, so it takes over half of the step before.
            self._last_start -= batch_size // 2 * world_size

    def __len__(self) -> int:
        return len(self._starts)

    def _start_of(self, step: int) -> int:
        if step >= self._last_step:
            return self._last_start if step == self._last_step else self._end
        return self._starts[step]

    def consumed_after(self, step: int) -> tuple[int, int]:
        """The number of records that all ranks have had by then. Only a `BudgetPlan` has an offset besides."""
        return self._start_of(step + 1), 0

    def real_count(self, step: int, rank: int, size: int) -> int:
        """How many of the `size` records in the rank's batch are not repeats."""
        return self.positions(step, rank)[1]

    def _share(self, size: int, rank: int) -> Int64s:
        if size < self.world_size:
            return np.array([rank % size])
        if self._round_robin:
            return np.arange(rank, size, self.world_size)
        each, left_over = divmod(size, self.world_size)
        first = rank * each + min(rank, left_over)
        return np.arange(first, first + each + (rank < left_over))

    def positions(self, step: int, rank: int) -> tuple[Int64s, int]:
        """The rank's positions, and how many of them are real. The others are repeats, and come last."""
        start = self._start_of(step)
        size = self._start_of(step + 1) - start
        share = self._share(self._step_size if self._pads else size, rank)
        if size == self._step_size:
            return share + start, len(share)
        return share % size + start, int((share < size).sum())

    def all_positions(self, steps: range, rank: int) -> tuple[Int64s, Int64s]:
        """The rank's positions in all of these steps, and the step of each."""
        full = np.arange(steps.start, min(steps.stop, len(self) - 2))
        starts = self._starts.start + full * self._step_size
        positions = [(starts[:, None] + self._share(self._step_size, rank)).ravel()]
        owners = [full.repeat(self.batch_size)]
        if len(full) == len(steps):
            return positions[0], owners[0]
        for step in steps[len(full) :]:
            positions.append(self.positions(step, rank)[0])
            owners.append(np.full(len(positions[-1]), step))
        return np.concatenate(positions), np.concatenate(owners)

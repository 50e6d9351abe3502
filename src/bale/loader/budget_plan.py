"""Which of an epoch's batches a rank gets in each step, under a `Budget`."""

import heapq
from functools import cached_property

import numpy as np

from bale import _core
from bale.aliases import Int64s
from bale.loader.batch_plan import step_count
from bale.loader.budget import Budget, record_lengths
from bale.loader.budget_order import BudgetOrder, Layout
from bale.loader.ordering import Ordering
from bale.views.view import View


class Budgeted:
    """A view's lengths under a budget, and their layout for each size of window."""

    def __init__(self, view: View, budget: Budget) -> None:
        self._view, self._budget, self._lengths = view, budget, record_lengths(view, budget)
        self._layouts: dict[str, Layout] = {}

    @cached_property
    def fingerprint(self) -> dict[str, str]:
        """A `map` may change the lengths, and so the batches, while the files stay the same."""
        return {"budget": repr(self._budget), "lengths": f"{_core.crc32c(self._lengths.view(np.uint8).data):08x}"}

    def layout(self, window: bool | int) -> Layout:
        # True equals 1, but means eight blocks.
        if repr(window) not in self._layouts:
            blocks = self._view.blocks() if window else None
            if blocks and window is not True:
                blocks = blocks._replace(per_window=window)
            self._layouts[repr(window)] = Layout(self._lengths, self._budget, blocks)
        return self._layouts[repr(window)]

    def order(self, ordering: Ordering, key: int) -> BudgetOrder:
        return BudgetOrder(self.layout(ordering.window), None if ordering.kind == "none" else key, ordering.lanes)


class BudgetPlan:
    """Like `BatchPlan`, from `offset` records into the batch `consumed` on. A record's position is its row.

    If the batches do not come out even, some of the last ones are split. The parts stay in order, so what has been
    handed out is always some whole batches and the start of the next. With `pads`, spare ranks repeat a batch instead.
    """

    def __init__(
        self, order: BudgetOrder, consumed: int, offset: int, world_size: int, *, drops_last: bool, pads: bool
    ) -> None:
        self._order, self._consumed, self._offset, self.world_size = order, consumed, offset, world_size
        self._left = order.batch_count - consumed
        self._step_count = step_count(self._left, world_size, drops_last)
        self.batch_size = max(1, order.record_count // max(order.batch_count, 1))
        # The turns from `_whole` on get these parts: a batch's number, and a range of its records.
        self._parts: list[tuple[int, int, int]] = []
        self._whole = self._step_count * world_size
        if self._whole > self._left and not pads:
            self._split_last(self._whole - self._left)

    def __len__(self) -> int:
        return self._step_count

    def _split_last(self, missing: int) -> None:
        order, count = self._order, self.world_size - missing
        while True:
            numbers = np.arange(order.batch_count - count, order.batch_count)
            starts = np.where(numbers == self._consumed, self._offset, 0)
            sizes = (order.batches(numbers)[1] - starts).tolist()
            if sum(sizes) >= count + missing:
                break
            if count == self._left or order.record_count < order.batch_count + missing:
                raise ValueError(
                    f"The epoch's batches have too few records to give {self.world_size} ranks equally many. "
                    "Pass mask= to add marked repeats, or drop_last=True"
                )
            count = min(2 * count + self.world_size, self._left)
        shares, largest = [1] * count, sorted((-float(size), index) for index, size in enumerate(sizes))
        for _ in range(missing):
            index = largest[0][1]
            shares[index] += 1
            heapq.heapreplace(largest, (-sizes[index] / shares[index], index))
        self._whole = self._left - count
        self._parts = [
            (number, start + part * size // share, start + (part + 1) * size // share)
            for number, start, size, share in zip(numbers.tolist(), starts.tolist(), sizes, shares, strict=True)
            for part in range(share)
        ]

    def consumed_after(self, step: int) -> tuple[int, int]:
        """The number of whole batches that all ranks have had by then, and of records from the next one."""
        turn = (step + 1) * self.world_size
        if 0 <= turn - self._whole < len(self._parts):
            return self._parts[turn - self._whole][:2]
        return self._consumed + min(turn, self._left), 0

    def real_count(self, step: int, rank: int, size: int) -> int:
        """How many of the `size` records in the rank's batch are not repeats."""
        return size if step * self.world_size + rank < self._left or self._parts else 0

    def all_positions(self, steps: range, rank: int) -> tuple[Int64s, Int64s]:
        """The rank's rows in all of these steps, and the step of each."""
        numbers = np.arange(steps.start, steps.stop)
        turns = numbers * self.world_size + rank
        whole = np.minimum(turns[turns < self._whole], self._left - 1)
        rows, sizes = self._order.batches(self._consumed + whole) if len(whole) else (whole, whole)
        if self._offset and len(whole) and whole[0] == 0:
            rows, sizes = rows[self._offset :], np.append(sizes[0] - self._offset, sizes[1:])
        parts = [self._parts[turn] for turn in (turns[len(whole) :] - self._whole).tolist()]
        if last := [self._order.batches(np.array([number]))[0][start:stop] for number, start, stop in parts]:
            rows, sizes = np.concatenate([rows, *last]), np.append(sizes, list(map(len, last)))
        return rows, numbers.repeat(sizes)

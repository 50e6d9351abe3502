"""`select`: the records at given rows. `filter` and `split` choose their rows and then use this view."""

import operator
from collections.abc import Iterator
from typing import Any

import numpy as np

from bale import _core
from bale.aliases import Int64s
from bale.formats.base.block import Block
from bale.formats.base.scan_task import ScanTask
from bale.values.tensors import is_tensor, tensor_to_array
from bale.views.order import Blocks
from bale.views.slice import SPARSEST_SCAN
from bale.views.view import Context, ReorderingView, View


class Select(ReorderingView):
    def __init__(self, parent: View, rows: Int64s) -> None:
        super().__init__([parent], parent.info)
        self._rows, self.length = rows, len(rows)
        self._ascends = bool((rows[1:] > rows[:-1]).all())

    def describe(self) -> str:
        return f"{self.parents[0].describe()}.select({self.length}:{_core.crc32c(self._rows.view('u1')):08x})"

    def parent_rows(self, rows: Int64s) -> Int64s:
        return self._rows[rows]

    @property
    def is_sequential(self) -> bool:
        return self._ascends and super().is_sequential

    def blocks(self) -> Blocks:
        if not self._ascends:
            return Blocks.of_even_size(self.length, self.record_size())
        blocks = self.parents[0].blocks()
        return blocks.moved(self._rows.searchsorted(blocks.bounds), self.length)

    def scan(self, context: Context, start: int = 0, stop: int | None = None) -> Iterator[ScanTask]:
        wanted = self._rows[start:stop]
        if not self._ascends or not len(wanted) or wanted[-1] - wanted[0] > SPARSEST_SCAN * len(wanted):
            return context.scan_rows(self, start, stop)
        first = int(wanted[0])

        def keep_wanted(block: Block) -> Block:
            nonlocal first
            low, high = wanted.searchsorted([first, first + len(block)])
            rows, first = wanted[low:high] - first, first + len(block)
            return block.take(rows)

        return (task.then(keep_wanted) for task in self.parents[0].scan(context, first, int(wanted[-1]) + 1))


def selected_rows(view: View, chosen: Any) -> Int64s:
    """Like `checked_rows`, but also take a mask with a bool for each record."""
    if is_tensor(chosen) or hasattr(chosen, "__array__"):
        chosen = tensor_to_array(chosen) if is_tensor(chosen) else np.asarray(chosen)
    elif not isinstance(chosen, range):
        chosen = list(chosen)
        chosen = np.array(chosen) if chosen and set(map(type, chosen)) <= {bool, np.bool_} else chosen
    if not isinstance(chosen, np.ndarray) or chosen.dtype != bool:
        return checked_rows(view, chosen)
    if chosen.shape != (len(view),):
        raise ValueError(f"A mask needs a bool for each of the {len(view)} records, but its shape is {chosen.shape}")
    return np.flatnonzero(chosen)


def checked_rows(view: View, indices: Any) -> Int64s:
    """The rows that a user's indices stand for. Raises `IndexError` if one does not exist."""
    if isinstance(indices, range):
        indices = np.arange(indices.start, indices.stop, indices.step)
    if not isinstance(indices, np.ndarray):
        indices = list(indices)
        if bool in map(type, indices):
            raise TypeError("Indices must be integers, not bools")
        try:
            indices = np.fromiter(map(operator.index, indices), np.int64, len(indices))
        except OverflowError:
            raise IndexError("The dataset has no such record") from None
    if indices.ndim != 1 or (indices.size and indices.dtype.kind not in "iu"):
        raise TypeError("Indices must be a flat sequence of integers")
    if indices.size == 0:
        return np.empty(0, np.int64)
    lowest, highest = int(indices.min()), int(indices.max())
    if highest >= 0:
        view.check_row(highest)
    rows: Int64s = indices.astype(np.int64)
    if lowest < 0:
        if lowest < -len(view):
            raise IndexError(f"The dataset has no record {lowest}")
        rows[rows < 0] += len(view)
    return rows

"""Views that have some of another's records, or have them in another order: select, filter, shuffle and split."""

import copy
import operator
from abc import abstractmethod
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from bale import _core
from bale.aliases import Int64s
from bale.formats.base.blocks import Block, RecordTransform
from bale.formats.base.shard import ReadOptions
from bale.views.backing import Backing, Step, Taken
from bale.views.derived import Derived, Origin
from bale.views.order import SHUFFLE, BlockShuffle, Runs, Shuffle, key_of
from bale.views.view import EVERY_RECORD, View

# Reading all and leaving some out beats taking each, unless fewer than one in so many are wanted.
_SPARSEST_STREAM = 16


class Reordered(Derived):
    """It hands on its parent's blocks, so its view has the parent's pipeline."""

    def __init__(self, parent: View) -> None:
        super().__init__([parent])
        self.is_mapped, self.token_dtypes = parent.backing.is_mapped, parent.backing.token_dtypes
        self.is_subset = parent.backing.is_subset or not parent.is_whole

    @abstractmethod
    def positions_of(self, numbers: Int64s) -> Int64s: ...

    @property
    def view(self) -> View:
        return replace(self.parents[0], backing=self, span=EVERY_RECORD)

    @property
    def record_size(self) -> float:
        return self.parents[0].backing.record_size

    def origins(self, numbers: Int64s) -> list[Origin]:
        return [Origin(self.parents[0], self.positions_of(numbers), np.arange(len(numbers)))]

    def take(self, numbers: Int64s, step: Step | None = None) -> Taken:
        return self.parents[0].fetch(self.positions_of(numbers), step)

    def record(self, number: int, finish: RecordTransform) -> Any:
        [parent] = self.parents
        [position] = parent.numbers_at(self.positions_of(np.array([min(number, 2**62)]))).tolist()
        return parent.backing.record(position, finish)

    def narrowed(self, options: ReadOptions) -> Backing:
        narrow, [parent] = copy.copy(self), self.parents
        narrow.parents = [replace(parent, backing=parent.backing.narrowed(options))]
        return narrow

    def end_pass(self) -> None:
        self.parents[0].backing.end_pass()


class Selected(Reordered):
    def __init__(self, parent: View, positions: Int64s) -> None:
        super().__init__(parent)
        self._positions, self.is_subset = positions, True
        self._ascends = bool((positions[1:] > positions[:-1]).all())

    def __len__(self) -> int:
        return len(self._positions)

    def description(self) -> str:
        return f"{self.parents[0].description()}.select({len(self)}:{_core.crc32c(self._positions.view('u1')):08x})"

    def positions_of(self, numbers: Int64s) -> Int64s:
        self.check(numbers)
        return self._positions[numbers]

    @property
    def is_sequential(self) -> bool:
        return self._ascends and super().is_sequential

    def runs(self) -> Runs:
        if not self._ascends:
            return Runs.of_even_size(len(self), self.record_size)
        runs = self.parents[0].runs()
        return runs.moved(self._positions.searchsorted(runs.bounds), len(self))

    def blocks(self, start: int = 0, stop: int | None = None) -> Iterator[Block]:
        wanted = self._positions[start:stop]
        if not self._ascends or not len(wanted) or wanted[-1] - wanted[0] > _SPARSEST_STREAM * len(wanted):
            yield from super().blocks(start, stop)
            return
        first = int(wanted[0])
        for block in self.parents[0].sliced(slice(first, int(wanted[-1]) + 1)).blocks():
            low, high = wanted.searchsorted([first, first + len(block)])
            if low < high:
                yield block.take(wanted[low:high] - first)
            first += len(block)


class Shuffled(Reordered):
    def __init__(self, parent: View, seed: int, blocks: bool | None) -> None:
        super().__init__(parent)
        self._seed, self._count = operator.index(seed), len(parent)
        self._has_blocks = has_blocks(blocks, parent.backing.is_sequential)
        key = key_of(self._seed, SHUFFLE)
        self._order = BlockShuffle(parent.runs(), key) if self._has_blocks else Shuffle(self._count, key)

    def __len__(self) -> int:
        return self._count

    def description(self) -> str:
        return f"{self.parents[0].description()}.shuffle({self._seed}, blocks={self._has_blocks})"

    def positions_of(self, numbers: Int64s) -> Int64s:
        return self._order(numbers)

    @property
    def is_sequential(self) -> bool:
        return self._has_blocks and super().is_sequential

    def runs(self) -> Runs:
        order = self._order
        return order.windows if isinstance(order, BlockShuffle) else Runs.of_even_size(len(self), self.record_size)


def has_blocks(blocks: bool | None, is_sequential: bool) -> bool:
    if blocks is not None and not isinstance(blocks, bool | np.bool_):
        raise TypeError(f"blocks must be True, False or None, not {blocks!r}")
    return is_sequential if blocks is None else bool(blocks)


def selected(view: View, indices: Any) -> View:
    positions = view.positions_of(indices, len(view))
    return Selected(view, positions).view

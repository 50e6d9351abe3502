"""The block of a view that computes its records as columns, as `pack` and `windows` do."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, Self

import numpy as np

from bale.aliases import Int64s
from bale.columns.model import Column
from bale.errors import BaleError
from bale.formats.base.block import Block


class ComputedBlock(Block):
    """`compute` holds what was read for `rows`, and makes a new column of any of them at each call."""

    def __init__(self, compute: Callable[[Int64s], Column], rows: Int64s, record_size: float) -> None:
        self._compute, self._rows, self._record_size = compute, rows, record_size

    def __len__(self) -> int:
        return len(self._rows)

    @property
    def size(self) -> int:
        return int(self._record_size * len(self))

    def take(self, rows: slice | Int64s) -> Block:
        return ComputedBlock(self._compute, np.ascontiguousarray(self._rows[rows]), self._record_size)

    def records(self) -> Iterator[Any]:
        return iter(self.columns().to_list() if len(self) else ())

    def locate(self, error: BaleError, row: int) -> None:
        error._with_location("<view>", int(self._rows[row]))

    def can_join(self, other: Block) -> bool:
        return type(other) is ComputedBlock and other._compute == self._compute

    def joined_columns(self, blocks: Sequence[Self], order: Int64s | None) -> Column:
        rows = np.concatenate([block._rows for block in blocks]) if len(blocks) > 1 else self._rows
        return self._compute(rows if order is None else rows[order])

    def deferred(self) -> Column:
        return self.columns()

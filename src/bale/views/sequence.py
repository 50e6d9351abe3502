"""Any Python sequence as a view."""

import operator
import os
from collections.abc import Mapping
from functools import partial
from typing import Any

from bale.aliases import Int64s
from bale.formats.base.block import Block, ValueBlock
from bale.views.batched_map import BatchedMap
from bale.views.info import ViewInfo
from bale.views.map import Function, Map
from bale.views.order import Blocks
from bale.views.view import Context, Input, SizedView, View


class _RowNumbers(SizedView):
    def __init__(self, length: int) -> None:
        super().__init__([], ViewInfo())
        self.length = length

    def describe(self) -> str:
        return "sequence"

    def record_size(self, decoded: bool = False) -> float:
        return 8

    def blocks(self) -> Blocks:
        return Blocks.of_even_size(self.length, self.record_size())

    def inputs(self, rows: Int64s) -> list[Input]:
        return []

    def read(self, rows: Int64s, context: Context) -> Block:
        return ValueBlock(rows.tolist(), int, "<sequence>", rows, rows.nbytes)


def is_sequence(value: Any) -> bool:
    is_indexed = hasattr(value, "__len__") and hasattr(value, "__getitem__")
    return is_indexed and not isinstance(value, str | bytes | os.PathLike | Mapping)


def view_of_sequence(sequence: Any) -> View:
    """Indexing the sequence is a `map` over the row numbers, so that it runs wherever the user's functions do."""
    return Map(_RowNumbers(len(sequence)), Function(partial(operator.getitem, sequence)))


def batched_view_of_sequence(sequence: Any) -> View:
    """Like `view_of_sequence`, but use `__getitems__`, with which datasets for PyTorch read many records at once."""
    if not hasattr(sequence, "__getitems__"):
        return view_of_sequence(sequence)
    return BatchedMap(_RowNumbers(len(sequence)), partial(_get_items, sequence))


def _get_items(sequence: Any, rows: Int64s) -> Any:
    return sequence.__getitems__(rows.tolist())

"""Blocks whose records come from other blocks."""

from collections.abc import Iterator, Sequence
from itertools import accumulate, chain, groupby
from typing import Any, Protocol, Self

import numpy as np

from bale.aliases import Int64s
from bale.columns.joining import concatenated, taken
from bale.columns.model import Column
from bale.errors import BaleError
from bale.formats.base.blocks import Block, PayloadBlock, columns_of, in_order, picked
from bale.views.backing import Taken

_PATH = "<view>"


def in_one_block(blocks: list[Block], order: Int64s) -> Block:
    if len(blocks) == 1 and isinstance(blocks[0], MadeBlock):
        return blocks[0].take(order)
    return ReorderedBlock(blocks, order)


class ReorderedBlock(Block):
    """The records at the places `numbers` among those of other blocks."""

    def __init__(self, blocks: list[Block], order: Int64s) -> None:
        super().__init__(_PATH, order, None)
        self._blocks = blocks
        self._record_size = sum(abs(block.size) for block in blocks) / max(sum(map(len, blocks)), 1)

    @property
    def size(self) -> int:
        return int(self._record_size * len(self))

    def _decode(self) -> Iterator[Any]:
        blocks, order = picked(self._blocks, self.numbers)
        return iter(in_order([record for block in blocks for record in block.records()], order))

    def payloads(self) -> Iterator[bytes]:
        blocks, order = picked(self._blocks, self.numbers)
        payloads = (block.payloads() for block in blocks if isinstance(block, PayloadBlock))
        return iter(in_order(list(chain.from_iterable(payloads)), order))

    def locate(self, error: BaleError, row: int) -> None:
        if error.path is None:
            [block], _ = picked(self._blocks, self.numbers[row : row + 1])
            block.locate(error, 0)

    def _joins(self, other: Block) -> bool:
        return True

    def _columns(self, blocks: Sequence[Block], order: Int64s | None) -> Column:
        inner, places = _opened(blocks)
        return columns_of(inner, places if order is None else places[order])

    def as_table(self, blocks: Sequence[Block]) -> Any:
        inner, places = _opened(blocks)
        piece = inner[0].as_table(inner)
        return piece and piece._replace(rows=piece.rows.take(places))

    def field_paths(self) -> Iterator[str]:
        return self._blocks[0].field_paths()


def _opened(blocks: Sequence[Block]) -> Taken:
    parts = [
        picked(block._blocks, block.numbers) if isinstance(block, ReorderedBlock) else ([block], np.arange(len(block)))
        for block in blocks
    ]
    bases = accumulate(map(len, blocks), initial=0)
    places = np.concatenate([base + order for base, (_, order) in zip(bases, parts, strict=False)])
    return [block for own, _ in parts for block in own], places


class Maker(Protocol):
    """It holds what was read for some records of a view, and makes any of them anew each time."""

    def column(self, numbers: Int64s, /) -> Column: ...

    def records(self, numbers: Int64s, /) -> Iterator[Any]: ...


class MadeBlock(Block):
    def __init__(self, maker: Maker, numbers: Int64s, record_size: float) -> None:
        super().__init__(_PATH, numbers, None)
        self._maker, self._record_size = maker, record_size

    @property
    def size(self) -> int:
        return int(self._record_size * len(self))

    def _decode(self) -> Iterator[Any]:
        return self._maker.records(np.ascontiguousarray(self.numbers))

    def _joins(self, other: Block) -> bool:
        return isinstance(other, MadeBlock)

    def _columns(self, blocks: Sequence[Self], order: Int64s | None) -> Column:
        groups: list[tuple[Maker, Int64s]] = [
            (maker, np.concatenate([block.numbers for block in own]))
            for maker, own in groupby(blocks, lambda block: block._maker)
        ]
        if len(groups) == 1:
            [(maker, numbers)] = groups
            return maker.column(numbers if order is None else numbers[order])
        column = concatenated([maker.column(numbers) for maker, numbers in groups])
        return column if order is None else taken(column, order, keeps_form=True)

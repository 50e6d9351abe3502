"""Decoding a block into the batch that users get."""

import operator
from itertools import repeat
from typing import Any, NamedTuple

import numpy as np

from bale.columns.batches import column_to_batch
from bale.columns.known_columns import KnownColumns
from bale.columns.model import Column, Struct
from bale.columns.widening import with_common_integers
from bale.formats.base.block import Block, decode
from bale.views.info import ViewInfo


class Batch(NamedTuple):
    """`columns` is the user's batch, except that it lacks the fields which only other batches have."""

    columns: Any
    size: int
    gaps_are_empty: bool = False

    def completed(self, known: KnownColumns) -> Any:
        """The columns, together with those that earlier batches had and those that `fields=` names."""
        if type(self.columns) is dict:
            known.complete(self.columns, self.size, self.gaps_are_empty)
        return self.columns


def _batch_of(column: Column) -> Batch:
    return Batch(column_to_batch(column), len(column), type(column) is Struct and column.gaps_are_empty)


def decode_batch(block: Block, info: ViewInfo) -> Batch:
    if info.is_joined:
        return decode(block, lambda column: _batch_of(with_common_integers(column)))
    return decode(block, _batch_of)


def split_batch(batch: Batch, bounds: list[int]) -> list[Batch] | None:
    """Cut a batch into smaller ones, or return None if decoding them separately might give other types."""
    cuts = list(map(slice, bounds, bounds[1:]))
    parts = _split(batch.columns, cuts)
    if parts is None:
        return None
    sizes = map(operator.sub, bounds[1:], bounds)
    return list(map(Batch, parts, sizes, repeat(batch.gaps_are_empty)))


def _split(column: Any, cuts: list[slice]) -> list[Any] | None:
    if type(column) is np.ndarray or (type(column) is list and set(map(type, column)) in ({str}, {bytes})):
        return list(map(column.__getitem__, cuts))
    if type(column) is not dict or not column:
        return None
    fields = [_split(field, cuts) for field in column.values()]
    return None if None in fields else list(map(dict, map(zip, repeat(column), zip(*fields, strict=True))))

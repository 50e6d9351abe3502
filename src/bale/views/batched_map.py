"""`map(batched=True)`: the user's function on the columns of whichever records are read together."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, Self

import numpy as np

from bale.aliases import Int64s
from bale.columns.batches import batch_to_column, column_to_batch, mappings_to_dicts
from bale.columns.known_columns import KnownColumns
from bale.columns.model import Column, Objects
from bale.columns.ragged import to_tensors
from bale.columns.widening import with_common_integers
from bale.errors import add_context
from bale.formats.base.block import Block, decode, gather
from bale.views.map import Function, Map, MappedBlock
from bale.views.view import Context, View


class BatchedMap(Map):
    def __init__(self, parent: View, function: Callable[[Any], Any]) -> None:
        super().__init__(parent, Function(function, is_batched=True))

    def _mapped(self, context: Context, block: Block, rows: Int64s, places: Int64s) -> Block:
        return _BatchBlock(self, context, block, rows, places)

    def record_reader(self, context: Context) -> Callable[[int], Any]:
        return View.record_reader(self, context)


class _BatchBlock(MappedBlock):
    def records(self) -> Iterator[Any]:
        return iter(self.columns().to_list())

    def joined_columns(self, blocks: Sequence[Self], order: Int64s | None) -> Column:
        picked = slice(None) if order is None else order
        rows, places = np.concatenate([(block._rows, block._places) for block in blocks], axis=1)[:, picked]
        if not len(rows):
            return Objects([])
        inner = gather([block._block for block in blocks], order)
        batch = self._batch_of(inner)
        try:
            [result] = self._context.apply(self._view, iter([batch]), rows[:1], places[:1])
        except Exception as error:
            add_context(error, self._culprit(inner, rows, error))
            raise
        try:
            column = mappings_to_dicts(batch_to_column(result))
            if len(column) != len(rows):
                raise ValueError(
                    f"The function turned {len(rows)} records into {len(column)}, but a map must keep their number. "
                    "To change it, use bale.build(..., batched=True)"
                )
        except (TypeError, ValueError) as error:
            add_context(error, _rows_text(rows))
            raise
        return column

    def _batch_of(self, block: Block) -> Any:
        info = self._view.parents[0].info
        batch = decode(
            block, lambda column: column_to_batch(with_common_integers(column) if info.is_joined else column)
        )
        if info.fields and type(batch) is dict:
            KnownColumns(info.fields).complete(batch, len(block), False)
        return to_tensors(batch) if info.wants_tensors else batch

    def _culprit(self, block: Block, rows: Int64s, error: Exception) -> str:
        """Halve the batch for as long as one half fails in the same way."""

        def fails(part: slice) -> bool:
            try:
                self._view.functions[0].call(self._batch_of(block.take(part)))
            except Exception as other:
                return type(other) is type(error)
            return False

        start, stop = 0, len(rows)
        while stop - start > 1:
            middle = (start + stop) // 2
            if (half := next(filter(fails, (slice(start, middle), slice(middle, stop))), None)) is None:
                break
            start, stop = half.start, half.stop
        return _rows_text(rows[start:stop])


def _rows_text(rows: Int64s) -> str:
    if len(rows) == 1:
        return f"record {rows[0]}"
    if (np.diff(rows) == 1).all():
        return f"records {rows[0]} to {rows[-1]}"
    return f"a batch of {len(rows)} records that starts with record {rows[0]}"

"""`TableBlock`: some rows of one Arrow batch."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain
from typing import Any, Self

import numpy as np
import pyarrow as pa

from bale.aliases import ByteArray, Int64s
from bale.columns.arrow import types
from bale.columns.model import Column, Struct
from bale.errors import BaleError, CorruptError
from bale.formats.base.block import Block, Locator, Serialized, StoredBlock
from bale.formats.base.writer import EncodedBatch
from bale.formats.table.pieces import Piece, concat_batches
from bale.formats.table.table_schema import TableSchema

# The exceptions that bad bytes cause in pyarrow, and in code that relies on a file's metadata.
FAULTS = (pa.ArrowException, OSError, ValueError, LookupError, TypeError, AttributeError, OverflowError)


class TableBlock(StoredBlock):
    """Rows of `piece`, whose first row is record number `first` of the file at `path`. Taking rows copies nothing."""

    def __init__(self, piece: Piece, path: str, first: int) -> None:
        super().__init__(path, np.arange(first, first + piece.row_count), None)
        self._piece, self._first = piece, first
        self._is_contiguous = True

    @property
    def size(self) -> int:
        return self._piece.size * len(self.numbers) // (self._piece.row_count or 1)

    def take(self, rows: slice | Int64s) -> Self:
        part = super().take(rows)
        part._is_contiguous &= isinstance(rows, slice) and rows.step in (None, 1)
        return part

    def _arrow_rows(self, names: list[str] | None = None) -> Any:
        """Return this block's rows as a record batch, with all columns or with those in `names`."""
        batch = self._piece.batch if names is None else self._piece.batch.select(names)
        if not self._is_contiguous and len(self) != 1:
            return batch.take(self.numbers - self._first)
        return batch.slice(int(self.numbers[0]) - self._first if len(self) else 0, len(self))

    def _decode(self) -> Iterator[Any]:
        try:
            return iter(self._read([self], None, copies_rows=True).to_list())
        except BaleError:
            if len(self) == 1:
                raise
            # Decoding the rows one by one yields the good ones, and then raises for the right record.
            return chain.from_iterable(self.take(slice(row, row + 1))._decode() for row in range(len(self)))

    def can_join(self, other: Block) -> bool:
        return type(other) is TableBlock and self._piece.schema.is_compatible(other._piece.schema)

    def joined_columns(self, blocks: Sequence[Self], order: Int64s | None) -> Column:
        return self._read(blocks, order, copies_rows=False)

    def _read(self, blocks: Sequence[Self], order: Int64s | None, *, copies_rows: bool) -> Column:
        """Decode the rows of `blocks`. The core gathers the columns that it can, and pyarrow the others."""
        schema = self._piece.schema
        count = sum(map(len, blocks)) if order is None else len(order)
        # Strings in consecutive rows need no gathering, because they can be read where they are.
        is_in_place = order is None and len(blocks) == 1 and blocks[0]._is_contiguous
        try:
            if count:
                gatherer = schema.gatherer(includes_strings=not is_in_place, includes_lists=not copies_rows)
                parts = [(block._piece.capsule, np.ascontiguousarray(block.numbers), block._first) for block in blocks]
                columns, missing = gatherer.gather(
                    parts, None if order is None else np.ascontiguousarray(order, np.int64)
                )
            else:
                columns, missing = {}, schema.arrow.names
            if not missing:
                return Struct(count, columns)
            names = None if len(missing) == len(columns) else missing
            batch = concat_batches([block._arrow_rows(names) for block in blocks])
            columns.update(zip(missing, (batch if order is None else batch.take(order)).columns, strict=True))
            reader = replace(schema.table.reader, copies_rows=True) if copies_rows else schema.table.reader
            return reader.records(count, columns, schema.table.layout)
        except FAULTS as error:
            if isinstance(error, MemoryError):
                raise
            raise CorruptError(f"the table's values cannot be read: {str(error).strip():.200}") from None

    def joined_table(self, blocks: Sequence[Self]) -> EncodedBatch | None:
        if not all(map(self.can_join, blocks)):
            return None
        try:
            batch = concat_batches([block._arrow_rows() for block in blocks])
            batch.validate(full=True)
        except pa.ArrowInvalid:
            return None
        known, layout = self._piece.schema.table.full_layout, {}
        for name, array in zip(batch.schema.names, batch.columns, strict=True):
            if name in known:
                spec, nulls = known[name]
                layout[name] = [spec, nulls or ("none" if array.null_count else None)]
        return EncodedBatch(batch, layout)

    def serialize(self, blocks: Sequence[Self]) -> Serialized:
        batches = [block._arrow_rows() for block in blocks]
        # Dictionaries are expanded, since each copy would otherwise hold all of their values. `size` allows for that.
        if self._piece.schema.expanding_columns:
            batches = [types.cast_columns(batch, _without_dictionaries) for batch in batches]
        batch = concat_batches(batches)
        table, size = self._piece.schema.table, sum(block.size for block in blocks)
        restore = partial(_restore, table, table.batch_schema(batch.schema).arrow, size)
        return Serialized(memoryview(batch.serialize()).cast("B"), restore)

    def field_paths(self) -> Iterator[str]:
        return chain(super().field_paths(), self._piece.schema.table.names)


def _without_dictionaries(arrow_type: Any) -> Any:
    return types.map_leaf_types(arrow_type, lambda leaf: leaf.value_type if pa.types.is_dictionary(leaf) else leaf)


def _restore(table: TableSchema, arrow_schema: Any, size: int, data: ByteArray, locator: Locator) -> Block:
    batch = pa.ipc.read_record_batch(pa.py_buffer(data), arrow_schema)
    block = TableBlock(Piece(batch, table, max(size, len(data))), "", 0)
    block.locator = locator
    return block

"""Rows of an Arrow batch as a block."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain
from typing import Any, Self

import numpy as np
import pyarrow as pa

from bale.aliases import Array, ByteArray, Int64s
from bale.columns.arrow import array_encodings, hf_features, types
from bale.columns.arrow.extensions import fields_with_extensions, list_extensions
from bale.columns.arrow.reader import ArrowReader, python_dtype
from bale.columns.arrow.specs import NONE_MASKS_COLUMN, PLACEHOLDER_COLUMN, Layout
from bale.columns.model import Arrays, Column, Numbers
from bale.errors import BaleError, CorruptError, FormatError
from bale.formats.base.block import Block, Locator, Serialized, StoredBlock
from bale.formats.base.shard import ReadOptions
from bale.formats.base.writer import EncodedBatch
from bale.runtime.locks import cached_property

# What pyarrow, and code that trusts a file's notes, raise for bad bytes.
FAULTS = (pa.ArrowException, OSError, ValueError, LookupError, TypeError, AttributeError, OverflowError)


class TableSchema:
    """What the blocks of one table share. `schema` has all columns, also those that are not read."""

    def __init__(self, schema: Any, layout: Layout, options: ReadOptions) -> None:
        if repeated := [name for name in set(schema.names) if len(schema.get_all_field_indices(name)) > 1]:
            raise FormatError(f"the table has two columns named {repeated[0]!r:.100}")
        self.schema, self.layout = hf_features.with_json_marks(schema), layout
        extended = fields_with_extensions(self.schema)
        self.reader = ArrowReader(options.arrays == "stored", options.allow_pickle, extension_fields=extended)
        self.extensions = {name: list_extensions(column) for name, column in extended.items()}
        self._encoded = {column.name for column in schema if array_encodings.may_need_decoding(column.type)}

    def decoded(self, batch: Any) -> Any:
        """With only such encodings as pyarrow can pick rows from and join."""
        if not self._encoded:
            return batch
        positions = [position for position, name in enumerate(batch.schema.names) if name in self._encoded]
        return array_encodings.recode_columns(batch, positions, array_encodings.decoded_type)

    @cached_property
    def specs(self) -> Layout:
        """Of every column. Whether a declared one has nulls is left open."""
        layout = {}
        for column in self.schema:
            spec, nulls = self.layout.get(column.name, (["arrow"], None))
            if column.name != PLACEHOLDER_COLUMN and not (column.name == NONE_MASKS_COLUMN and self.layout):
                plain = column.with_type(array_encodings.decoded_type(column.type))
                layout[column.name] = [types.declared_spec(plain) if spec[0] == "arrow" else spec, nulls]
        return layout


class Rows:
    """A batch, which blocks share."""

    def __init__(self, batch: Any, heading: TableSchema) -> None:
        batch = heading.decoded(batch)
        self.batch, self.heading = batch, heading
        # The exact size is slow to find, and the quick one counts all of what a batch was sliced from.
        self.size = int(batch.get_total_buffer_size())
        self.size = self.size if self.size <= 16 * len(batch) * batch.num_columns else int(batch.nbytes)

    @cached_property
    def numbers(self) -> dict[str, tuple[Array, np.dtype[Any], bool]]:
        """The columns that are plain numbers, which NumPy cuts many times faster than pyarrow does.

        With each go the dtype that it is read in, and whether its rows are Python's numbers.
        """
        found = {}
        for name, array in zip(self.batch.schema.names, self.batch.columns, strict=True):
            spec = self.heading.layout.get(name, [["arrow"]])[0]
            if array.null_count or not len(array) or name in self.heading.extensions:
                continue
            if types.is_number(array.type):
                values = array.to_numpy(zero_copy_only=False)
                if (dtype := values.dtype if spec[0] == "scalar" else python_dtype(values.dtype)) is not None:
                    found[name] = values, dtype, spec[0] != "scalar"
            elif (values := _stacked(array)) is not None and (spec[0] == "arrow" or spec[2:4] == [[], False]):
                found[name] = values, values.dtype, False
        return found


def _stacked(array: Any) -> Array | None:
    if not isinstance(array.type, pa.ListType | pa.LargeListType | pa.FixedSizeListType):
        return None
    if not types.is_list(array.type) or not types.is_number(array.type.value_type):
        return None
    items = array.flatten()
    length = len(items) // len(array)
    is_fixed = isinstance(array.type, pa.FixedSizeListType) or (np.diff(array.offsets.to_numpy()) == length).all()
    return (
        items.to_numpy(zero_copy_only=False).reshape(len(array), length) if is_fixed and not items.null_count else None
    )


class TableBlock(StoredBlock):
    def __init__(self, rows: Rows, path: str, first: int) -> None:
        super().__init__(path, np.arange(first, first + len(rows.batch)), None)
        self._rows, self._first = rows, first
        self._is_run = True

    @property
    def size(self) -> int:
        return self._rows.size * len(self) // max(len(self._rows.batch), 1)

    def take(self, rows: slice | Int64s) -> Self:
        part = super().take(rows)
        part._is_run &= isinstance(rows, slice) and rows.step in (None, 1)
        return part

    @property
    def _place(self) -> slice | Int64s:
        if self._is_run or len(self) == 1:
            start = int(self.numbers[0]) - self._first if len(self) else 0
            return slice(start, start + len(self))
        return self.numbers - self._first

    def _batch(self, names: list[str] | None = None) -> Any:
        place, batch = self._place, self._rows.batch if names is None else self._rows.batch.select(names)
        return batch.slice(place.start, len(self)) if isinstance(place, slice) else batch.take(place)

    def _decode(self) -> Iterator[Any]:
        try:
            return iter(self._read([self], None, copies_rows=True).to_list())
        except BaleError:
            if len(self) == 1:
                raise
            return chain.from_iterable(self.take(slice(row, row + 1))._decode() for row in range(len(self)))

    def can_join(self, other: Block) -> bool:
        if not isinstance(other, TableBlock):
            return False
        ours, theirs = self._rows, other._rows
        is_alike = ours.heading is theirs.heading or (
            ours.heading.layout == theirs.heading.layout and ours.heading.extensions == theirs.heading.extensions
        )
        return ours is theirs or (is_alike and ours.batch.schema.equals(theirs.batch.schema))

    def joined_columns(self, blocks: Sequence[Self], order: Int64s | None) -> Column:
        return self._read(blocks, order, copies_rows=False)

    def _read(self, blocks: Sequence[Self], order: Int64s | None, *, copies_rows: bool) -> Column:
        heading, names = self._rows.heading, self._rows.batch.schema.names
        try:
            ready = _cut_numbers([(block._rows.numbers, block._place) for block in blocks], order, copies_rows)
            arrays: dict[str, Any] = {name: ready.get(name) for name in names}
            if others := [name for name in names if name not in ready]:
                batch = _joined([block._batch(others if ready else None) for block in blocks])
                arrays.update(zip(others, (batch if order is None else batch.take(order)).columns, strict=True))
            reader = replace(heading.reader, copies_rows=True) if copies_rows else heading.reader
            return reader.records(sum(map(len, blocks)) if order is None else len(order), arrays, heading.layout)
        except FAULTS as error:
            if isinstance(error, MemoryError):
                raise
            raise CorruptError(f"the table's values cannot be read: {str(error).strip():.200}") from None

    def joined_table(self, blocks: Sequence[Self]) -> EncodedBatch | None:
        if not all(map(self.can_join, blocks)):
            return None
        try:
            batch, known = _joined([block._batch() for block in blocks]), self._rows.heading.specs
            batch.validate(full=True)
        except pa.ArrowInvalid:
            return None
        layout = {
            name: [known[name][0], known[name][1] or ("none" if array.null_count else None)]
            for name, array in zip(batch.schema.names, batch.columns, strict=True)
            if name in known
        }
        return EncodedBatch(batch, layout)

    def serialize(self, blocks: Sequence[Self]) -> Serialized:
        batch = _joined([block._batch() for block in blocks])
        # Each copy would otherwise hold the whole dictionary.
        batch = types.cast_columns(batch, _without_dictionaries)
        return Serialized(memoryview(batch.serialize()).cast("B"), partial(_restored, self._rows.heading, batch.schema))

    def field_paths(self) -> Iterator[str]:
        return chain(super().field_paths(), self._rows.heading.schema.names)


def _without_dictionaries(arrow_type: Any) -> Any:
    return types.map_leaf_types(arrow_type, lambda leaf: leaf.value_type if pa.types.is_dictionary(leaf) else leaf)


def _restored(heading: TableSchema, schema: Any, data: ByteArray, locator: Locator) -> Block:
    block = TableBlock(Rows(pa.ipc.read_record_batch(pa.py_buffer(data), schema), heading), "", 0)
    block.locator = locator
    return block


def _joined(batches: list[Any]) -> Any:
    return pa.concat_batches(batches) if batches[1:] else batches[0]


def _cut_numbers(
    parts: list[tuple[dict[str, tuple[Array, np.dtype[Any], bool]], slice | Int64s]],
    order: Int64s | None,
    copies_rows: bool,
) -> dict[str, Column]:
    (first, place), *others = parts
    ready: dict[str, Column] = {}
    for name, (values, dtype, is_python) in first.items():
        if values.ndim > 1 and copies_rows:
            continue
        if not others:
            cut = values[place].astype(dtype)
        elif all(name in found and found[name][0].shape[1:] == values.shape[1:] for found, _ in others):
            cut = np.concatenate([found[name][0][rows] for found, rows in parts], dtype=dtype)
        else:
            continue
        cut = cut if order is None else cut[order]
        ready[name] = Numbers(cut, is_python) if cut.ndim == 1 else Arrays(cut)
    return ready

"""Columns as Arrow batches of one schema, for other libraries."""

from collections import deque
from collections.abc import Callable, Iterator
from itertools import chain
from typing import Any

import pyarrow as pa

from bale.columns.arrow import hf_features, specs, types
from bale.columns.arrow.specs import NONE_MASKS_COLUMN, PLACEHOLDER_COLUMN, Layout
from bale.columns.model import Column
from bale.errors import SchemaError
from bale.formats.base.writer import EncodedBatch, WriteOptions
from bale.formats.table.encoder import ArrowEncoder, declaration_in
from bale.formats.table.writer import warn_of_messages

# This much is looked at before the first batch is handed out.
_SURVEYED = 64 << 20


class Exporter:
    """`columns` begins a pass over the records."""

    def __init__(self, columns: Callable[[], Iterator[Column]], options: WriteOptions) -> None:
        self._columns, self._options, self._encoder = columns, options, ArrowEncoder(options)
        self._schema: tuple[Layout | None, Any] = None, None

    @property
    def _layout(self) -> Layout:
        return self._encoder.empty_layout() if self._encoder.schema is None else self._encoder.schema

    def _begin(self) -> tuple[deque[list[EncodedBatch]], Iterator[list[EncodedBatch]] | None]:
        """The pieces of the first columns, and those of the others if there are any."""
        rest = (list(self._encoder.batches_from_column(column)) for column in self._columns())
        first: deque[list[EncodedBatch]] = deque()
        size = 0
        for pieces in rest:
            first.append(pieces)
            if (size := size + sum(piece.size for piece in pieces)) >= _SURVEYED:
                return first, rest
        return first, None

    def _public_schema(self, layout: Layout) -> Any:
        if self._schema[0] is not layout:
            if self._schema[0] is None or not specs.layouts_match(self._schema[0], layout):
                warn_of_messages(layout)
            inherited = declaration_in(self._options).schema.metadata or {}
            inherited = hf_features.select_features(inherited, {name: name for name in layout})
            metadata = hf_features.add_features(inherited, layout, (self._options.metadata or {}).get("classes"))
            columns = [
                column
                for column in types.layout_to_schema(layout)
                if column.name not in (NONE_MASKS_COLUMN, PLACEHOLDER_COLUMN)
            ]
            self._schema = layout, pa.schema(columns, metadata or None)
        return self._schema[1]

    def _batch(self, pieces: list[EncodedBatch], layout: Layout) -> Any:
        schema = self._public_schema(layout)
        batches = [self._encoder.refitted(piece, layout).select(schema.names) for piece in pieces]
        return (pa.concat_batches(batches) if batches[1:] else batches[0]).replace_schema_metadata(schema.metadata)

    def batches(self) -> Iterator[Any]:
        """One for each column. Should later records not fit the schema of the first, it widens."""
        first, rest = self._begin()
        for pieces in chain(_drained(first), rest or ()):
            yield self._batch(pieces, self._layout)

    def reader(self, *, is_uniform: bool, can_repeat: bool) -> Any:
        """Unless the records are known to be uniform, a first pass over all finds their schema."""
        first, rest = self._begin()
        if rest and can_repeat and not is_uniform:
            first.clear()
            deque(rest, maxlen=0)
            rest = (list(self._encoder.batches_from_column(column)) for column in self._columns())
        layout = self._layout
        schema = self._public_schema(layout)

        def batches() -> Iterator[Any]:
            for pieces in chain(_drained(first), rest or ()):
                batch = self._batch(pieces, self._layout)
                if not batch.schema.equals(schema):
                    raise SchemaError("later records do not fit the types of the earlier ones. Give them with schema=")
                yield batch

        return pa.RecordBatchReader.from_batches(schema, batches())


def _drained(waiting: deque[list[EncodedBatch]]) -> Iterator[list[EncodedBatch]]:
    while waiting:
        yield waiting.popleft()

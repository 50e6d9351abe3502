"""Exporting records as Arrow record batches, for other libraries."""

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
from bale.formats.table.encoder import ArrowEncoder, declared_schema
from bale.formats.table.pieces import concat_batches
from bale.formats.table.writer import warn_of_messages

# The schema is inferred from this many bytes before the first batch is returned.
_SAMPLE_SIZE = 64 << 20


class Exporter:
    """Converts records to Arrow. Each call of `columns` must start a new pass over the records."""

    def __init__(self, columns: Callable[[], Iterator[Column]], options: WriteOptions) -> None:
        self._columns, self._options, self._encoder = columns, options, ArrowEncoder(options)
        self._schema: tuple[Layout | None, Any] = None, None

    @property
    def _layout(self) -> Layout:
        return self._encoder.empty_layout() if self._encoder.schema is None else self._encoder.schema

    def _encode_sample(self) -> tuple[deque[list[EncodedBatch]], Iterator[list[EncodedBatch]] | None]:
        """Encode the first `_SAMPLE_SIZE` bytes of a pass.

        Returns the encoded batches of each column so far, and an iterator over the rest, or None if the pass is over.
        """
        rest = (list(self._encoder.batches_from_column(column)) for column in self._columns())
        sample: deque[list[EncodedBatch]] = deque()
        size = 0
        for encoded in rest:
            sample.append(encoded)
            size += sum(batch.size for batch in encoded)
            if size >= _SAMPLE_SIZE:
                return sample, rest
        return sample, None

    def _public_schema(self, layout: Layout) -> Any:
        """Return the Arrow schema for `layout`, without the columns that only bale needs."""
        if self._schema[0] is not layout:
            if self._schema[0] is None or not specs.layouts_match(self._schema[0], layout):
                warn_of_messages(layout)
            inherited = declared_schema(self._options).schema.metadata or {}
            inherited = hf_features.select_features(inherited, {name: name for name in layout})
            metadata = hf_features.add_features(inherited, layout, (self._options.metadata or {}).get("classes"))
            columns = [
                column
                for column in types.layout_to_schema(layout)
                if column.name not in (NONE_MASKS_COLUMN, PLACEHOLDER_COLUMN)
            ]
            self._schema = layout, pa.schema(columns, metadata or None)
        return self._schema[1]

    def _to_record_batch(self, encoded: list[EncodedBatch], layout: Layout) -> Any:
        schema = self._public_schema(layout)
        batches = [self._encoder.refitted(batch, layout).select(schema.names) for batch in encoded]
        return concat_batches(batches).replace_schema_metadata(schema.metadata)

    def scan_layout(self) -> Layout:
        """Make a pass over the records, and return the layout that holds them all. Later passes start from it."""
        for column in self._columns():
            deque(self._encoder.batches_from_column(column), maxlen=0)
        return self._layout

    def batches(self) -> Iterator[Any]:
        """Yield a record batch for each column. The schema widens if later records do not fit it."""
        sample, rest = self._encode_sample()
        for encoded in chain(_drain(sample), rest or ()):
            yield self._to_record_batch(encoded, self._layout)

    def reader(self, *, is_uniform: bool, can_repeat: bool) -> Any:
        """Return a `RecordBatchReader`, whose schema cannot change.

        If the records are not known to be uniform and can be read twice, a first pass over them finds the schema.
        """
        sample, rest = self._encode_sample()
        if rest and can_repeat and not is_uniform:
            sample.clear()
            deque(rest, maxlen=0)
            rest = (list(self._encoder.batches_from_column(column)) for column in self._columns())
        layout = self._layout
        schema = self._public_schema(layout)

        def batches() -> Iterator[Any]:
            for encoded in chain(_drain(sample), rest or ()):
                batch = self._to_record_batch(encoded, self._layout)
                if not batch.schema.equals(schema):
                    raise SchemaError("later records do not fit the types of the earlier ones. Give them with schema=")
                yield batch

        return pa.RecordBatchReader.from_batches(schema, batches())


def _drain(queue: deque[list[EncodedBatch]]) -> Iterator[list[EncodedBatch]]:
    """Yield and remove each item, so that its memory is freed once it has been used."""
    while queue:
        yield queue.popleft()

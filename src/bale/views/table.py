"""An Arrow table in memory as a view. It reads like a Parquet or Arrow file, and its buffers are not copied."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np

from bale import _core
from bale.aliases import Int64s
from bale.columns.arrow.bale_metadata import read_bale_metadata
from bale.columns.arrow.specs import NONE_MASKS_COLUMN, OVERFLOW_COLUMN
from bale.columns.paths import Selection
from bale.columns.ragged import lengths_to_offsets
from bale.formats.base.block import Block, gather, inverse
from bale.formats.base.scan_task import ScanTask
from bale.formats.base.shard import ReadOptions
from bale.formats.table.blocks import TableBlock
from bale.formats.table.pieces import to_pieces
from bale.formats.table.shard import serialize_declared_types
from bale.formats.table.table_schema import TableSchema
from bale.runtime.locks import cached_property
from bale.views.info import ViewInfo
from bale.views.join import by_source
from bale.views.order import Blocks
from bale.views.view import Context, Input, SizedView, View


class TableView(SizedView):
    def __init__(self, table: Any, name: str) -> None:
        self._table, self._name, self._names, self.length = table, name, table.column_names, table.num_rows
        first_batch = next(iter(table.slice(0, 1024).to_batches()), None)
        declared = serialize_declared_types([self._schema], first_batch, keeps_views=False)
        metadata = read_bale_metadata(table.schema, table.schema.metadata or {}).metadata
        declared_types = partial(bytes, declared) if declared else None
        super().__init__([], ViewInfo(format_name="arrow", metadata=metadata, declared_types=declared_types))
        self._row_size = table.slice(0, 1024).nbytes / max(min(self.length, 1024), 1)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in self.__dict__.items() if name not in ("_schema", "_pieces")}

    @cached_property
    def _schema(self) -> TableSchema:
        arrow = self._table.schema
        return TableSchema(arrow, read_bale_metadata(arrow, arrow.metadata or {}).layout, ReadOptions())

    @cached_property
    def _pieces(self) -> tuple[list[TableBlock], Int64s]:
        """A block for each piece of the table, and their first rows."""
        pieces = list(to_pieces(self._table.select(self._names).to_batches(), self._schema))
        starts = lengths_to_offsets([piece.row_count for piece in pieces])
        return [
            TableBlock(piece, self._name, first) for piece, first in zip(pieces, starts.tolist(), strict=False)
        ], starts

    def describe(self) -> str:
        ends = [self._table.slice(row, 1).to_pylist() for row in (0, max(self.length - 1, 0))]
        return f"table({self.length}:{_core.crc32c(ascii(ends).encode()):08x})"

    def record_size(self, decoded: bool = False) -> float:
        return float(self._row_size)

    def blocks(self) -> Blocks:
        return Blocks.of_even_size(self.length, self._row_size)

    def inputs(self, rows: Int64s) -> list[Input]:
        return []

    def project(self, paths: Sequence[str]) -> View:
        # A column of media also holds the field with their paths.
        selection = Selection(
            [*paths, *(path.removesuffix("_path") for path in paths), NONE_MASKS_COLUMN, OVERFLOW_COLUMN]
        )
        other = self.with_parents([])  # The copy has no pieces yet.
        other._names = list(filter(selection.touches, self._names)) or self._names[:1]
        return other

    def read(self, rows: Int64s, context: Context) -> Block:
        blocks, starts = self._pieces
        groups = by_source(starts.searchsorted(rows, "right") - 1)
        order = inverse(np.concatenate([places for _, places in groups]))
        return gather([blocks[piece].take(rows[places] - starts[piece]) for piece, places in groups], order)

    def scan(self, context: Context, start: int = 0, stop: int | None = None) -> Iterator[ScanTask]:
        blocks, starts = self._pieces
        for block, first in zip(blocks, starts.tolist(), strict=False):
            if len(part := block.take(slice(max(start - first, 0), max(self.count(stop) - first, 0)))):
                yield ScanTask(part)

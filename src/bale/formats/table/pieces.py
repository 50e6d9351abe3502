"""Cutting Arrow batches into pieces whose decoded values take a few megabytes.

A piece is limited by its rows and by its decoded size, not by the size of its buffers. So a tiny file whose values
expand hugely is still read a little at a time.
"""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from bale.columns.arrow.gather import export_batch
from bale.columns.arrow.sizes import range_sizes
from bale.errors import LimitError
from bale.formats.table.table_schema import BatchSchema, TableSchema
from bale.runtime.locks import cached_property

# Both are powers of two, so that batches of the usual sizes seldom span two pieces.
PIECE_SIZE, MAX_PIECE_ROWS = 4 << 20, 1 << 14
# A batch up to this size is not worth cutting.
MAX_PIECE_SIZE = 2 * PIECE_SIZE


class Piece:
    """An Arrow record batch that several blocks may share. `size` is about how many bytes its decoded values take."""

    def __init__(self, batch: Any, table: TableSchema, size: int) -> None:
        self.batch, self.size, self.row_count = batch, size, len(batch)
        self.schema = table.batch_schema(batch.schema)

    @cached_property
    def capsule(self) -> object:
        """The batch in the form that the core reads."""
        return export_batch(self.batch)


def rows_per_piece(row_count: int, size: float) -> int:
    """Return how many rows a piece should have, if `row_count` rows take `size` bytes."""
    if size <= MAX_PIECE_SIZE:
        return min(max(row_count, 1), MAX_PIECE_ROWS)
    fitting = max(1, min(int(PIECE_SIZE * row_count / size), MAX_PIECE_ROWS))
    return 1 << (fitting.bit_length() - 1)


def concat_batches(batches: list[Any]) -> Any:
    """Like `pa.concat_batches`, but a single batch is not copied."""
    return pa.concat_batches(batches) if len(batches) > 1 else batches[0]


def check_row_size(size: float, max_record_size: int) -> None:
    if size > max_record_size:
        raise LimitError(
            f"the decoded row would take about {size:,.0f} bytes, which is more than max_record_size "
            f"({max_record_size:,}). Raise that limit if you trust the file"
        )


def split_batch(batch: Any, table: TableSchema) -> Iterator[Piece]:
    """Yield the rows of a valid batch in pieces. Raises `LimitError` on reaching a row that expands too much."""
    schema = table.batch_schema(batch.schema)
    for part, size in _split(batch, schema):
        yield Piece(schema.decode(part), table, size)


def _split(batch: Any, schema: BatchSchema) -> Iterator[tuple[Any, int]]:
    """Yield slices of `batch` with their decoded sizes."""
    count = len(batch)
    if not count:
        return
    size, expanded_size = _measure(batch if count <= MAX_PIECE_ROWS else batch.slice(0, MAX_PIECE_ROWS), schema)
    if count == 1:
        check_row_size(expanded_size, schema.table.max_record_size)
    if count == 1 or (count <= MAX_PIECE_ROWS and size <= MAX_PIECE_SIZE):
        yield batch, int(size)
        return
    # Rows may differ greatly in size, so each slice is measured again.
    step = rows_per_piece(min(count, MAX_PIECE_ROWS), size)
    for start in range(0, count, step):
        yield from _split(batch.slice(start, step), schema)


def _measure(batch: Any, schema: BatchSchema) -> tuple[float, float]:
    """Return the decoded size of a batch, and the part of it that lies in columns which may expand."""
    positions, expanded_size = schema.expanding_columns, 0.0
    if positions:
        start, stop = np.array([0]), np.array([len(batch)])
        expanded_size = sum(float(range_sizes(batch.column(position), start, stop)[0]) for position in positions)
        batch = batch.select(sorted(set(range(batch.num_columns)).difference(positions)))
    # The exact size is slow to find, but the quick one includes all of the batch that this one was sliced from.
    size = batch.get_total_buffer_size()
    if size > min(16 * len(batch) * batch.num_columns, MAX_PIECE_SIZE):
        size = batch.nbytes
    return size + expanded_size, expanded_size


def to_pieces(batches: Iterable[Any], table: TableSchema) -> Iterator[Piece]:
    """Yield the rows of valid batches in pieces, cutting large batches and joining small ones."""
    pieces = (piece for batch in batches for piece in split_batch(batch, table))
    waiting: list[Piece] = []
    rows = size = 0
    failure = None
    while True:
        try:
            piece = next(pieces, None)
        except LimitError as error:
            # The rows before the oversized one are yielded first, so that the error names the right record.
            piece, failure = None, error
        if piece is None:
            break
        if waiting and (rows + piece.row_count > MAX_PIECE_ROWS or size + piece.size > PIECE_SIZE):
            yield _join(waiting, table)
            rows = size = 0
        waiting.append(piece)
        rows, size = rows + piece.row_count, size + piece.size
        if 2 * rows >= MAX_PIECE_ROWS or 2 * size > PIECE_SIZE:
            yield _join(waiting, table)
            rows = size = 0
    if waiting:
        yield _join(waiting, table)
    if failure:
        raise failure


def _join(pieces: list[Piece], table: TableSchema) -> Piece:
    """Return one piece with the rows of all `pieces`, and empty that list."""
    if len(pieces) == 1:
        return pieces.pop()
    joined = Piece(concat_batches([piece.batch for piece in pieces]), table, sum(piece.size for piece in pieces))
    pieces.clear()
    return joined

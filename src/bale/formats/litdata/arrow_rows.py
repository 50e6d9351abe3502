"""The reader for LitData chunks that store their records as an Arrow IPC file. `chunks` describes the layout."""

from collections.abc import Iterator, Sequence
from typing import Any, Self

import numpy as np

from bale import _core
from bale.aliases import Int64s
from bale.columns.model import Column, Numbers, Objects, Strings, Struct
from bale.errors import CorruptError
from bale.formats.base.block import Block, StoredBlock
from bale.io.file import File
from bale.io.file_objects import FileObject

# The u32 length and the magic that follow the Arrow file.
_FOOTER_SIZE = 12
# Records are decoded this many bytes at a time, so that they stay in the CPU cache and reuse freed memory.
_DECODE_SIZE = 1 << 20


def _pyarrow() -> Any:
    import pyarrow  # Slow to import.

    return pyarrow


class ArrowBlock(StoredBlock):
    """A block that holds the rows of one Arrow record batch. `row_size` is an estimate in bytes."""

    def __init__(self, batch: Any, path: str, numbers: Int64s, row_size: int) -> None:
        super().__init__(path, numbers, None)
        self._batch, self._row_size = batch, row_size

    @property
    def size(self) -> int:
        return self._row_size * len(self)

    def take(self, rows: slice | Int64s) -> Self:
        part = super().take(rows)
        is_contiguous = isinstance(rows, slice) and rows.step in (None, 1)
        part._batch = self._batch[rows] if is_contiguous else self._batch.take(np.arange(len(self))[rows])
        return part

    def _decode(self) -> Iterator[Any]:
        step = max(1, _DECODE_SIZE // self._row_size)
        for start in range(0, len(self), step):
            yield from _to_struct([self._batch[start : start + step]]).to_list()

    def can_join(self, other: Block) -> bool:
        return isinstance(other, ArrowBlock) and other._batch.schema == self._batch.schema

    def joined_columns(self, blocks: Sequence[Self], order: Int64s | None) -> Column:
        batches = [block._batch for block in blocks]
        return _to_struct(batches if order is None else _pyarrow().Table.from_batches(batches).take(order).to_batches())


def _to_struct(batches: list[Any]) -> Struct:
    columns = map(_to_column, zip(*(batch.columns for batch in batches), strict=True))
    return Struct(sum(map(len, batches)), dict(zip(batches[0].schema.names, columns, strict=True)))


def _to_column(arrays: Sequence[Any]) -> Column:
    """Join Arrow arrays into one column. Simple types without nulls are converted in bulk."""
    from bale.columns.arrow.reader import arrow_to_spans  # Slow to import.

    kind = None if any(array.null_count for array in arrays) else str(arrays[0].type)
    if kind in ("bool", "int64", "double"):
        return Numbers(np.concatenate([array.to_numpy(zero_copy_only=False) for array in arrays]), is_python=True)
    if kind in ("string", "large_string", "binary", "large_binary"):
        return Strings(_core.Spans.concatenated(list(map(arrow_to_spans, arrays))), str if "string" in kind else bytes)
    return Objects([value for array in arrays for value in _to_values(array)])


def _to_values(rows: Any) -> list[Any]:
    try:
        return rows.to_pylist()  # type: ignore[no-any-return]
    except (_pyarrow().ArrowException, ValueError, OverflowError) as error:
        raise CorruptError(f"the chunk's Arrow rows cannot be read: {error}") from None


class ArrowRows:
    """The Arrow file that begins at byte `start` of a chunk. `total` is its number of rows according to the index."""

    def __init__(self, start: int, total: int) -> None:
        self._start, self._total = start, total
        # The number of rows in every batch but the last, or 0 until it is known.
        self._batch_rows = 0

    def take(self, chunk: File, path: str, rows: Int64s) -> list[StoredBlock]:
        """Return the records at `rows`, which must be ascending, as one block for each record batch."""
        arrow = _pyarrow()
        blocks: list[StoredBlock] = []
        first, row_size = 0, max(1, chunk.size // max(self._total, 1))
        try:
            file = arrow.ipc.open_file(FileObject(chunk, self._start, chunk.size - _FOOTER_SIZE))
            self._batch_rows = self._batch_rows or self._rows_per_batch(file)
            step = self._batch_rows
            for position in np.unique(rows // step).tolist():
                batch, first = file.get_batch(position), position * step
                batch.validate(full=True)
                if len(batch) != min(step, self._total - first) or len(set(batch.schema.names)) != batch.num_columns:
                    raise ValueError("a batch has the wrong number of rows, or repeats a column name")
                wanted = rows[rows // step == position]
                is_whole = np.array_equal(wanted, np.arange(first, first + len(batch)))
                blocks.append(ArrowBlock(batch if is_whole else batch.take(wanted - first), path, wanted, row_size))
        except (arrow.ArrowException, ValueError, OSError, ZeroDivisionError) as error:
            raise CorruptError(f"the chunk's Arrow rows cannot be read: {error}", path=path, record=first) from None
        return blocks

    def _rows_per_batch(self, file: Any) -> int:
        """Return the number of rows in the first batch, after checking that it is consistent with the total."""
        step, last = file.get_batch(0).num_rows, file.num_record_batches - 1
        if last * step + (file.get_batch(last).num_rows if last else step) != self._total:
            raise ValueError("their number differs from what the index says")
        return int(step)

"""An array in a file, and the reading of its rows by byte ranges."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from bale.aliases import Array, Int64s
from bale.io.file import File

# In Fortran order, unwanted bytes between two rows are read too if there are no more than this.
_MAX_GAP = 2048
_MAX_READ_SIZE = 8 << 20
_MAX_EXTENTS = 1 << 18


def _runs(rows: Int64s, max_step: int) -> Int64s:
    """Return (start, stop) pairs that cover ascending `rows`. Rows at most `max_step` apart share a pair."""
    breaks = np.flatnonzero(np.diff(rows) > max_step)
    return np.stack([rows[np.append(0, breaks + 1)], rows[np.append(breaks, -1)] + 1], 1)


@dataclass(eq=False)
class StoredArray:
    """An array whose elements begin at `offset` in `file`."""

    file: File
    offset: int
    dtype: np.dtype[Any]
    shape: tuple[int, ...]
    is_fortran_order: bool = False

    is_compressed = False

    @property
    def row_size(self) -> int:
        return math.prod(self.shape[1:]) * self.dtype.itemsize

    @property
    def size(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    @property
    def has_scattered_rows(self) -> bool:
        return self.is_fortran_order and self.row_size > self.dtype.itemsize

    @property
    def byte_range(self) -> tuple[int, int]:
        return self.offset, min(self.offset + self.size, self.file.size)

    def whole_rows(self) -> int:
        """Return the number of rows that the file has, which is below the stated one if it is cut off."""
        missing = self.offset + self.size - self.file.size
        if missing <= 0 or not self.size:
            return self.shape[0]
        return max(0, self.shape[0] + missing // -(self.dtype.itemsize if self.has_scattered_rows else self.row_size))

    def verify(self) -> None:
        """Check the array against its checksum, if it has one."""

    def read(self, rows: Int64s) -> Array:
        """Return ascending rows, which may repeat."""
        return self._read_from(self.file, self.offset, rows)

    def scan(self, start: int, stop: int, step: int) -> Iterator[Array]:
        """Yield the rows from `start` to `stop`, `step` at a time."""
        for first in range(start, stop, step):
            count = min(step, stop - first)
            if self.has_scattered_rows or self.is_compressed:
                yield self.read(np.arange(first, first + count))
            else:
                offset = self.offset + first * self.row_size
                yield self._rows_in(self.file.read(offset, offset + count * self.row_size), count)

    def _rows_in(self, data: Any, count: int) -> Array:
        return np.ndarray((count, *self.shape[1:]), self.dtype, data)

    def _read_from(self, file: File, offset: int, rows: Int64s) -> Array:
        if not self.row_size:
            return np.zeros((len(rows), *self.shape[1:]), self.dtype)
        if self.has_scattered_rows:
            return self._read_columns(file, offset, rows)
        is_run = (np.diff(rows) == 1).all()
        extents = np.array([[rows[0], rows[-1] + 1]]) if is_run else rows[:, None] + (0, 1)
        return self._rows_in(file.read_extents(offset + extents * self.row_size), len(rows))

    def _read_columns(self, file: File, offset: int, rows: Int64s) -> Array:
        """In Fortran order, a row has one element in each of the columns, which are stored one after another."""
        item_size, column_count = self.dtype.itemsize, math.prod(self.shape[1:])
        runs = _runs(rows, 1 + min(_MAX_GAP, self.row_size) // item_size)
        lengths = runs[:, 1] - runs[:, 0]
        run_of_row, covered = runs[:, 0].searchsorted(rows, "right") - 1, int(lengths.sum())
        places = rows + (lengths.cumsum() - runs[:, 1])[run_of_row]
        columns = np.empty((column_count, len(rows)), self.dtype)
        step = max(1, min(_MAX_READ_SIZE // (covered * item_size), _MAX_EXTENTS // len(runs)))
        for first in range(0, column_count, step):
            starts = np.arange(first, min(first + step, column_count)) * self.shape[0]
            data = file.read_extents(offset + (starts[:, None, None] + runs).reshape(-1, 2) * item_size)
            columns[first : first + step] = np.ndarray((len(starts), covered), self.dtype, data)[:, places]
        return np.ascontiguousarray(columns.reshape(*self.shape[:0:-1], len(rows)).T)

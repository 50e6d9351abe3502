"""The `.idx` file, as megatron-core 0.16.1 writes it. All numbers are little-endian.

It begins with `MMIDIDX\\0\\0`, the version 1 as u64, a dtype code as u8, and the counts of sequences and of document
bounds as u64. Then come each sequence's length as i32, each one's byte offset in the `.bin` as i64, and the bounds as
i64 sequence numbers, from 0 to the count of sequences. A multimodal file ends with an i8 mode for each sequence.
"""

import struct
from typing import Any, NoReturn

import numpy as np

from bale.aliases import Array, Int64s
from bale.errors import CorruptError, FormatError
from bale.io.file import File
from bale.io.sinks import Sink

MAGIC = b"MMIDIDX\0\0"
_HEADER = struct.Struct("<9sQBQQ")
_NAMES = ("uint8", "int8", "int16", "int32", "int64", "float64", "float32", "uint16")
DTYPES: dict[int, np.dtype[Any]] = {code: np.dtype(name) for code, name in enumerate(_NAMES, 1)}
CODES = {dtype: code for code, dtype in DTYPES.items()}
MAX_LENGTH = 2**31 - 1
_ENTRIES_AT_ONCE = 1 << 20


class Index:
    """An index whose header has been checked against its size. Its tables are read in ranges.

    The records are the documents, or the sequences if `by_sequence`.
    """

    def __init__(self, file: File, by_sequence: bool) -> None:
        self._file, self._by_sequence = file, by_sequence
        head = file.peek(_HEADER.size)
        if not MAGIC.startswith(head[: len(MAGIC)]):
            raise FormatError("this is not an index of Megatron's, which begins with MMIDIDX", path=file.name)
        if len(head) < _HEADER.size:
            self._fail("the index is cut off inside its header")
        _, version, code, sequences, bounds = _HEADER.unpack(head)
        if version != 1 or code not in DTYPES:
            raise FormatError(f"the index has the unknown version {version} or dtype code {code}", path=file.name)
        self.dtype, self._sequences = DTYPES[code], sequences
        self._offsets_at = _HEADER.size + 4 * sequences
        self._bounds_at = self._offsets_at + 8 * sequences
        self._modes_at = self._bounds_at + 8 * bounds
        if file.size not in (self._modes_at, self._modes_at + sequences):
            self._fail(f"the index is cut off or damaged: it has {file.size} bytes, but describes {self._modes_at}")
        self.has_modes = file.size > self._modes_at
        self.count: int = sequences if by_sequence else max(bounds - 1, 0)
        self.data_size = self._end_of(sequences - 1) if sequences else 0
        if not by_sequence:
            self._check_last_bound(self._table(self._bounds_at, "<i8", bounds - 1, bounds).item() if bounds else 0)

    def _fail(self, cause: str) -> NoReturn:
        raise CorruptError(cause, path=self._file.name)

    def _check_last_bound(self, bound: int) -> None:
        if 0 <= bound < self._sequences:
            cause = f"the last {self._sequences - bound} sequences are in no document. Pass sequences=True to read them"
            raise FormatError(cause, path=self._file.name)
        if bound != self._sequences:
            self._fail("the index's document bounds are damaged")

    def _table(self, at: int, dtype: str, start: int, stop: int) -> Array:
        size = np.dtype(dtype).itemsize
        return self._file.read(at + size * start, at + size * stop).view(dtype)

    def _end_of(self, sequence: int) -> int:
        offset = self._table(self._offsets_at, "<i8", sequence, sequence + 1).item()
        return int(offset + self._table(_HEADER.size, "<i4", sequence, sequence + 1).item() * self.dtype.itemsize)

    @property
    def has_plain_documents(self) -> bool:
        """Whether each record is one sequence, and has no mode that it does not show."""
        if self._by_sequence or self.has_modes:
            return self._by_sequence
        starts = range(0, self.count, _ENTRIES_AT_ONCE)
        pages = (self._table(self._bounds_at, "<i8", at, min(at + _ENTRIES_AT_ONCE, self.count) + 1) for at in starts)
        return all((np.diff(bounds) <= 1).all() for bounds in pages)

    def modes(self, start: int, stop: int) -> Array:
        return self._table(self._modes_at, "i1", start, stop)

    def offsets(self, start: int, stop: int) -> Int64s:
        """Return the byte at which each record from `start` to `stop` begins, and then the end of the last."""
        bounds = (
            np.arange(start, stop + 1) if self._by_sequence else self._table(self._bounds_at, "<i8", start, stop + 1)
        )
        first, last = int(bounds[0]), int(bounds[-1])
        if first < 0 or last > self._sequences or (first and not start) or (bounds[1:] < bounds[:-1]).any():
            self._fail("the index's document bounds are damaged")
        result = np.empty(len(bounds), np.int64)
        for low in range(first, max(last, first + 1), _ENTRIES_AT_ONCE):
            high = min(low + _ENTRIES_AT_ONCE, last)
            inside = slice(bounds.searchsorted(low), bounds.searchsorted(high, "right"))
            result[inside] = self._sequence_offsets(low, high)[bounds[inside] - low]
        return result

    def _sequence_offsets(self, start: int, stop: int) -> Int64s:
        """Like `offsets`, for sequences. Each must begin where the one before it ends, which reveals most damage."""
        offsets = self._table(self._offsets_at, "<i8", start, min(stop + 1, self._sequences))
        offsets = np.append(offsets, self.data_size) if stop == self._sequences else offsets
        sizes = self._table(_HEADER.size, "<i4", start, stop) * np.int64(self.dtype.itemsize)
        is_inside = offsets.min() >= 0 and offsets.max() <= self.data_size and (start or not offsets[0])
        if (
            not is_inside
            or offsets[0] % self.dtype.itemsize
            or sizes.min(initial=0) < 0
            or (np.diff(offsets) != sizes).any()
        ):
            self._fail(f"the index's lengths and offsets disagree among the sequences {start} to {stop}")
        return offsets


def write_index(sink: Sink, dtype: np.dtype[Any], lengths: list[Array]) -> None:
    """Write the index of documents that have one sequence each, whose `lengths` come in pieces."""
    count, end = sum(map(len, lengths)), 0
    sink.write(_HEADER.pack(MAGIC, 1, CODES[dtype], count, count + 1))
    for piece in lengths:
        sink.write(piece.astype("<i4").tobytes())
    for piece in lengths:
        sizes = piece * np.int64(dtype.itemsize)
        sink.write((end + sizes.cumsum() - sizes).astype("<i8").tobytes())
        end += int(sizes.sum())
    for first in range(0, count + 1, _ENTRIES_AT_ONCE):
        sink.write(np.arange(first, min(first + _ENTRIES_AT_ONCE, count + 1), dtype="<i8").tobytes())

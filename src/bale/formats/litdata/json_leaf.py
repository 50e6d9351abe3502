"""The reader for the `json` leaves of litdata 0.2.74 and later.

A leaf is either plain JSON text, or a tag byte followed by a little-endian body. Counts are u32, and a string is its
size followed by UTF-8.

    0           JSON text, as a string
    1, 2, 3, 4  a count, then that many strings, int64s, doubles or bools
    5           a dict: a count, then pairs of a string and a tagged value
    6           a list of dicts: the number of rows, the number of keys, the keys, then each row's tagged values
    7, 0x11     a string
    8, 0x12     an int64
    9, 0x13     a double
    10, 0x14    a bool
    11, 0x10    None
"""

import json
import struct
from typing import Any

from bale.errors import CorruptError, LimitError
from bale.limits import MAX_DEPTH

# The `struct` code for each tag of a single number.
_SCALAR_CODES = {8: "q", 9: "d", 10: "?", 0x12: "q", 0x13: "d", 0x14: "?"}


def read_json_leaf(data: bytes) -> Any:
    try:
        if data[0] > 0x20:
            return json.loads(data)
        reader = _Reader(data)
        value = reader.value(0)
        if reader.position != len(data):
            raise ValueError
    except (ValueError, IndexError, KeyError, struct.error, RecursionError):
        raise CorruptError("a json leaf is malformed") from None
    return value


class _Reader:
    """A cursor over the binary form of a leaf."""

    def __init__(self, data: bytes) -> None:
        self._data, self.position = data, 0

    def _unpack(self, code: str, count: int = 1) -> tuple[Any, ...]:
        encoding = f"<{count}{code}"
        numbers = struct.unpack_from(encoding, self._data, self.position)
        self.position += struct.calcsize(encoding)
        return numbers

    def _read_count(self) -> int:
        [count] = self._unpack("I")
        if count > len(self._data):
            raise ValueError
        return int(count)

    def _read_text(self) -> str:
        return str(self._unpack("s", self._read_count())[0], "utf-8")

    def value(self, depth: int) -> Any:
        """Read one tagged value."""
        if depth > MAX_DEPTH:
            raise LimitError(f"a json leaf nests more than {MAX_DEPTH} levels deep")
        [tag] = self._unpack("B")
        if tag == 0:
            return json.loads(self._read_text())
        if tag == 1:
            return [self._read_text() for _ in range(self._read_count())]
        if tag in (2, 3, 4):
            return list(self._unpack("qd?"[tag - 2], self._read_count()))
        if tag == 5:
            return {self._read_text(): self.value(depth + 1) for _ in range(self._read_count())}
        if tag == 6:
            rows, keys = self._read_count(), [self._read_text() for _ in range(self._read_count())]
            return [{key: self.value(depth + 1) for key in keys} for _ in range(rows)]
        if tag in (7, 0x11):
            return self._read_text()
        if tag in (11, 0x10):
            return None
        return self._unpack(_SCALAR_CODES[tag])[0]

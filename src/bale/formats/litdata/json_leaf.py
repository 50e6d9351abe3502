"""The `json` leaf of litdata 0.2.74 and later: a tag byte and a binary body, or plain JSON text."""

import json
import struct
from typing import Any

from bale.errors import CorruptError, LimitError
from bale.limits import MAX_DEPTH


def read_json_leaf(data: bytes) -> Any:
    try:
        if data[0] > 0x20:
            return json.loads(data)
        reader = _Reader(data)
        value = reader.value(0)
        if reader.at != len(data):
            raise ValueError
    except (ValueError, IndexError, KeyError, struct.error, RecursionError):
        raise CorruptError("a json leaf is malformed") from None
    return value


class _Reader:
    def __init__(self, data: bytes) -> None:
        self._data, self.at = data, 0

    def _numbers(self, code: str, count: int = 1) -> tuple[Any, ...]:
        encoding = f"<{count}{code}"
        numbers = struct.unpack_from(encoding, self._data, self.at)
        self.at += struct.calcsize(encoding)
        return numbers

    def _count(self) -> int:
        [count] = self._numbers("I")
        if count > len(self._data):
            raise ValueError
        return int(count)

    def _text(self) -> str:
        return str(self._numbers("s", self._count())[0], "utf-8")

    def value(self, depth: int) -> Any:
        if depth > MAX_DEPTH:
            raise LimitError(f"a json leaf nests more than {MAX_DEPTH} levels deep")
        [tag] = self._numbers("B")
        if tag == 0:
            return json.loads(self._text())
        if tag == 1:
            return [self._text() for _ in range(self._count())]
        if tag in (2, 3, 4):
            return list(self._numbers("qd?"[tag - 2], self._count()))
        if tag == 5:
            return {self._text(): self.value(depth + 1) for _ in range(self._count())}
        if tag == 6:
            rows, keys = self._count(), [self._text() for _ in range(self._count())]
            return [{key: self.value(depth + 1) for key in keys} for _ in range(rows)]
        if tag in (7, 0x11):
            return self._text()
        return (
            None
            if tag in (11, 0x10)
            else self._numbers({8: "q", 9: "d", 10: "?", 0x12: "q", 0x13: "d", 0x14: "?"}[tag])[0]
        )

"""What a Parquet footer says of its column chunks.

pyarrow's accessors for them abort the process if they meet a value that makes no sense, so the footer is read here. It
is in Thrift's compact protocol, where a struct's fields are known by their numbers.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

from bale.io.file import File
from bale.limits import MAX_DEPTH

_TRUE, _FALSE, _BYTE, _I16, _I32, _I64, _DOUBLE, _BINARY, _LIST, _SET, _MAP, _STRUCT = range(1, 13)
_ROW_GROUPS = 4
_CODECS = dict(enumerate((None, "snappy", "gzip", "lzo", "brotli", "lz4", "zstd", "lz4")))


class ColumnChunk(NamedTuple):
    # The names from the root to the leaf, joined by dots.
    path: str
    codec: str | None
    null_count: int | None
    group: int
    # The name of the column that the leaf belongs to.
    root: str
    start: int
    end: int


def read_footer(source: File) -> bytes:
    end = source.size - 8
    start = max(0, end - int.from_bytes(source.read(end, end + 4).tobytes(), "little"))
    return source.read(start, end).tobytes()


def column_chunks(source: File) -> Iterator[ColumnChunk]:
    """Bad bytes raise `ValueError`, `LookupError`, `TypeError` or `AttributeError`."""
    reader = _Reader(read_footer(source))
    for number, kind in reader.fields():
        if number != _ROW_GROUPS:
            reader.value(kind)
            continue
        for group in range(reader.list_header()[0]):
            for chunk in reader.value(_STRUCT)[1]:
                facts = chunk[3]
                path = b".".join(facts[3]).decode(errors="replace")
                root, nulls = b"".join(facts[3][:1]).decode(errors="replace"), facts.get(12, {}).get(3)
                # The dictionary comes ahead of the data. Some writers say 0 for none.
                first = min(facts[9], facts.get(11) or facts[9])
                yield ColumnChunk(path, _CODECS[facts[4]], nulls, group, root, first, first + facts[7])
        return


class _Reader:
    def __init__(self, data: bytes) -> None:
        self._data, self._at = data, 0

    def _byte(self) -> int:
        self._at += 1
        return self._data[self._at - 1]

    def _varint(self) -> int:
        number = 0
        for shift in range(0, 70, 7):
            byte = self._byte()
            number |= (byte & 127) << shift
            if byte < 128:
                return number
        raise ValueError("a number in the footer is too long")

    def _bytes(self, size: int) -> bytes:
        self._at += size
        if self._at > len(self._data):
            raise ValueError("the footer is cut off")
        return self._data[self._at - size : self._at]

    def fields(self) -> Iterator[tuple[int, int]]:
        """Each field's number and type. The caller reads its value before asking for the next."""
        number = 0
        while head := self._byte():
            number = number + (head >> 4) if head >> 4 else self.value(_I16)
            yield number, head & 15

    def list_header(self) -> tuple[int, int]:
        head = self._byte()
        kind = head & 15
        return self._varint() if head >> 4 == 15 else head >> 4, _BYTE if kind in (_TRUE, _FALSE) else kind

    def value(self, kind: int, depth: int = 0) -> Any:
        if kind in (_I16, _I32, _I64):
            number = self._varint()
            return (number >> 1) ^ -(number & 1)
        if kind in (_TRUE, _FALSE):
            return kind == _TRUE
        if kind in (_BYTE, _DOUBLE, _BINARY):
            return self._bytes(self._varint() if kind == _BINARY else 1 if kind == _BYTE else 8)
        if kind == _STRUCT and depth < MAX_DEPTH:
            return {number: self.value(inner, depth + 1) for number, inner in self.fields()}
        if kind in (_LIST, _SET) and depth < MAX_DEPTH:
            count, inner = self.list_header()
            return [self.value(inner, depth + 1) for _ in range(count)]
        raise ValueError("the footer holds a value of an unknown type")

"""Where the messages of an Arrow file or stream lie, and their rows. pyarrow tells that only by reading them.

A message is a marker, the size of its header, the header, which is a FlatBuffer, and a body. A stream is a schema, then
dictionaries and batches, then a size of 0. A file ends in a footer that lists them. Before Arrow 0.15, messages had no
marker. Bad bytes raise `ValueError`.
"""

import struct
from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

from bale.formats.base.probe import Probe
from bale.io.file import File
from bale.io.overlays import read_forward
from bale.runtime.executor import ordered_map

MAGIC = b"ARROW1"
END, SCHEMA, DICTIONARY, BATCH = range(4)
_MARKER = b"\xff" * 4
_BLOCK = struct.Struct("<qi4xq")
_WORTH_A_REQUEST = 4 << 20
_CODECS = ("lz4", "zstd")
# V5 of the format, which counts from 0.
_LATEST_VERSION = 4


class _Table:
    """In a FlatBuffer, whose fields are known by their numbers."""

    def __init__(self, data: bytes, pointer: int = 0) -> None:
        self._data = data
        self._start = self._followed(pointer)
        self._slots = self._start - self._number("<i", self._start)

    def _number(self, code: str, at: int) -> int:
        if not 0 <= at <= len(self._data) - struct.calcsize(code):
            raise ValueError("a header points outside itself")
        return struct.unpack_from(code, self._data, at)[0]  # type: ignore[no-any-return]

    def _followed(self, pointer: int) -> int:
        return pointer + self._number("<I", pointer)

    def _place(self, field: int) -> int:
        """0 if the field is absent."""
        slot = 4 + 2 * field
        distance = self._number("<H", self._slots + slot) if slot < self._number("<H", self._slots) else 0
        return distance and self._start + distance

    def has(self, field: int) -> bool:
        return self._place(field) != 0

    def number(self, field: int, code: str) -> int:
        return (place := self._place(field)) and self._number(code, place)

    def table(self, field: int) -> "_Table | None":
        return _Table(self._data, place) if (place := self._place(field)) else None

    def vector(self, field: int, item_size: int) -> range:
        """Where each item begins."""
        if not (place := self._place(field)):
            return range(0)
        start = self._followed(place) + 4
        stop = start + item_size * self._number("<I", start - 4)
        if stop > len(self._data):
            raise ValueError("a header points outside itself")
        return range(start, stop, item_size)


class Message(NamedTuple):
    kind: int
    start: int
    body: int
    end: int
    rows: int = 0
    codec: str | None = None
    # Of a dictionary: which one it is, and whether this adds to it.
    identity: int = 0
    is_delta: bool = False


def is_stream(probe: Probe) -> bool:
    has_marker = probe.start.startswith(_MARKER)
    size = int.from_bytes(probe.start[4:8] if has_marker else probe.start[:4], "little")
    if not 8 <= size < 1 << 28:
        return False
    if has_marker:
        return True
    # Without a marker there is no signature, so the header has to be that of a schema, with a list of fields.
    root = int.from_bytes(probe.start[4:8], "little")
    if size % 4 or root % 4 or not 0 < root < min(size, 256):
        return False
    try:
        header = _Table(probe.head[4 : 4 + size])
        schema = header.table(2) if header.number(1, "<B") == SCHEMA and not header.number(3, "<q") else None
        return header.number(0, "<H") <= _LATEST_VERSION and schema is not None and schema.has(1)
    except ValueError:
        return False


def message_at(source: File, start: int) -> Message:
    head = source.read(start, min(start + 1024, source.size)).tobytes()
    skipped = 8 if head.startswith(_MARKER) else 4
    body = start + skipped + int.from_bytes(head[skipped - 4 : skipped], "little")
    if body > source.size:
        raise ValueError("it ends inside a header")
    if body == start + skipped:
        return Message(END, start, body, body)
    header = _Table(head[skipped:] if body <= start + len(head) else source.read(start + skipped, body).tobytes())
    kind, content, end = header.number(1, "<B"), header.table(2), body + header.number(3, "<q")
    if not body <= end <= source.size:
        raise ValueError("it ends inside a batch")
    if content is None or kind not in (SCHEMA, DICTIONARY, BATCH):
        raise ValueError("a message is of an unknown kind")
    if kind != BATCH:
        facts = (content.number(0, "<q"), bool(content.number(2, "<B"))) if kind == DICTIONARY else (0, False)
        return Message(kind, start, body, end, 0, None, *facts)
    rows, compression = content.number(0, "<q"), content.table(3)
    if not 0 <= rows < 2**40:
        raise ValueError("a batch has an impossible number of rows")
    return Message(kind, start, body, end, rows, _CODECS[compression.number(0, "<B") % 2] if compression else None)


def stream_messages(source: File) -> Iterator[Message]:
    start, reader = 0, source
    while start < source.size:
        yield (message := message_at(reader, start))
        # Each header tells where the next one is. A server sends small batches faster than it answers for each.
        is_small = message.kind == BATCH and message.end - start < _WORTH_A_REQUEST
        if is_small and reader is source and source.is_slow_to_seek and source.size - message.end > _WORTH_A_REQUEST:
            reader = read_forward(source, message.end)
        if message.kind == END:
            if message.end < source.size:
                raise ValueError("more bytes follow the end of the stream")
            return
        start = message.end


class Footer:
    def __init__(self, source: File) -> None:
        tail = source.read(max(0, source.size - 10), source.size).tobytes()
        size = int.from_bytes(tail[:4], "little")
        if not tail.endswith(MAGIC) or size > source.size - 18:
            raise ValueError("its footer is missing")
        self._data = source.read(source.size - 10 - size, source.size - 10).tobytes()
        self._lists = [_Table(self._data).vector(field, _BLOCK.size) for field in (2, 3)]
        self._source = source

    def messages(self) -> Iterator[Message]:
        for kind, places in zip((DICTIONARY, BATCH), self._lists, strict=True):
            threads = self._source.requests_at_once if self._source.is_remote else 0
            yield from ordered_map(partial(self._listed, kind), places, threads)

    def _listed(self, kind: int, place: int) -> Message:
        start = _BLOCK.unpack_from(self._data, place)[0]
        if not 0 < start < self._source.size or (message := message_at(self._source, start)).kind != kind:
            raise ValueError("its footer lists a message that is not there")
        return message

    def for_part(self, messages: list[Message]) -> bytes:
        """The end of a file that has only these messages, one after another from byte 8 on."""
        data, start, counts = bytearray(self._data), 8, [0, 0]
        for message in messages:
            side = message.kind == BATCH
            sizes = message.body - message.start, message.end - message.body
            _BLOCK.pack_into(data, self._lists[side][counts[side]], start, *sizes)
            start, counts[side] = start + sum(sizes), counts[side] + 1
        for places, count in zip(self._lists, counts, strict=True):
            if places:
                struct.pack_into("<I", data, places.start - 4, count)
        return bytes(data) + struct.pack("<I", len(data)) + MAGIC

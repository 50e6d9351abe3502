"""Finding the messages of an Arrow file or stream and their row counts, which pyarrow can do only by reading them.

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
# A remote batch of this size is cheaper to skip with a new request than to download.
_MIN_SKIPPED_SIZE = 4 << 20
_CODECS = ("lz4", "zstd")
# The number that stands for version V5 of the format.
_LATEST_VERSION = 4


class _FlatTable:
    """A table in a FlatBuffer. Its fields are identified by number, and every read is checked against the bounds."""

    def __init__(self, data: bytes, pointer: int = 0) -> None:
        self._data = data
        self._start = self._follow(pointer)
        self._vtable = self._start - self._number("<i", self._start)

    def _number(self, code: str, at: int) -> int:
        if not 0 <= at <= len(self._data) - struct.calcsize(code):
            raise ValueError("a header points outside itself")
        return struct.unpack_from(code, self._data, at)[0]  # type: ignore[no-any-return]

    def _follow(self, pointer: int) -> int:
        return pointer + self._number("<I", pointer)

    def _position(self, field: int) -> int:
        """Return the position of a field's value, or 0 if the field is absent."""
        slot = 4 + 2 * field
        distance = self._number("<H", self._vtable + slot) if slot < self._number("<H", self._vtable) else 0
        return distance and self._start + distance

    def has(self, field: int) -> bool:
        return self._position(field) != 0

    def number(self, field: int, code: str) -> int:
        """Return a field of the `struct` format `code`, or 0 if it is absent."""
        position = self._position(field)
        return self._number(code, position) if position else 0

    def table(self, field: int) -> "_FlatTable | None":
        position = self._position(field)
        return _FlatTable(self._data, position) if position else None

    def vector(self, field: int, item_size: int) -> range:
        """Return the position of each item of a vector field."""
        position = self._position(field)
        if not position:
            return range(0)
        start = self._follow(position) + 4
        stop = start + item_size * self._number("<I", start - 4)
        if stop > len(self._data):
            raise ValueError("a header points outside itself")
        return range(start, stop, item_size)


class Message(NamedTuple):
    """One message. `start`, `body` and `end` are offsets in the file."""

    kind: int
    start: int
    body: int
    end: int
    # The rows of a batch, or the values of a dictionary.
    rows: int = 0
    codec: str | None = None
    # For a dictionary: its id, and whether this message extends it instead of replacing it.
    dictionary_id: int = 0
    is_delta: bool = False


def is_stream(probe: Probe) -> bool:
    """Return whether a file begins like an Arrow stream."""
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
        header = _FlatTable(probe.head[4 : 4 + size])
        schema = header.table(2) if header.number(1, "<B") == SCHEMA and not header.number(3, "<q") else None
        return header.number(0, "<H") <= _LATEST_VERSION and schema is not None and schema.has(1)
    except ValueError:
        return False


def message_at(file: File, start: int) -> Message:
    """Read the header of the message that begins at offset `start`."""
    head = file.read(start, min(start + 1024, file.size)).tobytes()
    prefix_size = 8 if head.startswith(_MARKER) else 4
    body = start + prefix_size + int.from_bytes(head[prefix_size - 4 : prefix_size], "little")
    if body > file.size:
        raise ValueError("it ends inside a header")
    if body == start + prefix_size:
        return Message(END, start, body, body)
    header = _FlatTable(
        head[prefix_size:] if body <= start + len(head) else file.read(start + prefix_size, body).tobytes()
    )
    kind, content, end = header.number(1, "<B"), header.table(2), body + header.number(3, "<q")
    if not body <= end <= file.size:
        raise ValueError("it ends inside a batch")
    if content is None or kind not in (SCHEMA, DICTIONARY, BATCH):
        raise ValueError("a message is of an unknown kind")
    if kind == SCHEMA:
        return Message(kind, start, body, end)
    if kind == DICTIONARY:
        values = content.table(1)
        length = values.number(0, "<q") if values else 0
        return Message(kind, start, body, end, length, None, content.number(0, "<q"), bool(content.number(2, "<B")))
    rows, compression = content.number(0, "<q"), content.table(3)
    if not 0 <= rows < 2**40:
        raise ValueError("a batch has an impossible number of rows")
    return Message(kind, start, body, end, rows, _CODECS[compression.number(0, "<B") % 2] if compression else None)


def stream_messages(file: File) -> Iterator[Message]:
    """Yield the messages of a stream, including its end mark if it has one."""
    start, reader = 0, file
    while start < file.size:
        message = message_at(reader, start)
        yield message
        # Only a header says where the next one is. For small batches, one download beats a request for each header.
        is_small = message.kind == BATCH and message.end - start < _MIN_SKIPPED_SIZE
        if is_small and reader is file and file.is_slow_to_seek and file.size - message.end > _MIN_SKIPPED_SIZE:
            reader = read_forward(file, message.end)
        if message.kind == END:
            if message.end < file.size:
                raise ValueError("more bytes follow the end of the stream")
            return
        start = message.end


class Footer:
    """The footer of an Arrow file, which lists its dictionaries and its batches."""

    def __init__(self, file: File) -> None:
        tail = file.read(max(0, file.size - 10), file.size).tobytes()
        size = int.from_bytes(tail[:4], "little")
        if not tail.endswith(MAGIC) or size > file.size - 18:
            raise ValueError("its footer is missing")
        self._data = file.read(file.size - 10 - size, file.size - 10).tobytes()
        self._lists = [_FlatTable(self._data).vector(field, _BLOCK.size) for field in (2, 3)]
        self._file = file

    def messages(self) -> Iterator[Message]:
        """Yield the dictionaries and then the batches. The headers of a remote file are read concurrently."""
        for kind, positions in zip((DICTIONARY, BATCH), self._lists, strict=True):
            threads = self._file.requests_at_once if self._file.is_remote else 0
            yield from ordered_map(partial(self._read_listed, kind), positions, threads)

    def _read_listed(self, kind: int, position: int) -> Message:
        start = _BLOCK.unpack_from(self._data, position)[0]
        message = message_at(self._file, start) if 0 < start < self._file.size else None
        if message is None or message.kind != kind:
            raise ValueError("its footer lists a message that is not there")
        return message

    def for_messages(self, messages: list[Message]) -> bytes:
        """Return the footer and trailer for a file that holds only these messages, consecutively from byte 8."""
        data, start, counts = bytearray(self._data), 8, [0, 0]
        for message in messages:
            list_index = message.kind == BATCH
            sizes = message.body - message.start, message.end - message.body
            _BLOCK.pack_into(data, self._lists[list_index][counts[list_index]], start, *sizes)
            start, counts[list_index] = start + sum(sizes), counts[list_index] + 1
        for positions, count in zip(self._lists, counts, strict=True):
            if positions:
                struct.pack_into("<I", data, positions.start - 4, count)
        return bytes(data) + struct.pack("<I", len(data)) + MAGIC

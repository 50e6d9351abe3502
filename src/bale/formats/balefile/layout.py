"""Where the values of a message lie, found from its structure alone. docs/spec-message.md is the specification.

This only locates values. The core decodes and validates them, from messages that `new_message` puts together.
"""

import math
import struct
from collections.abc import Iterable
from typing import Any, NamedTuple

HEADER = struct.Struct("<4sQ")
SIGNATURE = b"\xc1\x42\x01\x00"

_ARRAY, _BLOB, _NESTING_EXTENSIONS = 6, 8, (1, 2, 3, 9)
_LARGE_PIECE = 1024
# The bytes of an item, by dtype code. For text they are multiplied by the width.
_ITEM_SIZES = {
    **dict(enumerate((1, 1, 2, 4, 8, 1, 2, 4, 8, 2, 4, 8, 8, 16))),
    **dict.fromkeys(range(33, 41), 1),
    32: 2,
    64: 1,
    65: 4,
    66: 8,
    67: 8,
}
# By MessagePack's first byte: the size of the value that follows, or of the length that follows.
_SCALAR_SIZES = {0xC0: 0, 0xC2: 0, 0xC3: 0, 0xCA: 4, 0xCB: 8} | {0xCC + at: 1 << at % 4 for at in range(8)}
_TEXT_LENGTHS = {0xD9: 1, 0xDA: 2, 0xDB: 4}
_LENGTHS = _TEXT_LENGTHS | {0xC4: 1, 0xC5: 2, 0xC6: 4, 0xC7: 1, 0xC8: 2, 0xC9: 4, 0xDC: 2, 0xDD: 4, 0xDE: 2, 0xDF: 4}


class UnsupportedLayoutError(Exception):
    """The message must be read whole. It may be malformed, which the core then reports."""


class ArrayType(NamedTuple):
    code: int
    flags: int
    # Empty, or the width of text or the unit of times.
    parameter: tuple[int, ...]
    shape: tuple[int, ...]

    @property
    def packed_size(self) -> int:
        """The bytes of an integer that is stored narrower than its dtype, or 0."""
        return (0, 1, 2, 4)[self.flags >> 3 & 3]

    @property
    def is_plain(self) -> bool:
        """Whether the data is row-major and little-endian."""
        return not self.flags & 3

    @property
    def size(self) -> int:
        width = self.parameter[0] if self.code in (64, 65) else 1
        return (self.packed_size or _ITEM_SIZES[self.code] * width) * math.prod(self.shape)

    def structure(self) -> bytes:
        numbers = b"".join(b"\xcf" + number.to_bytes(8) for number in (*self.parameter, *self.shape))
        return b"\xc8" + (2 + len(numbers)).to_bytes(2) + bytes((_ARRAY, self.code, self.flags)) + numbers


class Node(NamedTuple):
    """A value: its range of the structure, and the range of `Layout.pieces` that holds its data."""

    start: int
    end: int
    first_piece: int
    end_piece: int
    # The nodes of a list or dict, the `ArrayType` of an array, the bytes of text, or None.
    content: Any


def _aligned(offset: int, size: int) -> int:
    return offset + -offset % (64 if size >= _LARGE_PIECE else 8)


def new_message(structure: bytes | memoryview, pieces: Iterable[bytes | memoryview]) -> bytearray:
    message = bytearray(HEADER.pack(SIGNATURE, len(structure)))
    message += structure
    for piece in pieces:
        message += bytes(_aligned(len(message), len(piece)) - len(message))
        message += piece
    return message


class Layout:
    """`head` is a message's header and structure. All offsets count from its start."""

    def __init__(self, head: bytes, message_size: int, max_values: int) -> None:
        self._head, self._values_left, self._end = head, max_values, len(head)
        self.pieces: list[tuple[int, int]] = []
        try:
            self.root = self._node(HEADER.size)
        except (LookupError, RecursionError):
            raise UnsupportedLayoutError from None
        if self.root.end != len(head) or self._end != message_size:
            raise UnsupportedLayoutError

    def _add_piece(self, size: int) -> None:
        start = _aligned(self._end, size)
        self._end = start + size
        self.pieces.append((start, self._end))

    def _integers(self, at: int, end: int) -> tuple[int, ...]:
        head, numbers = self._head, []
        while at < end:
            size = 0 if head[at] < 0x80 else _SCALAR_SIZES[head[at]]
            numbers.append(int.from_bytes(head[at + 1 : at + 1 + size]) if size else head[at])
            at += 1 + size
        return tuple(numbers)

    def _extension(self, kind: int, at: int, end: int) -> ArrayType | None:
        if kind == _ARRAY:
            code, numbers = self._head[at], self._integers(at + 2, end)
            array = ArrayType(code, self._head[at + 1], numbers[: code >= 64], numbers[code >= 64 :])
            self._add_piece(array.size)
            return array
        if kind == _BLOB:
            self._add_piece(self._integers(at + 1, end)[0])
        elif kind in _NESTING_EXTENSIONS:
            self._node(at)
        return None

    def _node(self, start: int) -> Node:
        self._values_left -= 1
        if self._values_left < 0:
            raise UnsupportedLayoutError
        head, first_piece, at = self._head, len(self.pieces), start + 1
        tag = head[start]
        if tag < 0x80 or tag >= 0xE0 or tag in _SCALAR_SIZES:
            return Node(start, at + _SCALAR_SIZES.get(tag, 0), first_piece, first_piece, None)
        if tag < 0xC0:
            length = tag & (0x1F if tag >= 0xA0 else 0x0F)
        elif 0xD4 <= tag <= 0xD8:
            length = 1 << tag - 0xD4
        else:
            at += _LENGTHS[tag]
            length = int.from_bytes(head[start + 1 : at])

        content: Any = None
        if 0xA0 <= tag < 0xC0 or tag in _TEXT_LENGTHS:
            content, at = head[at : at + length], at + length
        elif 0xC4 <= tag <= 0xC6:
            at += length
        elif tag < 0x90 or tag >= 0xDE:
            content = {}
            for _ in range(length):
                key = self._node(at)
                value = self._node(key.end)
                # Other keys than text need only be counted.
                content[key.content.decode(errors="replace") if type(key.content) is bytes else key.start] = value
                at = value.end
        elif tag < 0xA0 or tag >= 0xDC:
            content = []
            for _ in range(length):
                content.append(self._node(at))
                at = content[-1].end
        else:
            content, at = self._extension(head[at], at + 1, at + 1 + length), at + 1 + length
        return Node(start, at, first_piece, len(self.pieces), content)


def find_field(node: Node, path: str) -> Node:
    """The value that `require_field` would find, unless that is made of several flat names."""
    fields = node.content
    if type(fields) is dict:
        if path in fields:
            return fields[path]  # type: ignore[no-any-return]
        if not any(f"{name}".startswith(f"{path}/") for name in fields):
            for name, child in fields.items():
                if type(name) is str and path.startswith(f"{name}/"):
                    return find_field(child, path[len(name) + 1 :])
    raise UnsupportedLayoutError

"""The base class of `Image`, `Video` and `Audio`."""

import os
import re
from typing import Any, ClassVar, Self

from bale.io.file import File
from bale.io.seekable import SeekableReader

# Every signature lies within this many bytes. A PPM header may have comments, but images are always in memory.
_SIGNATURE_SIZE = 4096


class Media:
    """A media file. The format is detected from the bytes, never from a file name.

    `_data` is usually the bytes. It can also be a `File`, for a large recording that is read by ranges, or for an image
    the place of a frame in a video. Such a value is called lazy. It behaves like any other, and a writer stores its
    bytes, but its pickle holds only the reference, so that it can be sent to a worker cheaply.
    """

    __slots__ = ("_data",)

    # Maps each format's name to a regular expression that matches the start of its files. The first match wins.
    _signatures: ClassVar[dict[str, bytes]] = {}

    def __init__(self, data: bytes | bytearray | memoryview) -> None:
        if not isinstance(data, bytes | bytearray | memoryview):
            name = type(self).__name__
            raise TypeError(f"{name} takes a file's bytes, not {type(data).__name__}. For a path, use {name}.from_file")
        self._data: Any = bytes(data)

    @classmethod
    def from_file(cls, path: str | os.PathLike[str]) -> Self:
        """Read a local file into memory, without decoding it.

        Args:
            path: The path of the file.

        Examples:
            >>> bale.Image.from_file("photo.jpg").format
            'jpeg'
        """
        with open(os.fspath(path), "rb") as file:
            return cls(file.read())

    @classmethod
    def _referring_to(cls, source: Any) -> Self:
        """Return a lazy value."""
        media = cls(b"")
        media._data = source
        return media

    @property
    def _is_lazy(self) -> bool:
        return type(self._data) is not bytes

    @property
    def data(self) -> bytes:
        """The bytes of the encoded file. If the value refers to a large file, each access reads the whole file."""
        return self._read(0, self._size) if self._is_lazy else self._data

    @property
    def _size(self) -> int:
        return self._data.size if isinstance(self._data, File) else len(self.data)

    def _read(self, start: int, end: int) -> bytes:
        """Return a range of the bytes, which is shorter if they end earlier."""
        if not isinstance(self._data, File):
            return self.data[start:end]
        end = min(end, self._data.size)
        if start >= end:
            return b""
        return self._data.read(start, end).tobytes() if start else self._data.peek(end)

    def _reader(self) -> SeekableReader:
        """Return a file object for a decoder."""
        return SeekableReader(self._data if isinstance(self._data, File) else self.data)

    @property
    def format(self) -> str:
        """The format detected from the bytes, such as `"jpeg"` or `"mp4"`, or `"unknown"`."""
        return self._detect_format(self._read(0, _SIGNATURE_SIZE) if self._is_lazy else self._data) or "unknown"

    @classmethod
    def _detect_format(cls, data: bytes) -> str | None:
        for name, pattern in cls._signatures.items():
            if re.match(pattern, data, re.DOTALL):
                return name
        return None

    def _state(self) -> Any:
        """Return the value that represents this object in messages and comparisons."""
        return self.data

    def _file_bytes(self) -> bytes:
        """Return the media as the bytes of a file that other programs can open."""
        return self.data

    def __deepcopy__(self, memo: Any) -> Self:
        return self  # It is immutable.

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, type(self)):
            return NotImplemented
        return (self._is_lazy and self._data is other._data) or self._state() == other._state()

    def __hash__(self) -> int:
        return hash(self.data)

    def __repr__(self) -> str:
        return f"<bale.{type(self).__name__} {self.format}, {self._size:,} bytes>"

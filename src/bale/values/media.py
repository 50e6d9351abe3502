"""The base class of `Image`, `Video` and `Audio`."""

import os
import re
from typing import Any, ClassVar, Self


class Media:
    """The bytes of a media file. The format is detected from the bytes, never from a file name."""

    __slots__ = ("_data",)

    # Maps each format's name to a regular expression that matches the start of its files. The first match wins.
    _signatures: ClassVar[dict[str, bytes]] = {}

    def __init__(self, data: bytes | bytearray | memoryview) -> None:
        if not isinstance(data, bytes | bytearray | memoryview):
            name = type(self).__name__
            raise TypeError(f"{name} takes a file's bytes, not {type(data).__name__}. For a path, use {name}.from_file")
        self._data = bytes(data)

    @classmethod
    def from_file(cls, path: str | os.PathLike[str]) -> Self:
        """Read the file at `path` into memory, without decoding it."""
        with open(os.fspath(path), "rb") as file:
            return cls(file.read())

    @property
    def data(self) -> bytes:
        """The stored bytes."""
        return self._data

    @property
    def format(self) -> str:
        """The format detected from the bytes, such as `"jpeg"` or `"mp4"`, or `"unknown"`."""
        return self._detect_format(self._data) or "unknown"

    @classmethod
    def _detect_format(cls, data: bytes) -> str | None:
        for name, pattern in cls._signatures.items():
            if re.match(pattern, data, re.DOTALL):
                return name
        return None

    def _state(self) -> Any:
        """Return the value that represents this object in messages and comparisons."""
        return self._data

    def _file_bytes(self) -> bytes:
        """Return the media as the bytes of a file that other programs can open."""
        return self._data

    def __eq__(self, other: object) -> bool:
        return self._state() == other._state() if isinstance(other, type(self)) else NotImplemented

    def __hash__(self) -> int:
        return hash(self._data)

    def __repr__(self) -> str:
        return f"<bale.{type(self).__name__} {self.format}, {len(self._data):,} bytes>"

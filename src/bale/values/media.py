"""What `Image`, `Video` and `Audio` share: stored bytes, and a format that is found from them."""

import os
import re
from typing import Any, ClassVar, Self


class Media:
    __slots__ = ("_data",)

    # For each format, a pattern that its files begin with.
    _signatures: ClassVar[dict[str, bytes]] = {}

    def __init__(self, data: bytes | bytearray | memoryview) -> None:
        if not isinstance(data, bytes | bytearray | memoryview):
            name = type(self).__name__
            raise TypeError(f"{name} takes a file's bytes, not {type(data).__name__}. For a path, use {name}.from_file")
        self._data = bytes(data)

    @classmethod
    def from_file(cls, path: str | os.PathLike[str]) -> Self:
        with open(os.fspath(path), "rb") as file:
            return cls(file.read())

    @property
    def data(self) -> bytes:
        """The stored bytes."""
        return self._data

    @property
    def format(self) -> str:
        """What the bytes are, such as `"jpeg"` or `"mp4"`, or `"unknown"`."""
        return self._format_of(self._data) or "unknown"

    @classmethod
    def _format_of(cls, data: bytes) -> str | None:
        return next((name for name, pattern in cls._signatures.items() if re.match(pattern, data, re.DOTALL)), None)

    def _state(self) -> Any:
        return self._data

    def _as_file(self) -> bytes:
        """Bytes that other programs can open."""
        return self._data

    def __eq__(self, other: object) -> bool:
        return self._state() == other._state() if isinstance(other, type(self)) else NotImplemented

    def __hash__(self) -> int:
        return hash(self._data)

    def __repr__(self) -> str:
        return f"<bale.{type(self).__name__} {self.format}, {len(self._data):,} bytes>"

"""The bytes of one shard, wherever they are."""

from abc import ABC, abstractmethod
from typing import Any, Protocol

import numpy as np

from bale import _core
from bale.aliases import ByteArray, Extents
from bale.errors import CorruptError


class Stream(Protocol):
    """Bytes in order."""

    def read_into(self, buffer: memoryview) -> int:
        """Fill the start of `buffer` and return the count, which is 0 only at the end."""


class File(ABC):
    """A file of fixed size. Threads may share it, and it pickles without its handle."""

    name: str
    is_pipe = False
    is_remote = False
    # How many requests a pass may have in flight.
    requests_at_once = 32
    # The `Path` of a remote file, which knows the secrets that `name` leaves out.
    place: Any = None
    # Where the latest read in order has ended, for a progress bar.
    streamed = 0

    @property
    @abstractmethod
    def size(self) -> int: ...

    @property
    def known_size(self) -> int | None:
        """None if only reading all would tell."""
        return None if self.is_pipe else self.size

    @property
    def is_slow_to_seek(self) -> bool:
        return self.is_remote

    @abstractmethod
    def read_into(self, buffer: memoryview, offset: int) -> int:
        """Fill the start of `buffer` from `offset` and return the count, which is 0 only at the end."""

    @property
    def identity(self) -> str | None:
        """Text that names this file and changes with its content, if there is such a thing."""
        return None

    def close(self) -> None:  # noqa: B027
        """Let go of any handle. Reading opens it again."""

    def stream(self, offset: int = 0) -> Stream:
        return _SourceStream(self, offset)

    def peek(self, size: int) -> bytes:
        """The first `size` bytes, or all if there are fewer."""
        return self.read(0, min(size, self.size)).tobytes()

    def expect_ends(self) -> None:  # noqa: B027
        """Both ends of the file will be read next."""

    def read(self, start: int, end: int) -> ByteArray:
        return self.read_extents(np.array(((start, end),), np.int64))

    def read_extents(self, extents: Extents) -> ByteArray:
        """The given ranges joined, in a new writable array."""
        data = _core.new_buffer(int((extents[:, 1] - extents[:, 0]).sum()))
        self.read_extents_into(data.data, extents)
        return data

    def read_extents_into(self, rest: memoryview, extents: Extents) -> None:
        for start, end in extents.tolist():
            while start < end:
                count = self.read_into(rest[: end - start], start)
                if count == 0:
                    raise self._shrank(start)
                start, rest = start + count, rest[count:]

    def _shrank(self, offset: int | None) -> CorruptError:
        return CorruptError("the file became shorter while it was open", path=self.name, offset=offset)


class _SourceStream:
    def __init__(self, source: File, offset: int) -> None:
        self._source = source
        self._offset = offset
        self._size = source.size

    def read_into(self, buffer: memoryview) -> int:
        if self._offset >= self._size:
            return 0
        count = self._source.read_into(buffer[: self._size - self._offset], self._offset)
        if count == 0:
            raise self._source._shrank(self._offset)
        self._source.streamed = self._offset = self._offset + count
        return count

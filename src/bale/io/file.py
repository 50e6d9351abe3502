"""The interface to the bytes of one shard, wherever they are stored."""

from abc import ABC, abstractmethod
from typing import Any, Protocol

import numpy as np

from bale import _core
from bale.aliases import ByteArray, Extents
from bale.errors import CorruptError


class Stream(Protocol):
    """Bytes that are read in order."""

    def read_into(self, buffer: memoryview) -> int:
        """Fill the start of `buffer` and return the number of bytes read, which is 0 only at the end."""


class File(ABC):
    """A readable file of fixed size. Threads may share it, and it pickles without its handle."""

    name: str
    is_pipe = False
    is_remote = False
    # The number of requests that a reader may have in flight.
    requests_at_once = 32
    # The `Path` of a remote file. Unlike `name`, it includes any credentials from the URL.
    remote_path: Any = None
    # The offset that the latest stream has reached, for progress bars.
    stream_position = 0

    @property
    @abstractmethod
    def size(self) -> int: ...

    @property
    def known_size(self) -> int | None:
        """The size, or None if finding it would take reading the whole file."""
        return None if self.is_pipe else self.size

    @property
    def is_slow_to_seek(self) -> bool:
        """Whether each read at a new offset costs a request."""
        return self.is_remote

    @abstractmethod
    def read_into(self, buffer: memoryview, offset: int) -> int:
        """Fill the start of `buffer` from `offset` and return the number of bytes read, which is 0 only at the end."""

    @property
    def identity(self) -> str | None:
        """Text that names this file and changes with its content, or None if changes cannot be detected."""
        return None

    def close(self) -> None:  # noqa: B027
        """Release any handle. A later read opens the file again."""

    def stream(self, offset: int = 0) -> Stream:
        return _FileStream(self, offset)

    def peek(self, size: int) -> bytes:
        """Return the first `size` bytes, or the whole file if it is shorter."""
        return self.read(0, min(size, self.size)).tobytes()

    def prefetch_ends(self) -> None:  # noqa: B027
        """Hint that the first and the last bytes will be read next, so that a remote file can fetch both at once."""

    def read(self, start: int, end: int) -> ByteArray:
        return self.read_extents(np.array(((start, end),), np.int64))

    def read_extents(self, extents: Extents) -> ByteArray:
        """Return the given (start, end) ranges, concatenated in a new writable array."""
        data = _core.new_buffer(int((extents[:, 1] - extents[:, 0]).sum()))
        self.read_extents_into(data.data, extents)
        return data

    def read_extents_into(self, buffer: memoryview, extents: Extents) -> None:
        for start, end in extents.tolist():
            while start < end:
                count = self.read_into(buffer[: end - start], start)
                if count == 0:
                    raise self._truncated_error(start)
                start, buffer = start + count, buffer[count:]

    def _truncated_error(self, offset: int | None) -> CorruptError:
        return CorruptError("the file became shorter while it was open", path=self.name, offset=offset)


class _FileStream:
    def __init__(self, file: File, offset: int) -> None:
        self._file = file
        self._offset = offset
        self._size = file.size

    def read_into(self, buffer: memoryview) -> int:
        if self._offset >= self._size:
            return 0
        count = self._file.read_into(buffer[: self._size - self._offset], self._offset)
        if count == 0:
            raise self._file._truncated_error(self._offset)
        self._offset += count
        self._file.stream_position = self._offset
        return count

"""Where a shard's bytes go."""

import contextlib
import io
import os
import sys
from abc import ABC, abstractmethod
from typing import Any

from bale.aliases import Buffer

_BUFFER_SIZE = 256 << 10

INHERITED = "a forked process cannot use its parent's writer. Give it one of its own, or use bale.build"


class Sink(ABC):
    """Bytes in order. Small writes are gathered, and large ones pass through uncopied.

    Unlike a buffered file, it writes nothing when it is abandoned or collected, so a forked child cannot repeat bytes.
    """

    def __init__(self) -> None:
        self._gathered = bytearray()
        self._owner = os.getpid()

    @property
    def is_inherited(self) -> bool:
        return self._owner != os.getpid()

    def write(self, data: Buffer) -> None:
        if len(data) < _BUFFER_SIZE // 8:
            self._gathered += data if type(data) is bytes else memoryview(data)  # type: ignore[arg-type]
            if len(self._gathered) >= _BUFFER_SIZE:
                self._drain()
        else:
            self._drain()
            self._put(data)

    def _drain(self) -> None:
        if self.is_inherited:
            raise ValueError(INHERITED)
        if self._gathered:
            gathered, self._gathered = self._gathered, bytearray()
            self._put(gathered)

    def flush(self) -> None:
        """Make all that was written as durable as this sink can."""
        self._drain()
        self._sync()

    def close(self) -> None:
        self.flush()

    def abandon(self) -> None:  # noqa: B027
        """Stop without writing anything more."""

    @abstractmethod
    def _put(self, data: Buffer) -> None: ...

    @abstractmethod
    def _sync(self) -> None: ...


class FileObjectSink(Sink):
    """The caller's file object, which stays open."""

    def __init__(self, file: Any) -> None:
        super().__init__()
        if isinstance(file, io.TextIOBase):
            raise TypeError('the file is open in text mode. Open it with "wb"')
        self._file = file
        self.may_block = not (isinstance(file, io.IOBase) and not file.closed and file.seekable())

    def _put(self, data: Buffer) -> None:
        if not isinstance(self._file, io.RawIOBase):
            self._file.write(data if isinstance(self._file, io.IOBase) else bytes(data))
            return
        rest = memoryview(data)  # type: ignore[arg-type]
        while rest:
            count = self._file.write(rest)
            if count is None:
                raise BlockingIOError("bale cannot write to a non-blocking file")
            rest = rest[count:]

    def _sync(self) -> None:
        if hasattr(self._file, "flush"):
            self._file.flush()


class FileSink(FileObjectSink):
    """A local file."""

    def __init__(self, path: str, mode: str = "wb") -> None:
        super().__init__(io.FileIO(path, mode))
        self.can_patch: bool = self._file.seekable()

    def patch(self, offset: int, data: bytes) -> None:
        self._drain()
        os.pwrite(self._file.fileno(), data, offset)

    def _sync(self) -> None:
        if sys.platform == "darwin":  # There, fsync leaves the data in the drive's cache.
            import fcntl

            with contextlib.suppress(OSError):
                fcntl.fcntl(self._file, fcntl.F_FULLFSYNC)
        if self._file.seekable():
            os.fsync(self._file.fileno())

    def close(self) -> None:
        super().close()
        self._file.close()

    def abandon(self) -> None:
        with contextlib.suppress(OSError):
            self._file.close()

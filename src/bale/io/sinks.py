"""Destinations for the bytes of a shard: the `Sink` interface, local files and the caller's file objects."""

import contextlib
import io
import os
import sys
from abc import ABC, abstractmethod
from typing import Any

from bale.aliases import Buffer

_BUFFER_SIZE = 256 << 10

FORKED_WRITER_MESSAGE = "A forked process cannot use its parent's writer. Give it one of its own, or use bale.build"


class Sink(ABC):
    """Accepts bytes in order. Small writes are buffered, and large ones pass through without a copy.

    Unlike a buffered file, a sink does not flush when it is abandoned or garbage-collected. A forked child therefore
    cannot write its parent's buffered bytes a second time.
    """

    def __init__(self) -> None:
        self._buffer = bytearray()
        self._owner_pid = os.getpid()

    @property
    def is_inherited(self) -> bool:
        """Whether this process got the sink from its parent, through a fork."""
        return self._owner_pid != os.getpid()

    def write(self, data: Buffer) -> None:
        if len(data) < _BUFFER_SIZE // 8:
            self._buffer += data if type(data) is bytes else memoryview(data)  # type: ignore[arg-type]
            if len(self._buffer) >= _BUFFER_SIZE:
                self._flush_buffer()
        else:
            self._flush_buffer()
            self._write_through(data)

    def _flush_buffer(self) -> None:
        if self.is_inherited:
            raise ValueError(FORKED_WRITER_MESSAGE)
        if self._buffer:
            buffered, self._buffer = self._buffer, bytearray()
            self._write_through(buffered)

    def flush(self) -> None:
        """Make everything written so far as durable as this kind of sink allows."""
        self._flush_buffer()
        self._sync()

    def close(self) -> None:
        self.flush()

    def abandon(self) -> None:  # noqa: B027
        """Stop without writing anything more."""

    @abstractmethod
    def _write_through(self, data: Buffer) -> None: ...

    @abstractmethod
    def _sync(self) -> None: ...


class FileObjectSink(Sink):
    """Writes to the caller's file object, and leaves it open."""

    def __init__(self, file: Any) -> None:
        super().__init__()
        if isinstance(file, io.TextIOBase):
            raise TypeError('The file is open in text mode. Open it with "wb"')
        self._file = file
        # A write to anything but a seekable file, such as a pipe or a socket, may wait for its reader indefinitely.
        self.may_block = not (isinstance(file, io.IOBase) and not file.closed and file.seekable())

    def _write_through(self, data: Buffer) -> None:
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
    """Writes to a local file."""

    def __init__(self, path: str, mode: str = "wb") -> None:
        super().__init__(io.FileIO(path, mode))
        self.can_patch: bool = self._file.seekable()

    def patch(self, offset: int, data: bytes) -> None:
        """Overwrite bytes that were written earlier. This works only if `can_patch`."""
        self._flush_buffer()
        os.pwrite(self._file.fileno(), data, offset)

    def _sync(self) -> None:
        if sys.platform == "darwin":  # On macOS, fsync leaves the data in the drive's cache.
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

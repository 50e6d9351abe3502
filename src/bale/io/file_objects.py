"""Adapters between `File` and Python's own objects: file objects, pipes, bytes in memory and Arrow streams."""

import io
import os
from typing import Any, NoReturn

from bale import _core
from bale.aliases import Buffer, ByteArray
from bale.io.file import File, Stream
from bale.io.versions import FileVersion
from bale.runtime.locks import Lock


def wrap_file_object(file: Any) -> File:
    """Wrap a binary file object, starting at its current position. bale never closes it."""
    if isinstance(file, io.TextIOBase):
        raise TypeError('The file is open in text mode. Open it with "rb"')
    name = getattr(file, "name", None)
    name = name if isinstance(name, str) else f"<{type(file).__name__}>"
    is_seekable = hasattr(file, "seekable") and file.seekable()
    return _SeekableFile(file, name) if is_seekable else Pipe(file, name)


def _read_into(file: Any, buffer: memoryview) -> int:
    # `read1` returns what has arrived, so the records of a slow pipe are not held back.
    is_buffered = isinstance(file, io.BufferedReader)
    data = file.read1(len(buffer)) if is_buffered else file.read(len(buffer))
    if data is None:
        raise BlockingIOError("bale cannot read from a non-blocking file")
    buffer[: len(data)] = data
    return len(data)


class MemoryFile(File):
    """Bytes in memory."""

    def __init__(self, data: Buffer, name: str = "<bytes>") -> None:
        self.name = name
        self._data = data

    @property
    def size(self) -> int:
        return len(self._data)

    @property
    def identity(self) -> str:
        return f"{self.name}:{_core.crc32c(self._data)}:{self.size}"

    def read_into(self, buffer: memoryview, offset: int) -> int:
        part = memoryview(self._data)[offset : offset + len(buffer)]  # type: ignore[arg-type]
        buffer[: len(part)] = part
        return len(part)


class FileObject(io.RawIOBase):
    """Presents a range of a `File` as a Python file object, for other libraries."""

    def __init__(self, file: File, start: int = 0, end: int | None = None) -> None:
        self._file, self._start = file, start
        self._size = (file.size if end is None else end) - start
        self._position = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        origin = (0, self._position, self._size)[whence]
        self._position = max(0, origin + offset)
        return self._position

    def read(self, size: int = -1) -> bytes:
        return self.read_buffer(size).tobytes()

    def read_buffer(self, size: int = -1) -> ByteArray:
        """Like `read`, but without copying into `bytes`. pyarrow calls this method if it exists."""
        start = min(self._position, self._size)
        self._position = self._size if size < 0 else min(self._size, start + size)
        return self._file.read(self._start + start, self._start + self._position)


class _SeekableFile(File):
    """A seekable file object. If it is an operating-system file, changes to it are detected as for a `LocalFile`."""

    def __init__(self, file: Any, name: str) -> None:
        self.name = name
        self._file = file
        self._lock = Lock()
        self._start: int = file.tell()
        file.seek(0, os.SEEK_END)
        self._size: int = file.tell() - self._start
        file.seek(self._start)
        self._version: FileVersion | None = None
        if isinstance(getattr(file, "raw", file), io.FileIO):
            self._version = FileVersion(name, os.fstat(file.fileno()))
            self._version.check_unchanged(file.fileno())

    @property
    def size(self) -> int:
        return self._size

    def read_into(self, buffer: memoryview, offset: int) -> int:
        if self._version:
            # A forked child shares the file's position with its parent, so seeking would disturb the other process.
            count = os.preadv(self._file.fileno(), [buffer[: 1 << 30]], self._start + offset)
            self._version.check_unchanged(self._file.fileno())
            return count
        with self._lock:
            self._file.seek(self._start + offset)
            return _read_into(self._file, buffer)


class Pipe(File):
    """A file that can be streamed only once. `peek` works before that, and all other access raises `TypeError`."""

    is_pipe = True

    def __init__(self, file: Any, name: str, *, owns_file: bool = False) -> None:
        self.name = name
        self._file = file
        self._owns_file = owns_file
        self._peeked = b""
        self._is_used = False

    def refuse(self) -> NoReturn:
        raise TypeError(f"{self.name} is a pipe, which can only be iterated, and only once. Save it to a file first")

    def __reduce__(self) -> NoReturn:
        self.refuse()

    def __del__(self) -> None:
        self.close()

    @property
    def size(self) -> int:
        self.refuse()

    def read_into(self, buffer: memoryview, offset: int) -> int:
        self.refuse()

    def close(self) -> None:
        if self._owns_file:
            self._file.close()

    def peek(self, size: int) -> bytes:
        if self._is_used:
            self.refuse()
        while len(self._peeked) < size:
            more = bytearray(size - len(self._peeked))
            count = _read_into(self._file, memoryview(more))
            if count == 0:
                break
            self._peeked += more[:count]
        return self._peeked[:size]

    def stream(self, offset: int = 0) -> Stream:
        if self._is_used or offset:
            self.refuse()
        self._is_used = True
        return _PipeStream(self._file, self._peeked)


class _PipeStream:
    def __init__(self, file: Any, peeked: bytes) -> None:
        self._file = file
        self._peeked = peeked

    def read_into(self, buffer: memoryview) -> int:
        if not self._peeked:
            return _read_into(self._file, buffer)
        part, self._peeked = self._peeked[: len(buffer)], self._peeked[len(buffer) :]
        buffer[: len(part)] = part
        return len(part)


class ArrowStream(Pipe):
    """Another library's table. `reader` is a `pyarrow.RecordBatchReader`, which yields its batches only once."""

    def __init__(self, reader: Any, name: str) -> None:
        super().__init__(io.BytesIO(), name)
        self.reader = reader

    @classmethod
    def of(cls, table: Any) -> "ArrowStream | None":
        """Wrap an object that exports an Arrow table, or return None for anything else, such as a single column.

        A bale `Dataset` also gives None, because its records preserve more than its Arrow export does.
        """
        if not hasattr(type(table), "__arrow_c_stream__") or type(table).__module__ == "bale":
            return None
        import pyarrow as pa

        try:
            return cls(pa.RecordBatchReader.from_stream(table), f"<{type(table).__name__}>")
        except pa.ArrowInvalid as error:
            if "non-struct" in str(error):
                return None
            raise

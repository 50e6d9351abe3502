"""A Python file object over bytes or a `File`, for decoders that read and seek through callbacks."""

import io
import os
from typing import Self

from bale.io.file import File

# A remote read fetches at least this much, and twice as much each time that reading goes on where it ended.
_MIN_REQUEST_SIZE = 128 << 10
_MAX_REQUEST_SIZE = 4 << 20


class SeekableReader:
    """Reads `source` by ranges. Use it in a `with` statement, or call `check` after the decoder has run.

    C libraries print an exception that a callback raises, or take it for the end of the file. So a failed read returns
    no bytes, and its exception is raised afterwards, in place of whatever the decoder made of the missing bytes.
    """

    def __init__(self, source: bytes | File) -> None:
        self._failure: BaseException | None = None
        if isinstance(source, bytes):
            # The methods of BytesIO are native, which matters for a decoder that makes many small reads.
            memory = io.BytesIO(source)
            vars(self).update(read=memory.read, readinto=memory.readinto, seek=memory.seek, tell=memory.tell)
            return
        self._file, self._size, self._position = source, source.size, 0
        self._buffer, self._buffer_start = memoryview(b""), 0

    def tell(self) -> int:
        return self._position

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._position = max(0, offset + (0, self._position, self._size)[whence])
        return self._position

    def read(self, size: int) -> bytes:
        parts, end = [], min(self._position + size, self._size)
        try:
            while self._position < end and not self._failure:
                if not 0 <= self._position - self._buffer_start < len(self._buffer):
                    self._fill_buffer(end - self._position)
                parts.append(self._buffer[self._position - self._buffer_start : end - self._buffer_start])
                self._position += len(parts[-1])
        except BaseException as error:
            self._failure = error
        return b"".join(parts)

    def readinto(self, buffer: memoryview) -> int:
        data = self.read(len(buffer))
        buffer[: len(data)] = data
        return len(data)

    def _fill_buffer(self, needed: int) -> None:
        is_sequential = self._position == self._buffer_start + len(self._buffer)
        ahead = min(2 * len(self._buffer), _MAX_REQUEST_SIZE) if is_sequential else 0
        size = max(needed, ahead, _MIN_REQUEST_SIZE) if self._file.is_slow_to_seek else max(needed, 32 << 10)
        self._buffer = self._file.read(self._position, min(self._position + size, self._size)).data
        self._buffer_start = self._position

    def check(self) -> None:
        """Raise the exception of a read that failed."""
        if self._failure:
            raise self._failure from self._failure.__cause__

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.check()

"""Local files, read with `pread` through a bounded number of handles."""

import fcntl
import os
import weakref
from collections import deque
from typing import Any

from bale import _core
from bale._core import Handle
from bale.aliases import ByteArray, Extents
from bale.errors import CorruptError
from bale.storage.source import Source

MAX_OPEN_FILES = 64
_SAMPLE_SIZE = 4096
# Ctrl-C has to wait for a read to end.
_LONGEST_READ = 64 << 20

_opened: deque["weakref.ref[LocalFile]"] = deque()


class LocalFile(Source):
    """A file as it was when this was made. It may grow later, but no other change goes unnoticed on reopening."""

    def __init__(self, path: str, name: str | None = None) -> None:
        self.name = name or path
        self.path = os.path.abspath(path)
        status = os.stat(path)
        self._size, self._modified, self._inode = status.st_size, status.st_mtime_ns, status.st_ino
        self._sample: int | None = None
        self._handle: Handle | None = None

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "_handle": None}

    @property
    def size(self) -> int:
        return self._size

    @property
    def identity(self) -> str:
        self.handle()
        return f"{self.path}:{self._size}:{self._modified}:{self._sample}"

    def close(self) -> None:
        self._handle = None

    def is_being_appended_to(self) -> bool:
        with open(self.path, "rb") as file:
            try:
                fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
            except OSError as error:
                if isinstance(error, BlockingIOError):
                    return True
            # The writer may have finished since the size was taken.
            return os.fstat(file.fileno()).st_size > self._size

    def handle(self) -> Handle:
        return self._handle or self._open()

    def _open(self) -> Handle:
        handle = Handle(os.open(self.path, os.O_RDONLY))
        status = os.fstat(handle.descriptor)
        ends = (0, max(0, self._size - _SAMPLE_SIZE))
        sample = _core.crc32c(b"".join(os.pread(handle.descriptor, min(self._size, _SAMPLE_SIZE), at) for at in ends))
        is_same = (status.st_size, status.st_mtime_ns) == (self._size, self._modified)
        has_grown = status.st_ino == self._inode and status.st_size > self._size
        if not (is_same or has_grown) or self._sample not in (None, sample):
            raise CorruptError("the file changed after the dataset was opened. Open it again", path=self.name)
        self._sample, self._handle = sample, handle
        _opened.append(weakref.ref(self))
        if len(_opened) > MAX_OPEN_FILES and (oldest := _opened.popleft()()):
            oldest.close()
        return handle

    def read_into(self, buffer: memoryview, offset: int) -> int:
        handle = self.handle()
        return os.preadv(handle.descriptor, [buffer[:_LONGEST_READ]], offset)

    def read_extents(self, extents: Extents) -> ByteArray:
        handle = self.handle()
        data = _core.read_extents(handle.descriptor, extents)
        if data is None:
            raise self._shrank(None)
        return data

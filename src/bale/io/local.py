"""Local files, read with `pread` through a bounded number of handles."""

import fcntl
import os
import weakref
from collections import deque
from typing import Any

from bale import _core
from bale._core import Handle
from bale.aliases import ByteArray, Extents
from bale.io.file import File
from bale.io.versions import FileVersion

MAX_OPEN_FILES = 64
# Ctrl-C has to wait for a read to end.
_LONGEST_READ = 64 << 20

_opened: deque["weakref.ref[LocalFile]"] = deque()


class LocalFile(File):
    """A file as it was when this was made. It may grow later, but any other change makes reading fail."""

    def __init__(self, path: str, name: str | None = None) -> None:
        self.name = name or path
        self.path = os.path.abspath(path)
        self._version = FileVersion(self.name, os.stat(path))
        self._handle: Handle | None = None

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "_handle": None}

    @property
    def size(self) -> int:
        return self._version.size

    @property
    def identity(self) -> str:
        self.handle()
        return f"{self.path}:{self.size}:{self._version.modified}:{self._version.sample}"

    def close(self) -> None:
        self._handle = None

    def is_being_appended_to(self) -> bool:
        """Whether what lies at the end may be the unfinished work of a living writer."""
        with open(self.path, "rb") as file:
            try:
                fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
            except OSError as error:
                if isinstance(error, BlockingIOError):
                    return True
            # The writer may have finished since the size was taken.
            return os.fstat(file.fileno()).st_size > self.size

    def end_at(self, size: int) -> None:
        self._version.end_at(size)
        self.confirm(self._open())

    def handle(self) -> Handle:
        """Whoever reads through it calls `confirm` afterwards."""
        return self._handle or self._open()

    def _open(self) -> Handle:
        handle = Handle(os.open(self.path, os.O_RDONLY))
        self.confirm(handle)
        self._handle = handle
        _opened.append(weakref.ref(self))
        if len(_opened) > MAX_OPEN_FILES and (oldest := _opened.popleft()()):
            oldest.close()
        return handle

    def confirm(self, handle: Handle) -> None:
        """Raise if what was read through `handle` may be from another version of the file."""
        if stamp := handle.new_stamp():
            self._version.confirm(handle.descriptor)
            handle.accepted_stamp = stamp

    def read_into(self, buffer: memoryview, offset: int) -> int:
        handle = self.handle()
        count = os.preadv(handle.descriptor, [buffer[:_LONGEST_READ]], offset)
        self.confirm(handle)
        return count

    def read_extents(self, extents: Extents) -> ByteArray:
        handle = self.handle()
        data = _core.read_extents(handle.descriptor, extents)
        self.confirm(handle)
        if data is None:
            raise self._shrank(None)
        return data

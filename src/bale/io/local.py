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
# Ctrl-C cannot interrupt a read, so each is kept short.
_MAX_READ_SIZE = 64 << 20

# The files with open handles, in the order in which they were opened.
_open_files: deque["weakref.ref[LocalFile]"] = deque()


class LocalFile(File):
    """A file as it was when this object was created. It may grow later, but after any other change reads raise."""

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
        return f"{self.path}:{self.size}:{self._version.modified}:{self._version.ends_crc}"

    def close(self) -> None:
        self._handle = None

    def is_being_appended_to(self) -> bool:
        """Whether the last bytes may be unfinished, because a writer holds the file's lock or did until just now."""
        with open(self.path, "rb") as file:
            try:
                fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
            except OSError as error:
                if isinstance(error, BlockingIOError):
                    return True
            # The writer may have finished since the size was taken.
            return os.fstat(file.fileno()).st_size > self.size

    def end_at(self, size: int) -> None:
        """Treat the file as if it had only its first `size` bytes."""
        self._version.end_at(size)
        self.check_unchanged(self._open())

    def handle(self) -> Handle:
        """Return an open handle. After reading through it, the caller must call `check_unchanged`."""
        return self._handle or self._open()

    def _open(self) -> Handle:
        handle = Handle(os.open(self.path, os.O_RDONLY))
        self.check_unchanged(handle)
        self._handle = handle
        _open_files.append(weakref.ref(self))
        if len(_open_files) > MAX_OPEN_FILES and (oldest := _open_files.popleft()()):
            oldest.close()
        return handle

    def check_unchanged(self, handle: Handle) -> None:
        """Raise if the bytes read through `handle` may come from another version of the file."""
        if stamp := handle.new_stamp():
            self._version.check_unchanged(handle.descriptor)
            handle.accepted_stamp = stamp

    def read_into(self, buffer: memoryview, offset: int) -> int:
        handle = self.handle()
        count = os.preadv(handle.descriptor, [buffer[:_MAX_READ_SIZE]], offset)
        self.check_unchanged(handle)
        return count

    def read_extents(self, extents: Extents) -> ByteArray:
        handle = self.handle()
        data = _core.read_extents(handle.descriptor, extents)
        self.check_unchanged(handle)
        if data is None:
            raise self._truncated_error(None)
        return data

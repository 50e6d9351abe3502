"""Tells a local file that has only grown from one that was rewritten."""

import os
import time

from bale import _core
from bale.errors import CorruptError

_END_SIZE = 4096
# The kernel updates a file's time before its size, so for an instant an append looks like a rewrite.
_RECHECK_DELAYS = (0.001, 0.01, 0.1)


class FileVersion:
    """A file as it was when it had this `status`, identified by its size, its time and a checksum of both its ends."""

    def __init__(self, name: str, status: os.stat_result) -> None:
        self._name, self._inode = name, status.st_ino
        self.size = status.st_size
        self.modified: int | None = status.st_mtime_ns
        # The first `check_unchanged` sets this.
        self.ends_crc: int | None = None

    def end_at(self, size: int) -> None:
        """Ignore the bytes after `size`, which their writer may still take back."""
        self.size, self.modified, self.ends_crc = size, None, None

    def check_unchanged(self, descriptor: int) -> None:
        """Raise unless the open file still begins with this version. Call it after a read, to validate that read."""
        for delay in (*_RECHECK_DELAYS, 0):
            status = os.fstat(descriptor)
            if status.st_size < self.size:
                raise self._changed_error("became shorter")
            crc = self._crc_of_ends(descriptor)
            if self.ends_crc not in (None, crc):
                break
            is_same = status.st_size == self.size and self.modified in (None, status.st_mtime_ns)
            has_grown = status.st_ino == self._inode and status.st_size > self.size
            if is_same or has_grown:
                self.ends_crc = crc
                return
            time.sleep(delay)
        raise self._changed_error("changed")

    def _crc_of_ends(self, descriptor: int) -> int:
        offsets = (0, max(0, self.size - _END_SIZE))
        return _core.crc32c(b"".join(os.pread(descriptor, min(self.size, _END_SIZE), offset) for offset in offsets))

    def _changed_error(self, how: str) -> CorruptError:
        return CorruptError(f"the file {how} after the dataset was opened. Open it again", path=self._name)

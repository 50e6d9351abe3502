"""Telling a local file that has only grown from one that was rewritten."""

import os
import time

from bale import _core
from bale.errors import CorruptError

_SAMPLE_SIZE = 4096
# The kernel stamps the time of a write before the file grows, so an append can look like a rewrite for an instant.
_PAUSES = (0.001, 0.01, 0.1)


class FileVersion:
    """A file as it was when it had this `status`. It is known by its size, its time, and the bytes at its ends."""

    def __init__(self, name: str, status: os.stat_result) -> None:
        self._name, self._inode = name, status.st_ino
        self.size = status.st_size
        self.modified: int | None = status.st_mtime_ns
        self.sample: int | None = None

    def end_at(self, size: int) -> None:
        """Forget what follows, which its writer may yet take back."""
        self.size, self.modified, self.sample = size, None, None

    def confirm(self, descriptor: int) -> None:
        """Raise unless the open file still begins with this version. Call it after reading, to vouch for that."""
        for pause in (*_PAUSES, None):
            status = os.fstat(descriptor)
            if status.st_size < self.size:
                raise self._changed("became shorter")
            sample = self._sample_of(descriptor)
            if self.sample not in (None, sample):
                break
            is_same = status.st_size == self.size and self.modified in (None, status.st_mtime_ns)
            if is_same or (status.st_ino == self._inode and status.st_size > self.size):
                self.sample = sample
                return
            time.sleep(pause or 0)
        raise self._changed("changed")

    def _sample_of(self, descriptor: int) -> int:
        ends = (0, max(0, self.size - _SAMPLE_SIZE))
        return _core.crc32c(b"".join(os.pread(descriptor, min(self.size, _SAMPLE_SIZE), at) for at in ends))

    def _changed(self, how: str) -> CorruptError:
        return CorruptError(f"the file {how} after the dataset was opened. Open it again", path=self._name)

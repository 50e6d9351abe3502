"""Keeps a cache folder within its capacity, without listing it for every file that is added.

All processes keep a running total of the folder's size in its `.lock` file. The folder is listed again after as many
changes as it had entries at the last listing. That costs a constant for each change, and corrects the total after a
crash or after someone has deleted files. A listing also gives the process a queue of entries to evict, oldest first.
"""

import contextlib
import fcntl
import math
import os
import re
import struct
import time
from collections import deque
from collections.abc import Iterator
from typing import Any, NamedTuple

from bale.runtime.locks import Lock

KEY_LENGTH = 32
_ENTRY_FILE = re.compile(rf"[0-9a-f]{{{KEY_LENGTH}}}\.")
# The content of `.lock`: the bytes in the folder, and the number of changes left until the next listing.
_COUNTERS = struct.Struct("<qq")


def create_file(path: str, mode: int) -> int:
    """Create a new file and any missing folders, and return its descriptor."""
    os.makedirs(os.path.dirname(path), exist_ok=True)
    return os.open(path, os.O_RDWR | os.O_CREAT | os.O_EXCL, mode)


@contextlib.contextmanager
def lock_file(path: str) -> Iterator[int]:
    """Hold a lock against other threads and processes, and yield the descriptor of its file."""
    try:
        descriptor = create_file(path, 0o600)
        # A lock file holds nothing private, and everyone who may use the folder must be able to take it.
        with contextlib.suppress(OSError):
            os.fchmod(descriptor, os.stat(os.path.dirname(path)).st_mode & 0o666)
    except FileExistsError:
        descriptor = os.open(path, os.O_RDWR | os.O_NOFOLLOW)
    try:
        with contextlib.suppress(OSError):  # On a file system without locks, work may be done twice but stays correct.
            fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield descriptor
    finally:
        with contextlib.suppress(OSError):
            fcntl.flock(descriptor, fcntl.LOCK_UN)  # Closing would not unlock while a forked child has the descriptor.
        os.close(descriptor)


class _Entry(NamedTuple):
    """The files that share one key, as a listing found them."""

    last_use: float
    key: str
    # The status of each file, by path.
    files: dict[str, os.stat_result]

    @property
    def size(self) -> int:
        return sum(status.st_size for status in self.files.values())

    def is_unchanged(self) -> bool:
        """Whether no process has used, rewritten or evicted the entry since it was listed."""
        try:
            return all(os.stat(path).st_mtime_ns == status.st_mtime_ns for path, status in self.files.items())
        except FileNotFoundError:
            return False


def _list_entries(folder: str) -> list[_Entry]:
    """Return the entries that take up space, least recently used first."""
    groups: dict[str, dict[str, os.stat_result]] = {}
    with os.scandir(folder) as listing:
        for file in listing:
            if _ENTRY_FILE.match(file.name):
                with contextlib.suppress(FileNotFoundError):
                    groups.setdefault(file.name[:KEY_LENGTH], {})[file.path] = file.stat()
    entries = []
    for key, files in groups.items():
        # Lock files are empty, and creating one does not count as a use.
        times = [status.st_mtime for status in files.values() if status.st_size]
        if times:
            entries.append(_Entry(max(times), key, files))
    return sorted(entries)


class CacheSpace:
    """Accounts for the space in a cache folder, and evicts entries. Call the other methods inside `locked`."""

    def __init__(self, folder: str, capacity: int) -> None:
        self._folder, self._capacity = folder, capacity
        self._lock = Lock()
        self._total = self._changes_left = 0
        self._queue: deque[_Entry] = deque()
        self._listed_at = -math.inf

    def __reduce__(self) -> tuple[Any, ...]:
        return CacheSpace, (self._folder, self._capacity)

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        """Lock the folder and load the shared counters, which are saved again unless the block raises."""
        with lock_file(os.path.join(self._folder, ".lock")) as descriptor, self._lock:
            # Writing through a hard link would change a file elsewhere. Without counters, each change lists the folder.
            is_usable = os.fstat(descriptor).st_nlink == 1
            stored = os.pread(descriptor, _COUNTERS.size, 0) if is_usable else b""
            self._total, self._changes_left = _COUNTERS.unpack(stored) if len(stored) == _COUNTERS.size else (0, 0)
            if is_usable:
                os.pwrite(descriptor, _COUNTERS.pack(0, 0), 0)  # If this process dies, the next one counts again.
            yield
            if is_usable:
                os.pwrite(descriptor, _COUNTERS.pack(self._total, self._changes_left - 1), 0)

    def reserve(self, size: int, unused_since: float) -> bool:
        """Count `size` bytes that are about to be written, and return whether they fit.

        Only entries last used before the time `unused_since` make room. If they are not enough, none is evicted.
        """
        # An entry that is old enough was already there for any listing made after `unused_since`.
        if self._changes_left <= 0 or (self._excess(size) > 0 and self._listed_at < unused_since):
            self._recount()
        victims = self._take_oldest(self._excess(size), unused_since)
        if sum(entry.size for entry in victims) < self._excess(size):
            self._queue.extendleft(reversed(victims))
            return False
        while victims:
            self._evict(victims)
            victims = self._take_oldest(self._excess(size), unused_since)  # Some may have belonged to other users.
        if self._excess(size) > 0:
            return False
        self._total += size
        return True

    def add(self, key: str, size: int) -> None:
        """Count `size` bytes that were just added to the entry `key`, and evict other entries until all fits."""
        self._total += size
        if self._changes_left > 0:
            self._shrink(key)
        if self._changes_left <= 0 or self._excess() > 0:
            self._recount()
            self._shrink(key)

    def invalidate(self) -> None:
        """Make the next change list the folder."""
        self._changes_left = 0

    def _excess(self, size: int = 0) -> int:
        return self._total + size - self._capacity

    def _recount(self) -> None:
        self._listed_at = time.time()
        self._queue = deque(_list_entries(self._folder))
        self._total = _COUNTERS.size + sum(entry.size for entry in self._queue)
        self._changes_left = len(self._queue)

    def _take_oldest(self, size: int, unused_since: float = math.inf) -> list[_Entry]:
        """Take entries off the queue until they add up to `size` bytes, or none is left that is old enough."""
        taken = []
        while size > 0 and self._queue and self._queue[0].last_use < unused_since:
            entry = self._queue.popleft()
            if entry.is_unchanged():
                taken.append(entry)
                size -= entry.size
        return taken

    def _shrink(self, spared_key: str) -> None:
        while victims := self._take_oldest(self._excess()):
            self._evict([entry for entry in victims if entry.key != spared_key])

    def _evict(self, entries: list[_Entry]) -> None:
        for entry in entries:
            for path, status in entry.files.items():
                with contextlib.suppress(FileNotFoundError, PermissionError):
                    os.unlink(path)
                    self._total -= status.st_size

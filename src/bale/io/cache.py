"""The folder that `cache_dir=` names, which processes and users may share.

An entry is all that is cached for one file. The names of its files begin with a key, the digest of that file's
identity, so the entry of a file that has changed is never found. `KEY.KIND` is either a note (a small value with a
checksum, such as an index) or a copy (of a remote file, or of a compressed file's content). A copy is valid once the
note `KEY.KIND.size` exists. That note's modification time is the copy's last use.
"""

import contextlib
import os
import stat
import time
from collections.abc import Callable, Iterator

from bale import _core
from bale.io.cache_space import KEY_LENGTH, CacheSpace, create_file, lock_file
from bale.io.file import File
from bale.io.local import LocalFile
from bale.runtime.locks import Lock

# The clock that stamps files lags behind `time.time` by up to this many seconds.
_CLOCK_TICK = 0.02


def _is_world_readable(file: File) -> bool:
    """Whether `file` is a local file that every user may read, through folders that every user may enter."""
    if not isinstance(file, LocalFile):
        return False
    path, needed = os.path.realpath(file.path), stat.S_IROTH | stat.S_IRGRP
    while os.stat(path).st_mode & needed == needed:
        if path == os.path.dirname(path):
            return True
        path, needed = os.path.dirname(path), stat.S_IXOTH | stat.S_IXGRP
    return False


def _key_of(file: File) -> str:
    import hashlib  # Slow to import.

    assert file.identity is not None
    return hashlib.sha256(os.fsencode(file.identity)).hexdigest()[:KEY_LENGTH]


class Cache:
    """One dataset's use of the cache folder. Anything that it lacks permission to write there is not cached."""

    def __init__(self, folder: str, capacity: int) -> None:
        self._folder, self._capacity = os.path.abspath(folder), capacity
        self._space = CacheSpace(self._folder, capacity)
        self._opened_at = time.time() - _CLOCK_TICK
        self._lock, self._claimed_size = Lock(), 0
        # No download of this size or more can get room.
        self._too_large = capacity + 1

    def _path(self, file: File, kind: str) -> str:
        return os.path.join(self._folder, f"{_key_of(file)}.{kind}")

    @contextlib.contextmanager
    def draft(self, file: File, kind: str) -> Iterator[tuple[str, int]]:
        """Yield the path and descriptor of a new file, which is removed afterwards unless it has been renamed."""
        path = self._path(file, f"{kind}.{os.urandom(4).hex()}.draft")
        descriptor = create_file(path, 0o666 if file.is_remote or _is_world_readable(file) else 0o600)
        try:
            yield path, descriptor
        finally:
            os.close(descriptor)
            with contextlib.suppress(FileNotFoundError):
                os.unlink(path)

    def locked(self, file: File, kind: str) -> contextlib.AbstractContextManager[int]:
        """Return a lock for making the note or copy of this `kind`."""
        return lock_file(self._path(file, f"{kind}.lock"))

    @property
    def capacity(self) -> int:
        return self._capacity

    def load(self, file: File, kind: str) -> bytes | None:
        """Return the note that `store` saved, or None if it is missing or damaged."""
        try:
            with open(self._path(file, kind), "rb") as note:
                data = note.read()
        except (FileNotFoundError, PermissionError):
            return None
        return data[4:] if data[:4] == _core.crc32c(data[4:]).to_bytes(4, "little") else None

    def store(self, file: File, kind: str, data: bytes) -> None:
        """Save a note about `file`, unless it is larger than the whole cache."""
        if len(data) < self._capacity:
            with contextlib.suppress(FileNotFoundError, PermissionError), self._space.locked():
                self._space.add(_key_of(file), self._write_note(file, kind, data))

    def _write_note(self, file: File, kind: str, data: bytes) -> int:
        """Write a note atomically, and return the size of its file."""
        with self.draft(file, kind) as (path, descriptor):
            with open(descriptor, "wb", closefd=False) as note:
                size = note.write(_core.crc32c(data).to_bytes(4, "little") + data)
            os.replace(path, self._path(file, kind))
        return size

    def _mark_as_used(self, file: File, kind: str) -> None:
        with contextlib.suppress(OSError):
            os.utime(self._path(file, f"{kind}.size"))

    def find_copy(self, file: File, kind: str) -> File | None:
        """Open a complete copy and mark it as used, or return None."""
        size = self.load(file, f"{kind}.size")
        if not size:
            return None
        with contextlib.suppress(FileNotFoundError, PermissionError):
            copy = LocalFile(self._path(file, kind), file.name)
            if copy.size == int(size):
                copy.handle()  # An open file stays readable even if it is evicted at once.
                self._mark_as_used(file, kind)
                return copy
        return None

    def keep(self, file: File, kind: str, draft: tuple[str, int], reserved: int = 0) -> File | None:
        """Turn a finished draft into a copy and open it, or return None if it cannot be kept.

        Other entries are evicted to make room for it, apart from the `reserved` bytes that it has been granted before.
        """
        path, descriptor = draft
        os.fsync(descriptor)
        with contextlib.suppress(FileNotFoundError, PermissionError), self._space.locked():
            if not self.find_copy(file, kind):  # Another process may have been faster, and be reading its copy.
                size = os.fstat(descriptor).st_size
                os.replace(path, self._path(file, kind))
                size += self._write_note(file, f"{kind}.size", b"%d" % size)
                self._space.add(_key_of(file), size - reserved)
            return self.find_copy(file, kind)
        return None

    def claim(self, file: File) -> bool:
        """Record that the dataset will read this remote file, and return whether the cache could hold it."""
        size = file.known_size
        if file.identity is None or size is None or size > self._capacity:
            return False
        self._mark_as_used(file, "remote")
        with self._lock:
            self._claimed_size += size
        return True

    @property
    def can_hold_all(self) -> bool:
        """Whether all claimed files fit in the cache together."""
        return self._claimed_size <= self._capacity

    def download(self, file: File, write: Callable[[int], None]) -> File | None:
        """Return a copy of a remote file, or None if there is no room for one.

        `write` downloads the file to a descriptor. It is not called if another process has made the copy meanwhile.
        Entries used since the dataset was opened are not evicted, since a dataset larger than the cache would otherwise
        push out each shard before it is needed again.
        """
        size = file.size
        if size >= self._too_large:
            return None
        with contextlib.ExitStack() as stack:
            try:
                stack.enter_context(self.locked(file, "remote"))
                if copy := self.find_copy(file, "remote"):
                    return copy
                with self._space.locked():
                    if not self._space.reserve(size, unused_since=self._opened_at):
                        self._too_large = size
                        return None
                    path, descriptor = stack.enter_context(self.draft(file, "remote"))
                    os.ftruncate(descriptor, size)  # A listing must count the reserved bytes too.
            except (FileNotFoundError, PermissionError):
                return None
            try:
                write(descriptor)
            except BaseException:
                with contextlib.suppress(OSError), self._space.locked():
                    os.unlink(path)
                    self._space.invalidate()
                raise
            return self.keep(file, "remote", (path, descriptor), reserved=size)

"""`cache_dir`, which processes and users may share.

The files of an entry begin with the digest of its source's identity, so those of a file that changed are never found.
`KEY.KIND` is a note or a copy. A copy counts once `KEY.KIND.size` stands beside it, whose time is that of its last use.
"""

import contextlib
import fcntl
import os
import re
import stat
import time
from collections.abc import Callable, Iterator

from bale import _core
from bale.io.file import File
from bale.io.local import LocalFile
from bale.runtime.locks import Lock

# Files are stamped by a clock that lags by up to this many seconds.
_CLOCK_TICK = 0.02


def _is_public(source: File) -> bool:
    """Whether every user may read a local file, so that only the umask need limit who reads its copy."""
    if not isinstance(source, LocalFile):
        return False
    path, needed = os.path.realpath(source.path), stat.S_IROTH | stat.S_IRGRP
    while os.stat(path).st_mode & needed == needed:
        if path == os.path.dirname(path):
            return True
        path, needed = os.path.dirname(path), stat.S_IXOTH | stat.S_IXGRP
    return False


class Cache:
    """One dataset's use of the folder. What it may not write there, it does without."""

    def __init__(self, folder: str, capacity: int) -> None:
        self._folder, self._capacity = os.path.abspath(folder), capacity
        self._opened_at = time.time() - _CLOCK_TICK
        self._lock, self._demand = Lock(), 0
        # No copy of this size or more can get room.
        self._too_large = capacity + 1

    def _path(self, source: File, kind: str) -> str:
        import hashlib  # Slow to import.

        assert source.identity is not None
        return os.path.join(self._folder, f"{hashlib.sha256(os.fsencode(source.identity)).hexdigest()[:32]}.{kind}")

    def _create(self, path: str, mode: int) -> int:
        os.makedirs(self._folder, exist_ok=True)
        return os.open(path, os.O_RDWR | os.O_CREAT | os.O_EXCL, mode)

    @contextlib.contextmanager
    def _holding(self, path: str) -> Iterator[None]:
        try:
            descriptor = self._create(path, 0o600)
            # A lock holds no data, and whoever may use the folder must be able to take it.
            with contextlib.suppress(OSError):
                os.fchmod(descriptor, os.stat(self._folder).st_mode & 0o666)
        except FileExistsError:
            descriptor = os.open(path, os.O_RDWR | os.O_NOFOLLOW)
        try:
            with contextlib.suppress(OSError):  # Without locks, work may be done twice, but is still right.
                fcntl.flock(descriptor, fcntl.LOCK_EX)
            yield
        finally:
            with contextlib.suppress(OSError):
                fcntl.flock(descriptor, fcntl.LOCK_UN)  # Closing would not do while a forked child has a copy.
            os.close(descriptor)

    @contextlib.contextmanager
    def draft(self, source: File, kind: str) -> Iterator[tuple[str, int]]:
        """The path and the descriptor of a new file, which is removed unless it has been renamed."""
        path = self._path(source, f"{kind}.{os.urandom(4).hex()}.draft")
        descriptor = self._create(path, 0o666 if source.is_remote or _is_public(source) else 0o600)
        try:
            yield path, descriptor
        finally:
            os.close(descriptor)
            with contextlib.suppress(FileNotFoundError):
                os.unlink(path)

    def load(self, source: File, kind: str) -> bytes | None:
        """What `store` kept, if it is still there and intact."""
        try:
            with open(self._path(source, kind), "rb") as file:
                data = file.read()
        except (FileNotFoundError, PermissionError):
            return None
        return data[4:] if data[:4] == _core.crc32c(data[4:]).to_bytes(4, "little") else None

    def store(self, source: File, kind: str, data: bytes) -> None:
        with contextlib.suppress(FileNotFoundError, PermissionError), self.draft(source, kind) as (path, descriptor):
            with open(descriptor, "wb", closefd=False) as file:
                file.write(_core.crc32c(data).to_bytes(4, "little") + data)
            os.replace(path, self._path(source, kind))

    def _mark_as_used(self, source: File, kind: str) -> None:
        with contextlib.suppress(OSError):
            os.utime(self._path(source, f"{kind}.size"))

    def find_copy(self, source: File, kind: str) -> File | None:
        size = self.load(source, f"{kind}.size")
        with contextlib.suppress(FileNotFoundError, PermissionError):
            if size and (copy := LocalFile(self._path(source, kind), source.name)).size == int(size):
                copy.handle()  # An open file stays readable even if it is evicted at once.
                self._mark_as_used(source, kind)
                return copy
        return None

    def keep(self, source: File, kind: str, draft: tuple[str, int]) -> File | None:
        """Make the draft a copy. None if it cannot be kept."""
        path, descriptor = draft
        os.fsync(descriptor)
        with contextlib.suppress(FileNotFoundError, PermissionError), self._holding(f"{self._folder}/.lock"):
            if not self.find_copy(source, kind):  # Another process may have been faster, and be reading.
                os.replace(path, self._path(source, kind))
                self.store(source, f"{kind}.size", b"%d" % os.fstat(descriptor).st_size)
            return self.find_copy(source, kind)
        return None

    def _entries(self) -> list[tuple[float, int, list[str]]]:
        """The last use, the size and the files of each, the latest last."""
        files: dict[str, list[tuple[float, int, str]]] = {}
        with os.scandir(self._folder) as found:
            for file in (file for file in found if re.match(r"[0-9a-f]{32}\.", file.name)):
                with contextlib.suppress(FileNotFoundError):
                    status = file.stat()
                    used_at = 0 if file.name.endswith(".lock") else status.st_mtime
                    files.setdefault(file.name[:32], []).append((used_at, status.st_size, file.path))
        return sorted(
            (max(own)[0], sum(size for _, size, _ in own), [path for _, _, path in own]) for own in files.values()
        )

    def make_room(self, size: int, *, spares_those_in_use: bool) -> bool:
        """Evict the entries that were used longest ago, unless even that would not make `size` more bytes fit."""
        entries = self._entries()
        excess = sum(own for _, own, _ in entries) + size - self._capacity
        old = [entry for entry in entries if entry[0] < self._opened_at] if spares_those_in_use else entries[:-1]
        if spares_those_in_use and sum(own for _, own, _ in old) < excess:
            return False
        for _, own, paths in old:
            if excess > 0 and own:
                with contextlib.suppress(PermissionError):
                    for path in paths:
                        with contextlib.suppress(FileNotFoundError):
                            os.unlink(path)
                    excess -= own
        return excess <= 0

    def claim(self, source: File) -> bool:
        """Note that the dataset will read this remote file, and return whether the cache could hold it."""
        if source.identity is None or (size := source.known_size) is None or size > self._capacity:
            return False
        self._mark_as_used(source, "remote")
        with self._lock:
            self._demand += size
        return True

    @property
    def can_hold_all(self) -> bool:
        return self._demand <= self._capacity

    def download(self, source: File, write: Callable[[int], None]) -> File | None:
        """A copy that `write` makes through a descriptor, unless another process has. None if there is no room.

        What has been used since the dataset was opened is not evicted for it. A dataset larger than the cache would
        otherwise push out each shard before it is needed again.
        """
        if source.size >= self._too_large:
            return None
        with contextlib.ExitStack() as held:
            try:
                held.enter_context(self._holding(self._path(source, "remote.lock")))
                if copy := self.find_copy(source, "remote"):
                    return copy
                with self._holding(f"{self._folder}/.lock"):
                    if not self.make_room(source.size, spares_those_in_use=True):
                        self._too_large = source.size
                        return None
                    draft = held.enter_context(self.draft(source, "remote"))
                    os.ftruncate(draft[1], source.size)  # Now it counts for those who look for room.
            except (FileNotFoundError, PermissionError):
                return None
            write(draft[1])
            return self.keep(source, "remote", draft)

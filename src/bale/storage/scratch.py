"""Room for what random access needs and a format does not store: indexes and decompressed copies."""

import contextlib
import os
import re
from collections.abc import Iterable
from typing import Any, NoReturn

from bale import _core
from bale._core import Handle
from bale.aliases import Buffer
from bale.runtime.locks import Lock
from bale.storage.local import LocalFile
from bale.storage.places import LocalPlace
from bale.storage.source import Source
from bale.storage.window import pieces_of


def _write_pieces(descriptor: int, base: int, pieces: Iterable[tuple[int, Buffer]]) -> int:
    size = 0
    for offset, data in pieces:
        rest = memoryview(data)  # type: ignore[arg-type]
        while rest:
            count = os.pwrite(descriptor, rest, base + offset)
            offset, rest = offset + count, rest[count:]
        size = max(size, offset)
    return size


class Copy(Source):
    """A stretch of an unnamed temporary file."""

    def __reduce__(self) -> NoReturn:
        raise TypeError(f"{self.name} came through a pipe, so it cannot be pickled")

    def __init__(self, name: str, handle: Handle, base: int, size: int) -> None:
        self.name = name
        self._handle, self._base, self._size = handle, base, size

    @property
    def size(self) -> int:
        return self._size

    def read_into(self, buffer: memoryview, offset: int) -> int:
        return os.preadv(self._handle.descriptor, [buffer[: 1 << 30]], self._base + offset)


class Scratch:
    """One dataset's temporary file, or its share of `cache_dir`.

    An entry's key holds its source's identity, so the entries of a file that changed are never found.
    """

    def __init__(self, cache_dir: str | None = None, cache_size: int = 0) -> None:
        self._capacity = cache_size
        self._folder = None if cache_dir is None else LocalPlace(cache_dir)
        self._lock = Lock()
        self._handle: Handle | None = None
        self._owner = self._used = 0

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "_handle": None}

    def close(self) -> None:
        self._handle = None

    def _entry(self, source: Source, kind: str) -> LocalPlace | None:
        if self._folder is None or source.identity is None:
            return None
        import hashlib

        return self._folder / f"{hashlib.sha256(os.fsencode(source.identity)).hexdigest()[:32]}.{kind}"

    def load(self, source: Source, kind: str) -> bytes | None:
        """What `store` kept, if it is still there and intact."""
        entry = self._entry(source, kind)
        if entry is None:
            return None
        try:
            data = entry.read_bytes()
        except FileNotFoundError:
            return None
        return data[4:] if data[:4] == _core.crc32c(data[4:]).to_bytes(4, "little") else None

    def store(self, source: Source, kind: str, data: bytes) -> None:
        if entry := self._entry(source, kind):
            entry.write_bytes(_core.crc32c(data).to_bytes(4, "little") + data)

    def find_copy(self, source: Source, kind: str) -> Source | None:
        entry = self._entry(source, kind)
        size = self.load(source, f"{kind}.size")
        with contextlib.suppress(FileNotFoundError):
            if entry and size and (copy := LocalFile(entry.path, source.name)).size == int(size):
                os.utime(f"{entry.path}.size")  # Eviction goes by this time.
                return copy
        return None

    def temporary_copy(self, name: str, pieces: Iterable[tuple[int, Buffer]]) -> Source:
        """Like `make_copy`, but never in the cache."""
        import tempfile

        with self._lock:
            # All shards share one file, which keeps handles few. A forked child must not add to its parent's.
            if self._handle is None or self._owner != os.getpid():
                with tempfile.TemporaryFile() as file:
                    self._handle, self._owner, self._used = Handle(os.dup(file.fileno())), os.getpid(), 0
            handle, base = self._handle, self._used
            self._used += _write_pieces(handle.descriptor, base, pieces)
            return Copy(name, handle, base, self._used - base)

    def make_copy(self, source: Source, kind: str, pieces: Iterable[tuple[int, Buffer]]) -> Source:
        """Write each piece at its offset in a new file, and return that file."""
        import tempfile

        entry = self._entry(source, kind)
        if entry is None:
            return self.temporary_copy(source.name, pieces)
        os.makedirs(entry.parent.path, exist_ok=True)
        with tempfile.NamedTemporaryFile(dir=entry.parent.path, prefix=".") as draft:
            size = _write_pieces(draft.fileno(), 0, pieces)
            os.fsync(draft.fileno())
            if not (copy := self.find_copy(source, kind)):  # Another process may have been faster, and be reading.
                entry.remove()
                with contextlib.suppress(FileExistsError):
                    os.link(draft.name, entry.path)
                self.store(source, f"{kind}.size", b"%d" % size)
        copy = copy or LocalFile(entry.path, source.name)
        copy.peek(1)  # An open file stays readable even if it is evicted at once.
        self._evict(entry.parent)
        return copy

    def _evict(self, folder: LocalPlace) -> None:
        """Remove the entries that were used longest ago, until the rest fit."""
        entries: dict[str, list[tuple[float, int, str]]] = {}
        for name in folder.names():
            with contextlib.suppress(FileNotFoundError):
                if re.match(r"[0-9a-f]{32}\.", name):
                    status = os.stat((folder / name).path)
                    entries.setdefault(name[:32], []).append((status.st_mtime, status.st_size, name))
        used = 0
        for position, files in enumerate(sorted(entries.values(), key=max, reverse=True)):
            used += sum(size for _, size, _ in files)
            for _, _, name in files if position and used > self._capacity else ():
                (folder / name).remove()

    def can_keep(self, source: Source) -> bool:
        return self._entry(source, "") is not None and source.size <= self._capacity

    def seekable(self, source: Source) -> Source:
        """`source`, or a temporary copy if it is a pipe."""
        return self.make_copy(source, "piped", pieces_of(source.stream())) if source.is_pipe else source

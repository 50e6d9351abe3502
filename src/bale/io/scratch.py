"""Room for what random access needs and a format does not store: indexes and decompressed copies."""

import contextlib
import errno
import math
import os
from collections.abc import Iterable, Iterator
from typing import Any, NoReturn

from bale._core import Handle
from bale.aliases import Buffer
from bale.io.buffered import iter_chunks
from bale.io.cache import Cache
from bale.io.file import File
from bale.runtime.locks import Lock


def write_pieces(descriptor: int, base: int, pieces: Iterable[tuple[int, Buffer]]) -> int:
    size = 0
    for offset, data in pieces:
        rest = memoryview(data)  # type: ignore[arg-type]
        while rest:
            count = os.pwrite(descriptor, rest, base + offset)
            offset, rest = offset + count, rest[count:]
        size = max(size, offset)
    return size


@contextlib.contextmanager
def _naming_the_temporary_folder() -> Iterator[None]:
    import tempfile

    try:
        yield
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise
        advice = (
            "Reading these records in this order needs temporary space. Free some, or set TMPDIR to a larger folder"
        )
        raise OSError(error.errno, f"{error.strerror}. {advice}", tempfile.gettempdir()) from None


class Copy(File):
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
    """One dataset's temporary file, and its `cache`. What has no identity cannot be in that."""

    def __init__(self, cache: Cache | None = None, file_size: int | None = None) -> None:
        """With a `file_size`, a new temporary file is begun at that size. Each is deleted when its copies are gone."""
        self.cache, self._file_size = cache, file_size
        self._lock = Lock()
        self._handle: Handle | None = None
        self._owner = self._used = 0

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "_handle": None}

    def close(self) -> None:
        self._handle = None

    def load(self, source: File, kind: str) -> bytes | None:
        return self.cache.load(source, kind) if self.cache and source.identity else None

    def store(self, source: File, kind: str, data: bytes) -> None:
        if self.cache and source.identity:
            self.cache.store(source, kind, data)

    def find_copy(self, source: File, kind: str) -> File | None:
        return self.cache.find_copy(source, kind) if self.cache and source.identity else None

    def temporary_copy(self, name: str, pieces: Iterable[tuple[int, Buffer]]) -> File:
        """Like `make_copy`, but never in the cache."""
        import tempfile

        with self._lock:
            # All shards share one file, which keeps handles few. A forked child must not add to its parent's.
            if self._handle is None or self._owner != os.getpid() or self._used > (self._file_size or math.inf):
                with _naming_the_temporary_folder(), tempfile.TemporaryFile() as file:
                    self._handle, self._owner, self._used = Handle(os.dup(file.fileno())), os.getpid(), 0
            handle, base = self._handle, self._used
            with _naming_the_temporary_folder():
                self._used += write_pieces(handle.descriptor, base, pieces)
            return Copy(name, handle, base, self._used - base)

    def make_copy(self, source: File, kind: str, pieces: Iterable[tuple[int, Buffer]]) -> File:
        """Write each piece at its offset in a new file, and return that file."""
        with contextlib.ExitStack() as held:
            cache, draft = self.cache, None
            with contextlib.suppress(PermissionError):
                draft = held.enter_context(cache.draft(source, kind)) if cache and source.identity else None
            if cache is None or draft is None:
                return self.temporary_copy(source.name, pieces)
            size = write_pieces(draft[1], 0, pieces)
            return cache.keep(source, kind, draft) or Copy(source.name, Handle(os.dup(draft[1])), 0, size)

    def seekable(self, source: File) -> File:
        """`source`, or a temporary copy if it is a pipe."""
        return self.make_copy(source, "piped", iter_chunks(source.stream())) if source.is_pipe else source

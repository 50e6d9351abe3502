"""Storage for what random access needs and a format does not provide: indexes and decompressed copies.

With `cache_dir=`, both go to that cache. Otherwise copies are temporary, and the indexes of a large dataset go to the
user's own cache folder, so that restarts and the other ranks of a machine need not scan again.
"""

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
from bale.runtime.locks import Lock, cached_property

_USER_CACHE_SIZE = 4 << 30


def user_folder(name: str) -> str | None:
    """Return a folder in the user's cache that only they can enter, or None if there can be none."""
    base = os.environ.get("XDG_CACHE_HOME", "")
    folder = os.path.join(base if os.path.isabs(base) else os.path.expanduser("~/.cache"), "bale", name)
    try:
        os.makedirs(folder, 0o700, exist_ok=True)
        status = os.stat(folder)
    except OSError:
        return None
    return folder if os.path.isabs(folder) and status.st_uid == os.getuid() and not status.st_mode & 0o077 else None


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
def naming_the_temporary_folder() -> Iterator[None]:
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
    """One dataset's temporary file, and its `cache`. A file that has no identity is never cached."""

    def __init__(self, cache: Cache | None = None, file_size: int | None = None) -> None:
        """With a `file_size`, a new temporary file is begun at that size. Each is deleted when its copies are gone."""
        self.cache, self._file_size = cache, file_size
        # Whether notes go to the user's cache folder if there is no `cache`.
        self.uses_user_cache = False
        self._lock = Lock()
        self._handle: Handle | None = None
        self._owner = self._used = 0

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "_handle": None}

    def close(self) -> None:
        self._handle = None

    @cached_property
    def _user_cache(self) -> Cache | None:
        folder = user_folder("indexes")
        return None if folder is None else Cache(folder, _USER_CACHE_SIZE)

    @property
    def note_cache(self) -> Cache | None:
        """The cache for small values, such as indexes."""
        return self.cache or (self._user_cache if self.uses_user_cache else None)

    def _ignoring_errors(self) -> contextlib.suppress:
        """A cache that the user did not ask for must not fail a job, as when the home folder is full."""
        return contextlib.suppress(*() if self.cache else (OSError,))

    def load(self, file: File, kind: str) -> bytes | None:
        with self._ignoring_errors():
            return cache.load(file, kind) if (cache := self.note_cache) and file.identity else None
        return None

    def store(self, file: File, kind: str, data: bytes) -> None:
        with self._ignoring_errors():
            if (cache := self.note_cache) and file.identity:
                cache.store(file, kind, data)

    @contextlib.contextmanager
    def scanning(self, file: File, kind: str) -> Iterator[None]:
        """Wait while another process makes this note, and keep the others waiting in turn."""
        with contextlib.ExitStack() as stack:
            with contextlib.suppress(OSError):
                if (cache := self.note_cache) and file.identity:
                    stack.enter_context(cache.locked(file, kind))
            yield

    def find_copy(self, file: File, kind: str) -> File | None:
        return self.cache.find_copy(file, kind) if self.cache and file.identity else None

    def temporary_copy(self, name: str, pieces: Iterable[tuple[int, Buffer]]) -> File:
        """Like `make_copy`, but never in the cache."""
        import tempfile

        with self._lock:
            # All shards share one file, which keeps handles few. A forked child must not add to its parent's.
            if self._handle is None or self._owner != os.getpid() or self._used > (self._file_size or math.inf):
                with naming_the_temporary_folder(), tempfile.TemporaryFile() as file:
                    self._handle, self._owner, self._used = Handle(os.dup(file.fileno())), os.getpid(), 0
            handle, base = self._handle, self._used
            with naming_the_temporary_folder():
                self._used += write_pieces(handle.descriptor, base, pieces)
            return Copy(name, handle, base, self._used - base)

    def make_copy(self, file: File, kind: str, pieces: Iterable[tuple[int, Buffer]]) -> File:
        """Write each piece at its offset in a new file, and return that file."""
        with contextlib.ExitStack() as held:
            cache, draft = self.cache, None
            with contextlib.suppress(PermissionError):
                draft = held.enter_context(cache.draft(file, kind)) if cache and file.identity else None
            if cache is None or draft is None:
                return self.temporary_copy(file.name, pieces)
            size = write_pieces(draft[1], 0, pieces)
            return cache.keep(file, kind, draft) or Copy(file.name, Handle(os.dup(draft[1])), 0, size)

    def seekable(self, file: File) -> File:
        """`file`, or a temporary copy if it is a pipe."""
        return self.make_copy(file, "piped", iter_chunks(file.stream())) if file.is_pipe else file

"""What object stores and web servers share: bounded retries, merged ranges, and a local cache."""

import contextlib
import time
from abc import abstractmethod
from collections.abc import Callable
from typing import TypeVar

from bale import _core
from bale.aliases import ByteArray, Extents
from bale.errors import BaleError, CorruptError
from bale.runtime.executor import ordered_map
from bale.runtime.locks import Lock, cached_property
from bale.storage.scratch import Scratch
from bale.storage.source import Source
from bale.storage.window import pieces_of

Result = TypeVar("Result")

ATTEMPTS = 5
HEAD_SIZE = 64 << 10
# Fetching a gap of this size costs less than another request.
_MERGED_GAP = 256 << 10
_LONGEST_REQUEST = 16 << 20


def retried(name: str, attempt: Callable[[], Result]) -> Result:
    for failures in range(1, ATTEMPTS + 1):
        try:
            return attempt()
        except (BaleError, FileNotFoundError, PermissionError, ImportError, TypeError, ValueError):
            raise
        except Exception as error:  # Each client library has its own errors for a broken connection.
            if failures == ATTEMPTS:
                raise OSError(f"{name}: gave up after {ATTEMPTS} attempts: {error or type(error).__name__}") from error
            time.sleep(0.05 * 2**failures)
    raise AssertionError


class RemoteFile(Source):
    is_remote = True

    @abstractmethod
    def _fetch(self, start: int, end: int) -> bytes: ...

    def _confirm(self) -> None:
        """Raise if what was fetched may be from another version of the file."""

    def _changed(self) -> CorruptError:
        return CorruptError("the object changed while it was being read. Open it again", path=self.name)

    def read_into(self, buffer: memoryview, offset: int) -> int:
        data = self.read(offset, max(offset, min(offset + len(buffer), self.size)))
        buffer[: len(data)] = data.data
        return len(data)

    def peek(self, size: int) -> bytes:
        return self._head[:size] if size <= HEAD_SIZE else super().peek(size)

    @cached_property
    def _head(self) -> bytes:
        return super().peek(HEAD_SIZE)

    def read_extents(self, extents: Extents) -> ByteArray:
        requests: list[tuple[int, int, list[list[int]]]] = []
        for start, end in extents[extents[:, 1] > extents[:, 0]].tolist():
            first, last, members = requests[-1] if requests else (0, -_LONGEST_REQUEST, [])
            if first <= start <= last + _MERGED_GAP and end - first <= _LONGEST_REQUEST:
                members.append([start, end])
                requests[-1] = first, max(last, end), members
            else:
                requests.append((start, end, [[start, end]]))
        data, done = _core.new_buffer(int((extents[:, 1] - extents[:, 0]).sum())), 0
        fetched = ordered_map(lambda request: self._fetch(*request[:2]), requests, 8 if requests[1:] else 0)
        for (first, last, members), part in zip(requests, fetched, strict=True):
            if len(part) != last - first:
                raise self._changed()
            for start, end in members:
                data.data[done : done + end - start] = memoryview(part)[start - first : end - first]
                done += end - start
        self._confirm()
        return data


class CachedFile(Source):
    """A remote file that is downloaded whole, into the cache or a temporary file, when it is first read."""

    def __init__(self, remote: Source, scratch: Scratch) -> None:
        self.name, self._remote, self._scratch = remote.name, remote, scratch
        self._copy: Source | None = None
        self._lock = Lock()

    def __reduce__(self) -> tuple[type, tuple[Source, Scratch]]:
        return CachedFile, (self._remote, self._scratch)

    @property
    def size(self) -> int:
        return self._remote.size

    @property
    def identity(self) -> str | None:
        return self._remote.identity

    def close(self) -> None:
        self._copy = None
        self._remote.close()

    def read_into(self, buffer: memoryview, offset: int) -> int:
        # The cache may drop the copy to make room.
        with contextlib.suppress(FileNotFoundError, CorruptError):
            if copy := self._copy:
                return copy.read_into(buffer, offset)
        with self._lock:
            remote, scratch = self._remote, self._scratch
            copy = self._copy = scratch.find_copy(remote, "remote") or scratch.make_copy(
                remote, "remote", pieces_of(remote.stream())
            )
        return copy.read_into(buffer, offset)

"""A remote file that is read from its copy in the cache."""

import contextlib
import os
from collections.abc import Callable
from typing import Any, TypeVar

from bale._core import Handle
from bale.aliases import ByteArray, Extents
from bale.errors import CorruptError
from bale.io.buffered import iter_chunks
from bale.io.cache import Cache
from bale.io.file import File, Stream
from bale.io.prefetch import MAX_REQUEST_SIZE
from bale.io.remote import RemoteFile
from bale.io.scratch import write_pieces
from bale.runtime.executor import ordered_map, stop_if_unwanted
from bale.runtime.locks import Lock

Result = TypeVar("Result")

# Counting records reads only this many bytes at either end of a file, which is no reason to download a large one.
_METADATA_SIZE = 64 << 10
_MAX_SMALL_FILE_SIZE = 1 << 20


class CachedFile(File):
    """Downloads `remote` into the cache on its first read, and at most once. Without a copy, it reads `remote`."""

    is_remote = True

    def __init__(self, remote: File, cache: Cache) -> None:
        self.name, self._remote, self._cache = remote.name, remote, cache
        self.remote_path, self.requests_at_once = remote.remote_path, remote.requests_at_once
        self._copy: File | None = None
        self._lock, self._has_tried_download = Lock(), False

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "_copy": None}

    @property
    def size(self) -> int:
        return self._remote.size

    @property
    def identity(self) -> str | None:
        return self._remote.identity

    @property
    def is_slow_to_seek(self) -> bool:
        return not self._cache.can_hold_all

    def close(self) -> None:
        self._copy = None
        self._remote.close()

    def _download(self, descriptor: int) -> None:
        remote = self._remote
        if not isinstance(remote, RemoteFile):
            write_pieces(descriptor, 0, iter_chunks(remote.stream()))
            return
        # After a failure the caller closes its descriptor, while other threads may still be writing.
        handle = Handle(os.dup(descriptor))

        def download_part(start: int) -> None:
            end = min(start + MAX_REQUEST_SIZE, remote.size)
            with contextlib.closing(remote.download(start, end)) as chunks:
                write_pieces(handle.descriptor, 0, chunks)

        for _ in ordered_map(download_part, range(0, remote.size, MAX_REQUEST_SIZE), remote.requests_at_once):
            stop_if_unwanted()

    def local_copy(self, *, may_download: bool = True) -> File | None:
        """Return the copy in the cache, or None if there is none and none can be made."""
        if copy := self._copy:
            return copy
        with self._lock:
            self._copy = self._copy or self._cache.find_copy(self._remote, "remote")
            if may_download and not self._has_tried_download:
                self._copy = self._copy or self._cache.download(self._remote, self._download)
                self._has_tried_download = True
            return self._copy

    def _read(self, read: Callable[[File], Result], start: int, end: int) -> Result:
        """Apply `read`, which stays between `start` and `end`, to the copy or else to the remote file."""
        is_metadata = end <= _METADATA_SIZE or start >= self.size - _METADATA_SIZE
        if copy := self.local_copy(may_download=not is_metadata or self.size <= _MAX_SMALL_FILE_SIZE):
            with contextlib.suppress(FileNotFoundError, CorruptError):  # The copy may have been evicted.
                return read(copy)
            self._copy = None
        return read(self._remote)

    def peek(self, size: int) -> bytes:
        return self._read(lambda file: file.peek(size), 0, size)

    def read_into(self, buffer: memoryview, offset: int) -> int:
        return self._read(lambda file: file.read_into(buffer, offset), offset, offset + len(buffer))

    def read_extents(self, extents: Extents) -> ByteArray:
        start, end = int(extents.min(initial=self.size)), int(extents.max(initial=0))
        return self._read(lambda file: file.read_extents(extents), start, end)

    def stream(self, offset: int = 0) -> Stream:
        return super().stream(offset) if self.local_copy() else self._remote.stream(offset)


def file_to_fetch_from(file: File) -> RemoteFile | None:
    """Return the file that reading `file` will send range requests to, or None if there will be none.

    A file for which the cache has room is downloaded now.
    """
    if isinstance(file, CachedFile) and not file.local_copy():
        file = file._remote
    return file if isinstance(file, RemoteFile) and not file.is_in_memory else None

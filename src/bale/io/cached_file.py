"""A remote file behind the cache."""

import contextlib
import os
from collections.abc import Callable
from typing import Any, TypeVar

from bale._core import Handle
from bale.aliases import ByteArray, Extents
from bale.errors import CorruptError
from bale.io.buffered import pieces_of
from bale.io.cache import Cache
from bale.io.file import File, Stream
from bale.io.prefetch import LONGEST_REQUEST
from bale.io.remote import RemoteFile
from bale.io.scratch import write_pieces
from bale.runtime.executor import ordered_map, stop_if_unwanted
from bale.runtime.locks import Lock

Result = TypeVar("Result")

# Counting a large file's records looks only this near to its ends, which is no reason to download it.
_NEAR_AN_END, _SMALL_FILE = 64 << 10, 1 << 20


class CachedFile(File):
    """It is downloaded whole when it is first read, and never again. Without a copy, reads go to the remote file."""

    is_remote = True

    def __init__(self, remote: File, cache: Cache) -> None:
        self.name, self._remote, self._cache = remote.name, remote, cache
        self.place, self.requests_at_once = remote.place, remote.requests_at_once
        self._copy: File | None = None
        self._lock, self._has_had_its_turn = Lock(), False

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
            write_pieces(descriptor, 0, pieces_of(remote.stream()))
            return

        def copy_from(start: int) -> None:
            end = min(start + LONGEST_REQUEST, remote.size)
            remote.transfer(start, end, lambda offset, piece: write_pieces(own.descriptor, offset, [(0, piece)]))

        # After a failure, some threads may still write. This keeps the descriptor theirs.
        own = Handle(os.dup(descriptor))
        for _ in ordered_map(copy_from, range(0, remote.size, LONGEST_REQUEST), remote.requests_at_once):
            stop_if_unwanted()

    def copy(self, *, downloads: bool = True) -> File | None:
        if copy := self._copy:
            return copy
        with self._lock:
            self._copy = self._copy or self._cache.find_copy(self._remote, "remote")
            if downloads and not self._has_had_its_turn:
                self._copy = self._copy or self._cache.download(self._remote, self._download)
                self._has_had_its_turn = True
            return self._copy

    def _read(self, read: Callable[[File], Result], start: int, end: int) -> Result:
        is_glance = self.size > _SMALL_FILE and (end <= _NEAR_AN_END or start >= self.size - _NEAR_AN_END)
        if copy := self.copy(downloads=not is_glance):
            with contextlib.suppress(FileNotFoundError, CorruptError):  # It may have been evicted.
                return read(copy)
            self._copy = None
        return read(self._remote)

    def peek(self, size: int) -> bytes:
        return self._read(lambda source: source.peek(size), 0, size)

    def read_into(self, buffer: memoryview, offset: int) -> int:
        return self._read(lambda source: source.read_into(buffer, offset), offset, offset + len(buffer))

    def read_extents(self, extents: Extents) -> ByteArray:
        start, end = int(extents.min(initial=self.size)), int(extents.max(initial=0))
        return self._read(lambda source: source.read_extents(extents), start, end)

    def stream(self, offset: int = 0) -> Stream:
        return super().stream(offset) if self.copy() else self._remote.stream(offset)


def file_to_fetch_from(source: File) -> RemoteFile | None:
    """What a pass over `source` will make requests to. A file that the cache has room for is downloaded now."""
    if isinstance(source, CachedFile) and not source.copy():
        source = source._remote
    return source if isinstance(source, RemoteFile) and not source.is_at_hand else None

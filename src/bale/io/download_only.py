"""Remote files that cannot be read by range, because the server ignores ranges or encodes the content."""

from collections.abc import Callable
from typing import Any

from bale.io.buffered import BufferedStream, iter_chunks
from bale.io.file import File, Stream
from bale.io.remote import END_SIZE
from bale.io.scratch import Scratch
from bale.runtime.locks import Lock

# Enough of a file's start to identify its format.
_HEAD_SIZE = 64 << 10


class DownloadOnlyFile(File):
    """A file that can only be fetched whole. Random access downloads it once, to a temporary copy.

    `fetch`, which must pickle, starts a download. It returns a stream if `can_stream`, and otherwise a finished
    temporary file. Reading such a file from its start releases it, so that many shards do not fill the disk.
    """

    is_remote = True

    def __init__(
        self,
        name: str,
        identity: str | None,
        fetch: Callable[[], Any],
        *,
        can_stream: bool,
        size: int | None = None,
        head: bytes = b"",
    ) -> None:
        self.name, self._identity, self._size, self._head = name, identity, size, head
        self._fetch, self._can_stream = fetch, can_stream
        self._lock = Lock()
        self._copy: File | None = None
        self._has_random_access = False

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "_copy": None}

    def _local_copy(self) -> File:
        with self._lock:
            copy = self._copy
            if copy is None:
                if self._can_stream:
                    copy = Scratch().temporary_copy(self.name, iter_chunks(self._fetch()))
                else:
                    copy = self._fetch()
                    self._head = copy.peek(_HEAD_SIZE)  # Otherwise a later peek could cost a whole download.
                self._copy, self._size = copy, copy.size
            return copy

    @property
    def known_size(self) -> int | None:
        return self._size

    @property
    def size(self) -> int:
        return self._local_copy().size if self._size is None else self._size

    @property
    def identity(self) -> str | None:
        return self._identity

    def close(self) -> None:
        self._copy = None

    def peek(self, size: int) -> bytes:
        if len(self._head) < size and len(self._head) != self._size:
            if self._copy or not self._can_stream:
                return self._local_copy().peek(size)
            self._head = BufferedStream(self._fetch()).take(max(size, END_SIZE))
        return self._head[:size]

    def read_into(self, buffer: memoryview, offset: int) -> int:
        self._has_random_access = True
        copy = self._local_copy()
        return copy.read_into(buffer[: max(0, copy.size - offset)], offset)

    def stream(self, offset: int = 0) -> Stream:
        if self._can_stream:
            return super().stream(offset) if offset or self._copy else self._fetch()
        copy = self._local_copy()
        if not offset and not self._has_random_access:
            self._copy = None
        return copy.stream(offset)

"""Files on web servers, with or without support for ranges."""

import gzip
import io
import os
import re
import zlib
from collections.abc import Generator, Mapping
from typing import Any, NoReturn, Self
from urllib.parse import quote

from bale import _core
from bale.errors import CorruptError
from bale.io.buffered import BufferedStream, pieces_of
from bale.io.file import File, Stream
from bale.io.http import HttpClient, Response
from bale.io.paths import Path
from bale.io.remote import END_SIZE, RemoteFile, changed_error
from bale.io.retry import Backoff, retried
from bale.io.scratch import Scratch
from bale.io.shard_names import CODEC_SUFFIXES, names_whole_set, plain_suffix
from bale.runtime.locks import Lock

# Small enough to be in a core's cache when it is copied on.
_PIECE_SIZE = 256 << 10


class WebFile(RemoteFile):
    """Without a `tag`, only a change of size is noticed."""

    def __init__(self, name: str, resource: HttpClient, size: int, tag: str | None, identity: str | None) -> None:
        super().__init__(name, size, identity)
        self._resource, self._tag = resource, tag

    def _request(self, start: int, end: int) -> Generator[bytes, None, None]:
        with self._resource.get(start, end) as reply:
            if reply.size not in (None, self.size) or self._tag not in (None, reply.tag):
                raise changed_error(self.name)
            if reply.start > start:
                raise OSError(f"the server sent the bytes from {reply.start} on, and not from {start}")
            # A proxy that has no copy yet may send the whole file.
            offset = reply.start
            while offset < end and (piece := reply.read(min(end - offset, _PIECE_SIZE))):
                yield piece[max(0, start - offset) :]
                offset += len(piece)


class _Download(io.RawIOBase):
    """A whole reply. After a break it asks again, and passes over what it had, which must be the same."""

    def __init__(self, name: str, resource: HttpClient, version: tuple[int | None, str | None]) -> None:
        self._name, self._resource, self._version = name, resource, version
        self._reply: Response | None = None
        self._owner = self._offset = self._crc = 0

    def close(self) -> None:
        if self._reply:
            self._reply.close()
        self._reply = None

    def _reconnect(self) -> Response:
        self.close()
        reply = self._reply = self._resource.get()
        self._owner, done, crc = os.getpid(), 0, 0
        if (reply.size, reply.tag) != self._version:
            raise changed_error(self._name)
        while done < self._offset and (piece := reply.read(min(self._offset - done, _PIECE_SIZE))):
            done, crc = done + len(piece), _core.crc32c(piece, crc)
        if (done, crc) != (self._offset, self._crc):
            raise changed_error(self._name)
        return reply

    def readinto(self, buffer: Any) -> int:
        patience = Backoff(self._name)
        while True:
            try:
                reply = self._reply if self._reply and self._owner == os.getpid() else self._reconnect()
                piece = reply.read_arrived(min(len(buffer), _PIECE_SIZE))
                break
            except Exception as error:
                self.close()
                patience.wait_after(error)
        buffer[: len(piece)] = piece
        self._offset, self._crc = self._offset + len(piece), _core.crc32c(piece, self._crc)
        return len(piece)


class _DownloadStream:
    def __init__(self, name: str, download: _Download, is_gzip: bool) -> None:
        self._name, self._file = name, gzip.GzipFile(fileobj=download) if is_gzip else download

    def read_into(self, buffer: memoryview) -> int:
        try:
            return self._file.readinto(buffer)
        except (gzip.BadGzipFile, EOFError, zlib.error) as error:
            raise CorruptError(f"the server's gzip encoding is damaged: {error}", path=self._name) from None


class _WholeWebFile(File):
    """One that the server gives only from its start. Random access downloads it, once."""

    is_remote = True

    def __init__(self, name: str, resource: HttpClient, reply: Response, is_gzip: bool, identity: str | None) -> None:
        self.name, self._resource, self._is_gzip, self._identity = name, resource, is_gzip, identity
        self._version, self._head, self._lock = (reply.size, reply.tag), b"", Lock()
        self._copy: File | None = None
        if not is_gzip and not reply.is_partial:
            self._head = reply.read(END_SIZE)

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "_copy": None}

    def _downloaded(self) -> File:
        with self._lock:
            self._copy = self._copy or Scratch().temporary_copy(self.name, pieces_of(self.stream()))
            return self._copy

    def close(self) -> None:
        self._copy = None

    @property
    def known_size(self) -> int | None:
        return self._copy.size if self._copy else None if self._is_gzip else self._version[0]

    @property
    def size(self) -> int:
        return self._downloaded().size if (size := self.known_size) is None else size

    @property
    def identity(self) -> str | None:
        return self._identity

    def peek(self, size: int) -> bytes:
        if len(self._head) < size and len(self._head) != self.known_size:
            self._head = BufferedStream(self.stream()).take(max(size, END_SIZE))
        return self._head[:size]

    def read_into(self, buffer: memoryview, offset: int) -> int:
        return self._downloaded().read_into(buffer, offset)

    def stream(self, offset: int = 0) -> Stream:
        if offset or self._copy:
            return super().stream(offset)
        return _DownloadStream(self.name, _Download(self.name, self._resource, self._version), self._is_gzip)


class WebPath(Path):
    """A URL that can only be read. Its login and its query stay out of its text, and go to its neighbours too."""

    is_remote = True

    def __init__(self, url: str, options: Mapping[str, Any]) -> None:
        found = re.fullmatch(r"(\w+://)([^/?#]*@)?([^?#]*)(\?[^#]*)?(?:#.*)?", url, re.DOTALL)
        assert found
        scheme, self._login, path, self._query = found.groups("")
        super().__init__(scheme + path)
        self._url, self._options = url, options

    def __truediv__(self, name: str) -> Self:
        # A name from a manifest or an index is a file's, so none of its characters has a meaning in the URL.
        return super().__truediv__(quote(name, safe="/!$&'()*+,;=:@", errors="surrogateescape"))

    def _like(self, text: str) -> Self:
        scheme, _, path = text.partition("://")
        return type(self)(f"{scheme}://{self._login}{path}{self._query}", self._options)

    @property
    def canonical(self) -> str:
        return self._text

    def exists(self) -> bool:
        return not names_whole_set(self.name)

    def is_directory(self) -> bool:
        return False

    def names(self) -> list[str]:
        return []

    def matches(self) -> list[Self]:
        return []

    def open(self) -> File:
        resource = HttpClient(self._url, self._options)
        return retried(self._text, lambda: self._opened(resource))

    def _opened(self, resource: HttpClient) -> File:
        name = self._text
        with resource.get(0, END_SIZE) as reply:
            identity = reply.tag and f"{name}:{resource.choices}:{reply.size}:{reply.tag}"
            # Some servers say so of every .gz file, and mean only what its name says.
            is_gzip = reply.is_gzip and CODEC_SUFFIXES.get(plain_suffix(name)) != "gzip"
            if is_gzip or not reply.is_partial or reply.size is None:
                return _WholeWebFile(name, resource, reply, is_gzip, identity)
            file = WebFile(name, resource, reply.size, reply.tag, identity)
            file._head = reply.read(min(END_SIZE, reply.size)) if reply.start == 0 else b""
            return file

    def create(self, *arguments: Any, **options: Any) -> NoReturn:
        raise ValueError(f"{self}: bale cannot write to a web server")

    write_bytes = move_to = remove = create

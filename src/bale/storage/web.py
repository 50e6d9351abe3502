"""Files on web servers, with or without support for ranges."""

import contextlib
import http.client
import os
import urllib.error
import urllib.request
import weakref
from collections.abc import Mapping
from typing import Any, NoReturn, Self

from bale.runtime.locks import cached_property
from bale.storage.file_objects import Pipe
from bale.storage.places import Place
from bale.storage.remote import HEAD_SIZE, CachedFile, RemoteFile, retried
from bale.storage.scratch import Scratch
from bale.storage.shard_names import names_whole_set
from bale.storage.source import Source, Stream

# Responses that wait for their file's first pass. Each holds a connection, so there are few.
_waiting: "weakref.WeakSet[_WebStream]" = weakref.WeakSet()


def _request(url: str, options: Mapping[str, Any], start: int = 0, end: int | None = None) -> Any:
    request = urllib.request.Request(url, headers={"Range": f"bytes={start}-{'' if end is None else end - 1}"})
    for name, value in options.get("headers", {}).items():
        request.add_unredirected_header(name, value)  # A redirect must not carry credentials to another host.
    try:
        return urllib.request.urlopen(request, timeout=options.get("timeout", 60))
    except urllib.error.HTTPError as error:
        if error.code == 416:  # The file is empty, or has shrunk.
            return error
        error.close()
        kind = {404: FileNotFoundError, 410: FileNotFoundError, 401: PermissionError, 403: PermissionError}.get(
            error.code, OSError
        )
        raise kind(f"{url.partition('?')[0]}: HTTP {error.code} {error.reason}") from None


def _version_of(response: Any) -> tuple[int | None, str | None]:
    headers = response.headers
    size = headers.get("Content-Range", "").rpartition("/")[2] or (
        "0" if response.status == 416 else headers.get("Content-Length", "")
    )
    return int(size) if size.isdecimal() else None, headers.get("ETag") or headers.get("Last-Modified")


class WebFile(RemoteFile):
    def __init__(self, url: str, options: Mapping[str, Any], size: int, tag: str | None, has_ranges: bool) -> None:
        self.name, self._url, self._options = url.partition("?")[0], url, options
        self._size, self._tag, self._has_ranges = size, tag, has_ranges
        self._spare: list[_WebStream] = []

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "_spare": []}

    def adopt(self, response: Any, is_kept: bool) -> None:
        """Take the head from the response that told the size. If it is kept, the first pass needs no request."""
        stream = _WebStream(self, 0, self._size)
        stream._response, stream._owner = response, os.getpid()
        self._head = stream.read(min(self._size, HEAD_SIZE))
        if is_kept:
            stream._file = weakref.proxy(self)
            self._spare.append(stream)
            _waiting.add(stream)

    def close(self) -> None:
        self._spare.clear()

    @property
    def size(self) -> int:
        return self._size

    @property
    def identity(self) -> str | None:
        return self._tag and f"{self.name}:{self._size}:{self._tag}"

    @cached_property
    def _download(self) -> Source:
        return CachedFile(self, Scratch())

    def _fetch(self, start: int, end: int) -> bytes:
        if start and not self._has_ranges:
            return self._download.read(start, end).tobytes()
        return _WebStream(self, start, end).read(end - start)

    def stream(self, offset: int = 0) -> Stream:
        if offset >= len(self._head):
            return _WebStream(self, offset, self._size)
        try:
            stream = self._spare.pop()
            _waiting.discard(stream)
            stream._file = self
        except IndexError:
            stream = _WebStream(self, len(self._head), self._size)
        stream.unread = self._head[offset:]
        return stream


class _WebStream:
    """One response, and after a break another from where that one stopped."""

    def __init__(self, file: WebFile, offset: int, end: int) -> None:
        self._file, self._offset, self._end = file, offset, end
        self._response: Any = None
        self._owner = 0
        self.unread = b""

    def __del__(self) -> None:
        if self._response is not None:
            self._response.close()

    def read(self, size: int) -> bytes:
        data = bytearray(size)
        rest = memoryview(data)
        while rest:
            rest = rest[self.read_into(rest) :]
        return bytes(data)

    def read_into(self, buffer: memoryview) -> int:
        if count := min(len(self.unread), len(buffer)):
            buffer[:count], self.unread = self.unread[:count], self.unread[count:]
            return count
        return (
            retried(self._file.name, lambda: self._read(buffer[: self._end - self._offset]))
            if self._offset < self._end
            else 0
        )

    def _read(self, buffer: memoryview) -> int:
        response, self._response = self._response, None
        with contextlib.ExitStack() as unless_kept:
            if response is None or self._owner != os.getpid():
                response = unless_kept.enter_context(
                    _request(self._file._url, self._file._options, self._offset, self._end)
                )
                self._owner = os.getpid()
                if _version_of(response) != (self._file._size, self._file._tag):
                    raise self._file._changed()
                unwanted = 0 if response.status == 206 else self._offset
                while unwanted and (skipped := len(response.read(min(unwanted, 1 << 20)))):
                    unwanted -= skipped
            else:
                unless_kept.enter_context(response)
            count: int = response.readinto(buffer)
            if count == 0:
                raise http.client.IncompleteRead(b"")
            unless_kept.pop_all()
        self._response = response
        self._offset += count
        return count


class WebPlace(Place):
    """A URL that can only be read. A web server lists no directories."""

    is_remote = True

    def __init__(self, url: str, options: Mapping[str, Any]) -> None:
        super().__init__(url)
        self._options = options

    def _like(self, text: str) -> Self:
        return type(self)(text, self._options)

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

    def source(self) -> Source:
        name, is_kept = self._text.partition("?")[0], not _waiting
        response = retried(name, lambda: _request(self._text, self._options, 0, None if is_kept else HEAD_SIZE))
        size, tag = _version_of(response)
        if size is None:
            response.close()
            return Pipe(_request(self._text, self._options), name, owns_file=True)
        file = WebFile(self._text, self._options, size, tag, response.status == 206)
        file.adopt(response, is_kept)
        return file

    def create(self, *arguments: Any, **options: Any) -> NoReturn:
        raise ValueError(f"{self}: bale cannot write to a web server")

    write_bytes = move_to = remove = create

"""Paths and files on web servers, with or without support for range requests."""

import gzip
import io
import os
import re
import zlib
from collections.abc import Generator, Mapping
from functools import partial
from typing import Any, NoReturn, Self
from urllib.parse import quote, unquote

from bale import _core
from bale.errors import CorruptError
from bale.io.download_only import DownloadOnlyFile
from bale.io.file import File
from bale.io.http import HttpClient, Response
from bale.io.paths import Path
from bale.io.remote import END_SIZE, RemoteFile, changed_error
from bale.io.retry import Backoff, call_with_retries
from bale.io.shard_names import CODEC_SUFFIXES, is_set_name, plain_suffix

# Small enough that a chunk is still in the CPU's cache when it is copied to its destination.
_CHUNK_SIZE = 256 << 10


def read_range(
    name: str, client: HttpClient, size: int, version: str | None, start: int, end: int
) -> Generator[bytes, None, None]:
    """Make one attempt at a range of a file. Without a `version`, only a change of the file's size is noticed."""
    with client.get(start, end) as response:
        if response.file_size not in (None, size) or version not in (None, response.version):
            raise changed_error(name)
        if response.start > start:
            raise OSError(f"the server sent the bytes from {response.start} on, and not from {start}")
        # The body may start earlier than asked. A proxy that has no copy yet sends the whole file.
        offset = response.start
        while offset < end and (chunk := response.read(min(end - offset, _CHUNK_SIZE))):
            yield chunk[max(0, start - offset) :]
            offset += len(chunk)


class _ResumingBody(io.RawIOBase):
    """The body of a plain GET. After a broken connection or a fork, it asks again and skips what it has delivered."""

    def __init__(self, name: str, client: HttpClient, size: int | None, version: str | None) -> None:
        self._name, self._client, self._size, self._version = name, client, size, version
        self._response: Response | None = None
        self._owner_pid = self._offset = self._crc = 0

    def close(self) -> None:
        if self._response:
            self._response.close()
        self._response = None

    def _connect(self) -> Response:
        """Return a response that is at the current offset. The skipped bytes must equal those delivered before."""
        if self._response and self._owner_pid == os.getpid():
            return self._response
        self.close()
        response = self._response = self._client.get()
        self._owner_pid = os.getpid()
        if (response.file_size, response.version) != (self._size, self._version):
            raise changed_error(self._name)
        skipped = crc = 0
        while skipped < self._offset and (chunk := response.read(min(self._offset - skipped, _CHUNK_SIZE))):
            skipped, crc = skipped + len(chunk), _core.crc32c(chunk, crc)
        if (skipped, crc) != (self._offset, self._crc):
            raise changed_error(self._name)
        return response

    def readinto(self, buffer: Any) -> int:
        backoff = Backoff(self._name)
        while True:
            try:
                chunk = self._connect().read_available(min(len(buffer), _CHUNK_SIZE))
                break
            except Exception as error:
                self.close()
                backoff.wait_after(error)
        buffer[: len(chunk)] = chunk
        self._offset, self._crc = self._offset + len(chunk), _core.crc32c(chunk, self._crc)
        return len(chunk)


class _DownloadStream:
    """A whole file from its start, with any gzip Content-Encoding removed."""

    def __init__(self, name: str, client: HttpClient, size: int | None, version: str | None, is_gzip: bool) -> None:
        body = _ResumingBody(name, client, size, version)
        self._name, self._body = name, gzip.GzipFile(fileobj=body) if is_gzip else body

    def read_into(self, buffer: memoryview) -> int:
        try:
            return self._body.readinto(buffer)
        except (gzip.BadGzipFile, EOFError, zlib.error) as error:
            raise CorruptError(f"the server's gzip encoding is damaged: {error}", path=self._name) from None


def _open_file(name: str, client: HttpClient) -> File:
    """Request a file's first bytes, which also tells its size, its version and whether the server supports ranges."""
    with client.get(0, END_SIZE) as response:
        size, version = response.file_size, response.version
        identity = version and f"{name}:{client.options_digest}:{size}:{version}"
        # Some servers declare a gzip encoding for every .gz file, and mean only what its name already says.
        is_gzip = response.is_gzip and CODEC_SUFFIXES.get(plain_suffix(name)) != "gzip"
        if response.is_partial and size is not None and not is_gzip:
            head = response.read(min(END_SIZE, size)) if response.start == 0 else b""
            return RemoteFile(name, size, identity, partial(read_range, name, client, size, version), head)
        head = b"" if is_gzip or response.is_partial else response.read(END_SIZE)
        fetch = partial(_DownloadStream, name, client, size, version, is_gzip)
        return DownloadOnlyFile(name, identity, fetch, can_stream=True, size=None if is_gzip else size, head=head)


class WebPath(Path):
    """A read-only URL. `str` leaves out its login and its query, but paths derived from it inherit both."""

    is_remote = True

    def __init__(self, url: str, options: Mapping[str, Any]) -> None:
        match = re.fullmatch(r"(\w+://)([^/?#]*@)?([^?#]*)(\?[^#]*)?(?:#.*)?", url, re.DOTALL)
        assert match
        scheme, self._login, path, self._query = match.groups("")
        super().__init__(scheme + path)
        self._url, self._options = url, options

    @property
    def unescaped_text(self) -> str:
        return unquote(str(self), errors="surrogateescape")

    def __truediv__(self, name: str) -> Self:
        # A name from a manifest or an index is a literal file name, so characters such as % and ? must be escaped.
        return super().__truediv__(quote(name, safe="/!$&'()*+,;=:@", errors="surrogateescape"))

    def _with_text(self, text: str) -> Self:
        scheme, _, path = text.partition("://")
        return type(self)(f"{scheme}://{self._login}{path}{self._query}", self._options)

    @property
    def canonical(self) -> str:
        return self._text

    def exists(self) -> bool:
        """Assume that any URL exists, unless it names a set of shards. `open` finds out without an extra request."""
        return not is_set_name(self.name)

    def is_directory(self) -> bool:
        return False

    def names(self) -> list[str]:
        return []

    def matches(self) -> list[Self]:
        return []

    def open(self) -> File:
        client = HttpClient(self._url, self._options)
        file = call_with_retries(self._text, lambda: _open_file(self._text, client))
        file.remote_path = self
        return file

    def create(self, *arguments: Any, **options: Any) -> NoReturn:
        raise ValueError(f"{self}: bale cannot write to a web server")

    write_bytes = move_to = remove = create

"""S3, Google Cloud Storage and other fsspec file systems."""

import contextlib
import os
from collections.abc import Iterator, Mapping
from typing import Any, Self

from bale.aliases import Buffer
from bale.runtime.executor import ordered_map
from bale.runtime.extras import require
from bale.storage.places import Place
from bale.storage.remote import HEAD_SIZE, RemoteFile, retried
from bale.storage.sinks import Sink
from bale.storage.source import Source, Stream
from bale.storage.window import PieceStream

_EXTRAS = {"s3": ("s3fs", "s3"), "gs": ("gcsfs", "gcs"), "gcs": ("gcsfs", "gcs")}
_CHUNK_SIZE = 8 << 20
_CHUNKS_AT_ONCE = 4


class _Store:
    """A file system that is made anew after `fork` and after pickling."""

    def __init__(self, protocol: str, options: Mapping[str, Any]) -> None:
        self.protocol, self._options = protocol, options
        self._made: tuple[int, Any] = (0, None)

    def __reduce__(self) -> tuple[Any, ...]:
        return _Store, (self.protocol, self._options)

    @property
    def files(self) -> Any:
        if self._made[0] != os.getpid():
            import fsspec

            if self.protocol in _EXTRAS:
                require(*_EXTRAS[self.protocol], f"{self.protocol}://")
            self._made = os.getpid(), fsspec.filesystem(self.protocol, **{"use_listings_cache": False, **self._options})
        return self._made[1]


def _version_of(facts: dict[str, Any]) -> str:
    return repr([facts.get(key) for key in ("size", "ETag", "etag", "generation", "mtime", "created")])


class _Object(RemoteFile):
    def __init__(self, url: str, store: _Store) -> None:
        self.name, self._store = url, store
        facts = self._facts()
        self._size, self._version = int(facts["size"]), _version_of(facts)

    def _facts(self) -> dict[str, Any]:
        return retried(self.name, lambda: self._store.files.info(self.name))  # type: ignore[no-any-return]

    @property
    def size(self) -> int:
        return self._size

    @property
    def identity(self) -> str:
        return f"{self.name}:{self._version}"

    def _fetch(self, start: int, end: int) -> bytes:
        try:
            return retried(self.name, lambda: self._store.files.cat_file(self.name, start=start, end=end))  # type: ignore[no-any-return]
        except OSError:
            self._confirm()
            raise

    def _confirm(self) -> None:
        if _version_of(self._facts()) != self._version:
            raise self._changed()

    def _chunk(self, bounds: tuple[int, int]) -> bytes:
        data = self._fetch(*bounds)
        self._confirm()
        if len(data) != bounds[1] - bounds[0]:
            raise self._changed()
        return data

    def _chunks(self, offset: int) -> Iterator[bytes]:
        # Whoever wants only a header should not set off a download.
        first = min(offset + HEAD_SIZE, self._size)
        if offset < first:
            yield self._head if offset == 0 else self._chunk((offset, first))
        bounds = [(start, min(start + _CHUNK_SIZE, self._size)) for start in range(first, self._size, _CHUNK_SIZE)]
        yield from ordered_map(self._chunk, bounds, _CHUNKS_AT_ONCE)

    def stream(self, offset: int = 0) -> Stream:
        return PieceStream(self._chunks(offset))


class _Upload(Sink):
    """Left to itself, fsspec would commit an upload when its file is collected after an exception."""

    def __init__(self, files: Any, url: str) -> None:
        super().__init__()
        self._file = files.open(url, "wb", autocommit=False, block_size=16 << 20)

    def _put(self, data: Buffer) -> None:
        self._file.write(data if isinstance(data, bytes) else bytes(data))

    def _sync(self) -> None:
        pass

    def close(self) -> None:
        self._drain()
        self._file.close()
        self._file.commit()

    def abandon(self) -> None:
        if not self.is_inherited:
            with contextlib.suppress(Exception):
                self._file.discard()
        with contextlib.suppress(AttributeError):
            self._file.closed = True


class ObjectPlace(Place):
    is_remote = True

    def __init__(self, url: str, store: _Store | Mapping[str, Any]) -> None:
        super().__init__(url)
        self._store = store if isinstance(store, _Store) else _Store(url.partition("://")[0], store)

    def _like(self, text: str) -> Self:
        return type(self)(text, self._store)

    def _ask(self, method: str, *arguments: Any, **options: Any) -> Any:
        return retried(self._text, lambda: getattr(self._store.files, method)(self._text, *arguments, **options))

    @property
    def canonical(self) -> str:
        return self._text

    def exists(self) -> bool:
        return bool(self._ask("exists"))

    def is_directory(self) -> bool:
        return bool(self._ask("isdir"))

    def names(self) -> list[str]:
        own = self._store.files._strip_protocol(self._text).strip("/")
        try:
            return [
                path.rstrip("/").rpartition("/")[2] for path in self._ask("ls", detail=False) if path.strip("/") != own
            ]
        except FileNotFoundError:
            return []

    def matches(self) -> list[Self]:
        return [self._like(f"{self._store.protocol}://{path.lstrip('/')}") for path in self._ask("glob")]

    def source(self) -> Source:
        return _Object(self._text, self._store)

    def create(self) -> Sink:
        return _Upload(self._store.files, self._text)

    def write_bytes(self, data: bytes) -> None:
        self._ask("pipe_file", data)

    def move_to(self, target: Self) -> None:
        size = self._ask("size")
        self._ask("cp_file", target._text)
        if target._ask("size") != size:
            raise OSError(f"{target}: the store did not copy all of {self} to it")
        self.remove()

    def remove(self) -> None:
        with contextlib.suppress(FileNotFoundError):
            self._ask("rm_file")

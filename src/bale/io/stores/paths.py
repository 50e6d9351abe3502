"""The `Path` of a file or folder in an fsspec file system."""

import contextlib
import errno
import re
from collections.abc import Mapping
from typing import Any, Self

from bale.io.file import File
from bale.io.paths import Path
from bale.io.sinks import Sink
from bale.io.stores.file_system import FileSystem
from bale.io.stores.services import HUB_REPOSITORY, file_system_for
from bale.io.urls import redact


class StorePath(Path):
    """A path in a store.

    For a chained URL such as `zip://a.bale::b.zip`, `str` gives the first link that has a path (`zip://a.bale`), and
    `chain` is what follows it (`::b.zip`).
    """

    is_remote = True

    def __init__(self, text: str, store: FileSystem, chain: str) -> None:
        scheme, _, path = text.partition("://")
        self._text, self._store, self._chain = f"{scheme}://{path.rstrip('/')}", store, chain

    @classmethod
    def from_url(cls, url: str, options: Mapping[str, Any], stores: dict[str, FileSystem] | None) -> Self:
        """Parse a URL. Readers pass `stores`, so that paths in one bucket or repository share a `FileSystem`."""
        match = re.fullmatch(r"((?:\w+::)*)([^:]+://(?:\[[^]]*\])?.*?)(::.*)?", url, re.DOTALL)
        assert match
        before, link, after = match.groups("")
        root = HUB_REPOSITORY.match(link) or re.match(r"[^:]+://[^/]*", link)
        assert root
        key = before + root[0] + after
        store = (stores or {}).get(key) or file_system_for(url, options, is_for_reading=stores is not None)
        if stores is not None:
            stores[key] = store
        return cls(redact(link), store, redact(after))

    def _with_text(self, text: str) -> Self:
        return type(self)(text, self._store, self._chain)

    @property
    def parent(self) -> Self:
        scheme, _, path = self._text.partition("://")
        return self._with_text(f"{scheme}://{path.rpartition('/')[0]}")

    @property
    def canonical(self) -> str:
        return self._text + self._chain

    def exists(self) -> bool:
        return self._store.stat(self._text) is not None

    def is_directory(self) -> bool:
        info = self._store.stat(self._text)
        return info is not None and info.is_directory

    def names(self) -> list[str]:
        return self._store.list_names(self._text)

    def matches(self) -> list[Self]:
        return list(map(self._with_text, self._store.glob(self._text)))

    def open(self) -> File:
        info = self._store.stat(self._text)
        if not info:
            raise FileNotFoundError(errno.ENOENT, "No such file or directory", self._text)
        file = self._store.open(self._text, info)
        file.remote_path = self
        return file

    def create(self) -> Sink:
        return self._store.create(self._text)

    def write_bytes(self, data: bytes) -> None:
        self._store.write_bytes(self._text, data)

    @property
    def has_direct_uploads(self) -> bool:
        return self._store.has_direct_uploads

    def check_staged(self) -> None:
        self._store.check_staged(self._text)

    def local_staging_folder(self) -> str | None:
        return self._store.local_staging_folder(self._text)

    def commit_files(self, removals: list[Self], uploads: list[tuple[Path, Self]]) -> None:
        self._store.commit_files(list(map(str, removals)), {str(final): staged.canonical for staged, final in uploads})

    def move_to(self, target: Self) -> None:
        self._store.rename(self._text, target._text)

    def remove(self) -> None:
        self._store.remove(self._text)

    def remove_if_empty(self) -> None:
        if not self._store.is_concurrent:  # Object stores have no folders.
            with contextlib.suppress(OSError, NotImplementedError):
                self._store.call(self._text, lambda client, path: client.rmdir(path))

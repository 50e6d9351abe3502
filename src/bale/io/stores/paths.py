"""A name in a store."""

import contextlib
import errno
import re
from collections.abc import Mapping
from typing import Any, Self

from bale.io.file import File
from bale.io.paths import Path
from bale.io.sinks import Sink
from bale.io.stores.file_system import FileSystem
from bale.io.stores.services import HUB_REPOSITORY, store_at
from bale.io.urls import public


class StorePath(Path):
    """Of a chain such as `zip://a.bale::b.zip`, its text is the first link that has a path."""

    is_remote = True

    def __init__(self, text: str, store: FileSystem, chain: str) -> None:
        scheme, _, path = text.partition("://")
        self._text, self._store, self._chain = f"{scheme}://{path.rstrip('/')}", store, chain

    @classmethod
    def at(cls, url: str, options: Mapping[str, Any], stores: dict[str, FileSystem] | None) -> Self:
        """Those that are for reading share the `stores`."""
        found = re.fullmatch(r"((?:\w+::)*)([^:]+://(?:\[[^]]*\])?.*?)(::.*)?", url, re.DOTALL)
        assert found
        before, link, after = found.groups("")
        root = HUB_REPOSITORY.match(link) or re.match(r"[^:]+://[^/]*", link)
        assert root
        key = before + root[0] + after
        store = (stores or {}).get(key) or store_at(url, options, is_for_reading=stores is not None)
        if stores is not None:
            stores[key] = store
        return cls(public(link), store, public(after))

    def _like(self, text: str) -> Self:
        return type(self)(text, self._store, self._chain)

    @property
    def parent(self) -> Self:
        scheme, _, path = self._text.partition("://")
        return self._like(f"{scheme}://{path.rpartition('/')[0]}")

    @property
    def canonical(self) -> str:
        return self._text + self._chain

    def exists(self) -> bool:
        return self._store.facts(self._text) is not None

    def is_directory(self) -> bool:
        facts = self._store.facts(self._text)
        return facts is not None and facts.is_directory

    def names(self) -> list[str]:
        return self._store.names(self._text)

    def matches(self) -> list[Self]:
        return list(map(self._like, self._store.matches(self._text)))

    def open(self) -> File:
        if not (facts := self._store.facts(self._text)):
            raise FileNotFoundError(errno.ENOENT, "No such file or directory", self._text)
        return self._store.source(self._text, facts)

    def create(self) -> Sink:
        return self._store.upload(self._text)

    def write_bytes(self, data: bytes) -> None:
        self._store.make_folder_for(self._text)
        self._store.call(self._text, lambda files, path: files.pipe_file(path, data))

    def move_to(self, target: Self) -> None:
        self._store.move(self._text, target._text)

    def remove(self) -> None:
        self._store.remove(self._text)

    def remove_if_empty(self) -> None:
        if not self._store.is_concurrent:
            with contextlib.suppress(OSError, NotImplementedError):
                self._store.call(self._text, lambda files, path: files.rmdir(path))

"""One fsspec file system. The subclasses know how a service does better than fsspec's common calls."""

import contextlib
import datetime
import os
import re
import shutil
import time
from collections.abc import Callable, Generator, Iterator, Mapping
from typing import Any, ClassVar, NamedTuple

from bale._core import Handle
from bale.io.file import File, Stream
from bale.io.remote import RemoteFile, changed_error
from bale.io.retry import retried
from bale.io.scratch import Copy
from bale.io.sinks import Sink
from bale.io.stores.uploads import Upload
from bale.io.urls import digest_of_choices, public
from bale.runtime.extras import require
from bale.runtime.locks import Lock

_EXTRAS = {"s3": ("s3fs", "s3"), "gs": ("gcsfs", "gcs"), "gcs": ("gcsfs", "gcs"), "hf": ("huggingface_hub", "hf")}
# The first that a file has tells its version. Times come last, since a listing may round them differently.
_VERSIONS = ("generation", "ETag", "etag", "blob_id", "sha", "CRC", "mtime", "last_modified", "modify", "created")
# A copy that shows no sign of life gets these seconds, and one more for each of so many bytes.
_COPY_PATIENCE, _SLOWEST_COPY = 10, 5e6
# Enough of a file's start to identify its format.
_HEAD_SIZE = 64 << 10


class FileInfo(NamedTuple):
    is_directory: bool
    size: int
    version: str | None
    # Set for an object that GCS stores with a Content-Encoding. Its client decodes it, so `size` is not what arrives.
    is_encoded: bool = False

    @classmethod
    def of(cls, info: Mapping[str, Any]) -> "FileInfo":
        version = next((info[key] for key in _VERSIONS if info.get(key) not in (None, "")), None)
        version = version.timestamp() if isinstance(version, datetime.datetime) else version
        is_encoded = (info.get("contentEncoding") or "identity").lower() != "identity"
        size = int(info.get("size") or 0)
        return cls(info["type"] == "directory", size, None if version is None else str(version), is_encoded)


def check_range(data: bytes, start: int, end: int) -> None:
    """Raise unless `data` can be the bytes from `start` to `end`. A store that decodes an object ignores ranges."""
    if len(data) != end - start:
        raise OSError(
            f"the store sent {len(data)} bytes for a range of {end - start}. "
            "If the object has a Content-Encoding, store it without one"
        )


class FileSystem:
    """It connects when it is first used, and anew after `fork` and after pickling.

    One that `is_for_reading` remembers what it has learnt of files. A writer must always look again.
    """

    copies_at_once: ClassVar[bool] = False

    def __init__(self, url: str, options: Mapping[str, Any], is_for_reading: bool) -> None:
        self._url, self._options, self._is_for_reading = url, options, is_for_reading
        self._made: tuple[int, Any] = (0, None)
        self._facts: dict[str, FileInfo | None] = {}
        self._listings: dict[str, list[str]] = {}
        self._open_file: tuple[object, Any] = (None, None)
        self._lock = Lock()

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "_made": (0, None), "_facts": {}, "_listings": {}, "_open_file": (None, None)}

    @property
    def files(self) -> Any:
        with self._lock:
            if self._made[0] != os.getpid():
                for protocol in _EXTRAS.keys() & re.findall(r"(?:^|::)(\w+)://", self._url):
                    require(*_EXTRAS[protocol], f"{protocol}://")
                self._made, self._open_file = (os.getpid(), retried(public(self._url), self._connect)), (None, None)
            return self._made[1]

    def _connect(self, **defaults: Any) -> Any:
        import fsspec

        # The others need their cache of listings, or refuse the option. `call` empties theirs.
        if fsspec.get_filesystem_class(self._url.partition(":")[0]).async_impl:
            defaults["use_listings_cache"] = False
        return fsspec.core.url_to_fs(self._url, **(defaults | dict(self._options)))[0]

    @property
    def is_concurrent(self) -> bool:
        """FTP, SFTP and archives have one connection or one position, which threads cannot share."""
        return bool(self.files.async_impl)

    def connection_lock(self) -> contextlib.AbstractContextManager[None]:
        # Stores may share a file system, so it keeps the lock. It cannot be a key: it equals any with its options.
        return contextlib.nullcontext() if self.is_concurrent else vars(self.files).setdefault("_bale_lock", Lock())

    def path_of(self, text: str) -> str:
        return self.files._strip_protocol(text)  # type: ignore[no-any-return]

    def call(self, text: str, action: Callable[[Any, str], Any]) -> Any:
        """`action` gets the file system, and the path that `text` means there."""
        files, path = self.files, self.path_of(text)

        def attempt() -> Any:
            with self.connection_lock():
                if not self.is_concurrent:
                    files.invalidate_cache()
                return action(files, path)

        return retried(text, attempt)

    def look_up(self, text: str) -> FileInfo | None:
        """None only if the store says that there is no such file. fsspec's `exists` says so after any error."""
        try:
            return FileInfo.of(self.call(text, lambda files, path: files.info(path)))
        except FileNotFoundError:
            return None

    def facts(self, text: str) -> FileInfo | None:
        if not self._is_for_reading:
            return self.look_up(text)
        if (path := self.path_of(text).strip("/")) not in self._facts:
            self._facts[path] = self.look_up(text)
        return self._facts[path]

    def _noted(self, infos: list[dict[str, Any]]) -> list[str]:
        # Hadoop marks a folder with an empty file of such a name.
        infos = [info for info in infos if not info["name"].endswith("_$folder$")]
        for info in infos if self._is_for_reading else ():
            path = info["name"].strip("/")
            if info["type"] == "directory" or info["name"].endswith("/"):
                self._facts.setdefault(path, FileInfo(True, 0, None))
            elif info["type"] == "file":
                self._facts[path] = FileInfo.of(info)
        return list(dict.fromkeys(info["name"].strip("/") for info in infos))

    def names(self, text: str) -> list[str]:
        own = self.path_of(text).strip("/")
        if not self._is_for_reading or own not in self._listings:
            try:
                paths = self._noted(self.call(text, lambda files, path: files.ls(path, detail=True)))
            except FileNotFoundError:
                paths = []
            self._listings[own] = [path.rpartition("/")[2] for path in paths if path != own]
        return self._listings[own].copy()

    def matches(self, text: str) -> list[str]:
        """Spelt like `text`, which may hold more than the path."""
        found = self.call(text, lambda files, path: files.glob(path, detail=True))
        scheme, _, pattern = text.partition("://")
        folder, slash, _ = re.split(r"[*?\[]", pattern)[0].rpartition("/")
        base = f"{scheme}://{folder}{slash}"
        skipped = len(self.path_of(base).strip("/"))
        paths = self._noted([info | {"name": path} for path, info in found.items()])
        return [base + path[skipped:].lstrip("/") for path in paths]

    def identity(self, text: str, facts: FileInfo) -> str | None:
        chain = public(self._url.partition("::")[2])
        return facts.version and f"{text}:{chain}:{digest_of_choices(self._url, self._options)}:{facts}"

    def source(self, text: str, facts: FileInfo) -> File:
        return _EncodedFile(text, self, facts) if facts.is_encoded else StoredFile(text, self, facts)

    def confirm(self, text: str, facts: FileInfo) -> None:
        if self.look_up(text) != facts:
            raise changed_error(text)

    def read(self, text: str, facts: FileInfo, start: int, end: int) -> Iterator[bytes]:
        """One attempt at some bytes of the version in `facts`."""
        data = self._read_latest(text, facts, start, end)
        self.confirm(text, facts)
        yield data

    def _read_latest(self, text: str, facts: FileInfo, start: int, end: int) -> Any:
        files, path = self.files, self.path_of(text)
        if self.is_concurrent:
            data = files.cat_file(path, start=start, end=end)
            check_range(data, start, end)
            return data
        with self.connection_lock():
            # Opening an archive's member anew would mean reading it from its start.
            (key, file), self._open_file = self._open_file, (None, None)
            if key != (path, facts):
                file = files.open(path, "rb", cache_type="none")
            file.seek(start)
            data = file.read(end - start)
            self._open_file = (path, facts), file
        return data

    def make_folder_for(self, text: str) -> None:
        if not self.is_concurrent:  # An object store has no folders, and would make a bucket.
            self.call(text, lambda files, path: files.makedirs(files._parent(path), exist_ok=True))

    def upload(self, text: str) -> Sink:
        self.make_folder_for(text)
        return Upload(self.files, self.path_of(text), self.connection_lock)

    def move(self, source: str, target: str) -> None:
        """The source is let go only once the target has surely arrived."""
        if not (facts := self.look_up(source)):
            raise FileNotFoundError(f"{source} has vanished")
        before, new_path = None if self.copies_at_once else self.look_up(target), self.path_of(target)
        self.make_folder_for(target)
        try:
            self.call(source, lambda files, path: files.cp_file(path, new_path))
        except NotImplementedError:
            self.call(source, lambda files, path: _move_without_copy(files, path, new_path))
        began = time.monotonic()
        while not self._has_arrived(source, facts, target, before):
            waited = time.monotonic() - began
            if self.copies_at_once or waited > _COPY_PATIENCE + facts.size / _SLOWEST_COPY:
                raise OSError(f"{target}: the store did not copy all of {source} to it")
            time.sleep(min(0.02 + waited / 4, 2))
        self.remove(source)

    def _has_arrived(self, source: str, facts: FileInfo, target: str, before: FileInfo | None) -> bool:
        """Azure's copy returns before it is done."""
        after = self.look_up(target)
        if after is None or after.size != facts.size:
            return False
        if after != before or not self.look_up(source):
            return True
        old, new, step = self.source(target, after), self.source(source, facts), 8 << 20
        spans = ((start, min(start + step, facts.size)) for start in range(0, facts.size, step))
        return all(old.read(*span).data == new.read(*span).data for span in spans)

    def remove(self, text: str) -> None:
        with contextlib.suppress(FileNotFoundError):
            if self.is_concurrent or self.look_up(text):  # FTP has one error for what is missing and what is refused.
                self.call(text, lambda files, path: files.rm_file(path))


def _move_without_copy(files: Any, path: str, new_path: str) -> None:
    import fsspec

    if type(files).mv is not fsspec.AbstractFileSystem.mv:
        files.mv(path, new_path)
        return
    with files.open(path, "rb") as old, files.open(new_path, "wb") as new:
        shutil.copyfileobj(old, new, 8 << 20)


class StoredFile(RemoteFile):
    def __init__(self, text: str, store: FileSystem, facts: FileInfo) -> None:
        super().__init__(text, facts.size, store.identity(text, facts))
        self._store, self._facts = store, facts
        if not store.is_concurrent:
            self.requests_at_once = 1

    def _request(self, start: int, end: int) -> Generator[bytes, None, None]:
        try:
            yield from self._store.read(self.name, self._facts, start, end)
        except OSError:
            self._store.confirm(self.name, self._facts)
            raise


class _EncodedFile(File):
    """An object with a Content-Encoding. It can only be downloaded whole, so it is read from a temporary file.

    Random access keeps that file. A pass from the start lets go of it, so that many shards do not fill the disk.
    """

    is_remote = True

    def __init__(self, text: str, store: FileSystem, facts: FileInfo) -> None:
        self.name, self._store, self._facts, self._lock = text, store, facts, Lock()
        self._copy: File | None = None
        self._size: int | None = None
        self._head = b""
        self._keeps_copy = False

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "_copy": None}

    def _download(self) -> File:
        import tempfile  # Slow to import.

        with tempfile.TemporaryDirectory() as folder:
            local = os.path.join(folder, "object")
            # With more connections, gcsfs would ask for ranges.
            self._store.call(self.name, lambda files, path: files.get_file(path, local, concurrency=1))
            self._store.confirm(self.name, self._facts)
            return Copy(self.name, Handle(os.open(local, os.O_RDONLY)), 0, os.path.getsize(local))

    def _downloaded(self) -> File:
        with self._lock:
            copy = self._copy
            if copy is None:
                copy = self._copy = self._download()
                self._head, self._size = copy.peek(_HEAD_SIZE), copy.size
            return copy

    @property
    def size(self) -> int:
        return self._downloaded().size if self._size is None else self._size

    @property
    def known_size(self) -> int | None:
        return self._size

    @property
    def identity(self) -> str | None:
        return self._store.identity(self.name, self._facts)

    def close(self) -> None:
        self._copy = None

    def peek(self, size: int) -> bytes:
        return self._head[:size] if min(size, self.size) <= _HEAD_SIZE else self._downloaded().peek(size)

    def read_into(self, buffer: memoryview, offset: int) -> int:
        self._keeps_copy = True
        return self._downloaded().read_into(buffer[: max(0, self.size - offset)], offset)

    def stream(self, offset: int = 0) -> Stream:
        copy = self._downloaded()
        if not offset and not self._keeps_copy:
            self._copy = None
        return copy.stream(offset)

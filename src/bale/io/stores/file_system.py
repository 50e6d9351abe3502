"""A wrapper for one fsspec file system, using only calls that all of them have. Subclasses use a service's own."""

import contextlib
import datetime
import os
import re
import shutil
import time
from collections.abc import Callable, Generator, Iterator, Mapping
from functools import partial
from typing import Any, ClassVar, NamedTuple

from bale._core import Handle
from bale.io.download_only import DownloadOnlyFile
from bale.io.file import File
from bale.io.remote import RemoteFile, changed_error
from bale.io.retry import call_with_retries
from bale.io.scratch import Copy
from bale.io.sinks import Sink
from bale.io.stores.uploads import Upload
from bale.io.urls import normalize_etag, options_digest, redact
from bale.runtime.extras import require
from bale.runtime.locks import Lock

# The library that each protocol needs, and the extra that installs it.
_EXTRAS = {"s3": ("s3fs", "s3"), "gs": ("gcsfs", "gcs"), "gcs": ("gcsfs", "gcs"), "hf": ("huggingface_hub", "hf")}
# A file's version is the first of these that fsspec reports. Times come last, as a listing may round them differently.
_VERSION_KEYS = ("generation", "ETag", "etag", "blob_id", "sha", "CRC", "mtime", "last_modified", "modify", "created")
# A copy inside a store may take this many seconds, plus the time that its bytes need at this rate per second.
_COPY_TIMEOUT, _MIN_COPY_RATE = 10, 5e6


class FileInfo(NamedTuple):
    """What a store reports about a file. Its `repr` is part of cache keys."""

    is_directory: bool
    size: int
    version: str | None
    # Set for an object that GCS stores with a Content-Encoding. Its client decodes it, so `size` is not what arrives.
    is_encoded: bool = False

    @classmethod
    def from_fsspec(cls, details: Mapping[str, Any]) -> "FileInfo":
        key = next((key for key in _VERSION_KEYS if details.get(key) not in (None, "")), "")
        version = details.get(key)
        if key.lower() == "etag":
            version = normalize_etag(str(version))
        elif isinstance(version, datetime.datetime):
            version = version.timestamp()
        is_encoded = (details.get("contentEncoding") or "identity").lower() != "identity"
        size = int(details.get("size") or 0)
        return cls(details["type"] == "directory", size, None if version is None else str(version), is_encoded)


_FOLDER = FileInfo(True, 0, None)


def check_range(data: bytes, start: int, end: int) -> None:
    """Raise unless `data` can be the bytes from `start` to `end`. A store that decodes an object ignores ranges."""
    if len(data) != end - start:
        raise OSError(
            f"the store sent {len(data)} bytes for a range of {end - start}. "
            "If the object has a Content-Encoding, store it without one"
        )


class FileSystem:
    """Operations on the files of one store, which are named by URLs without secrets.

    It connects on first use, and again after a fork or unpickling. With `is_for_reading` it caches listings and file
    information. A writer must always see the current state.
    """

    # Whether a copy is complete when the store's call returns.
    has_synchronous_copy: ClassVar[bool] = False
    # See `Path.has_direct_uploads`.
    has_direct_uploads: ClassVar[bool] = False

    def __init__(self, url: str, options: Mapping[str, Any], is_for_reading: bool) -> None:
        self._url, self._options, self._is_for_reading = url, options, is_for_reading
        # Buckets of one name may be on different servers, which the options choose.
        self._server = "/".join(redact(url).split("/")[:3]) + options_digest("", options)
        self._client: Any = None
        self._client_pid = 0
        self._infos: dict[str, FileInfo | None] = {}
        self._listings: dict[str, list[str]] = {}
        # The (path, info) and the fsspec file of the latest read, for stores that are not concurrent.
        self._last_opened: tuple[object, Any] = (None, None)
        self._lock = Lock()

    def __getstate__(self) -> dict[str, Any]:
        unconnected = {"_client": None, "_client_pid": 0, "_last_opened": (None, None)}
        return {**self.__dict__, **unconnected, "_infos": {}, "_listings": {}}

    @property
    def client(self) -> Any:
        """This process's fsspec file system."""
        with self._lock:
            if self._client_pid != os.getpid():
                for protocol in _EXTRAS.keys() & re.findall(r"(?:^|::)(\w+)://", self._url):
                    require(*_EXTRAS[protocol], f"{protocol}://")
                self._client = call_with_retries(redact(self._url), self._connect, server=f"client {self._server}")
                self._last_opened, self._client_pid = (None, None), os.getpid()
            return self._client

    def _connect(self) -> Any:
        import fsspec

        # Synchronous clients need their cache of listings, or reject this option. `call` clears their cache instead.
        is_async = fsspec.get_filesystem_class(self._url.partition(":")[0]).async_impl
        defaults = {"use_listings_cache": False} if is_async else {}
        return fsspec.core.url_to_fs(self._url, **(defaults | dict(self._options)))[0]

    @property
    def is_concurrent(self) -> bool:
        """Whether threads can use the client at once. FTP, SFTP and archives have one connection or one position."""
        return bool(self.client.async_impl)

    def connection_lock(self) -> contextlib.AbstractContextManager[None]:
        # Several stores may share a client, so the lock is stored on the client. A table keyed by client would not
        # work, because fsspec considers all clients with the same options equal.
        return contextlib.nullcontext() if self.is_concurrent else vars(self.client).setdefault("_bale_lock", Lock())

    def path_of(self, url: str) -> str:
        """Return the client's name for `url`."""
        return self.client._strip_protocol(url)  # type: ignore[no-any-return]

    def call(self, url: str, action: Callable[[Any, str], Any]) -> Any:
        """Call `action(client, path)` with retries, where `path` is the client's name for `url`."""
        client, path = self.client, self.path_of(url)

        def attempt() -> Any:
            with self.connection_lock():
                if not self.is_concurrent:
                    client.invalidate_cache()
                return action(client, path)

        return call_with_retries(url, attempt, server=self._server)

    def _fresh_stat(self, url: str) -> FileInfo | None:
        # fsspec's `exists` would not do, since it returns False after any error.
        try:
            return FileInfo.from_fsspec(self.call(url, lambda client, path: client.info(path)))
        except FileNotFoundError:
            return None

    def stat(self, url: str) -> FileInfo | None:
        """Describe a file or folder. Return None only if the store says that it does not exist."""
        if not self._is_for_reading:
            info = self._fresh_stat(url)
        else:
            path = self.path_of(url).strip("/")
            if path not in self._infos:
                self._infos[path] = self._fresh_stat(url)
            info = self._infos[path]
        is_empty_file = info is not None and not info.is_directory and not info.size
        return _FOLDER if is_empty_file and self._marks_folder(url) else info

    def _marks_folder(self, url: str) -> bool:
        """Whether there are objects below the empty object at `url`. Some tools mark a folder in that way."""
        parent = self.path_of(url).strip("/").rpartition("/")[0]
        # A listing of the parent would have shown the folder.
        if not self.client.async_impl or (self._is_for_reading and parent in self._listings):
            return False
        try:
            return bool(self.list_names(url))
        except PermissionError:
            return False

    def _record_listing(self, entries: list[dict[str, Any]]) -> list[str]:
        """Cache what a listing says about each entry, and return their distinct paths."""
        # Hadoop marks a folder with an empty file of such a name.
        entries = [entry for entry in entries if not entry["name"].endswith("_$folder$")]
        if self._is_for_reading:
            for entry in entries:
                path = entry["name"].strip("/")
                known = self._infos.get(path)
                # If a file and a folder have the same name, the file counts only if it is not empty.
                if entry["type"] == "directory" or entry["name"].endswith("/"):
                    if known is None or not known.size:
                        self._infos[path] = _FOLDER
                elif entry["type"] == "file" and (entry.get("size") or known != _FOLDER):
                    self._infos[path] = FileInfo.from_fsspec(entry)
        return list(dict.fromkeys(entry["name"].strip("/") for entry in entries))

    def list_names(self, url: str) -> list[str]:
        """Return the names in a folder, or none if it does not exist."""
        folder = self.path_of(url).strip("/")
        if not self._is_for_reading or folder not in self._listings:
            try:
                paths = self._record_listing(self.call(url, lambda client, path: client.ls(path, detail=True)))
            except FileNotFoundError:
                paths = []
            self._listings[folder] = [path.rpartition("/")[2] for path in paths if path != folder]
        return self._listings[folder].copy()

    def glob(self, url: str) -> list[str]:
        """Return the URLs that match a pattern. They keep its prefix, such as a host, which fsspec's paths may lack."""
        matches = self.call(url, lambda client, path: client.glob(path, detail=True))
        scheme, _, pattern = url.partition("://")
        folder, slash, _ = re.split(r"[*?\[]", pattern)[0].rpartition("/")
        prefix = f"{scheme}://{folder}{slash}"
        prefix_length = len(self.path_of(prefix).strip("/"))
        paths = self._record_listing([details | {"name": path} for path, details in matches.items()])
        return [prefix + path[prefix_length:].lstrip("/") for path in paths]

    def _identity(self, url: str, info: FileInfo) -> str | None:
        chain = redact(self._url.partition("::")[2])
        return info.version and f"{url}:{chain}:{options_digest(self._url, self._options)}:{info}"

    def open(self, url: str, info: FileInfo) -> File:
        """Open the version of a file that `info` describes."""
        identity = self._identity(url, info)
        if info.is_encoded:
            return DownloadOnlyFile(url, identity, partial(self._download, url, info), can_stream=False)
        file = RemoteFile(url, info.size, identity, partial(self.read_range, url, info))
        if not self.is_concurrent:
            file.requests_at_once = 1
        return file

    def _check_unchanged(self, url: str, info: FileInfo) -> None:
        if self._fresh_stat(url) != info:
            raise changed_error(url)

    def read_range(self, url: str, info: FileInfo, start: int, end: int) -> Generator[bytes, None, None]:
        """Make one attempt at a range of the version that `info` describes."""
        try:
            yield from self._request_range(url, info, start, end)
        except OSError:
            self._check_unchanged(url, info)  # A change would explain the error better.
            raise

    def _request_range(self, url: str, info: FileInfo, start: int, end: int) -> Iterator[bytes]:
        client, path = self.client, self.path_of(url)
        if self.is_concurrent:
            data = client.cat_file(path, start=start, end=end)
            check_range(data, start, end)
        else:
            with self.connection_lock():
                # The file stays open, because reopening a member of an archive would mean reading it from its start.
                key, file = self._last_opened
                self._last_opened = None, None  # After an error, the file must not be used again.
                if key != (path, info):
                    file = client.open(path, "rb", cache_type="none")
                file.seek(start)
                data = file.read(end - start)
                self._last_opened = (path, info), file
        # fsspec cannot ask for a particular version, so this takes a second request.
        self._check_unchanged(url, info)
        yield data

    def _download(self, url: str, info: FileInfo) -> File:
        """Download a whole object to an unnamed temporary file."""
        import tempfile  # Slow to import.

        with tempfile.TemporaryDirectory() as folder:
            local = os.path.join(folder, "object")
            # With more than one connection, gcsfs would ask for ranges.
            self.call(url, lambda client, path: client.get_file(path, local, concurrency=1))
            self._check_unchanged(url, info)
            return Copy(url, Handle(os.open(local, os.O_RDONLY)), 0, os.path.getsize(local))

    def make_parent(self, url: str) -> None:
        if not self.is_concurrent:  # An object store has no folders, and `makedirs` would create a bucket.
            self.call(url, lambda client, path: client.makedirs(client._parent(path), exist_ok=True))

    def create(self, url: str) -> Sink:
        self.make_parent(url)
        return Upload(self.client, self.path_of(url), self.connection_lock)

    def write_bytes(self, url: str, data: bytes) -> None:
        self.make_parent(url)
        self.call(url, lambda client, path: client.pipe_file(path, data))

    def check_staged(self, url: str) -> None:
        """See `Path.check_staged`."""

    def local_staging_folder(self, url: str) -> str | None:
        """See `Path.local_staging_folder`."""
        return None

    def commit_files(self, removals: list[str], uploads: dict[str, str]) -> None:
        """See `Path.commit_files`. `uploads` maps each URL to a local path."""
        raise NotImplementedError

    def rename(self, source: str, target: str) -> None:
        """Copy `source` to `target`, and remove the source once the copy is known to be complete."""
        info = self._fresh_stat(source)
        if not info:
            raise FileNotFoundError(f"{source} has vanished")
        old_target = None if self.has_synchronous_copy else self._fresh_stat(target)
        self._copy(source, target, info.size)
        started = time.monotonic()
        while not self._is_copy_complete(source, info, target, old_target):
            waited = time.monotonic() - started
            if self.has_synchronous_copy or waited > _COPY_TIMEOUT + info.size / _MIN_COPY_RATE:
                raise OSError(f"{target}: the store did not copy all of {source} to it")
            time.sleep(min(0.02 + waited / 4, 2))
        self.remove(source)

    def _copy(self, source: str, target: str, size: int) -> None:
        target_path = self.path_of(target)
        self.make_parent(target)
        try:
            self.call(source, lambda client, path: client.cp_file(path, target_path))
        except NotImplementedError:
            self.call(source, lambda client, path: _move_without_copy(client, path, target_path))

    def _is_copy_complete(self, source: str, info: FileInfo, target: str, old_target: FileInfo | None) -> bool:
        """Check on a copy, since some stores, such as Azure's, return from the call before it is done."""
        new_target = self._fresh_stat(target)
        if new_target is None or new_target.size != info.size:
            return False
        if new_target != old_target or not self._fresh_stat(source):
            return True
        # The target looks as it did before the copy, so only its content can tell.
        copy, original, step = self.open(target, new_target), self.open(source, info), 8 << 20
        ranges = ((start, min(start + step, info.size)) for start in range(0, info.size, step))
        return all(copy.read(start, end).data == original.read(start, end).data for start, end in ranges)

    def remove(self, url: str) -> None:
        """Delete a file, if it exists."""
        with contextlib.suppress(FileNotFoundError):
            # FTP reports a missing file and a refusal with the same error, so look first.
            if self.is_concurrent or self._fresh_stat(url):
                self.call(url, lambda client, path: client.rm_file(path))


def _move_without_copy(client: Any, path: str, target_path: str) -> None:
    """Use the store's own rename if it has one, and otherwise pass the bytes through this process."""
    import fsspec

    if type(client).mv is not fsspec.AbstractFileSystem.mv:
        client.mv(path, target_path)
        return
    with client.open(path, "rb") as source, client.open(target_path, "wb") as target:
        shutil.copyfileobj(source, target, 8 << 20)

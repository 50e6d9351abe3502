"""Sinks that upload one object. In an object store, nothing appears under the name until the sink is closed."""

import contextlib
import threading
from collections import deque
from collections.abc import Callable
from functools import partial
from typing import Any, Protocol

from bale.aliases import Buffer
from bale.io.prefetch import DEFAULT_BUDGET
from bale.io.retry import cleaning_up
from bale.io.sinks import Sink
from bale.runtime.executor import in_background

_FIRST_PART_SIZE = 16 << 20
MAX_PARTS = 10_000


def part_size(number: int) -> int:
    """Return the size of a part, counting from 1.

    S3 allows 10,000 parts of up to 5 GiB. Doubling the size after every thousand lets them reach its limit of 5 TiB.
    """
    return min(_FIRST_PART_SIZE << (number - 1) // 1000, 5 << 30)


class Upload(Sink):
    """An upload through fsspec. It commits explicitly, as fsspec would also commit a failed upload on collecting it."""

    def __init__(self, client: Any, path: str, lock: Callable[[], contextlib.AbstractContextManager[None]]) -> None:
        super().__init__()
        # Other stores write in place. That is safe because the name is a staged one, which is removed after a failure.
        self._lock, self._defers_commit = lock, client.async_impl
        options = {"autocommit": False, "block_size": _FIRST_PART_SIZE} if self._defers_commit else {}
        with lock():
            self._file = client.open(path, "wb", **options)

    def _write_through(self, data: Buffer) -> None:
        with self._lock():
            self._file.write(data if isinstance(data, bytes) else bytes(data))

    def _sync(self) -> None:
        pass

    def close(self) -> None:
        self._flush_buffer()
        with self._lock(), self._file:
            pass  # Leaving the block closes the file.
        if self._defers_commit:
            self._file.commit()

    def abandon(self) -> None:
        if not self.is_inherited:
            with contextlib.suppress(Exception), self._lock():
                if self._defers_commit:
                    self._file.discard()
                else:
                    self._file.close()
        # Marking the file as closed keeps fsspec from flushing it when it is collected.
        with contextlib.suppress(AttributeError):
            self._file.closed = True


def part_entry(number: int, response: dict[str, Any]) -> dict[str, Any]:
    """Return what the request that completes an upload must say about one part."""
    return {"PartNumber": number} | {key: response[key] for key in ("ETag", "ChecksumSHA256") if key in response}


class _S3Store(Protocol):
    @property
    def client(self) -> Any: ...

    def request(self, url: str, method: str, **arguments: Any) -> Any: ...


class S3Upload(Sink):
    """A multipart upload, whose finished parts are sent in parallel while the next is being filled."""

    def __init__(self, store: _S3Store, url: str) -> None:
        super().__init__()
        self._store, self._url, self._client = store, url, store.client
        self._upload_id: str | None = None
        self._part = bytearray()
        self._sent: list[dict[str, Any]] = []
        self._in_flight: deque[Callable[[], dict[str, Any]]] = deque()
        self._abandoned = threading.Event()

    def _call(self, method: str, **arguments: Any) -> Any:
        if self._upload_id:
            arguments["UploadId"] = self._upload_id
        return self._store.request(self._url, method, **arguments)

    def _begin(self, **arguments: Any) -> None:
        self._upload_id = self._call("create_multipart_upload", **arguments)["UploadId"]

    @property
    def _part_number(self) -> int:
        return len(self._sent) + len(self._in_flight) + 1

    def _write_through(self, data: Buffer) -> None:
        rest = memoryview(data)  # type: ignore[arg-type]
        while rest:
            # Cloudflare's R2 requires all parts to have the same size.
            size = part_size(1 if self._client.fixed_upload_size else self._part_number)
            room = size - len(self._part)
            self._part += rest[:room]
            rest = rest[room:]
            if len(self._part) == size:
                self._send_part()

    def _send_part(self) -> None:
        if self._upload_id is None:
            self._begin()
        part, self._part = self._part, bytearray()
        size = len(part)
        self._in_flight.append(in_background(partial(self._upload_part, self._part_number, part)))
        while self._in_flight and (len(self._in_flight) + 1) * size > DEFAULT_BUDGET:
            self._sent.append(self._in_flight.popleft()())

    def _upload_part(self, number: int, part: bytearray) -> dict[str, Any]:
        body = bytes(part)  # The client streams only `bytes`, which a retry can also send again.
        part.clear()
        with cleaning_up(once=self._abandoned):
            return part_entry(number, self._call("upload_part", PartNumber=number, Body=body))

    def _sync(self) -> None:
        pass

    def _send_rest(self) -> None:
        """Send the last part, and wait for all of them. Even an empty upload needs one part."""
        if self._part or self._upload_id is None:
            self._send_part()
        while self._in_flight:
            self._sent.append(self._in_flight.popleft()())

    def close(self) -> None:
        self._flush_buffer()
        if self._upload_id is None:
            self._call("put_object", Body=bytes(self._part))
            return
        self._send_rest()
        self._call("complete_multipart_upload", MultipartUpload={"Parts": self._sent})

    def abandon(self) -> None:
        if self._upload_id and not self.is_inherited:
            self._abandoned.set()
            # Wait for the parts first. One that arrived after the abort would be stored, and billed.
            while self._in_flight:
                with contextlib.suppress(Exception):
                    self._in_flight.popleft()()
            with cleaning_up(), contextlib.suppress(Exception):
                self._call("abort_multipart_upload")

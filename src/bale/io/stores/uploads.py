"""Writing one object. Nothing appears under its name unless the sink is closed."""

import contextlib
from collections import deque
from collections.abc import Callable
from functools import partial
from typing import Any

from bale.aliases import Buffer
from bale.io.prefetch import DEFAULT_BUDGET
from bale.io.retry import retried
from bale.io.sinks import Sink
from bale.runtime.executor import in_background

_FIRST_PART_SIZE = 16 << 20


def part_size(number: int) -> int:
    """S3 takes 10,000 parts of up to 5 GiB. Doubling after each thousand lets them add up to its 5 TiB."""
    return min(_FIRST_PART_SIZE << (number - 1) // 1000, 5 << 30)


class Upload(Sink):
    """Left to itself, fsspec would commit an upload when its file is collected after an exception."""

    def __init__(self, files: Any, path: str, alone: Callable[[], contextlib.AbstractContextManager[None]]) -> None:
        super().__init__()
        # Where a file cannot be held back, the name is a staged one, which the writer removes after a failure.
        self._alone, self._is_held_back = alone, files.async_impl
        options = {"autocommit": False, "block_size": _FIRST_PART_SIZE} if self._is_held_back else {}
        with alone():
            self._file = files.open(path, "wb", **options)

    def _put(self, data: Buffer) -> None:
        with self._alone():
            self._file.write(data if isinstance(data, bytes) else bytes(data))

    def _sync(self) -> None:
        pass

    def close(self) -> None:
        self._drain()
        with self._alone(), self._file:
            pass
        if self._is_held_back:
            self._file.commit()

    def abandon(self) -> None:
        if not self.is_inherited:
            with contextlib.suppress(Exception), self._alone():
                self._file.discard() if self._is_held_back else self._file.close()
        with contextlib.suppress(AttributeError):
            self._file.closed = True


class S3Upload(Sink):
    """Its parts travel at the same time, while the next is being filled."""

    def __init__(self, files: Any, path: str, name: str) -> None:
        super().__init__()
        bucket, key, _ = files.split_path(path)
        self._files, self._name, self._where = files, name, {"Bucket": bucket, "Key": key}
        self._part = bytearray()
        self._sent: list[dict[str, Any]] = []
        self._on_the_way: deque[Callable[[], dict[str, Any]]] = deque()

    def _call(self, method: str, **arguments: Any) -> Any:
        return retried(self._name, partial(self._files.call_s3, method, **self._where, **arguments))

    @property
    def _number(self) -> int:
        return len(self._sent) + len(self._on_the_way) + 1

    def _put(self, data: Buffer) -> None:
        rest = memoryview(data)  # type: ignore[arg-type]
        while rest:
            # Cloudflare's R2 wants parts of one size.
            size = part_size(1 if self._files.fixed_upload_size else self._number)
            room = size - len(self._part)
            self._part += rest[:room]
            rest = rest[room:]
            if len(self._part) == size:
                self._send_part()

    def _send_part(self) -> None:
        if "UploadId" not in self._where:
            self._where["UploadId"] = self._call("create_multipart_upload")["UploadId"]
        part, size, self._part = self._part, len(self._part), bytearray()
        self._on_the_way.append(in_background(partial(self._upload, self._number, part)))
        while self._on_the_way and (len(self._on_the_way) + 1) * size > DEFAULT_BUDGET:
            self._sent.append(self._on_the_way.popleft()())

    def _upload(self, number: int, part: bytearray) -> dict[str, Any]:
        body = bytes(part)  # The client streams only this type, and can send it again.
        part.clear()
        reply = self._call("upload_part", PartNumber=number, Body=body)
        return {"PartNumber": number} | {key: reply[key] for key in ("ETag", "ChecksumSHA256") if key in reply}

    def _sync(self) -> None:
        pass

    def close(self) -> None:
        self._drain()
        if "UploadId" not in self._where:
            self._call("put_object", Body=bytes(self._part))
            return
        if self._part:
            self._send_part()
        while self._on_the_way:
            self._sent.append(self._on_the_way.popleft()())
        self._call("complete_multipart_upload", MultipartUpload={"Parts": self._sent})

    def abandon(self) -> None:
        if "UploadId" in self._where and not self.is_inherited:
            # A part that arrived after the abort would be stored, and paid for.
            while self._on_the_way:
                with contextlib.suppress(Exception):
                    self._on_the_way.popleft()()
            with contextlib.suppress(Exception):
                self._call("abort_multipart_upload")

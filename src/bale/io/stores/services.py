"""The services whose reads take one request, since the reply or the request names the version."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

from bale.io.file import File
from bale.io.remote import MOST_REQUESTS
from bale.io.retry import retried
from bale.io.sinks import Sink
from bale.io.stores.file_system import FileInfo, FileSystem, check_range
from bale.io.stores.uploads import S3Upload
from bale.runtime.locks import cached_property

HUB_REPOSITORY = re.compile(
    r"hf://((?:datasets/|spaces/)?(?!buckets/)[^/@]+/[^/@]+)(@refs/(?:convert|pr)/[^/]+|@[^/]+)?"
)


class _S3(FileSystem):
    copies_at_once = True

    def _connect(self, **defaults: Any) -> Any:
        config = {"max_pool_connections": MOST_REQUESTS, **(self._options.get("config_kwargs") or {})}
        self._options = {**self._options, "config_kwargs": config}
        return super()._connect()

    def read(self, text: str, facts: FileInfo, start: int, end: int) -> Iterator[bytes]:
        from fsspec.asyn import sync

        files = self.files
        bucket, key, version = files.split_path(self.path_of(text))
        chosen = files.req_kw | ({"VersionId": version} if version else {})
        reply = files.call_s3("get_object", Bucket=bucket, Key=key, Range=f"bytes={start}-{end - 1}", **chosen)
        try:
            if not reply.get("ContentRange", "bytes 0-").startswith(f"bytes {start}-"):
                raise OSError(f"the store did not send the bytes from {start} on")
            if reply.get("ETag") != facts.version:
                self.confirm(text, facts)
            while pieces := sync(files.loop, _next_pieces, reply["Body"]):
                yield from pieces
        finally:
            files.loop.call_soon_threadsafe(reply["Body"].close)

    def upload(self, text: str) -> Sink:
        return S3Upload(self.files, self.path_of(text), text)


async def _next_pieces(body: Any) -> list[bytes]:
    """About a megabyte, since each turn on the client's thread has its cost."""
    pieces: list[bytes] = []
    while sum(map(len, pieces)) < 1 << 20 and (piece := await body.read(1 << 20)):
        pieces.append(piece)
    return pieces


class _Gcs(FileSystem):
    copies_at_once = True

    def read(self, text: str, facts: FileInfo, start: int, end: int) -> Iterator[bytes]:
        data = self.files.cat_file(self.path_of(text), start=start, end=end, generation=facts.version)
        check_range(data, start, end)
        yield data


class _HubCommit(FileSystem):
    """A repository as it was when it was first looked at."""

    @property
    def is_concurrent(self) -> bool:
        return True

    @cached_property
    def _commit(self) -> str:
        from huggingface_hub import HfApi

        files, found = self.files, HUB_REPOSITORY.match(self._url)
        assert found

        def ask() -> Any:
            root = files.resolve_path(found[0])
            api: Any = HfApi(endpoint=files.endpoint, token=files.token)
            return api.repo_info(root.repo_id, repo_type=root.repo_type, revision=root.revision, expand=["sha"]).sha

        return str(retried(found[0], ask))

    def path_of(self, text: str) -> str:
        found = HUB_REPOSITORY.match(text)
        return f"{found[1]}@{self._commit}{text[found.end() :]}".rstrip("/") if found else super().path_of(text)

    def source(self, text: str, facts: FileInfo) -> File:
        from huggingface_hub.utils import build_hf_headers  # type: ignore[attr-defined]

        from bale.io.http import HttpClient
        from bale.io.web import WebFile

        url = self.call(text, lambda files, path: files.url(path))
        resource = HttpClient(url, {"headers": build_hf_headers(token=self.files.token)})
        identity = self.identity(text, facts._replace(version=facts.version or self._commit))
        return WebFile(text, resource, facts.size, None, identity)


def store_at(url: str, options: Mapping[str, Any], *, is_for_reading: bool) -> FileSystem:
    protocol = "" if "::" in url else url.partition(":")[0]
    if protocol == "hf" and is_for_reading and HUB_REPOSITORY.match(url):
        return _HubCommit(url, options, is_for_reading)
    if protocol == "ftp":
        from bale.io.stores.ftp import Ftp  # ftplib loads OpenSSL.

        return Ftp(url, options, is_for_reading)
    return {"s3": _S3, "s3a": _S3, "gs": _Gcs, "gcs": _Gcs}.get(protocol, FileSystem)(url, options, is_for_reading)

"""Google Cloud Storage and the Hugging Face Hub, and the choice of a `FileSystem` for a URL.

The generic `FileSystem` needs a second request after each read to check the file's version. These services need only
one, because the request or the response names the version.
"""

import re
from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any

from bale.io.file import File
from bale.io.remote import RemoteFile
from bale.io.retry import call_with_retries
from bale.io.stores.file_system import FileInfo, FileSystem, check_range
from bale.io.stores.s3 import S3
from bale.runtime.locks import cached_property

# The groups are the repository and its optional @revision.
HUB_REPOSITORY = re.compile(
    r"hf://((?:datasets/|spaces/)?(?!buckets/)[^/@]+/[^/@]+)(@refs/(?:convert|pr)/[^/]+|@[^/]+)?"
)


class _Gcs(FileSystem):
    has_synchronous_copy = True

    def _request_range(self, url: str, info: FileInfo, start: int, end: int) -> Iterator[bytes]:
        data = self.client.cat_file(self.path_of(url), start=start, end=end, generation=info.version)
        check_range(data, start, end)
        yield data


class _HubCommit(FileSystem):
    """A Hub repository, pinned to the commit that was current when it was first used. Files are read over HTTP."""

    @property
    def is_concurrent(self) -> bool:
        return True

    @cached_property
    def _commit(self) -> str:
        from huggingface_hub import HfApi

        client, match = self.client, HUB_REPOSITORY.match(self._url)
        assert match

        def request_commit() -> Any:
            root = client.resolve_path(match[0])
            api: Any = HfApi(endpoint=client.endpoint, token=client.token)
            return api.repo_info(root.repo_id, repo_type=root.repo_type, revision=root.revision, expand=["sha"]).sha

        return str(call_with_retries(match[0], request_commit))

    def path_of(self, url: str) -> str:
        match = HUB_REPOSITORY.match(url)
        return f"{match[1]}@{self._commit}{url[match.end() :]}".rstrip("/") if match else super().path_of(url)

    def open(self, url: str, info: FileInfo) -> File:
        from huggingface_hub.utils import build_hf_headers  # type: ignore[attr-defined]

        from bale.io.http import HttpClient
        from bale.io.web import read_range

        web_url = self.call(url, lambda client, path: client.url(path))
        http = HttpClient(web_url, {"headers": build_hf_headers(token=self.client.token)})
        identity = self._identity(url, info._replace(version=info.version or self._commit))
        return RemoteFile(url, info.size, identity, partial(read_range, url, http, info.size, None))


def file_system_for(url: str, options: Mapping[str, Any], *, is_for_reading: bool) -> FileSystem:
    """Create the `FileSystem` that suits a URL. A chained URL always gets the generic one."""
    protocol = "" if "::" in url else url.partition(":")[0]
    if protocol == "hf" and is_for_reading and HUB_REPOSITORY.match(url):
        return _HubCommit(url, options, is_for_reading)
    if protocol == "ftp":
        from bale.io.stores.ftp import Ftp  # Slow to import, since ftplib loads OpenSSL.

        return Ftp(url, options, is_for_reading)
    return {"s3": S3, "s3a": S3, "gs": _Gcs, "gcs": _Gcs}.get(protocol, FileSystem)(url, options, is_for_reading)

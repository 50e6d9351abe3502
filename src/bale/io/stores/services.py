"""Google Cloud Storage, and the choice of a `FileSystem` for a URL.

The generic `FileSystem` needs a second request after each read to check the file's version. GCS needs only one,
because the request names the version.
"""

import re
from collections.abc import Iterator, Mapping
from typing import Any

from bale.io.stores.file_system import FileInfo, FileSystem, check_range
from bale.io.stores.s3 import S3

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


def file_system_for(url: str, options: Mapping[str, Any], *, is_for_reading: bool) -> FileSystem:
    """Create the `FileSystem` that suits a URL. A chained URL always gets the generic one."""
    protocol = "" if "::" in url else url.partition(":")[0]
    if protocol == "hf" and (repository := HUB_REPOSITORY.match(url)):
        from bale.io.stores.hub import HubReader, HubWriter  # urllib3 is slow to import.

        return (HubReader if is_for_reading else HubWriter)(url, options, repository)
    if protocol == "ftp":
        from bale.io.stores.ftp import Ftp  # Slow to import, since ftplib loads OpenSSL.

        return Ftp(url, options, is_for_reading)
    return {"s3": S3, "s3a": S3, "gs": _Gcs, "gcs": _Gcs}.get(protocol, FileSystem)(url, options, is_for_reading)

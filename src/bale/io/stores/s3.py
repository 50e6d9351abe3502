"""Amazon S3 and the stores that imitate it.

S3 cannot rename. A dataset that is a single file is therefore uploaded to its final name, as a multipart upload that
stays incomplete, and so invisible, until the commit. The staging folder holds a small JSON receipt in its place. Moving
the receipt completes the upload, and removing it aborts the upload, so any process can commit, repair or clean up.

Other files are staged as objects and copied, because their names or their bytes are not settled until the commit.
Staged objects get the standard storage class, since an archived one cannot be read, and are deleted with all versions.
"""

import contextlib
import json
import os
import re
from collections.abc import Iterator
from typing import Any

from bale.errors import CorruptError
from bale.io.remote import MAX_REQUESTS, map_concurrently
from bale.io.retry import cleaning_up, is_transient
from bale.io.sinks import Sink
from bale.io.staging import DIRECT_KEY
from bale.io.stores.file_system import FileInfo, FileSystem
from bale.io.stores.uploads import MAX_PARTS, S3Upload, part_entry
from bale.io.urls import normalize_etag

# The groups are the parent of a staging folder, the name of its dataset, and the name of a file in the folder.
_STAGED_URL = re.compile(r"(.*/)\.([^/]+)\.partial/([^/]+)", re.DOTALL)
_COPY_PART_SIZE, _COPY_THREADS = 256 << 20, 16
_MAX_RECEIPT_SIZE = 4 << 20
# The object metadata that tells whether an upload which no longer exists was completed or aborted.
_TAG = "bale-upload"


def _final_url(url: str) -> str | None:
    """Return the URL of the upload if `url` is that of a receipt. It never comes from the receipt's untrusted text."""
    match = _STAGED_URL.fullmatch(url)
    return match[1] + match[2] if match and match[3].startswith(f"shard-{DIRECT_KEY}") else None


class S3(FileSystem):
    has_synchronous_copy = has_direct_uploads = True

    def _connect(self) -> Any:
        config = {"max_pool_connections": MAX_REQUESTS, **(self._options.get("config_kwargs") or {})}
        self._options = {**self._options, "config_kwargs": config}
        return super()._connect()

    def request(self, url: str, method: str, **arguments: Any) -> Any:
        """Call a method of the S3 API on the object at `url`, with retries. s3fs drops arguments that it lacks."""
        bucket, key, _ = self.client.split_path(self.path_of(url))
        arguments = {"Bucket": bucket, "Key": key} | self._staging_options(url) | arguments

        def attempt(client: Any, _: str) -> Any:
            try:
                return client.call_s3(method, **arguments)
            except OSError as error:
                # Some servers answer a part of an aborted upload with status 500, which would be retried for minutes.
                if method == "upload_part" and is_transient(error):
                    with contextlib.suppress(PermissionError):
                        client.call_s3("list_parts", Bucket=bucket, Key=key, UploadId=arguments["UploadId"], MaxParts=1)
                raise

        return self.call(url, attempt)

    def _staging_options(self, url: str) -> dict[str, str]:
        has_class = "StorageClass" in self.client.s3_additional_kwargs
        return {"StorageClass": "STANDARD"} if has_class and _STAGED_URL.fullmatch(url) else {}

    def _request_range(self, url: str, info: FileInfo, start: int, end: int) -> Iterator[bytes]:
        from fsspec.asyn import sync

        client = self.client
        bucket, key, version = client.split_path(self.path_of(url))
        options = client.req_kw | ({"VersionId": version} if version else {})
        response = client.call_s3("get_object", Bucket=bucket, Key=key, Range=f"bytes={start}-{end - 1}", **options)
        try:
            if not response.get("ContentRange", "bytes 0-").startswith(f"bytes {start}-"):
                raise OSError(f"the store did not send the bytes from {start} on")
            if normalize_etag(response.get("ETag")) != info.version:
                self._check_unchanged(url, info)
            while chunks := sync(client.loop, _read_chunks, response["Body"]):
                yield from chunks
        finally:
            client.loop.call_soon_threadsafe(response["Body"].close)

    def create(self, url: str) -> Sink:
        if final := _final_url(url):
            return _DirectUpload(self, final, url)
        return S3Upload(self, url)

    def write_bytes(self, url: str, data: bytes) -> None:
        self.call(url, lambda client, path: client.pipe_file(path, data, **self._staging_options(url)))

    def _read_receipt(self, url: str) -> dict[str, Any]:
        data = self.call(url, lambda client, path: client.cat_file(path, start=0, end=_MAX_RECEIPT_SIZE))
        try:
            receipt = json.loads(data)
            return {"id": str(receipt["id"]), "tag": str(receipt["tag"]), "parts": list(receipt["parts"])}
        except (ValueError, TypeError, KeyError, RecursionError):
            raise CorruptError("this receipt for an upload is damaged. Write the dataset again", path=url) from None

    def check_staged(self, url: str) -> None:
        if final := _final_url(url):
            try:
                self.request(final, "list_parts", UploadId=self._read_receipt(url)["id"], MaxParts=1)
            except FileNotFoundError:
                raise _aborted_error(final) from None
            except PermissionError:
                pass  # Listing parts is a permission of its own, which writing does not need.

    def rename(self, source: str, target: str) -> None:
        if not _final_url(source):
            super().rename(source, target)
            return
        receipt = self._read_receipt(source)
        parts = {"Parts": receipt["parts"]}
        try:
            self.request(target, "complete_multipart_upload", UploadId=receipt["id"], MultipartUpload=parts)
        except FileNotFoundError:
            # An earlier attempt may have completed the upload, and then crashed or lost the response.
            metadata = self.request(target, "head_object").get("Metadata", {}) if self.stat(target) else {}
            if receipt["tag"] not in metadata.values():
                raise _aborted_error(target) from None
        self._delete(source)

    def _copy(self, source: str, target: str, size: int) -> None:
        """Copy in parallel parts, whose size grows with the object so that S3's limit on their number is kept."""
        bucket, key, _ = self.client.split_path(self.path_of(source))
        origin = {"Bucket": bucket, "Key": key}
        if size <= _COPY_PART_SIZE:
            self.request(target, "copy_object", CopySource=origin)
            return
        step = max(_COPY_PART_SIZE, -(-size // MAX_PARTS))
        upload_id = self.request(target, "create_multipart_upload")["UploadId"]

        def copy_part(start: int) -> dict[str, Any]:
            number, span = start // step + 1, f"bytes={start}-{min(start + step, size) - 1}"
            arguments = {"UploadId": upload_id, "PartNumber": number, "CopySource": origin, "CopySourceRange": span}
            return part_entry(number, self.request(target, "upload_part_copy", **arguments)["CopyPartResult"])

        try:
            parts = map_concurrently(copy_part, range(0, size, step), _COPY_THREADS)
            self.request(target, "complete_multipart_upload", UploadId=upload_id, MultipartUpload={"Parts": parts})
        except BaseException:
            with cleaning_up(), contextlib.suppress(Exception):
                self.request(target, "abort_multipart_upload", UploadId=upload_id)
            raise

    def remove(self, url: str) -> None:
        if final := _final_url(url):
            with contextlib.suppress(FileNotFoundError, PermissionError, CorruptError):
                self.request(final, "abort_multipart_upload", UploadId=self._read_receipt(url)["id"])
        self._delete(url)

    def _delete(self, url: str) -> None:
        """Delete an object. A versioned bucket keeps the history of a dataset's own files, but not of staged ones."""
        with contextlib.suppress(FileNotFoundError):
            marker = self.request(url, "delete_object").get("VersionId")
            if marker and _STAGED_URL.fullmatch(url):
                with contextlib.suppress(PermissionError):
                    self._delete_history(url, marker)

    def _delete_history(self, url: str, marker: str) -> None:
        key = self.client.split_path(self.path_of(url))[1]
        while True:
            listing = self.request(url, "list_object_versions", Prefix=key)
            entries = [*listing.get("Versions", []), *listing.get("DeleteMarkers", [])]
            # The latest version is the marker, or else a file that another writer has put there since.
            old = {entry["VersionId"] for entry in entries if entry["Key"] == key and not entry["IsLatest"]}
            for version in old:
                self.request(url, "delete_object", VersionId=version)
            if not old or not listing.get("IsTruncated"):
                break
        # The marker goes last, since an old version would otherwise reappear.
        if marker not in old:
            self.request(url, "delete_object", VersionId=marker)


def _aborted_error(url: str) -> FileExistsError:
    return FileExistsError(
        f"{url} was not written, because its upload was aborted, by another writer to that name or by a lifecycle rule "
        "of the bucket. Write it again from the start"
    )


class _DirectUpload(S3Upload):
    """An upload to the final name `url`. Closing it writes the receipt instead of completing the upload."""

    _store: S3

    def __init__(self, store: S3, url: str, receipt_url: str) -> None:
        super().__init__(store, url)
        self._receipt_url, self._tag = receipt_url, os.urandom(8).hex()

    def _call(self, method: str, **arguments: Any) -> Any:
        try:
            return super()._call(method, **arguments)
        except FileNotFoundError:
            if self._upload_id is None:
                raise
            raise _aborted_error(self._url) from None

    def _begin(self, **arguments: Any) -> None:
        super()._begin(Metadata={**self._store.client.s3_additional_kwargs.get("Metadata", {}), _TAG: self._tag})
        self._write_receipt()  # If this process dies, the next writer or a repair can abort the upload.

    def _write_receipt(self) -> None:
        receipt = {"id": self._upload_id, "tag": self._tag, "parts": self._sent}
        self._store.write_bytes(self._receipt_url, json.dumps(receipt).encode())

    def close(self) -> None:
        self._flush_buffer()
        self._send_rest()
        self._write_receipt()


async def _read_chunks(body: Any) -> list[bytes]:
    """Read about a megabyte, because each round trip to the client's event loop is costly."""
    chunks: list[bytes] = []
    while sum(map(len, chunks)) < 1 << 20 and (chunk := await body.read(1 << 20)):
        chunks.append(chunk)
    return chunks

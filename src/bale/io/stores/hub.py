"""Repositories on the Hugging Face Hub.

huggingface_hub's client lists files and makes commits, and bale's own HTTP client reads them. The Hub counts requests
in windows of five minutes. When it refuses one, its `RateLimit` header tells how long the window still lasts.
"""

import hashlib
import os
import re
from collections import Counter
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from bale.io.file import File
from bale.io.http import HttpClient
from bale.io.remote import RemoteFile
from bale.io.retry import StatusError, call_with_retries
from bale.io.stores.file_system import FileInfo, FileSystem
from bale.io.web import read_range
from bale.runtime.locks import Lock, cached_property

# Once this many subfolders of a folder have been listed one by one, all that is in it is listed at once.
_MAX_SEPARATE_LISTINGS = 16
_LOGIN_ADVICE = 'Log in with `hf auth login`, set HF_TOKEN, or pass storage_options={"token": ...}'


def _rate_limit_pause(header: str) -> float:
    """Return the seconds until each used-up quota in a header such as `"api";r=0;t=55` is renewed."""
    quotas = [dict(re.findall(r";\s*([rt])\s*=\s*(\d{1,9})", quota)) for quota in header.split(",")]
    used_up = [quota for quota in quotas if quota.get("r") == "0"]
    return max((int(quota.get("t", 0)) for quota in used_up or quotas), default=0)


def _hub_error(url: str, status: int, headers: Mapping[str, str], message: str | None = None) -> OSError:
    """Return the error for a response with an error status. It passes on the Hub's own explanation."""
    code, text = headers.get("X-Error-Code"), headers.get("X-Error-Message") or message or ""
    text = "".join(filter(str.isprintable, " ".join(text.split())))[:500].rstrip(".")
    cause = f"HTTP {status}: {text}" if text else f"HTTP {status}"
    if code == "GatedRepo":
        advice = f"Accept its terms on its page on the Hub. {_LOGIN_ADVICE}"
        return PermissionError(f"{url}: the repository is gated ({cause}). {advice}")
    if code == "RepoNotFound":
        return FileNotFoundError(f"{url}: the repository does not exist, or is private ({cause}). {_LOGIN_ADVICE}")
    if status in (401, 403):
        return PermissionError(f"{url}: {cause}. {_LOGIN_ADVICE}")
    if status in (404, 410):
        return FileNotFoundError(f"{url}: {cause}")
    error = StatusError(cause)
    error.status = status
    retry_after = headers.get("Retry-After", "").strip()
    error.retry_after_seconds = float(retry_after) if retry_after.isdecimal() else 0
    if status == 429:  # Other responses have the header too.
        error.retry_after_seconds = max(error.retry_after_seconds, _rate_limit_pause(headers.get("RateLimit", "")))
    return error


def _with_hub_errors(url: str, action: Callable[..., Any], *arguments: Any) -> Any:
    """Call a function that uses huggingface_hub, and translate its HTTP errors."""
    try:
        return action(*arguments)
    except Exception as error:
        # The file system wraps the error about a missing repository in one about a missing file.
        http_error = error if hasattr(error, "response") else error.__cause__
        response = getattr(http_error, "response", None)
        if response is None or response.status_code < 400:
            raise
        message = getattr(http_error, "server_message", None)
        raise _hub_error(url, response.status_code, response.headers, message) from None


class _HubHttpClient(HttpClient):
    def __init__(self, url: str, web_url: str, headers: Mapping[str, str]) -> None:
        super().__init__(web_url, {"headers": headers})
        self._name = url

    def _status_error(self, response: Any) -> OSError:
        return _hub_error(self._name, response.status, response.headers)


class _HubFileSystem(FileSystem):
    """What reading and writing share. `repository` is a match whose groups are its name and its optional @revision."""

    def __init__(self, url: str, options: Mapping[str, Any], is_for_reading: bool, repository: re.Match[str]) -> None:
        super().__init__(url, options, is_for_reading)
        self._root, self._pattern = repository[0], repository.re

    def call(self, url: str, action: Callable[[Any, str], Any]) -> Any:
        return super().call(url, partial(_with_hub_errors, url, action))

    def _call_api(self, action: Callable[[Any, dict[str, Any]], Any]) -> Any:
        """Call `action(api, arguments)` with retries. `arguments` name the repository and the revision to the API."""
        from huggingface_hub import HfApi

        client = self.client

        def attempt() -> Any:
            root = client.resolve_path(self._root)
            arguments = {"repo_id": root.repo_id, "repo_type": root.repo_type, "revision": root.revision}
            return action(HfApi(endpoint=client.endpoint, token=client.token), arguments)

        return call_with_retries(self._root, partial(_with_hub_errors, self._root, attempt), server=self._server)


class HubReader(_HubFileSystem):
    """A repository, pinned to the commit that was current when it was first used."""

    def __init__(self, url: str, options: Mapping[str, Any], repository: re.Match[str]) -> None:
        super().__init__(url, options, True, repository)
        # How many subfolders of each folder have been listed.
        self._listed_subfolders = Counter[str]()
        self._listing_lock = Lock()

    @property
    def is_concurrent(self) -> bool:
        return True

    @cached_property
    def _commit(self) -> str:
        return str(self._call_api(lambda api, arguments: api.repo_info(**arguments, expand=["sha"]).sha))

    def path_of(self, url: str) -> str:
        match = self._pattern.match(url)
        return f"{match[1]}@{self._commit}{url[match.end() :]}".rstrip("/") if match else super().path_of(url)

    def list_names(self, url: str) -> list[str]:
        parent = url.rpartition("/")[0]
        with self._listing_lock:
            if self.path_of(url) not in self._listings and url != self._root:
                self._listed_subfolders[parent] += 1
                if self._listed_subfolders[parent] == _MAX_SEPARATE_LISTINGS:
                    self._list_tree(parent)
        return super().list_names(url)

    def _list_tree(self, url: str) -> None:
        """Cache the listings of all folders below `url`, at the cost of one request for each thousand files."""
        entries = self.call(url, lambda client, path: client.find(path, withdirs=True, detail=True))
        listings: dict[str, list[str]] = {}
        for path in self._record_listing(list(entries.values())):
            folder, _, name = path.rpartition("/")
            if path != self.path_of(url):
                listings.setdefault(folder, []).append(name)
        self._listings |= listings

    def open(self, url: str, info: FileInfo) -> File:
        from huggingface_hub.utils import build_hf_headers  # type: ignore[attr-defined]

        web_url = self.call(url, lambda client, path: client.url(path))
        http = _HubHttpClient(url, web_url, build_hf_headers(token=self.client.token))
        identity = self._identity(url, info._replace(version=info.version or self._commit))
        return RemoteFile(url, info.size, identity, partial(read_range, url, http, info.size, None))


class HubWriter(_HubFileSystem):
    """A branch of a repository. Every change to it is a commit, so a dataset is staged on the local disk."""

    def __init__(self, url: str, options: Mapping[str, Any], repository: re.Match[str]) -> None:
        super().__init__(url, options, False, repository)

    def local_staging_folder(self, url: str) -> str:
        # A missing repository must be an error before the dataset is written, and listing would only find no files.
        self._call_api(lambda api, arguments: None)
        cache = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
        folder = os.path.join(cache, "bale", "uploads")
        os.makedirs(folder, 0o700, exist_ok=True)
        return os.path.join(folder, hashlib.sha256(os.fsencode(f"{self.client.endpoint} {url}")).hexdigest()[:32])

    def commit_files(self, removals: list[str], uploads: dict[str, str]) -> None:
        from huggingface_hub import CommitOperationAdd, CommitOperationDelete

        def name_of(url: str) -> str:
            return url.removeprefix(f"{self._root}/")

        def attempt(api: Any, arguments: dict[str, Any]) -> None:
            # An earlier attempt may have succeeded although its response was lost.
            stale = self._existing([url for url in removals if url not in uploads])
            operations = [*(CommitOperationDelete(name_of(url), False) for url in stale), *additions]
            api.create_commit(**arguments, operations=operations, commit_message=message)

        additions = [CommitOperationAdd(name_of(url), local_path) for url, local_path in uploads.items()]
        others = f" and {len(uploads) - 1} more" if len(uploads) > 1 else ""
        message = f"Write {name_of(min(uploads))}{others} with bale"
        self._call_api(attempt)
        if missing := uploads.keys() - self._existing(list(uploads)):
            raise OSError(
                f"{min(missing)}: the Hub left this file out of the commit. Check the repository's .gitignore"
            )

    def _existing(self, urls: list[str]) -> list[str]:
        folders = {url.rpartition("/")[0] for url in urls}
        present = {f"{folder}/{name}" for folder in folders for name in self.list_names(folder)}
        return [url for url in urls if url in present]

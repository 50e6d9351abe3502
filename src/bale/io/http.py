"""HTTP GET requests over pooled connections, with proxies, logins and redirects. Retries are left to the caller."""

import contextlib
import functools
import os
import re
import socket
import urllib.parse
import urllib.request
from collections.abc import Mapping
from typing import Any, Self

import urllib3

from bale.io.remote import MAX_REQUESTS
from bale.io.retry import StatusError
from bale.io.urls import normalize_etag, options_digest, redact

_MAX_REDIRECTS = 10
_ERROR_TYPES = {404: FileNotFoundError, 410: FileNotFoundError, 401: PermissionError, 403: PermissionError}
_DEFAULT_PORTS = {"http": 80, "https": 443}
# The scheme, host and port.
_Origin = tuple[str, str | None, int]


@functools.cache
def _connection_pool(proxy: str | None, ca_bundle: str | None) -> urllib3.PoolManager:
    options: dict[str, Any] = {"maxsize": MAX_REQUESTS}
    if ca_bundle:
        if not os.path.exists(ca_bundle):
            raise OSError(f"REQUESTS_CA_BUNDLE or CURL_CA_BUNDLE names {ca_bundle}, which does not exist")
        options["ca_cert_dir" if os.path.isdir(ca_bundle) else "ca_certs"] = ca_bundle
    if proxy is None:
        return urllib3.PoolManager(32, **options)
    proxy, login = _split_login(proxy if "://" in proxy else f"http://{proxy}")
    headers = {"Proxy-Authorization": login} if login else None
    return urllib3.ProxyManager(proxy, 32, proxy_headers=headers, **options)


os.register_at_fork(after_in_child=_connection_pool.cache_clear)


def _split_login(url: str) -> tuple[str, str | None]:
    """Return the URL without its `user:password@`, and that login as the value of an Authorization header."""
    match = re.match(r"(\w+://)([^/?#]*)@", url)
    if not match:
        return url, None
    login = urllib.parse.unquote(match[2] if ":" in match[2] else f"{match[2]}:")
    header = urllib3.make_headers(basic_auth=login.encode().decode("latin-1"))["authorization"]
    return match[1] + url[match.end() :], header


def _origin_of(url: str) -> _Origin:
    try:
        parts = urllib.parse.urlsplit(url)
        if parts.hostname:
            return parts.scheme, parts.hostname, parts.port or _DEFAULT_PORTS[parts.scheme]
    except (ValueError, KeyError):
        pass
    raise ValueError(f"{redact(url)} is not a valid HTTP or HTTPS URL")


def _proxy_for(origin: _Origin) -> str | None:
    scheme, host, port = origin
    proxy = urllib.request.getproxies().get(scheme)
    return proxy if proxy and not urllib.request.proxy_bypass(f"{host}:{port}") else None


def _parse_retry_after(header: str) -> float:
    """Return the seconds to wait, which the header gives as a number or as a date."""
    try:
        return urllib3.Retry().parse_retry_after(header)
    except (urllib3.exceptions.InvalidHeader, ValueError, OverflowError):
        return 0


class Response:
    """A response with file content. Its body begins at offset `start`, and `file_size` is None if it is not stated."""

    def __init__(self, response: Any) -> None:
        self._response, headers = response, response.headers
        self.version: str | None = normalize_etag(headers.get("ETag")) or headers.get("Last-Modified")
        self.is_gzip = headers.get("Content-Encoding", "").strip().lower() in ("gzip", "x-gzip")
        self.is_partial = response.status != 200
        self.start, self.file_size = 0, response.length_remaining
        # 416 means that the range lies beyond the end, as any range of an empty file does.
        self._is_empty = response.status == 416
        if self.is_partial:
            self._parse_content_range(headers.get("Content-Range", "bytes */0" if self._is_empty else ""))

    def _parse_content_range(self, header: str) -> None:
        if match := re.fullmatch(r"bytes +(?:(\d+)-(-?\d+)|\*)/(\d+|\*)", header.strip()):
            first, last, total = match.groups()
            if self._is_empty or (first and self._response.length_remaining in (None, int(last) + 1 - int(first))):
                self.start, self.file_size = int(first or 0), None if total == "*" else int(total)
                return
        self.close()
        raise OSError(f"the server's Content-Range {header!r:.100} does not describe what it sent")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def read(self, size: int) -> bytes:
        """Read `size` bytes. There are fewer only at the end of the body, or just before the connection broke."""
        return b"" if self._is_empty else self._response.read(size)

    def read_available(self, size: int) -> bytes:
        """Read up to `size` bytes, waiting only if none has arrived."""
        return b"" if self._is_empty else self._response.read1(size)

    def close(self) -> None:
        """Close the connection, unless the body was read to its end, which has returned it to the pool."""
        self._response.close()
        self._response.release_conn()


class HttpClient:
    """Requests one URL. Its login and the headers in `options` are sent only to the URL's own origin."""

    def __init__(self, url: str, options: Mapping[str, Any]) -> None:
        self._url, login = _split_login(url)
        self._origin, self._timeout = _origin_of(self._url), options.get("timeout", 60)
        headers = {str(name).lower(): str(value) for name, value in (options.get("headers") or {}).items()}
        self._headers = ({"authorization": login} if login else {}) | headers
        for name, value in headers.items():
            if not value.isprintable() or max(value, default="") > "\xff":
                raise ValueError(f"The header {name} holds a line break, or another character that HTTP does not allow")
        self.options_digest = options_digest(self._url, {"headers": headers})
        # The URL at which the latest redirects ended. Later requests go straight there.
        self._redirect_target: str | None = None
        self._proxies: dict[_Origin, str | None] = {}

    def get(self, start: int | None = None, end: int = 0) -> Response:
        """Make one attempt at a range, or at the whole file if `start` is None."""
        range_header = {} if start is None else {"range": f"bytes={start}-{end - 1}"}
        if target := self._redirect_target:
            try:
                return self._follow_redirects(target, range_header)
            except (FileNotFoundError, PermissionError, StatusError) as error:
                if isinstance(error, StatusError) and error.status != 400:
                    raise
                self._redirect_target = None  # The target's signature may have expired.
        return self._follow_redirects(self._url, range_header)

    def _follow_redirects(self, url: str, range_header: dict[str, str]) -> Response:
        for _ in range(_MAX_REDIRECTS):
            response = self._send(url, range_header)
            if response.status in (200, 206, 416):
                self._redirect_target = None if url == self._url else url
                return Response(response)
            # Reading a short body to its end lets the connection be used again.
            if response.length_remaining is not None and response.length_remaining < 1 << 16:
                response.drain_conn()
            response.close()
            response.release_conn()
            location = response.get_redirect_location()
            if not location:
                raise self._status_error(response)
            # Python decodes headers as Latin-1, so encoding as Latin-1 restores the server's bytes.
            url = urllib.parse.urljoin(url, urllib.parse.quote(location, "!#$%&'()*+,/:;=?@[]~", "latin-1"))
        raise OSError("the server redirected too many times")

    def _send(self, url: str, range_header: dict[str, str]) -> Any:
        origin = _origin_of(url)
        if origin not in self._proxies:
            self._proxies[origin] = _proxy_for(origin)
        ca_bundle = None
        if origin[0] == "https":
            ca_bundle = os.environ.get("REQUESTS_CA_BUNDLE") or os.environ.get("CURL_CA_BUNDLE")
        response = _connection_pool(self._proxies[origin], ca_bundle).urlopen(
            "GET",
            url,
            headers=(self._headers if origin == self._origin else {}) | range_header,
            timeout=self._timeout,
            retries=False,
            redirect=False,
            preload_content=False,
            decode_content=False,
        )
        # Some servers hold a short body back until its header is acknowledged, which Linux delays by 40 ms.
        with contextlib.suppress(AttributeError, OSError):
            response.connection.sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_QUICKACK, 1)  # type: ignore[union-attr]
        return response

    def _status_error(self, response: Any) -> OSError:
        cause = f"HTTP {response.status} {response.reason}"
        if error_type := _ERROR_TYPES.get(response.status):
            return error_type(f"{redact(self._url.partition('?')[0])}: {cause}")
        error = StatusError(cause)
        error.status = response.status
        error.retry_after_seconds = _parse_retry_after(response.headers.get("Retry-After", ""))
        return error

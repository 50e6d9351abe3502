"""One request to a web server, over a pooled connection."""

import contextlib
import functools
import os
import re
import socket
import time
import urllib.parse
import urllib.request
from collections.abc import Mapping
from email.utils import parsedate_to_datetime
from typing import Any, Self

import urllib3

from bale.io.remote import MOST_REQUESTS
from bale.io.retry import StatusError
from bale.io.urls import digest_of_choices, public

_MOST_REDIRECTS = 10
_REFUSALS = {404: FileNotFoundError, 410: FileNotFoundError, 401: PermissionError, 403: PermissionError}
_PORTS = {"http": 80, "https": 443}
_Origin = tuple[str, str | None, int]


@functools.cache
def _connections(proxy: str | None) -> urllib3.PoolManager:
    if proxy is None:
        return urllib3.PoolManager(32, maxsize=MOST_REQUESTS)
    proxy, login = _without_login(proxy if "://" in proxy else f"http://{proxy}")
    headers = {"Proxy-Authorization": login} if login else None
    return urllib3.ProxyManager(proxy, 32, proxy_headers=headers, maxsize=MOST_REQUESTS)


os.register_at_fork(after_in_child=_connections.cache_clear)


def _without_login(url: str) -> tuple[str, str | None]:
    """The login comes as the value of a header."""
    found = re.match(r"(\w+://)([^/?#]*)@", url)
    if not found:
        return url, None
    login = urllib.parse.unquote(found[2] if ":" in found[2] else f"{found[2]}:")
    header = urllib3.make_headers(basic_auth=login.encode().decode("latin-1"))["authorization"]
    return found[1] + url[found.end() :], header


def _origin_of(url: str) -> _Origin:
    try:
        parts = urllib.parse.urlsplit(url)
        if parts.hostname:
            return parts.scheme, parts.hostname, parts.port or _PORTS[parts.scheme]
    except (ValueError, KeyError):
        pass
    raise ValueError(f"{public(url)} is not the URL of a web server")


def _proxy_for(origin: _Origin) -> str | None:
    proxy = urllib.request.getproxies().get(origin[0])
    return proxy if proxy and not urllib.request.proxy_bypass(f"{origin[1]}:{origin[2]}") else None


def _seconds_in(retry_after: str) -> float:
    try:
        is_number = retry_after.strip().isdecimal()
        return max(0, int(retry_after) if is_number else parsedate_to_datetime(retry_after).timestamp() - time.time())
    except ValueError:
        return 0


class Response:
    """Its body begins at `start` in a file of `size` bytes, if the server tells."""

    def __init__(self, response: Any) -> None:
        self._response, headers = response, response.headers
        self.tag: str | None = headers.get("ETag") or headers.get("Last-Modified")
        self.is_gzip = headers.get("Content-Encoding", "").strip().lower() in ("gzip", "x-gzip")
        self.is_partial = response.status != 200
        self.start, self.size = 0, response.length_remaining
        self._is_empty = response.status == 416
        if self.is_partial:
            told = headers.get("Content-Range", "bytes */0" if self._is_empty else "")
            found = re.fullmatch(r"bytes +(?:(\d+)-(-?\d+)|\*)/(\d+|\*)", told.strip())
            if not found or not (
                self._is_empty or (found[1] and self.size in (None, int(found[2]) + 1 - int(found[1])))
            ):
                self.close()
                raise OSError(f"the server's Content-Range {told!r:.100} does not describe what it sent")
            self.start, self.size = int(found[1] or 0), None if found[3] == "*" else int(found[3])

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def read(self, size: int) -> bytes:
        """Fewer only at the end, or before a break."""
        return b"" if self._is_empty else self._response.read(size)

    def read_arrived(self, size: int) -> bytes:
        return b"" if self._is_empty else self._response.read1(size)

    def close(self) -> None:
        """A connection whose reply was read to its end is back in the pool by now."""
        self._response.close()
        self._response.release_conn()


class HttpClient:
    """A URL, and how to ask for it. The headers go only to its own origin."""

    def __init__(self, url: str, options: Mapping[str, Any]) -> None:
        self._url, login = _without_login(url)
        self._origin, self._timeout = _origin_of(self._url), options.get("timeout", 60)
        given = {str(name).lower(): str(value) for name, value in (options.get("headers") or {}).items()}
        self._headers = ({"authorization": login} if login else {}) | given
        for name, value in given.items():
            if not value.isprintable() or max(value, default="") > "\xff":
                raise ValueError(f"the header {name} holds a line break, or another character that HTTP does not allow")
        self.choices = digest_of_choices(self._url, {"headers": given})
        # Where the last redirects led.
        self._shortcut: str | None = None
        self._proxies: dict[_Origin, str | None] = {}

    def get(self, start: int | None = None, end: int = 0) -> Response:
        """Makes one attempt."""
        wanted = {} if start is None else {"range": f"bytes={start}-{end - 1}"}
        if shortcut := self._shortcut:
            try:
                return self._follow(shortcut, wanted)
            except (FileNotFoundError, PermissionError, StatusError) as error:
                if getattr(error, "status", 400) != 400:
                    raise
                self._shortcut = None  # Its signature may have expired.
        return self._follow(self._url, wanted)

    def _follow(self, url: str, wanted: dict[str, str]) -> Response:
        for _ in range(_MOST_REDIRECTS):
            response = self._ask(url, wanted)
            if response.status in (200, 206, 416):
                self._shortcut = None if url == self._url else url
                return Response(response)
            if response.length_remaining is not None and response.length_remaining < 1 << 16:
                response.drain_conn()
            response.close()
            response.release_conn()
            if not (location := response.get_redirect_location()):
                raise self._refusal(response)
            # Python takes the bytes of a header for Latin-1.
            url = urllib.parse.urljoin(url, urllib.parse.quote(location, "!#$%&'()*+,/:;=?@[]~", "latin-1"))
        raise OSError("the server's redirects do not end")

    def _ask(self, url: str, wanted: dict[str, str]) -> Any:
        origin = _origin_of(url)
        if origin not in self._proxies:
            self._proxies[origin] = _proxy_for(origin)
        response = _connections(self._proxies[origin]).urlopen(
            "GET",
            url,
            headers=(self._headers if origin == self._origin else {}) | wanted,
            timeout=self._timeout,
            retries=False,
            redirect=False,
            preload_content=False,
            decode_content=False,
        )
        # Some servers hold a short body back until its header is acknowledged, which Linux puts off for 40 ms.
        with contextlib.suppress(AttributeError, OSError):
            response.connection.sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_QUICKACK, 1)  # type: ignore[union-attr]
        return response

    def _refusal(self, response: Any) -> OSError:
        cause = f"HTTP {response.status} {response.reason}"
        if kind := _REFUSALS.get(response.status):
            return kind(f"{public(self._url.partition('?')[0])}: {cause}")
        error = StatusError(cause)
        error.status, error.pause = response.status, _seconds_in(response.headers.get("Retry-After", ""))
        return error

"""Keeps the credentials in URLs and storage options out of messages and cache keys, and normalizes ETags."""

import re
from collections.abc import Mapping
from typing import Any

_SIGNATURE_PARAMETERS = frozenset({"sig", "signature", "x-amz-signature", "x-goog-signature"})
# The parameters that accompany a signature at Amazon, Google and Azure. In an unsigned URL they may mean anything.
_SIGNING_PARAMETER = re.compile(
    r"x-(amz|goog)-.*|expires|policy|key-pair-id|awsaccesskeyid|googleaccessid|s(e|t|p|v|r|s|i|rt|pr|ip|k[a-z]+)"
)
_SECRET_OPTION = re.compile(r"key|secret|token|passw|credential|auth|cookie", re.IGNORECASE)


def redact(text: str) -> str:
    """Remove the passwords from all URLs in `text`. HTTP URLs also lose their user and query, which may be tokens."""
    text = re.sub(r"(?i)(https?://)[^/?#\s]*@", r"\1", text)
    text = re.sub(r"(://[^/:@\s]*):[^/\s]*@", r"\1@", text)
    return re.sub(r"(?i)(https?://[^?\s]*)\?[^\s'\"]*", r"\1", text)


def is_secret_option(name: str) -> bool:
    return _SECRET_OPTION.search(name) is not None


def normalize_etag(etag: str | None) -> str | None:
    """Return an ETag as a strong one in quotes. Listings may omit the quotes, and caches may mark a tag as weak."""
    bare = (etag or "").strip().removeprefix("W/").strip('"')
    return f'"{bare}"' if bare else None


def options_digest(url: str, options: Mapping[str, Any]) -> str:
    """Hash the query parameters and options that may affect which bytes a URL returns. Credentials are left out."""
    import hashlib  # Slow to import.

    parameters = [(part.partition("=")[0].lower(), part) for part in url.partition("?")[2].split("&")]
    if any(name in _SIGNATURE_PARAMETERS for name, _ in parameters):
        parameters = [
            (name, part)
            for name, part in parameters
            if name not in _SIGNATURE_PARAMETERS and not _SIGNING_PARAMETER.fullmatch(name)
        ]
    query = [part for _, part in parameters]
    return hashlib.sha256(repr([query, _relevant_options(options)]).encode()).hexdigest()[:32]


def _relevant_options(options: Mapping[str, Any]) -> list[Any]:
    return [
        (name, _relevant_options(value) if isinstance(value, Mapping) else value)
        for name, value in sorted(options.items())
        if not is_secret_option(name) and name != "timeout" and isinstance(value, Mapping | str | int)
    ]

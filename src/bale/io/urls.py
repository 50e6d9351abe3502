"""URLs without their secrets."""

import re
from collections.abc import Mapping
from typing import Any

_SIGNATURES = frozenset({"sig", "signature", "x-amz-signature", "x-goog-signature"})
# What goes with a signature at Amazon, Google and Azure. Without one, such a name may mean anything.
_SIGNING = re.compile(
    r"x-(amz|goog)-.*|expires|policy|key-pair-id|awsaccesskeyid|googleaccessid|s(e|t|p|v|r|s|i|rt|pr|ip|k[a-z]+)"
)
_SECRET_OPTION = re.compile(r"key|secret|token|passw|credential|auth|cookie", re.IGNORECASE)


def public(text: str) -> str:
    """For the URLs in `text`: no password, and on the web no user and no query, since both may be tokens."""
    text = re.sub(r"(?i)(https?://)[^/?#\s]*@", r"\1", text)
    text = re.sub(r"(://[^/:@\s]*):[^/\s]*@", r"\1@", text)
    return re.sub(r"(?i)(https?://[^?\s]*)\?[^\s'\"]*", r"\1", text)


def digest_of_choices(url: str, options: Mapping[str, Any]) -> str:
    """Of all in a URL's query and in its options that may select other bytes."""
    import hashlib  # Slow to import.

    parameters = [(part.partition("=")[0].lower(), part) for part in url.partition("?")[2].split("&")]
    is_signed = any(name in _SIGNATURES for name, _ in parameters)
    kept = [part for name, part in parameters if not (is_signed and (name in _SIGNATURES or _SIGNING.fullmatch(name)))]
    return hashlib.sha256(repr([kept, _choices_among(options)]).encode()).hexdigest()[:32]


def _choices_among(options: Mapping[str, Any]) -> list[Any]:
    return [
        (name, _choices_among(value) if isinstance(value, Mapping) else value)
        for name, value in sorted(options.items())
        if not _SECRET_OPTION.search(name) and name != "timeout" and isinstance(value, Mapping | str | int)
    ]

"""Hashes arguments, so that a resumed job can tell whether it was given the same ones."""

import os
import re
from collections.abc import Iterable
from typing import Any

from bale import _core
from bale.errors import BaleError


def identifying_bytes(value: Any) -> bytes:
    """Return the value as a message. For a value that bale cannot store, return its `repr` without addresses."""
    try:
        return _core.dumps(os.fspath(value) if isinstance(value, os.PathLike) else value)
    except BaleError:
        return re.sub(r" at 0x\w+", "", ascii(value)).encode()


def digest_of(pieces: Iterable[bytes]) -> str:
    import hashlib  # Slow to import.

    digest = hashlib.sha256()
    for piece in pieces:
        digest.update(piece)
    return digest.hexdigest()


def fingerprint(values: Iterable[Any]) -> str:
    return digest_of(map(identifying_bytes, values))

"""Hashes arguments, so that a resumed job can tell whether it was given the same ones."""

import os
import re
from collections.abc import Iterable
from typing import Any

from bale import _core
from bale.errors import BaleError


def fingerprint(values: Iterable[Any]) -> str:
    """Return a digest of the values. For a value that bale cannot store, it covers the `repr` without addresses."""
    import hashlib  # Slow to import.

    digest = hashlib.sha256()
    for value in values:
        try:
            digest.update(_core.dumps(os.fspath(value) if isinstance(value, os.PathLike) else value))
        except BaleError:
            digest.update(re.sub(r" at 0x\w+", "", ascii(value)).encode())
    return digest.hexdigest()

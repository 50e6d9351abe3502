"""The hashes that an MDS index lists for each shard file."""

import hashlib
from collections.abc import Iterable
from typing import Any

from bale.aliases import Buffer

_XXHASH = ("xxh3_64", "xxh3_128", "xxh128", "xxh64", "xxh32")
# The fastest algorithm comes first, because a reader checks only the first one that the index lists.
ALGORITHMS = (
    *_XXHASH,
    "sha1",
    "sha256",
    *sorted(hashlib.algorithms_guaranteed - {"sha1", "sha256", "shake_128", "shake_256"}),
)


class Digests:
    """Computes several hashes of the same bytes in one pass."""

    def __init__(self, algorithms: Iterable[str]) -> None:
        import xxhash

        self._states: dict[str, Any] = {
            name: getattr(xxhash, name)() if name in _XXHASH else hashlib.new(name, usedforsecurity=False)
            for name in algorithms
        }

    def add(self, data: Buffer) -> None:
        for state in self._states.values():
            state.update(data)

    def finish(self) -> dict[str, str]:
        """Return the hexadecimal digest for each algorithm."""
        return {name: state.hexdigest() for name, state in self._states.items()}

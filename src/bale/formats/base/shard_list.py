"""The shards of a dataset, and what is known about all of them together.

A `ShardList` has a shard object for each file, and asks those. `ListedShards` takes the same facts from the arrays of a
manifest, and opens a shard only when it is read. So its cost at the start does not grow with the number of shards.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise
from typing import Any, overload

import numpy as np

from bale.aliases import Int64s
from bale.formats.base.shard import ReadOptions, Shard
from bale.io.file_objects import Pipe
from bale.io.remote import MAX_REQUESTS, map_concurrently
from bale.runtime.executor import ordered_map
from bale.runtime.locks import Lock, Once

# A format without blocks of its own is cut into blocks of about this many stored bytes. Shuffles depend on it.
BLOCK_SIZE = 4 << 20
# How many shards are looked at to learn what all of them are like.
SAMPLED_SHARDS = 32


def block_starts_of(shard: Shard, count: int, *, uses_own_blocks: bool = True) -> Int64s:
    """Return the first row of each block of a shard with `count` records."""
    own = shard.block_starts() if uses_own_blocks else []
    step = max(1, BLOCK_SIZE * count // max(shard.file.size, 1))
    return np.array(own, np.int64) if own else np.arange(0, count, step)


def evenly_spaced(count: int) -> range:
    """Return the indices of a sample of `count` shards."""
    return range(0, count, count // SAMPLED_SHARDS + 1)


class ShardList(Sequence[Shard]):
    # The first row of each shard and the number of all rows, if that is known without asking the shards.
    starts: Int64s | None = None

    def __init__(self, shards: Iterable[Shard]) -> None:
        self._shards = list(shards)
        self.is_remote = any(shard.file.is_remote for shard in self._shards)
        self.pipe = next((shard.file for shard in self._shards if isinstance(shard.file, Pipe)), None)

    def __len__(self) -> int:
        return len(self._shards)

    @overload
    def __getitem__(self, index: int) -> Shard: ...
    @overload
    def __getitem__(self, index: slice) -> list[Shard]: ...
    def __getitem__(self, index: int | slice) -> Shard | list[Shard]:
        return self._shards[index]

    def __iter__(self) -> Iterator[Shard]:
        return iter(self._shards)

    def name(self, index: int) -> str:
        return self[index].file.name

    def opened(self) -> Iterable[Shard]:
        """Return the shard objects that exist so far."""
        return self._shards

    def samples(self) -> Sequence[Shard]:
        """Return a few shards that stand for all in how they can be read."""
        return self._shards[:SAMPLED_SHARDS]

    @property
    def is_sequential(self) -> bool:
        return any(shard.is_sequential for shard in self.samples())

    def sizes(self) -> Int64s:
        return np.array([shard.file.size for shard in self], np.int64)

    def known_size(self, index: int) -> int | None:
        return self[index].file.known_size

    def known_total_size(self) -> int | None:
        """Return the bytes of all files, or None if finding that out would read one."""
        sizes = [shard.file.known_size for shard in self]
        return None if None in sizes else sum(filter(None, sizes))

    def expansion(self) -> float:
        """Estimate how many times larger the records are after decompression."""
        sample = [self[index] for index in evenly_spaced(len(self))]
        sizes = map_concurrently(lambda shard: shard.decoded_size(), sample, MAX_REQUESTS if self.is_remote else 0)
        return sum(sizes) / max(sum(shard.file.size for shard in sample), 1)

    def block_starts(self, starts: Sequence[int], *, uses_own_blocks: bool = True) -> Int64s:
        """Return the first row of each block, given that of each shard."""
        pairs = zip(self, pairwise(starts), strict=True)
        parts = [
            first + block_starts_of(shard, stop - first, uses_own_blocks=uses_own_blocks)
            for shard, (first, stop) in pairs
        ]
        return np.concatenate([np.empty(0, np.int64), *parts])

    def identity(self) -> list[Any] | None:
        """Return facts that change whenever the records do, or None if changes cannot be detected."""
        facts: list[Any] = []
        for shard in self:
            options = shard.options
            if shard.file.identity is None or options.damage.skips:
                return None
            facts += [shard.file.identity, shard.count(), options.fields, options.raw, options.extra]
        return facts

    def project(self, options: ReadOptions) -> "ShardList":
        shards = [shard.project(options) for shard in self]
        return self if shards == self._shards else ShardList(shards)


@dataclass(frozen=True)
class Listing:
    """What a manifest says about its shards, and how to open one."""

    open: Callable[[int], Shard]
    name: Callable[[int], str]
    counts: Int64s
    sizes: Int64s
    decoded_sizes: Int64s
    block_starts: Int64s
    # The indices of shards that stand for all: one for each way in which the first ones can be read.
    sample_indices: list[int]
    is_remote: bool
    # Whether the files are remote and too large for the cache together, although each may fit.
    is_slow_to_seek: bool
    identity: list[Any]


class ListedShards(ShardList):
    def __init__(self, listing: Listing) -> None:
        self._listing, self.is_remote, self.pipe = listing, listing.is_remote, None
        self.starts = np.append(0, listing.counts.cumsum())
        self._lock = Lock()
        self._opening: dict[int, Once[Shard]] = {}
        self._opened: dict[int, Shard] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return ListedShards, (self._listing,)

    def __len__(self) -> int:
        return len(self._listing.counts)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return list(self._in_order(range(len(self))[index]))
        shard = self._opened.get(index)
        return self._open(range(len(self))[index]) if shard is None else shard

    def _open(self, index: int) -> Shard:
        with self._lock:
            if index in self._opened:
                return self._opened[index]
            opening = self._opening.setdefault(index, Once(partial(self._listing.open, index)))
        try:
            return self._opened.setdefault(index, opening())
        finally:
            self._opening.pop(index, None)  # After a failure, the next read tries again.

    def _in_order(self, indices: Sequence[int]) -> Iterator[Shard]:
        return ordered_map(self.__getitem__, indices, MAX_REQUESTS if self.is_remote and len(indices) > 1 else 0)

    def __iter__(self) -> Iterator[Shard]:
        return self._in_order(range(len(self)))

    def name(self, index: int) -> str:
        return self._listing.name(index)

    def opened(self) -> Iterable[Shard]:
        return list(self._opened.values())

    def samples(self) -> Sequence[Shard]:
        return [self[index] for index in self._listing.sample_indices]

    @property
    def is_sequential(self) -> bool:
        return self._listing.is_slow_to_seek or super().is_sequential

    def sizes(self) -> Int64s:
        return self._listing.sizes

    def known_size(self, index: int) -> int:
        return int(self._listing.sizes[index])

    def known_total_size(self) -> int:
        return int(self._listing.sizes.sum())

    def expansion(self) -> float:
        sample = evenly_spaced(len(self))
        return int(self._listing.decoded_sizes[sample].sum()) / max(int(self._listing.sizes[sample].sum()), 1)

    def block_starts(self, starts: Sequence[int], *, uses_own_blocks: bool = True) -> Int64s:
        return self._listing.block_starts

    def identity(self) -> list[Any]:
        return self._listing.identity

    def project(self, options: ReadOptions) -> ShardList:
        return ListedShards(replace(self._listing, open=partial(_projected, self, options)))


def _projected(shards: ShardList, options: ReadOptions, index: int) -> Shard:
    return shards[index].project(options)

"""The undecoded records at some positions of an epoch's order."""

import math
from abc import ABC, abstractmethod
from functools import partial
from itertools import accumulate, pairwise
from typing import NamedTuple

import numpy as np

from bale.aliases import Int64s
from bale.loader.order import Lanes, Windows, permuted
from bale.runtime.executor import Background
from bale.runtime.locks import Lock, Once
from bale.shards.blocks import Block
from bale.views.view import View

_BLOCK_SIZE = 4 << 20
_POSITIONS_AT_ONCE = 1 << 14
_MOST_SEGMENTS_AHEAD = 3
_SEGMENTS_AT_ONCE = 8


class Fetched(NamedTuple):
    """`rows` are numbers in the dataset. `order` says where among the blocks' records each is."""

    rows: Int64s
    blocks: list[Block]
    order: Int64s


def _numbers_in(positions: range) -> Int64s:
    return np.arange(positions.start, positions.stop, positions.step)


class Fetcher(ABC):
    """Threads share it, and ask for positions in about ascending order."""

    @abstractmethod
    def fetch(self, positions: range) -> Fetched: ...

    def release(self, consumed: int) -> None:  # noqa: B027
        """No position ahead of this one will be asked for again."""

    def close(self) -> None:  # noqa: B027
        pass


class DirectFetcher(Fetcher):
    """For datasets in which any record is cheap to read."""

    def __init__(self, view: View, key: int | None, lanes: Lanes) -> None:
        self._view, self._key, self._lanes, self._count = view, key, lanes, len(view)
        self._ahead = 0, np.empty(0, np.int64)

    def fetch(self, positions: range) -> Fetched:
        (first, rows), start, stop = self._ahead, positions.start, positions.stop
        if not first <= start <= stop <= first + len(rows):
            # The permutation costs about as much for many batches as for one.
            first, end = start, min(max(stop, start + _POSITIONS_AT_ONCE), self._count)
            rows = self._lanes.places(np.arange(start, end))
            self._ahead = first, rows = first, rows if self._key is None else permuted(rows, self._count, self._key)
        rows = rows[start - first : stop - first : positions.step]
        return Fetched(rows, *self._view.take(rows))


def block_bounds(view: View) -> Int64s:
    """Runs of records of about 4 MiB as stored, or a format's own groups."""
    bounds, first = [np.zeros(1, np.int64)], 0
    for shard in view.shards.shards:
        count = shard.count()
        step = max(1, _BLOCK_SIZE * count // max(shard.source.size, 1))
        bounds.append(first + np.append(shard.group_starts() or np.arange(0, count, step), count))
        first += count
    span = view.span
    # In a slice, a block begins with the first of its records that the slice keeps.
    inside = -((span.start - np.concatenate(bounds)) // span.step)
    return np.unique(np.append(inside.clip(0, len(view)), [0, len(view)]))


class WindowFetcher(Fetcher):
    """For datasets that are cheap to read only in runs.

    A segment is what a lane has left of one window. Each is read once, and kept while it is in use.
    """

    def __init__(self, view: View, windows: Windows, lanes: Lanes, consumed: int, world_size: int) -> None:
        self._view, self._windows, self._lanes = view, windows, lanes
        self._bounds = np.unique(np.concatenate([windows.starts, lanes.bounds, lanes.reached(consumed)]))
        self._lane_of = lanes.bounds.searchsorted(self._bounds, "right") - 1
        self._kept: dict[int, Once[Fetched]] = {}
        self._lock, self._background = Lock(), Background(_SEGMENTS_AT_ONCE)
        self._segments_ahead = 0
        if view.shards.is_remote:
            own_lanes = lanes.number // math.gcd(lanes.number, world_size)
            window_size = view.shards.size * len(view) // max(view.shards.count() * len(windows.starts), 1)
            fitting = view.options.read_ahead // max(own_lanes * window_size, 1)
            # At a border, two are in use.
            self._segments_ahead = max(0, min(fitting - 2, _MOST_SEGMENTS_AHEAD))

    def _read(self, segment: int) -> Fetched:
        start, stop = self._bounds[segment : segment + 2].tolist()
        window = int(self._windows.starts.searchsorted(start, "right")) - 1
        rows = self._windows.records(window)[start - self._windows.starts[window] :][: stop - start]
        return Fetched(rows, *self._view.take(rows))

    def _begin(self, segments: list[int]) -> list[Once[Fetched]]:
        with self._lock:
            for distance in range(self._segments_ahead + 1):
                for own in segments:
                    later = min(own + distance, len(self._bounds) - 1)
                    if later not in self._kept and self._lane_of[later] == self._lane_of[own]:
                        self._kept[later] = Once(partial(self._read, later))
                        if self._view.shards.is_remote:
                            self._background.add(self._kept[later])
            return [self._kept[own] for own in segments]

    def fetch(self, positions: range) -> Fetched:
        places = self._lanes.places(_numbers_in(positions))
        segment_of = self._bounds.searchsorted(places, "right") - 1
        segments = list(dict.fromkeys(segment_of.tolist()))
        rows, order, blocks, done = np.empty_like(places), np.empty_like(places), list[Block](), 0
        for segment, read in zip(segments, self._begin(segments), strict=True):
            kept, is_own = read(), segment_of == segment
            within = places[is_own] - self._bounds[segment]
            wanted, bases = np.sort(kept.order[within]), list(accumulate(map(len, kept.blocks), initial=0))
            cuts = pairwise(wanted.searchsorted(bases).tolist())
            for block, base, (low, high) in zip(kept.blocks, bases, cuts, strict=False):
                blocks += [block.pick(wanted[low:high] - base)] if low < high else []
            rows[is_own], order[is_own] = kept.rows[within], done + wanted.searchsorted(kept.order[within])
            done += len(wanted)
        return Fetched(rows, blocks, order)

    def release(self, consumed: int) -> None:
        reached = self._lanes.reached(consumed)
        with self._lock:
            for segment in [own for own in self._kept if self._bounds[own + 1] <= reached[self._lane_of[own]]]:
                del self._kept[segment]

    def close(self) -> None:
        self._background.cancel()
        self._kept = {}

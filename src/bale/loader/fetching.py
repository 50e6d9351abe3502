"""The undecoded records at some positions of an epoch's order."""

from typing import NamedTuple

import numpy as np

from bale.aliases import Int64s
from bale.loader.order import Windows, permuted
from bale.runtime.locks import Lock
from bale.shards.blocks import Block
from bale.views.view import View

_BLOCK_SIZE = 4 << 20
_POSITIONS_AT_ONCE = 1 << 14


class Fetched(NamedTuple):
    """`rows` are numbers in the dataset. `order` says where among the blocks' records each is."""

    rows: Int64s
    blocks: list[Block]
    order: Int64s


class DirectFetcher:
    """For datasets in which any record is cheap to read."""

    def __init__(self, view: View, key: int | None) -> None:
        self._view, self._key, self._count = view, key, len(view)
        self._ahead = 0, np.empty(0, np.int64)

    def fetch(self, start: int, stop: int) -> Fetched:
        first, rows = self._ahead
        if not first <= start <= stop <= first + len(rows):
            # The permutation costs about as much for many batches as for one.
            first, rows = start, np.arange(start, min(max(stop, start + _POSITIONS_AT_ONCE), self._count))
            self._ahead = first, rows = first, rows if self._key is None else permuted(rows, self._count, self._key)
        rows = rows[start - first : stop - first]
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


class WindowFetcher:
    """For datasets that are cheap to read only in runs. Each window is read once, and kept while it is in use."""

    def __init__(self, view: View, windows: Windows) -> None:
        self._view, self._windows = view, windows
        self._kept: dict[int, Fetched] = {}
        self._lock = Lock()

    def _window(self, window: int) -> Fetched:
        with self._lock:
            if window not in self._kept:
                rows = self._windows.records(window)
                self._kept = {other: kept for other, kept in self._kept.items() if abs(other - window) == 1}
                self._kept[window] = Fetched(rows, *self._view.take(rows))
            return self._kept[window]

    def fetch(self, start: int, stop: int) -> Fetched:
        rows, blocks, orders, done = [], [], [], 0
        while start + done < stop:
            window = int(self._windows.starts.searchsorted(start + done, "right")) - 1
            kept, first = self._window(window), int(self._windows.starts[window])
            cut = slice(start + done - first, stop - first)
            places, base = np.sort(kept.order[cut]), 0
            for block in kept.blocks:
                low, high = places.searchsorted([base, base + len(block)])
                blocks += [block.pick(places[low:high] - base)] if low < high else []
                base += len(block)
            rows.append(kept.rows[cut])
            orders.append(done + places.searchsorted(kept.order[cut]))
            done += len(places)
        return Fetched(np.concatenate(rows), blocks, np.concatenate(orders))

"""Reading single steps of the episodes beneath `windows`, where every shard can do that.

The views between the windows and the files are followed once, to find the shard and the row of each episode. The steps
of all those episodes are then numbered in their stored order, so a sorted request falls into one run for each shard.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import cast

import numpy as np

from bale.aliases import Int64s
from bale.columns.concat import concat_columns
from bale.columns.model import Column
from bale.columns.ragged import lengths_to_offsets
from bale.columns.typed_columns import to_typed_column
from bale.errors import SchemaError
from bale.formats.base.episodes import StepShard
from bale.io.remote import MAX_REQUESTS, map_concurrently
from bale.views.files import Files
from bale.views.view import View


@dataclass(eq=False)
class StepReader:
    """An episode's slot is its place among the distinct episodes, in their stored order."""

    root: str
    # Each shard as its files and its index there, since the shards of a manifest are pickled unopened.
    shards: list[tuple[Files, int]]
    # The first slot of each shard, and the number of slots.
    first_slots: Int64s
    # For each slot, the row in its shard and the number of its first step.
    rows: Int64s
    first_steps: Int64s
    # The slot of each record of the view.
    slots: Int64s

    def lengths(self) -> Int64s:
        return np.diff(self.first_steps)[self.slots]

    def read_steps(self, name: str, numbers: Int64s) -> Column:
        """The field in the steps with these numbers, which are ascending and distinct."""
        slots = self.first_steps.searchsorted(numbers, "right") - 1
        rows, steps = self.rows[slots], numbers - self.first_steps[slots]
        return self._read(slots, lambda shard, own: shard.read_steps(self.root, name, rows[own], steps[own]))

    def read_kept(self, path: str, slots: Int64s) -> Column:
        """A field of the episodes in these slots, which are ascending and distinct."""
        rows = self.rows[slots]
        return self._read(slots, lambda shard, own: shard.read_kept(path, rows[own]))

    def _read(self, slots: Int64s, read: Callable[[StepShard, slice], Column]) -> Column:
        cuts = slots.searchsorted(self.first_slots)
        used = np.flatnonzero(cuts[1:] > cuts[:-1])
        parts = zip(used.tolist(), cuts[used].tolist(), cuts[used + 1].tolist(), strict=True)
        columns = [read(_shard_at(*self.shards[at]), slice(start, stop)) for at, start, stop in parts]
        return to_typed_column(concat_columns(columns))


def _shard_at(files: Files, index: int) -> StepShard:
    return cast(StepShard, files.shards[index])


def _has_steps(view: View, paths: Sequence[str]) -> bool:
    """Whether the fields come unchanged from shards that may be able to read single steps."""
    if not view.keeps_fields(paths):
        return False
    if not isinstance(view, Files):
        return all(_has_steps(parent, paths) for parent in view.parents)
    samples = view.shards.samples()
    if not all(isinstance(shard, StepShard) and shard.may_read_steps for shard in samples):
        return False
    # Remote files that each fit the cache, but not all together, would be downloaded again and again.
    if view.is_sequential and not any(shard.is_sequential for shard in samples):
        return False
    least = max((cast(StepShard, shard).min_episode_size for shard in samples), default=0)
    return not least or sum(shard.file.size for shard in samples) >= least * sum(shard.count() for shard in samples)


def _stored_rows(view: View, rows: Int64s, places: Int64s) -> Iterator[tuple[Files, Int64s, Int64s]]:
    if isinstance(view, Files):
        yield view, rows, places
        return
    for source in view.inputs(rows):
        yield from _stored_rows(source.view, source.rows, places if source.places is None else places[source.places])


def step_reader(view: View, root: str, names: Sequence[str], keep: Sequence[str]) -> StepReader | None:
    """None if whole episodes must be read. That also finds and names any episode that lacks the fields."""
    if not _has_steps(view, [*(f"{root}/{name}" for name in names), *keep]) or not len(view):
        return None
    everything, slots, slot_count = np.arange(len(view)), np.empty(len(view), np.int64), 0
    wanted: list[tuple[Files, int, Int64s]] = []
    for files, rows, places in _stored_rows(view, everything, everything):
        distinct, own_slots = np.unique(rows, return_inverse=True)
        slots[places] = slot_count + own_slots
        slot_count += len(distinct)
        wanted += [(files, *own) for own in files.by_shard(distinct)]

    def count(files: Files, index: int, rows: Int64s) -> Int64s | None:
        shard = files.shards[index]
        return shard.step_counts_at(root, names, keep, rows) if isinstance(shard, StepShard) else None

    lengths: list[Int64s] = []
    # One shard that cannot read steps decides for all, so the others are asked only a few at a time.
    at_once = MAX_REQUESTS if view.is_remote else 1
    for start, stop in pairwise(range(0, len(wanted) + at_once, at_once)):
        for found in map_concurrently(lambda own: count(*own), wanted[start:stop], at_once - 1):
            if found is None:
                return None
            lengths.append(found)
    reader = StepReader(
        root,
        [(files, index) for files, index, _ in wanted],
        lengths_to_offsets(list(map(len, lengths))),
        np.concatenate([rows for _, _, rows in wanted]),
        lengths_to_offsets(np.concatenate(lengths)),
        slots,
    )
    try:
        for path in keep:
            reader.read_kept(path, np.zeros(1, np.int64))
    except SchemaError:
        return None
    return reader

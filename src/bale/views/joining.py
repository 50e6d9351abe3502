"""Views over several others, each of which keeps its own fields, schema and functions. `concat` is the simplest."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np

from bale.aliases import Int64s
from bale.columns.model import Column
from bale.columns.ragged import offsets_of
from bale.formats.base.blocks import Block, picked
from bale.formats.base.edited import Edit
from bale.formats.base.writer import DECLARED_TYPES
from bale.schema.classes import Classes, Relabeling, classes_in, merge_classes
from bale.views.backing import Step, Taken
from bale.views.derived import Derived, Origin, computed_view
from bale.views.derived_blocks import MadeBlock
from bale.views.handing_on import metadata_of
from bale.views.order import Runs
from bale.views.pipeline import Pipeline
from bale.views.time_zones import zoned_columns
from bale.views.view import View
from bale.views.widening import Widening, widenings


class _Finished:
    """The records of some blocks, as their own view gives them, and then with the `edits` that the join needs."""

    def __init__(self, pipeline: Pipeline, blocks: list[Block], edits: Sequence[Edit]) -> None:
        self._pipeline, self._blocks, self._count, self._edits = pipeline, blocks, sum(map(len, blocks)), edits

    def _taken(self, places: Int64s) -> Taken:
        return (self._blocks, places) if len(places) == self._count else picked(self._blocks, places)

    def column(self, places: Int64s) -> Column:
        column = self._pipeline.decoded_columns(*self._taken(places))
        for edit in self._edits:
            column = edit.column(column)
        return column

    def records(self, places: Int64s) -> Iterator[Any]:
        records = self._pipeline.mapped(self._pipeline.gathered(*self._taken(places)))
        for edit in self._edits:
            records = map(edit.record, records)
        return records


def by_source(sources: Int64s) -> list[tuple[int, Int64s]]:
    """Each source that occurs, with the places where it does."""
    order = sources.argsort(kind="stable")
    bounds = offsets_of(np.bincount(sources)).tolist()
    return [(source, order[start:stop]) for source, (start, stop) in enumerate(pairwise(bounds)) if start < stop]


class Joined(Derived):
    def __init__(self, parents: Sequence[View], sources: Sequence[View]) -> None:
        """`sources` includes those that a mix has retired, so that retiring one does not change the labels."""
        super().__init__(parents)
        self._classes, relabelings = _merged_classes(sources)
        self.token_dtypes, casts = widenings([source.token_dtypes for source in sources])
        edits: Iterator[tuple[Relabeling | None, Widening | None]] = zip(relabelings, casts, strict=True)
        self._edits = {source: [edit for edit in own if edit] for source, own in zip(sources, edits, strict=True)}

    def _finished(self, view: View, blocks: list[Block]) -> list[Block]:
        edits = self._edits[view]
        if view.pipeline.is_plain and not edits and all(isinstance(block, MadeBlock) for block in blocks):
            return blocks
        count, size = sum(map(len, blocks)), sum(abs(block.size) for block in blocks)
        return [MadeBlock(_Finished(view.pipeline, blocks, edits), np.arange(count), size / max(count, 1))]

    def take(self, numbers: Int64s, step: Step | None = None) -> Taken:
        self.check(numbers)
        blocks, order, done = list[Block](), np.empty_like(numbers), 0
        for view, positions, places in self.origins(numbers):
            own, own_order = view.fetch(positions, step)
            blocks += self._finished(view, own)
            order[places] = own_order + done
            done += len(places)
        return blocks, order

    @property
    def view(self) -> View:
        metadata = _common_metadata(self.parents) | ({"classes": self._classes} if self._classes else {})
        view = computed_view(self, metadata, keeps_values=True)
        view.pipeline.joins_sources = True
        first, *others = self.parents
        if all(other.pipeline.schema == first.pipeline.schema for other in others):
            view.pipeline.schema = first.pipeline.schema
        if not any(parent.declared_types for parent in self.parents):
            return view
        return replace(view, declared_types=partial(_common_types, self.parents), has_stored_schema=True)


def _common_types(parents: Sequence[View]) -> bytes | None:
    """If the sources declare different Arrow types, only their time zones carry over."""
    first, *others = declared = [metadata_of(parent).get(DECLARED_TYPES) for parent in parents]
    return first if all(other == first for other in others) else zoned_columns(declared)


def _common_metadata(views: Sequence[View]) -> dict[str, Any]:
    """The items on which all agree that have them."""
    values: dict[Any, list[Any]] = {}
    for view in views:
        for key, value in view.metadata.items():
            values.setdefault(key, []).append(value)
    return {key: found[0] for key, found in values.items() if len(set(map(repr, found))) == 1}


def _merged_classes(sources: Sequence[View]) -> tuple[Classes, list[Relabeling | None]]:
    own = [classes_in(source.metadata) for source in sources]
    merged, relabelings = merge_classes(own)
    remapped = {path for relabeling in relabelings if relabeling for path in relabeling.tables}
    for number, source in enumerate(sources):
        # A function may have changed the labels already, and then remapping them would make them wrong.
        if source.is_mapped and (unsure := remapped & own[number].keys()):
            raise ValueError(
                f"The datasets have different class names for {min(unsure)!r}, and bale cannot tell what the map on "
                f"dataset {number} does to its labels. Join the datasets first and map the result. If the functions "
                'already give common labels, set the same metadata["classes"] on each mapped dataset'
            )
    return merged, relabelings


class Concatenated(Joined):
    def __init__(self, parents: Sequence[View]) -> None:
        super().__init__(parents, parents)
        self._starts = offsets_of(list(map(len, parents)))

    def __len__(self) -> int:
        return int(self._starts[-1])

    def description(self) -> str:
        return f"concat([{', '.join(parent.description() for parent in self.parents)}])"

    @property
    def record_size(self) -> float:
        return sum(len(parent) * parent.backing.record_size for parent in self.parents) / max(len(self), 1)

    def origins(self, numbers: Int64s) -> list[Origin]:
        return [
            Origin(self.parents[source], numbers[places] - self._starts[source], places)
            for source, places in by_source(self._starts.searchsorted(numbers, "right") - 1)
        ]

    def runs(self) -> Runs:
        runs = [parent.runs() for parent in self.parents]
        bounds = np.concatenate([own.bounds + start for own, start in zip(runs, self._starts, strict=False)])
        return Runs(np.unique(bounds), min(own.per_window for own in runs))

    def blocks(self, start: int = 0, stop: int | None = None) -> Iterator[Block]:
        stop = self.count(stop)
        for parent, (first, end) in zip(self.parents, pairwise(self._starts.tolist()), strict=True):
            if max(start, first) < min(stop, end):
                for block in parent.sliced(
                    slice(max(start - first, 0), None if end <= stop else stop - first)
                ).blocks():
                    yield from self._finished(parent, [block])

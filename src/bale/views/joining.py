"""Views over several others, each of which keeps its own fields, schema and functions. `concat` is the simplest."""

import warnings
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np

from bale.aliases import Int64s
from bale.columns.model import Column
from bale.columns.ragged import offsets_of
from bale.errors import DataWarning
from bale.shards.blocks import Block, picked
from bale.views.backing import Step, Taken
from bale.views.derived import Derived, Origin, computed_view
from bale.views.derived_blocks import MadeBlock
from bale.views.order import Runs
from bale.views.pipeline import Pipeline
from bale.views.view import View


class _Finished:
    """The records of some blocks, as their own view gives them."""

    def __init__(self, pipeline: Pipeline, blocks: list[Block]) -> None:
        self._pipeline, self._blocks, self._count = pipeline, blocks, sum(map(len, blocks))

    def _taken(self, places: Int64s) -> Taken:
        return (self._blocks, places) if len(places) == self._count else picked(self._blocks, places)

    def column(self, places: Int64s) -> Column:
        return self._pipeline.decoded_columns(*self._taken(places))

    def records(self, places: Int64s) -> Iterator[Any]:
        return self._pipeline.mapped(self._pipeline.gathered(*self._taken(places)))


def _finished(view: View, blocks: list[Block]) -> list[Block]:
    if view.pipeline.is_plain and all(isinstance(block, MadeBlock) for block in blocks):
        return blocks
    count, size = sum(map(len, blocks)), sum(abs(block.size) for block in blocks)
    return [MadeBlock(_Finished(view.pipeline, blocks), np.arange(count), size / max(count, 1))]


def by_source(sources: Int64s) -> list[tuple[int, Int64s]]:
    """Each source that occurs, with the places where it does."""
    order = sources.argsort(kind="stable")
    bounds = offsets_of(np.bincount(sources)).tolist()
    return [(source, order[start:stop]) for source, (start, stop) in enumerate(pairwise(bounds)) if start < stop]


class Joined(Derived):
    def take(self, numbers: Int64s, step: Step | None = None) -> Taken:
        self.check(numbers)
        blocks, order, done = list[Block](), np.empty_like(numbers), 0
        for view, positions, places in self.origins(numbers):
            own, own_order = view.fetch(positions, step)
            blocks += _finished(view, own)
            order[places] = own_order + done
            done += len(places)
        return blocks, order

    @property
    def view(self) -> View:
        view = computed_view(self, _common_metadata(self.parents), keeps_values=True)
        first, *others = self.parents
        if all(other.pipeline.schema == first.pipeline.schema for other in others):
            view.pipeline.schema = first.pipeline.schema
        is_declared = all(
            parent.declared_types and (parent.has_stored_schema or not parent.pipeline.schema)
            for parent in self.parents
        )
        if not is_declared or any(parent.options.fields is not None for parent in self.parents):
            return view
        declared = partial(_common_types, [parent.declared_types for parent in self.parents])
        return replace(view, declared_types=declared, has_stored_schema=True)


def _common_types(sources: list[Any]) -> bytes | None:
    first, *others = (declared_types() for declared_types in sources)
    return first if all(other == first for other in others) else None


def _agreed(dicts: list[dict[Any, Any]]) -> tuple[dict[Any, Any], list[Any]]:
    """The items on which all agree that have them, and the other keys."""
    values: dict[Any, list[Any]] = {}
    for own in dicts:
        for key, value in own.items():
            values.setdefault(key, []).append(value)
    disputed = [key for key, found in values.items() if len(set(map(repr, found))) > 1]
    return {key: found[0] for key, found in values.items() if key not in disputed}, disputed


def _common_metadata(views: Sequence[View]) -> dict[str, Any]:
    metadata, _ = _agreed([view.metadata for view in views])
    classes, disputed = _agreed([own for view in views if isinstance(own := view.metadata.get("classes"), dict)])
    for path in disputed:
        cause = f"the datasets have different class names for {path!r}, so its numbers mean different things"
        warnings.warn(f"{cause}. Open them with the same classes=, or map the labels", DataWarning, stacklevel=4)
    return metadata | {"classes": classes} if classes else metadata


class Concatenated(Joined):
    def __init__(self, parents: Sequence[View]) -> None:
        super().__init__(parents)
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
                    yield from _finished(parent, [block])

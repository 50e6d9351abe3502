"""`concat`: views one after another."""

from collections.abc import Iterator, Sequence
from itertools import pairwise

import numpy as np

from bale.aliases import Int64s
from bale.columns.ragged import lengths_to_offsets
from bale.formats.base.scan_task import ScanTask
from bale.views.join import by_source, join
from bale.views.order import Blocks
from bale.views.view import Context, Input, SizedView, View


class Concat(SizedView):
    keeps_all_rows = True

    def __init__(self, sources: Sequence[View]) -> None:
        super().__init__(*join(sources))
        self._starts = lengths_to_offsets(list(map(len, sources)))
        self.length = int(self._starts[-1])

    def describe(self) -> str:
        return f"concat([{', '.join(parent.describe() for parent in self.parents)}])"

    def record_size(self, decoded: bool = False) -> float:
        return sum(len(parent) * parent.record_size(decoded) for parent in self.parents) / max(self.length, 1)

    def inputs(self, rows: Int64s) -> list[Input]:
        return [
            Input(self.parents[source], rows[places] - self._starts[source], places)
            for source, places in by_source(self._starts.searchsorted(rows, "right") - 1)
        ]

    def blocks(self) -> Blocks:
        blocks = [parent.blocks() for parent in self.parents]
        bounds = np.concatenate([own.bounds + start for own, start in zip(blocks, self._starts, strict=False)])
        return Blocks(np.unique(bounds), min(own.per_window for own in blocks))

    def scan(self, context: Context, start: int = 0, stop: int | None = None) -> Iterator[ScanTask]:
        stop = self.count(stop)
        for parent, (first, end) in zip(self.parents, pairwise(self._starts.tolist()), strict=True):
            if max(start, first) < min(stop, end):
                yield from parent.scan(context, max(start - first, 0), None if end <= stop else stop - first)

    def keeps_fields(self, paths: Sequence[str]) -> bool:
        return True

    def project(self, paths: Sequence[str]) -> View:
        return self.with_parents([parent.project(paths) for parent in self.parents])

    def as_released(self, parents: Sequence[View], context: Context) -> View:
        other = self.with_parents(parents)
        other._starts = lengths_to_offsets(list(map(len, parents)))
        other.length = int(other._starts[-1])
        return other

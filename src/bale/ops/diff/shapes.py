"""Decides whether a schema could restore the shapes of a field that a format has flattened.

A schema gives one shape for all records, in which one length may vary. So (2, 4) and (3, 4) can be restored, but
(2, 3) and (3, 2) cannot. That depends on all records together, so the shapes are summarized as the comparison goes.
"""

from collections.abc import Iterator

import numpy as np

from bale.aliases import Int64s
from bale.columns.canonical import canonical_parts, unnest
from bale.columns.model import Arrays, Column

# None stands for a length that varies.
Shape = tuple[int | None, ...]


def _common_length(lengths: Int64s) -> int | None:
    return int(lengths[0]) if (lengths == lengths[0]).all() else None


def _shapes_in(column: Column) -> Iterator[Shape]:
    """Yield the shapes of the column's values. Empty values are skipped, since a length of zero fits any shape."""
    if type(column) is Arrays:
        if not column.values.size:
            return
        if column.offsets is None:
            yield column.shape
        elif column.shapes is not None:
            shapes = column.shapes[column.shapes.all(axis=1)]
            if len(shapes):
                yield tuple(map(_common_length, shapes.T))
        elif (lengths := np.diff(column.offsets)).any():
            yield (_common_length(lengths[lengths > 0]), *column.shape[1:])
    elif nested := unnest(column):
        lengths = np.diff(nested[0])
        if not lengths.any():
            return
        for _, items in canonical_parts(nested[1]):
            yield from ((_common_length(lengths[lengths > 0]), *inner) for inner in _shapes_in(items))
    else:
        yield ()


class ShapeSummary:
    """The shapes of one field, merged into one for each number of axes."""

    def __init__(self) -> None:
        self._by_rank: dict[int, Shape] = {}

    def _add(self, shape: Shape) -> None:
        known = self._by_rank.setdefault(len(shape), shape)
        if known != shape:
            pairs = zip(known, shape, strict=True)
            self._by_rank[len(shape)] = tuple(old if old == new else None for old, new in pairs)

    def add_column(self, column: Column) -> None:
        """Add the shapes of a column that has a single type, as `canonical_parts` returns."""
        for shape in _shapes_in(column):
            self._add(shape or (1,))  # A single value is stored like a list of one.

    def merge(self, other: "ShapeSummary") -> None:
        for shape in other._by_rank.values():
            self._add(shape)

    @property
    def can_be_restored(self) -> bool:
        return len(self._by_rank) <= 1 and all(shape.count(None) <= 1 for shape in self._by_rank.values())

    def __str__(self) -> str:
        return " and ".join(f"shape {shape}" for _, shape in sorted(self._by_rank.items()))

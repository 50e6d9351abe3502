"""Collects the differences that a comparison finds into a `Diff`, in bounded memory."""

import operator
from dataclasses import dataclass, field
from itertools import compress, count
from typing import Any

import numpy as np

from bale.display.value_text import summarize_value
from bale.formats.base.losses import Loss
from bale.ops.diff.columns import ABSENT, Comparer, Difference, field_of
from bale.ops.diff.shapes import ShapeSummary

_MAX_EXAMPLES = 10
# With more fields than this, the keys are probably data. Differences in further fields are only counted.
_MAX_FIELDS = 1000
# The most paths that are remembered for each side.
_MAX_PATHS = 100_000


@dataclass
class Diff:
    """The result of `bale.diff`. It is true if the datasets differ.

    Attributes:
        records: The number of records in each dataset.
        differing: The number of records in which a value differs or is absent on one side.
        only_in_a: The fields that only the first dataset has.
        only_in_b: The fields that only the second dataset has.
        changed_types: Maps each field whose type differs to its two types.
        forced: The changes that a format forces, by field. They do not count as differences.
        examples: Some differing values. Each has a `record`, a `field`, and the start of the values `a` and `b` as
            text.
        changed_classes: Maps each field whose class names differ to its two lists of names.

    Examples:
        >>> result = bale.diff({"x": [1, 2]}, {"x": [1, 3]})
        >>> bool(result), result.examples
        (True, [{'record': 1, 'field': 'x', 'a': '2', 'b': '3'}])
    """

    __module__ = "bale"

    records: tuple[int, int]
    differing: int = 0
    only_in_a: list[str] = field(default_factory=list)
    only_in_b: list[str] = field(default_factory=list)
    changed_types: dict[str, tuple[str, str]] = field(default_factory=dict)
    forced: dict[str, list[str]] = field(default_factory=dict)
    examples: list[dict[str, Any]] = field(default_factory=list)
    changed_classes: dict[str, tuple[list[Any] | None, list[Any] | None]] = field(default_factory=dict)

    @property
    def same(self) -> bool:
        """Whether the datasets are equal, apart from the changes in `forced`."""
        return self.records[0] == self.records[1] and not (self.differing or self.changed_types or self.changed_classes)

    def __bool__(self) -> bool:
        return not self.same


def _example(difference: Difference, row: int, first: int) -> dict[str, Any]:
    indices, a, b = difference.at(row)
    path, dots = difference.path, ""
    for index in indices:
        path = path.replace("[]", f"[{index}]", 1)
    if isinstance(a, str | bytes) and type(a) is type(b):
        common = next(compress(count(), map(operator.ne, a, b)), min(len(a), len(b)))
        if common > 60:  # Skip most of a long common prefix, so that the difference is visible.
            a, b, dots = a[common - 30 :], b[common - 30 :], "..."
    texts = ["absent" if value is ABSENT else dots + summarize_value(value) for value in (a, b)]
    return {"record": first + row, "field": path, "a": texts[0], "b": texts[1]}


class DiffBuilder:
    """Adds up the steps of a comparison, which must be given in order."""

    def __init__(self, losses: frozenset[Loss]) -> None:
        self._losses = losses
        self.compared = self._differing = 0
        self._seen: tuple[set[str], set[str]] = set(), set()
        self._floats: tuple[set[str], set[str]] = set(), set()
        self._forced: dict[tuple[str, Loss], None] = {}
        self._shapes: dict[tuple[str, int], ShapeSummary] = {}
        self._examples: dict[str, list[dict[str, Any]]] = {}
        # Changes of type. Each has its first example, unless the values differ too, and so are in `_examples`.
        self._type_changes: dict[tuple[str, tuple[str, str]], list[dict[str, Any]]] = {}

    def add(self, size: int, comparer: Comparer, differences: list[Difference]) -> None:
        for known, new in zip((*self._seen, *self._floats), (*comparer.seen, *comparer.floats), strict=True):
            if len(known) < _MAX_PATHS:
                known.update(new)
        if len(self._forced) < _MAX_FIELDS:
            self._forced |= comparer.forced
        for key, shapes in comparer.shapes.items():
            if key in self._shapes or len(self._shapes) < _MAX_PATHS:
                self._shapes.setdefault(key, ShapeSummary()).merge(shapes)
        differs = np.zeros(size, bool)
        for difference in differences:
            if difference.types and len(self._type_changes) < _MAX_FIELDS:
                example = self._type_changes.setdefault((field_of(difference.path), difference.types), [])
                if not example and not difference.values_differ:
                    example.append(_example(difference, int(difference.rows[0]), self.compared))
            if difference.values_differ:
                differs[difference.rows] = True
                self._add_examples(difference)
        self._differing += int(differs.sum())
        self.compared += size

    def _add_examples(self, difference: Difference) -> None:
        if difference.path in self._examples or len(self._examples) < _MAX_FIELDS:
            examples = self._examples.setdefault(difference.path, [])
            if len(examples) < _MAX_EXAMPLES or examples[-1]["record"] >= self.compared:
                examples += [
                    _example(difference, row, self.compared) for row in difference.rows[:_MAX_EXAMPLES].tolist()
                ]
                examples[:] = sorted(examples, key=lambda example: example["record"])[:_MAX_EXAMPLES]

    def is_in_both(self, field: str) -> bool:
        return all(field in {path.replace("[]", "") for path in seen} for seen in self._seen)

    def _is_mixed_numbers(self, name: str, types: tuple[str, str]) -> bool:
        """Whether integers became floats in a field that had both. This is known only after the last record."""
        integer_sides = [side for side in (0, 1) if "int" in types[side] and "float" in types[1 - side]]
        return Loss.MIXED_NUMBERS in self._losses and any(name in self._floats[side] for side in integer_sides)

    def result(self, records: tuple[int, int]) -> Diff:
        diff, forced = Diff(records, self._differing), dict(self._forced)
        for path, examples in self._examples.items():
            in_a, in_b = (path in seen or len(seen) >= _MAX_PATHS for seen in self._seen)
            if in_a and in_b:
                diff.examples += examples
            else:
                (diff.only_in_a if in_a else diff.only_in_b).append(path)
        shown = {(example["record"], example["field"]) for example in diff.examples}
        for (name, types), examples in self._type_changes.items():
            if self._is_mixed_numbers(name, types):
                forced[name, Loss.MIXED_NUMBERS] = None
            else:
                diff.changed_types.setdefault(name, types)
                diff.examples += [item for item in examples if (item["record"], item["field"]) not in shown]
        for (path, side), shapes in self._shapes.items():
            if (path, Loss.SHAPES) in forced and not shapes.can_be_restored:
                del forced[path, Loss.SHAPES]
                types = str(shapes), "a flat list, which no schema can reshape"
                diff.changed_types.setdefault(field_of(path), (types[side], types[1 - side]))
        for path, loss in forced:
            causes = diff.forced.setdefault(field_of(path), [])
            if loss.value not in causes:
                causes.append(loss.value)
        diff.examples = sorted(diff.examples, key=lambda example: example["record"])[:_MAX_EXAMPLES]
        return diff

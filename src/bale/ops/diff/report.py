"""What a comparison has found, gathered in bounded memory."""

import operator
from dataclasses import dataclass, field
from itertools import compress, count
from typing import Any

import numpy as np

from bale.display.value_text import summarize_value
from bale.formats.base.losses import Loss
from bale.ops.diff.columns import ABSENT, Comparer, Finding, field_of
from bale.ops.diff.shapes import ShapeSummary

_MOST_EXAMPLES = 10
# Beyond this the keys are data, and the rest are only counted.
_MOST_FIELDS = 1000
_MOST_NAMES = 100_000


@dataclass
class Diff:
    """What `diff` found. Only what is `forced` by a format leaves the datasets the `same`.

    `differing` counts the records in which a value differs or is absent on one side. Each of the `examples` has a
    `record`, a `field`, and the start of the values `a` and `b` as text. It is true if there are differences.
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
        return self.records[0] == self.records[1] and not (self.differing or self.changed_types or self.changed_classes)

    def __bool__(self) -> bool:
        return not self.same


def _example(finding: Finding, row: int, first: int) -> dict[str, Any]:
    indices, a, b = finding.at(row)
    place, dots = finding.path, ""
    for index in indices:
        place = place.replace("[]", f"[{index}]", 1)
    if isinstance(a, str | bytes) and type(a) is type(b):
        common = next(compress(count(), map(operator.ne, a, b)), min(len(a), len(b)))
        a, b, dots = (a[common - 30 :], b[common - 30 :], "...") if common > 60 else (a, b, "")
    texts = ["absent" if value is ABSENT else dots + summarize_value(value) for value in (a, b)]
    return {"record": first + row, "field": place, "a": texts[0], "b": texts[1]}


class Tally:
    def __init__(self, losses: frozenset[Loss]) -> None:
        self._losses = losses
        self.compared = self._differing = 0
        self._seen: tuple[set[str], set[str]] = set(), set()
        self._floats: tuple[set[str], set[str]] = set(), set()
        self._forced: dict[tuple[str, Loss], None] = {}
        self._shapes: dict[tuple[str, int], ShapeSummary] = {}
        self._examples: dict[str, list[dict[str, Any]]] = {}
        # With the first example of each, unless the values differ too.
        self._changes: dict[tuple[str, tuple[str, str]], list[dict[str, Any]]] = {}

    def add(self, size: int, comparer: Comparer, findings: list[Finding]) -> None:
        for known, new in zip((*self._seen, *self._floats), (*comparer.seen, *comparer.floats), strict=True):
            known.update(new if len(known) < _MOST_NAMES else ())
        self._forced |= comparer.forced if len(self._forced) < _MOST_FIELDS else {}
        for key, shapes in comparer.shapes.items():
            if key in self._shapes or len(self._shapes) < _MOST_NAMES:
                self._shapes.setdefault(key, ShapeSummary()).merge(shapes)
        differs = np.zeros(size, bool)
        for finding in findings:
            if finding.types and len(self._changes) < _MOST_FIELDS:
                example = self._changes.setdefault((field_of(finding.path), finding.types), [])
                if not example and not finding.is_of_values:
                    example.append(_example(finding, int(finding.rows[0]), self.compared))
            if finding.is_of_values:
                differs[finding.rows] = True
                self._add_examples(finding)
        self._differing += int(differs.sum())
        self.compared += size

    def _add_examples(self, finding: Finding) -> None:
        if finding.path in self._examples or len(self._examples) < _MOST_FIELDS:
            examples = self._examples.setdefault(finding.path, [])
            if len(examples) < _MOST_EXAMPLES or examples[-1]["record"] >= self.compared:
                examples += [_example(finding, row, self.compared) for row in finding.rows[:_MOST_EXAMPLES].tolist()]
                examples[:] = sorted(examples, key=lambda example: example["record"])[:_MOST_EXAMPLES]

    def is_in_both(self, field: str) -> bool:
        return all(field in {path.replace("[]", "") for path in seen} for seen in self._seen)

    def _is_mixing(self, name: str, types: tuple[str, str]) -> bool:
        """Whether integers became floats in a field that had both, which only the whole of it tells."""
        whole = [side for side in (0, 1) if "int" in types[side] and "float" in types[1 - side]]
        return Loss.MIXED_NUMBERS in self._losses and any(name in self._floats[side] for side in whole)

    def result(self, records: tuple[int, int]) -> Diff:
        diff, forced = Diff(records, self._differing), dict(self._forced)
        for path, examples in self._examples.items():
            in_a, in_b = (path in seen or len(seen) >= _MOST_NAMES for seen in self._seen)
            if in_a and in_b:
                diff.examples += examples
            else:
                (diff.only_in_a if in_a else diff.only_in_b).append(path)
        shown = {(example["record"], example["field"]) for example in diff.examples}
        for (name, types), examples in self._changes.items():
            if self._is_mixing(name, types):
                forced[name, Loss.MIXED_NUMBERS] = None
            else:
                diff.changed_types.setdefault(name, types)
                diff.examples += [own for own in examples if (own["record"], own["field"]) not in shown]
        for (path, side), shapes in self._shapes.items():
            if (path, Loss.SHAPES) in forced and not shapes.can_be_restored:
                del forced[path, Loss.SHAPES]
                types = str(shapes), "a flat list, which no schema can reshape"
                diff.changed_types.setdefault(field_of(path), (types[side], types[1 - side]))
        for path, loss in forced:
            causes = diff.forced.setdefault(field_of(path), [])
            causes += [loss.value] if loss.value not in causes else []
        diff.examples = sorted(diff.examples, key=lambda example: example["record"])[:_MOST_EXAMPLES]
        return diff

"""`bale.diff`, which compares two datasets record by record, whatever their formats.

Both datasets are read in steps of equally many records. `columns` compares the two columns of a step, and tells real
differences from those that a format forces, such as a bool stored as an integer. `report` adds the steps up into a
`Diff`.
"""

import contextlib
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from itertools import chain
from typing import Any

from bale.columns.paths import with_renamed_fields
from bale.engine import engine
from bale.engine.tracking import announce
from bale.errors import SchemaError
from bale.formats.base.block import Block, decode, gather
from bale.formats.base.format import ReshapesRecords
from bale.ops.diff.columns import Allowances, Comparer, Difference
from bale.ops.diff.report import Diff, DiffBuilder
from bale.ops.sources import refuse_unused_options, viewing
from bale.runtime.cores import reading_threads
from bale.runtime.executor import ordered_map
from bale.runtime.progress import Progress
from bale.schema.classes import get_class_names
from bale.views.fields import unseen_fields
from bale.views.view import View

# The bytes and records compared in one step. Steps are large because each has a fixed cost per field.
_STEP_SIZE = 2 << 20
_MAX_STEP_RECORDS = 1 << 15


def diff(
    a: Any, b: Any, *, fields: Iterable[str] | None = None, tolerance: float = 0, progress: bool = False, **options: Any
) -> Diff:
    """Compare two datasets in any formats, to see whether they hold the same records in the same order.

    Args:
        a: Anything that `bale.open` accepts, a `Dataset`, or a table.
        b: The dataset to compare with, in any of the same forms.
        fields: Compare only these fields.
        tolerance: Numbers that differ by at most this much count as equal.
        progress: Show a progress bar.
        **options: The options of `bale.open`. Each applies to the sides that accept it. `format` may be a pair.

    Examples:
        >>> dataset = bale.open("train.bale")
        >>> bale.diff(dataset, "train.bale").same
        True
        >>> bale.diff(dataset, dataset.map(lambda record: record | {"label": 0})).differing
        50
    """
    with Progress(is_shown=progress) as bar:
        return compare_sources(a, b, fields, tolerance, options, bar)


def compare_sources(
    a: Any, b: Any, fields: Iterable[str] | None, tolerance: float, options: dict[str, Any], progress: Progress
) -> Diff:
    if not tolerance >= 0:
        raise ValueError(f"tolerance must be zero or more, not {tolerance}")
    fields = fields if fields is None or isinstance(fields, str) else list(fields)
    given = options.pop("format", None)
    formats = given if isinstance(given, tuple) else (given, given)
    with contextlib.ExitStack() as stack:
        views = []
        unused_by_side: list[dict[str, str]] = [{}, {}]
        for source, format, unused in zip((a, b), formats, unused_by_side, strict=True):
            named = {"format": format} if format else {}
            views.append(stack.enter_context(viewing(source, fields, unused, **named, **options)))
        refuse_unused_options(unused_by_side)
        first, second = views
        # Between two files of one kind, no conversion has forced anything.
        is_alike = (first.info.format, first.info.is_typed, first.info.write_hints) == (
            second.info.format,
            second.info.is_typed,
            second.info.write_hints,
        )
        is_alike &= first.info.schema == second.info.schema and not (first.info.is_mapped or second.info.is_mapped)
        found = compare(first, second, progress, tolerance=tolerance, is_converted=not is_alike)
        unseen, other_unseen = unseen_fields(first), unseen_fields(second)
    for path in (path for path in unseen if path in other_unseen):
        advice = f". The nearest name is {unseen[path]!r:.200}" if unseen[path] else ""
        raise SchemaError(f"neither dataset has this field{advice}", field=path)
    return found


class _BlockQueue:
    """Buffers the blocks of one dataset, so that equally many records can be taken from both."""

    def __init__(self, view: View, progress: Progress | None) -> None:
        self._unread: Iterator[Block] = engine.map_blocks(view, lambda block: block, progress=progress)
        self._queued: deque[Block] = deque()

    def fill(self) -> int:
        """Read until a step's worth of records is queued or the dataset ends, and return how many are queued."""
        count, size = sum(map(len, self._queued)), sum(block.size for block in self._queued)
        while size < _STEP_SIZE and count < _MAX_STEP_RECORDS:
            block = next(self._unread, None)
            if block is None:
                break
            self._queued.append(block)
            count, size = count + len(block), size + block.size
        return count

    def take(self, count: int) -> Block:
        blocks = []
        while count:
            block = self._queued.popleft()
            if len(block) > count:
                self._queued.appendleft(block.take(slice(count, None)))
                block = block.take(slice(count))
            blocks.append(block)
            count -= len(block)
        return gather(blocks)

    def count_rest(self) -> int:
        return sum(map(len, chain(self._queued, self._unread)))


def compare(
    a: View,
    b: View,
    progress: Progress,
    *,
    tolerance: float = 0,
    is_converted: bool = True,
    rename: Mapping[str, str] | None = None,
    compares_classes: bool = True,
) -> Diff:
    """Compare two open views. `rename` applies to the fields of `a`.

    With `is_converted`, changes that either format forces do not count as differences.
    """
    losses = a.info.losses | b.info.losses if is_converted else frozenset()
    allowances = Allowances((a.info.format, b.info.format), losses, tolerance)
    # The format of either side, if the records of the other had to be reshaped for it.
    reshapes = [own if is_converted and isinstance(own, ReshapesRecords) else None for own in allowances.formats]
    builder = DiffBuilder(losses)
    first, second = _BlockQueue(a, announce(a, progress, "comparing")), _BlockQueue(b, None)

    def steps() -> Iterator[tuple[Block, Block]]:
        while count := min(first.fill(), second.fill()):
            yield first.take(count), second.take(count)

    def compare_step(step: tuple[Block, Block]) -> tuple[int, Comparer, list[Difference]]:
        left, right = (decode(block, lambda column: column) for block in step)
        if rename:
            left = with_renamed_fields(left, rename)
        comparer = Comparer(allowances)
        if reshapes[1]:
            left = comparer.reshaped(left, reshapes[1])
        elif reshapes[0]:
            right = comparer.reshaped(right, reshapes[0])
        return len(left), comparer, list(comparer.compare(left, right, ""))

    threads = 0 if a.info.is_mapped or b.info.is_mapped else reading_threads()
    for result in ordered_map(compare_step, steps(), threads, caller_works=True):
        builder.add(*result)
    found = builder.result((builder.compared + first.count_rest(), builder.compared + second.count_rest()))
    if compares_classes:
        _compare_classes(a, b, rename or {}, builder, found)
    return found


def _compare_classes(a: View, b: View, rename: Mapping[str, str], builder: DiffBuilder, found: Diff) -> None:
    """Add to `found` the fields that both datasets have, but with different class names."""
    classes_a = {rename.get(path, path): names for path, names in get_class_names(a.info.metadata).items()}
    classes_b = get_class_names(b.info.metadata)
    for format in (a.info.format, b.info.format):
        if isinstance(format, ReshapesRecords):
            classes_a, classes_b = (
                {format.stored_path(path): names for path, names in own.items()} for own in (classes_a, classes_b)
            )
    for path in filter(builder.is_in_both, classes_a | classes_b):
        names = classes_a.get(path), classes_b.get(path)
        if None in names:
            format = (a if names[0] is None else b).info.format
            if not getattr(format, "holds_metadata", False):
                found.forced.setdefault(path, []).append("class names are not stored")
                continue
        if names[0] != names[1]:
            found.changed_classes[path] = names

"""`bale.diff`."""

import contextlib
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import chain
from typing import Any

from bale.columns.paths import with_renamed_fields
from bale.engine import engine
from bale.engine.tracking import announce
from bale.engine.tracking import tracked_blocks as tracked_blocks
from bale.engine.tracking import with_inferred_schema as with_inferred_schema
from bale.errors import SchemaError
from bale.formats.base.block import Block, decode, gather
from bale.ops.diff.columns import Comparer, Finding, Leeway
from bale.ops.diff.report import Diff, Tally
from bale.ops.sources import open_each, viewing
from bale.runtime.cores import reading_threads
from bale.runtime.executor import ordered_map
from bale.runtime.progress import Progress
from bale.schema.classes import get_class_names
from bale.views.declared_types import metadata_to_write as metadata_to_write
from bale.views.fields import unseen_fields
from bale.views.fields import warn_of_unseen_fields as warn_of_unseen_fields
from bale.views.files import Files as Files
from bale.views.files import files_of as files_of
from bale.views.slice import limited as limited
from bale.views.slice import sliced as sliced
from bale.views.view import View

# What is compared at once. Each field costs a little for each step, however few records that has.
_STEP_SIZE, _MOST_IN_STEP = 2 << 20, 1 << 15


def diff(
    a: Any, b: Any, *, fields: Iterable[str] | None = None, tolerance: float = 0, progress: bool = False, **options: Any
) -> Diff:
    """Whether two datasets of any formats hold the same records, in the same order.

    Each is what `bale.open` takes, a `Dataset`, or a table. Each of the `options` of `bale.open` is for the sides that
    know it, and `format` may be a pair. Numbers that differ by no more than `tolerance` are the same.
    """
    with Progress(is_shown=progress) as bar:
        return compare_sources(a, b, fields, tolerance, options, bar)


def compare_sources(
    a: Any, b: Any, fields: Iterable[str] | None, tolerance: float, options: dict[str, Any], progress: Progress
) -> Diff:
    if not tolerance >= 0:
        raise ValueError(f"the tolerance cannot be {tolerance}")
    fields = fields if fields is None or isinstance(fields, str) else list(fields)
    given = options.pop("format", None)
    formats = given if isinstance(given, tuple) else (given, given)
    with contextlib.ExitStack() as stack:

        def opener(format: str | None) -> Callable[..., View]:
            named = {"format": format} if format else {}
            return lambda source, **own: stack.enter_context(viewing(source, fields, **named, **own))

        first, second = open_each(zip((a, b), map(opener, formats), strict=True), options)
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


class _Side:
    """Blocks that were read, and wait for those of the other side."""

    def __init__(self, view: View, progress: Progress | None) -> None:
        self._upcoming: Iterator[Block] = engine.map_blocks(view, lambda block: block, progress=progress)
        self._waiting: deque[Block] = deque()

    def fill(self) -> int:
        """How many records wait."""
        count, size = sum(map(len, self._waiting)), sum(block.size for block in self._waiting)
        while size < _STEP_SIZE and count < _MOST_IN_STEP and (block := next(self._upcoming, None)) is not None:
            self._waiting.append(block)
            count, size = count + len(block), size + block.size
        return count

    def take(self, count: int) -> Block:
        blocks = []
        while count:
            if len(block := self._waiting.popleft()) > count:
                self._waiting.appendleft(block.take(slice(count, None)))
                block = block.take(slice(count))
            blocks.append(block)
            count -= len(block)
        return gather(blocks)

    def count_rest(self) -> int:
        return sum(map(len, chain(self._waiting, self._upcoming)))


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
    """`rename` is for the fields of `a`."""
    losses = a.info.losses | b.info.losses if is_converted else frozenset()
    leeway, tally = Leeway((a.info.format, b.info.format), losses, tolerance), Tally(losses)
    first, second = _Side(a, announce(a, progress, "comparing")), _Side(b, None)

    def steps() -> Iterator[tuple[Block, Block]]:
        while count := min(first.fill(), second.fill()):
            yield first.take(count), second.take(count)

    def compared(step: tuple[Block, Block]) -> tuple[int, Comparer, list[Finding]]:
        own, other = (decode(block, lambda column: column) for block in step)
        comparer = Comparer(leeway)
        return (
            len(own),
            comparer,
            list(comparer.columns(with_renamed_fields(own, rename) if rename else own, other, "")),
        )

    threads = 0 if a.info.is_mapped or b.info.is_mapped else reading_threads()
    for result in ordered_map(compared, steps(), threads, caller_works=True):
        tally.add(*result)
    found = tally.result((tally.compared + first.count_rest(), tally.compared + second.count_rest()))
    if compares_classes:
        renamed_classes = {
            (rename or {}).get(path, path): names for path, names in get_class_names(a.info.metadata).items()
        }
        classes = renamed_classes, get_class_names(b.info.metadata)
        for path in filter(tally.is_in_both, classes[0] | classes[1]):
            names = classes[0].get(path), classes[1].get(path)
            if None in names and not getattr((a, b)[names.index(None)].info.format, "holds_metadata", False):
                found.forced.setdefault(path, []).append("class names are not stored")
            elif names[0] != names[1]:
                found.changed_classes[path] = names
    return found

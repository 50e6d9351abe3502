"""`dataset[a:b:c]`. A slice counts its parent only as far as it must, so the start of a huge dataset is cheap."""

import sys
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from bale.aliases import Int64s
from bale.formats.base.block import Block
from bale.formats.base.scan_task import ScanTask
from bale.views.order import Blocks
from bale.views.view import Context, Input, View, beneath_rowwise, without_rowwise

# Stands for every row, however many there turn out to be.
EVERY_ROW = range(sys.maxsize)
# Scanning and leaving rows out beats reading each row, unless fewer than one in so many are wanted.
SPARSEST_SCAN = 16


class Slice(View):
    def __init__(self, parent: View, span: range) -> None:
        super().__init__([parent], parent.info)
        self.span = span

    def count(self, up_to: int | None = None) -> int:
        span = self.span[:up_to]
        if span.step < 0 or not span:
            return len(span)
        return len(range(span.start, self.parents[0].count(_stop_of(span)), span.step))

    @property
    def max_length(self) -> int | None:
        """How many records it has if the parent is long enough, or None if it has no end."""
        return None if _stop_of(self.span) is None else len(self.span)

    def describe(self) -> str:
        span = self.span[: len(self)]
        return f"{self.parents[0].describe()}[{span.start}:{span.stop}:{span.step}]"

    def inputs(self, rows: Int64s) -> list[Input]:
        return [Input(self.parents[0], rows * self.span.step + self.span.start)]

    def blocks(self) -> Blocks:
        blocks = self.parents[0].blocks()
        # A block begins with the first of its rows that the slice keeps.
        return blocks.moved(-((self.span.start - blocks.bounds) // self.span.step), len(self))

    def scan(self, context: Context, start: int = 0, stop: int | None = None) -> Iterator[ScanTask]:
        span, skipped = self.span[start:stop], 0
        if not 0 < span.step <= SPARSEST_SCAN:
            return context.scan_rows(self, start, stop)

        def thin_out(block: Block) -> Block:
            nonlocal skipped
            first, skipped = skipped, (skipped - len(block)) % span.step
            return block.take(slice(first, None, span.step))

        tasks = self.parents[0].scan(context, span.start, _stop_of(span)) if span else iter(())
        return tasks if span.step == 1 else (task.then(thin_out) for task in tasks)

    def record_reader(self, context: Context) -> Callable[[int], Any]:
        read_parent, span = self.parents[0].record_reader(context), self.span

        def read_record(row: int) -> Any:
            if row >= len(span):
                raise IndexError(f"The dataset has no record {row}")
            return read_parent(span[row])

        return read_record

    def keeps_fields(self, paths: Sequence[str]) -> bool:
        return True

    def project(self, paths: Sequence[str]) -> View:
        return self.with_parents([self.parents[0].project(paths)])


def _stop_of(span: range) -> int | None:
    return span.stop if span.stop < EVERY_ROW.stop else None


def sliced(view: View, cut: slice) -> View:
    """The slice goes beneath any maps and casts, where it can merge with an earlier one."""

    def apply(ordered: View) -> View:
        parent, span = without_slice(ordered)
        is_forward = all(part is None or part >= 0 for part in (cut.start, cut.stop, cut.step))
        span = (span if is_forward else span[: len(ordered)])[cut]
        return parent if span == EVERY_ROW else Slice(parent, span)

    return beneath_rowwise(view, apply)


def limited(view: View, start: int, count: int | None) -> View:
    """Up to `count` records from `start` on."""
    return sliced(view, slice(start, None if count is None else start + count))


def without_slice(view: View) -> tuple[View, range]:
    """The view that decides the order, apart from a slice at the top, and the rows of that slice."""
    ordered = without_rowwise(view)
    return (ordered.parents[0], ordered.span) if type(ordered) is Slice else (ordered, EVERY_ROW)

"""Chunks: the inputs of one part of a build, in the form in which they travel to a worker."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any

from bale.aliases import Int64s
from bale.columns.batches import collate
from bale.columns.known_columns import KnownColumns
from bale.columns.ragged import to_tensors
from bale.engine import engine
from bale.engine.batches import decode_batch
from bale.engine.scan import map_in_order
from bale.formats.base.block import Block, gather
from bale.formats.base.scan_task import ScanTask
from bale.runtime.progress import Progress
from bale.views.info import ViewInfo
from bale.views.order import Blocks
from bale.views.view import Context, Input, RowwiseView, SizedView, View, beneath_rowwise

# One argument of the user's function, which is an input or a batch, and how many inputs it holds.
Argument = tuple[Any, int]


@dataclass(frozen=True)
class Chunk(ABC):
    """`first` is the number of the chunk's first input."""

    first: int

    @abstractmethod
    def arguments(self, view: Any, batch_size: int | None) -> Iterator[Argument]:
        """Yield each input, or each batch. `view` is the plan's, which a worker has received beforehand."""

    @property
    def origin(self) -> str:
        """What follows an input's number in an error."""
        return ""


@dataclass(frozen=True)
class Items(Chunk):
    """Inputs that come from no dataset."""

    items: Sequence[Any]

    def arguments(self, view: None, batch_size: int | None) -> Iterator[Argument]:
        if batch_size is None:
            return ((item, 1) for item in self.items)
        groups = (self.items[start : start + batch_size] for start in range(0, len(self.items), batch_size))
        return ((collate(group), len(group)) for group in groups)


@dataclass(frozen=True)
class Rows(Chunk):
    """A range of the dataset, which the worker reads."""

    stop: int

    def arguments(self, view: View, batch_size: int | None) -> Iterator[Argument]:
        # `view.scan` would reach a later row of a text file by reading all earlier ones.
        return decoded(engine.context_for(view).scan_rows(view, self.first, self.stop), view.info, batch_size)


@dataclass(frozen=True)
class WholeShard(Chunk):
    """One file, which the worker reads. Its records are numbered from 0, since the earlier files are not counted."""

    files: View

    def arguments(self, view: View, batch_size: int | None) -> Iterator[Argument]:
        own = beneath_rowwise(view, lambda _: self.files)
        return decoded(own.scan(engine.context_for(own)), own.info, batch_size)

    @property
    def origin(self) -> str:
        return f" of {self.files.shards[0].file.name}"


@dataclass(frozen=True)
class Undecoded(Chunk):
    """Records that the caller has read. The worker decodes them, and applies the dataset's maps and casts."""

    blocks: list[Block]

    def arguments(self, view: View, batch_size: int | None) -> Iterator[Argument]:
        own = beneath_rowwise(view, lambda base: _HeldBlocks(base.info, self.first, self.blocks))
        return decoded(own.scan(engine.context_for(own), self.first), own.info, batch_size)


@dataclass(frozen=True)
class Decoded(Chunk):
    """Records or batches that the caller has read and decoded."""

    values: list[Argument]

    def arguments(self, view: Any, batch_size: int | None) -> Iterator[Argument]:
        return iter(self.values)


def decoded(tasks: Iterable[ScanTask], info: ViewInfo, batch_size: int | None) -> Iterator[Argument]:
    if batch_size is None:
        blocks = chain.from_iterable(task.blocks() for task in tasks)
        yield from ((record, 1) for block in filter(len, blocks) for record in block.records())
        return
    known = KnownColumns(info.fields or ())
    for batch, size in map_in_order(
        tasks, lambda block: decode_batch(block, info), batch_size, False, False, Progress()
    ):
        columns = batch.completed(known)
        yield to_tensors(columns) if info.wants_tensors else columns, size


class _HeldBlocks(SizedView):
    """Stands in for a dataset's records, of which it has only those from the row `first` on."""

    def __init__(self, info: ViewInfo, first: int, blocks: list[Block]) -> None:
        super().__init__([], info)
        self._first, self._blocks, self.length = first, blocks, first + sum(map(len, blocks))

    def describe(self) -> str:
        return "data"

    def inputs(self, rows: Int64s) -> list[Input]:
        return []

    def blocks(self) -> Blocks:
        return Blocks.of_even_size(self.length, self.record_size())

    def record_size(self, decoded: bool = False) -> float:
        return sum(block.size for block in self._blocks) / max(self.length - self._first, 1)

    def read(self, rows: Int64s, context: Context) -> Block:
        return gather(self._blocks).take(rows - self._first)

    def scan(self, context: Context, start: int = 0, stop: int | None = None) -> Iterator[ScanTask]:
        if start == self._first and stop is None:
            return map(ScanTask, self._blocks)
        return super().scan(context, start, stop)


def without_records(view: View) -> View:
    """Return the maps and casts at the top of a view, over no records. They can be pickled without the source."""
    info = replace(view.info, declared_types=None)  # This is a method of the source's shards.
    if not isinstance(view, RowwiseView):
        return _HeldBlocks(info, 0, [])
    other = view.with_parents([without_records(view.parents[0])])
    other.info = info
    return other

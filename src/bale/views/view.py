"""The interface of a view, and of the context through which it reads."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple, Self, TypeVar

import numpy as np

from bale.aliases import Int64s
from bale.damage import Damage
from bale.formats.base.block import Block, gather
from bale.formats.base.scan_task import ScanTask
from bale.formats.base.shard import Shard
from bale.formats.base.shard_list import ShardList
from bale.io.file_objects import Pipe
from bale.views.info import ViewInfo
from bale.views.order import Blocks

Result = TypeVar("Result")


class Input(NamedTuple):
    """Rows of a parent. `places` tells which requested row needs each of them. None stands for 0, 1, 2..."""

    view: "View"
    rows: Int64s
    places: Int64s | None = None


class Context(ABC):
    """How one run reads. A view calls this instead of reading a parent or a shard itself."""

    # Whether several threads read at once already.
    is_parallel = False

    @abstractmethod
    def read(self, view: "View", rows: Int64s) -> Block:
        """Like `view.read`, but from prefetched or cached blocks where there are any."""

    @abstractmethod
    def read_shard(self, files: Any, wanted: Any) -> list[Block]:
        """Like `files.read_shard`, but from a cache if the shard decodes whole blocks."""

    @abstractmethod
    def scan_rows(self, view: "View", start: int, stop: int | None) -> Iterator[ScanTask]:
        """Scan a view by reading its rows in order."""

    @abstractmethod
    def scan_shards(self, shards: ShardList, first: int, start: int, is_whole: bool) -> Iterator[tuple[int, ScanTask]]:
        """Scan shards in order, from row `start` of the shard `first`. Each task comes with its shard's index."""

    @abstractmethod
    def map_blocks(self, view: "View", function: Callable[[Block], Result]) -> Iterator[Result]:
        """Call `function` on all blocks of another view, in order and on several threads."""

    @abstractmethod
    def records(self, view: "View") -> Iterator[Any]:
        """All records of another view, in order."""

    @abstractmethod
    def batches(self, view: "View") -> Iterator[tuple[Any, int]]:
        """All records of another view as batches of any size, each with its number of records."""

    def apply(self, view: Any, records: Iterator[Any], rows: Int64s, places: Int64s) -> Iterable[Any]:
        """Run the functions of a `Map` on the records at `rows`, which have those `places` in the request."""
        return view.results(records, rows)  # type: ignore[no-any-return]

    def for_input(self, source: Input, *, is_beneath_map: bool = False, is_computed: bool = False) -> "Context":
        """The context for reading a parent's rows. The Loader's keeps track of each row's random seed.

        With `is_computed`, several rows may be made from one input row, which must then be the same for all of them.
        """
        return self


class View(ABC):
    """Numbered records. Threads may share a view, and it can be pickled."""

    parents: Sequence["View"] = ()
    info: ViewInfo
    # Whether each row of a parent is used exactly once, so that a scan of this view is a scan of the whole parent.
    keeps_all_rows = False
    # Whether the engine prefetches this view's own blocks, instead of those of its parents.
    is_prefetched = False

    def __init__(self, parents: Sequence["View"], info: ViewInfo) -> None:
        self.parents, self.info = parents, info

    @abstractmethod
    def count(self, up_to: int | None = None) -> int:
        """How many records there are, or `up_to` if that is less. Files are counted only as far as necessary."""

    @abstractmethod
    def describe(self) -> str:
        """All that decides which record is in which row, besides the data. Checkpoints store it, so keep it stable."""

    @abstractmethod
    def inputs(self, rows: Int64s) -> list[Input]:
        """The rows of the parents from which these rows are made."""

    @abstractmethod
    def blocks(self) -> Blocks:
        """Which rows are stored together. A shuffle of blocks is defined by this, so it must not change."""

    def __len__(self) -> int:
        return self.count()

    def read(self, rows: Int64s, context: Context) -> Block:
        """The records at `rows`, in that order. There is at least one, and all exist."""
        blocks, order, done = [], np.empty_like(rows), 0
        for source in self.inputs(rows):
            blocks.append(context.for_input(source).read(source.view, source.rows))
            if source.places is None:
                return blocks[0]
            order[source.places] = np.arange(done, done + len(source.places))
            done += len(source.places)
        return gather(blocks, order)

    def scan(self, context: Context, start: int = 0, stop: int | None = None) -> Iterator[ScanTask]:
        """The records from `start` to `stop`, in order and in bounded memory."""
        return context.scan_rows(self, start, stop)

    def record_reader(self, context: Context) -> Callable[[int], Any]:
        """A function that gives the record in a row, or raises `IndexError`. Views override this for speed."""

        def read_record(row: int) -> Any:
            self.check_row(row)
            [record] = context.read(self, np.array([row])).records()
            return record

        return read_record

    def check_row(self, row: int) -> None:
        if self.count(row + 1) <= row:
            raise IndexError(f"The dataset has no record {row}")

    def record_size(self, decoded: bool = False) -> float:
        """About how many bytes a record takes, as stored or once it is decompressed. Orders depend on this."""
        return self.parents[0].record_size(decoded)

    @property
    def is_sequential(self) -> bool:
        """Whether records are cheap to read only together with their neighbours."""
        return any(parent.is_sequential for parent in self.parents)

    def project(self, paths: Sequence[str]) -> "View":
        """The same records for a reader that needs only these fields. They may still have others."""
        return self

    def keeps_fields(self, paths: Sequence[str]) -> bool:
        """Whether each record has these fields exactly as its one input has them, or as they are stored."""
        return False

    def with_parents(self, parents: Sequence["View"]) -> Self:
        """A copy over parents that have the same rows as the present ones."""
        other = copy.copy(self)
        other.parents = parents
        return other

    def as_released(self, parents: Sequence["View"], context: Context) -> "View":
        """This view with the default order of bale 0.1, for its checkpoints. `parents` have that order already."""
        return self.with_parents(parents)

    def per_shard(self) -> list["View"] | None:
        """A view for each shard, if this one is just its shards in order."""
        return None

    def walk(self) -> Iterator["View"]:
        """This view and all beneath it."""
        yield self
        for parent in self.parents:
            yield from parent.walk()

    @property
    def shards(self) -> Sequence[Shard]:
        return [shard for parent in self.parents for shard in parent.shards]

    @property
    def pipe(self) -> Pipe | None:
        """The file that can be read only once, if there is one."""
        return self.parents[0].pipe if self.parents else None

    @property
    def knows_length(self) -> bool:
        """Whether `len` needs no scan."""
        return self.parents[0].knows_length

    @property
    def damage(self) -> list[Damage]:
        """What has been skipped so far."""
        if len(self.parents) < 2:
            return self.parents[0].damage if self.parents else self.info.options.damage.found
        logs = {id(found): found for found in (view.damage for view in self.walk() if not view.parents)}
        return [damage for found in logs.values() for damage in found]

    @property
    def is_remote(self) -> bool:
        return any(parent.is_remote for parent in self.parents)

    @property
    def is_closed(self) -> bool:
        return any(parent.is_closed for parent in self.parents)

    def check_open(self, *, seeks: bool) -> None:
        if self.is_closed:
            raise ValueError("The dataset is closed")
        if seeks and self.pipe:
            self.pipe.refuse()

    def finish_scan(self) -> None:
        """Called once all records have been read."""
        for parent in self.parents if self.keeps_all_rows else ():
            parent.finish_scan()

    def close(self) -> None:
        for parent in self.parents:
            parent.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


class SizedView(View):
    """A view that knows its length from the start."""

    length: int
    knows_length = True

    def count(self, up_to: int | None = None) -> int:
        return self.length if up_to is None else min(self.length, up_to)


class RowwiseView(View):
    """A view that changes each record of its parent, and leaves their order alone."""

    keeps_all_rows = True

    def count(self, up_to: int | None = None) -> int:
        return self.parents[0].count(up_to)

    def describe(self) -> str:
        return self.parents[0].describe()

    def inputs(self, rows: Int64s) -> list[Input]:
        return [Input(self.parents[0], rows)]

    def blocks(self) -> Blocks:
        return self.parents[0].blocks()

    def per_shard(self) -> list[View] | None:
        parts = self.parents[0].per_shard()
        return None if parts is None else [self.with_parents([part]) for part in parts]


def without_rowwise(view: View) -> View:
    """The first view from here down that decides the order."""
    while isinstance(view, RowwiseView):
        view = view.parents[0]
    return view


def beneath_rowwise(view: View, change: Callable[[View], View]) -> View:
    """Replace the view that `without_rowwise` finds, and keep the changes of records above it."""
    if isinstance(view, RowwiseView):
        return view.with_parents([beneath_rowwise(view.parents[0], change)])
    return change(view)


class ReorderingView(SizedView):
    """A view that has some of its parent's records, or has them in another order."""

    @abstractmethod
    def parent_rows(self, rows: Int64s) -> Int64s: ...

    def inputs(self, rows: Int64s) -> list[Input]:
        return [Input(self.parents[0], self.parent_rows(rows))]

    def record_reader(self, context: Context) -> Callable[[int], Any]:
        read_parent = self.parents[0].record_reader(context)

        def read_record(row: int) -> Any:
            self.check_row(row)
            return read_parent(self.parent_rows(np.array([row])).item())

        return read_record

    def keeps_fields(self, paths: Sequence[str]) -> bool:
        return True

    def project(self, paths: Sequence[str]) -> View:
        return self.with_parents([self.parents[0].project(paths)])

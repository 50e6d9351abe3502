"""The leaf of a view tree: shards, one after another."""

import contextlib
import warnings
from bisect import bisect_right
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from resource import RUSAGE_SELF, getrusage
from typing import Any, NamedTuple

import numpy as np

from bale.aliases import Int64s
from bale.errors import BaleError, DataWarning
from bale.formats.base.block import Block, gather, inverse
from bale.formats.base.format import HoldsTables
from bale.formats.base.gatherer import GatherableShard, Gatherer
from bale.formats.base.payloads import PayloadBlock
from bale.formats.base.scan_task import ScanTask
from bale.formats.base.shard import ReadOptions, Shard
from bale.formats.base.shard_list import ShardList
from bale.io.file_objects import Pipe
from bale.io.remote import map_concurrently, warm_up
from bale.runtime.cores import reading_threads
from bale.runtime.executor import ordered_map
from bale.runtime.locks import Lock, cached_property
from bale.runtime.world import World
from bale.sizes import format_size
from bale.views.edit import Edit, EditedBlock
from bale.views.info import ViewInfo
from bale.views.order import Blocks
from bale.views.view import Context, Input, View, without_rowwise

# Each file counts as at least this many decoded bytes, for its requests and its objects. Shuffles depend on it.
_MIN_FILE_COST = 500_000
# Several ranks that would each scan this much remote data are told to use a manifest.
_LARGE_SCAN = 1 << 30
# Reading fewer bytes than this is not worth a thread.
_LEAST_FOR_A_THREAD = 2 << 20


class ShardRows(NamedTuple):
    """Ascending rows of the shard with this index."""

    shard: int
    rows: Int64s


class Files(View):
    """`edits` has a list of edits for each shard, for partition columns and for labels that differ between shards."""

    is_prefetched = True
    shards: ShardList = ShardList(())
    pipe: Pipe | None = None
    is_remote = is_closed = False

    def __init__(self, shards: Sequence[Shard], info: ViewInfo, edits: Sequence[Sequence[Edit]] | None = None) -> None:
        super().__init__([], info)
        self.shards, self._edits = shards if isinstance(shards, ShardList) else ShardList(shards), edits
        self.is_remote, self.pipe = self.shards.is_remote, self.shards.pipe
        # The first row of each shard, as far as the shards before it have been counted.
        self._starts: list[int] = [0] if self.shards.starts is None else self.shards.starts.tolist()
        self._may_advise_manifest = self.is_remote and self.shards.starts is None
        self._lock = Lock()
        self._uses_released_blocks = False
        self._blocks: Blocks | None = None
        # What the last read was like: whether it had to wait for the disk, and the bytes of each record.
        self._was_cold, self._last_record_size = False, 0
        self._gatherer = Gatherer(self.shards)

    def count(self, up_to: int | None = None) -> int:
        starts, counted = self._starts, 0
        while len(starts) <= len(self.shards) and (up_to is None or starts[-1] < up_to):
            if self.pipe:
                self.pipe.refuse()
            with self._lock:
                if len(starts) <= len(self.shards):
                    if len(starts) > counted:
                        counted = self._count_remote_shards(len(starts) - 1, up_to is None)
                    wanted = None if up_to is None else max(up_to - starts[-1], 0)
                    count = self.shards[len(starts) - 1].count(wanted)
                    if up_to is not None and starts[-1] + count >= up_to:
                        return up_to
                    starts.append(starts[-1] + count)
        return starts[-1] if up_to is None else min(starts[-1], up_to)

    def _count_remote_shards(self, first: int, wants_all: bool) -> int:
        """Count some shards from `first` on at the same time, and return the index after the last."""
        # Skipped damage is reported as it is found, which must be in order.
        if not self.is_remote or self.shards[0].options.damage.skips:
            return len(self.shards)
        if wants_all:
            self.advise_manifest(World(None, None).known_size or 1)
        # Doubling does at most twice the work that was needed.
        ahead = self.shards[first : None if wants_all else 2 * first]
        warm_up(lambda shard: shard.count(), ahead if ahead[1:] else ())
        return first + len(ahead)

    def advise_manifest(self, ranks: int) -> None:
        """Warn if each of several ranks is about to download much data just to count it."""
        if ranks < 2 or not self._may_advise_manifest:
            return
        self._may_advise_manifest = False
        size = self.known_size or 0
        if size >= _LARGE_SCAN and self.shards[-1].needs_scan:
            command = f"bale manifest {self.info.source_arguments or 'SOURCE'} data.manifest"
            warnings.warn(
                f"Each machine of these {ranks} ranks is about to download {format_size(size)} just to count the "
                f'records. To avoid that, run `{command}` once, and open "data.manifest" instead',
                DataWarning,
                stacklevel=2,
            )

    def describe(self) -> str:
        return "data"

    def inputs(self, rows: Int64s) -> list[Input]:
        return []

    @cached_property
    def is_sequential(self) -> bool:
        return self.shards.is_sequential

    @cached_property
    def _stored_size(self) -> int:
        return int(self.shards.sizes().sum())

    @cached_property
    def _decoded_size(self) -> float:
        return max(self._stored_size * self.shards.expansion(), _MIN_FILE_COST * len(self.shards))

    def record_size(self, decoded: bool = False) -> float:
        return (self._decoded_size if decoded else self._stored_size) / max(self.count(), 1)

    def blocks(self) -> Blocks:
        """A format's own groups of records, or else about 4 MiB as stored."""
        count, uses_own_blocks = self.count(), not (self._uses_released_blocks and self.info.options.damage.skips)
        if self._blocks is None:
            bounds = np.append(self.shards.block_starts(self._starts, uses_own_blocks=uses_own_blocks), count)
            self._blocks = Blocks(bounds[np.append(True, bounds[1:] > bounds[:-1])])
        return self._blocks

    def as_released(self, parents: Sequence[View], context: Context) -> View:
        other = self.with_parents(parents)
        other._uses_released_blocks, other._blocks = True, None
        return other

    def keeps_fields(self, paths: Sequence[str]) -> bool:
        options = self.info.options
        if options.damage.skips or options.raw or any(self._edits or ()):
            return False
        return options.selection is None or all(map(options.selection.includes, paths))

    def project(self, paths: Sequence[str]) -> View:
        options = self.info.options
        # Which records are damaged can depend on which fields are read.
        if (
            options.damage.skips
            or options.raw
            or (options.selection and not all(map(options.selection.includes, paths)))
        ):
            return self
        return self._with_options(replace(options, fields=tuple(paths)))

    def leaving_out(self, paths: Sequence[str]) -> View:
        """The same records for a reader that needs none of these fields. They may still have them."""
        options = self.info.options
        if options.damage.skips or options.raw or self.pipe:
            return self
        return self._with_options(replace(options, dropped=(*options.dropped, *paths)))

    def _with_options(self, options: ReadOptions) -> View:
        shards = self.shards.project(options)
        return self if shards is self.shards else Files(shards, replace(self.info, options=options), self._edits)

    def per_shard(self) -> list[View]:
        edits = self._edits or [()] * len(self.shards)
        return [Files([shard], self.info, [own]) for shard, own in zip(self.shards, edits, strict=True)]

    @property
    def knows_length(self) -> bool:
        if self.shards.starts is not None:
            return True
        # When damage is skipped, only reading tells which records are good.
        is_stored = not self.info.options.damage.skips and all(shard.stores_count for shard in self.shards)
        return is_stored and not self.pipe

    @property
    def known_size(self) -> int | None:
        """The bytes of all files, if finding that out takes no request."""
        return self.shards.known_total_size()

    @property
    def has_streams(self) -> bool:
        return any(shard.is_stream for shard in self.shards.samples())

    def shard_bounds(self) -> Int64s:
        self.count()
        return np.array(self._starts)

    def is_one_scan(self, earlier: int, later: int) -> bool:
        """Whether a scan that has reached one row is the cheapest way to reach a later one."""
        if earlier > later or self.shard_at(earlier) != self.shard_at(later):
            return False
        if self.has_streams:
            return True
        blocks = self.blocks().bounds.searchsorted((earlier, later), "right")
        return bool(blocks[0] == blocks[1]) and self.shards.samples()[0].decodes_whole_blocks

    def shard_at(self, row: int) -> tuple[int, int]:
        """The index of the shard that holds a row which has been counted, and the shard's first row."""
        index = bisect_right(self._starts, row) - 1
        return index, self._starts[index]

    def by_shard(self, rows: Int64s) -> list[ShardRows]:
        """Divide ascending rows among their shards."""
        found, done = [], 0
        self.count(int(rows[-1]) + 1)
        while done < len(rows):
            index, first = self.shard_at(rows[done])
            is_last_counted = index + 1 == len(self._starts)
            stop = len(rows) if is_last_counted else int(rows.searchsorted(self._starts[index + 1]))
            found.append(ShardRows(index, rows[done:stop] - first))
            done = stop
        return found

    def edited(self, shard: int, block: Block) -> Block:
        for edit in self._edits[shard] if self._edits else ():
            block = EditedBlock(edit, block)
        return block

    def read_shard(self, wanted: ShardRows) -> list[Block]:
        return [self.edited(wanted.shard, block) for block in self.shards[wanted.shard].read(wanted.rows)]

    @cached_property
    def _gathers(self) -> bool:
        """Whether to try reading all shards in one call. An edit needs a block of its own shard."""
        first = self.shards[0]
        return not any(self._edits or ()) and isinstance(first, GatherableShard) and first.is_gatherable

    def _thread_count(self, count: int, context: Context) -> int:
        """How many threads should share the reading of `count` records, judging by the last read."""
        parts = min(count * self._last_record_size // _LEAST_FOR_A_THREAD, count)
        return min(parts, reading_threads()) if parts > 1 and not (self.is_sequential or context.is_parallel) else 1

    def read(self, rows: Int64s, context: Context) -> Block:
        if not self._gathers:
            return self._read_by_shard(rows, context)
        rows, threads = np.array(rows, np.int64), self._thread_count(len(rows), context)
        if threads == 1:
            return self._gather(rows, context)
        read = partial(self._gather, context=context)
        return gather(list(ordered_map(read, np.array_split(rows, threads), threads, caller_works=True)))

    def _gather(self, rows: Int64s, context: Context) -> Block:
        """Read the rows in one call to the core, except for those that only their own shard can read."""
        found = self._gatherer.read(rows)
        if isinstance(found, np.ndarray) and (missing := self._gatherer.missing(rows)).any():
            for shard, own in self.by_shard(np.sort(rows[missing])):
                self._gatherer.add(shard, self._starts[shard], own)
            found = self._gatherer.read(rows)
        if isinstance(found, PayloadBlock):
            found.locator, self._last_record_size = self.locate, len(found.data) // len(found)
            return found
        left_over = self._read_by_shard(rows[found], context)
        if found.all():
            return left_over
        return gather([self._gather(rows[~found], context), left_over], inverse(found.argsort(kind="stable")))

    def _read_by_shard(self, rows: Int64s, context: Context) -> Block:
        order = rows.argsort(kind="stable")
        return gather(self._read_shards(self.by_shard(rows[order]), len(rows), context), inverse(order))

    def _read_shards(self, wanted: list[ShardRows], count: int, context: Context) -> list[Block]:
        """On several threads where reads wait for a server or for the disk, and where there is much to copy."""
        before = getrusage(RUSAGE_SELF).ru_inblock if wanted[1:] else None
        parts = self._thread_count(count, context)
        read = partial(context.read_shard, self)
        if wanted[1:] and (self.is_remote or self._was_cold):
            found = map_concurrently(read, wanted)
        elif parts > 1:
            found = list(ordered_map(read, _in_pieces(wanted, -(-count // parts)), parts, caller_works=True))
        else:
            found = list(map(read, wanted))
        if before is not None:
            # The count is of 512 bytes. Less than a page for each shard is some other part of the program.
            self._was_cold = getrusage(RUSAGE_SELF).ru_inblock - before >= 4 * len(wanted)
        first = found[0][0]
        self._last_record_size = first.size // len(first) if type(first) is PayloadBlock and not self.is_remote else 0
        return [block for blocks in found for block in blocks]

    def record_reader(self, context: Context) -> Callable[[int], Any]:
        # Only tables decode whole blocks, and asking the format opens no shard.
        if self._edits or isinstance(self.info.format, HoldsTables):
            return super().record_reader(context)
        if len(self.shards) == 1 and self.shards.starts is None:
            return self.shards[0].record

        def read_record(row: int) -> Any:
            if row >= self._starts[-1]:
                self.check_row(row)
            index = bisect_right(self._starts, row) - 1
            return self.shards[index].record(row - self._starts[index])

        return read_record

    def locate(self, error: BaleError, row: int) -> None:
        """Add the place of a row to an error."""
        [wanted] = self.by_shard(np.array([row]))
        shard = self.shards[wanted.shard]
        with contextlib.suppress(BaleError):  # Only the shard knows the byte offset, and which records it skipped.
            shard.read(wanted.rows)[0].locate(error, 0)
        error._with_location(shard.file.name, wanted.rows.item())

    def scan(self, context: Context, start: int = 0, stop: int | None = None) -> Iterator[ScanTask]:
        left = None if stop is None else stop - start
        if left is not None and left <= 0:
            return
        if start and len(self.shards) > 1:
            self.count(start + 1)
        first, first_row = self.shard_at(start) if start and len(self.shards) > 1 else (0, 0)
        for index, task in context.scan_shards(self.shards, first, start - first_row, not start and stop is None):
            if self.is_closed:
                raise ValueError("The dataset is closed")
            task = task.then(partial(self.edited, index)) if self._edits else task
            if left is None:
                yield task
                continue
            for block in task.blocks():
                yield ScanTask(block if len(block) <= left else block.take(slice(left)))
                left -= len(block)
                if left <= 0:
                    return

    def close(self) -> None:
        self.is_closed = True
        self._gatherer.close()
        for shard in self.shards.opened():
            shard.close()
        self.info.options.scratch.close()


def leaves_of(view: View) -> list[Files]:
    """All files beneath a view, in order. Unlike `View.shards`, this opens no shard."""
    return [own for own in view.walk() if isinstance(own, Files)]


def files_of(view: View) -> Files | None:
    """The view's files, if it has all of their records in their order."""
    ordered = without_rowwise(view)
    return ordered if isinstance(ordered, Files) else None


def _in_pieces(wanted: list[ShardRows], size: int) -> Iterator[ShardRows]:
    return (ShardRows(shard, rows[at : at + size]) for shard, rows in wanted for at in range(0, len(rows), size))

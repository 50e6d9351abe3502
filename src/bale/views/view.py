"""A view: a span of a backing's records, and their pipeline. `Dataset`, the jobs and the Loader all work through it."""

import copy
import operator
import os
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain
from typing import Any, Self, TypeVar

import numpy as np

from bale.aliases import Int64s
from bale.columns.ragged import to_tensors
from bale.damage import Damage
from bale.formats.base.blocks import Block, PayloadBlock, ScanTask
from bale.formats.base.format import Format
from bale.formats.base.shard import Contents, ReadOptions, Shard
from bale.formats.base.writer import DECLARED_TYPES
from bale.runtime.progress import Progress
from bale.schema.field import Schema
from bale.schema.inference import SchemaInference
from bale.views.backing import Backing, Step, Taken
from bale.views.batching import built_in_order
from bale.views.derived_blocks import in_one_block
from bale.views.order import Runs
from bale.views.pipeline import Pipeline
from bale.views.shard_list import ShardList
from bale.views.time_zones import zoned_columns

Built = TypeVar("Built")

# Stands for every record, however many there turn out to be.
EVERY_RECORD = range(sys.maxsize)
# Records beyond these would take much memory if several were read ahead.
_READ_AHEAD_SIZES = range(32 << 10, 4 << 20)


@dataclass(frozen=True, eq=False)
class View:
    """Threads may share it, and it pickles. The views that are made from it close with it."""

    format: Format
    options: ReadOptions
    backing: Backing
    pipeline: Pipeline
    metadata: dict[str, Any]
    # See `Contents`.
    write_hints: dict[str, Any]
    is_typed: bool
    declared_types: Callable[[], bytes | None] | None = None
    is_edited: bool = False
    has_checksums: bool = False
    # Whether the schema is the one that the format declares.
    has_stored_schema: bool = False
    span: range = EVERY_RECORD
    splits: tuple[str, ...] = ()

    @classmethod
    def of(cls, format: Format, contents: Contents, options: ReadOptions) -> Self:
        metadata = dict(contents.metadata)
        carried = metadata.pop(DECLARED_TYPES, None)
        return cls(
            format,
            options,
            ShardList(contents.shards),
            Pipeline(format, options, options.schema),
            metadata,
            contents.write_hints,
            format.is_typed or contents.is_typed,
            partial(bytes, carried) if isinstance(carried, bytes) else contents.declared_types,
            contents.is_edited,
            format.has_checksums or contents.has_checksums,
            splits=tuple(contents.splits),
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        self.backing.close()
        self.options.scratch.close()

    def check_open(self, *, seeks: bool) -> None:
        if self.backing.is_closed:
            raise ValueError("the dataset is closed")
        if seeks and self.backing.pipe:
            self.backing.pipe.refuse()

    @property
    def damage(self) -> list[Damage]:
        return self.options.damage.found if isinstance(self.backing, ShardList) else self.backing.damage

    @property
    def is_whole(self) -> bool:
        return self.span == EVERY_RECORD

    @property
    def is_mapped(self) -> bool:
        """Whether its records pass through the caller's functions, which must then run in the caller's thread."""
        return self.pipeline.is_mapped or self.backing.is_mapped

    @property
    def token_dtypes(self) -> Mapping[str, np.dtype[Any]]:
        return {} if self.pipeline.is_mapped else self.backing.token_dtypes

    def description(self) -> str:
        """See `Backing.description`."""
        span = self.span[: len(self)]
        return self.backing.description() + ("" if self.is_whole else f"[{span.start}:{span.stop}:{span.step}]")

    def runs(self) -> Runs:
        runs = self.backing.runs()
        # In a slice, a run begins with the first of its records that the slice keeps.
        return runs.moved(-((self.span.start - runs.bounds) // self.span.step), len(self))

    def end_pass(self) -> None:
        if self.is_whole and not self.backing.is_subset:
            self.pipeline.warn_of_unseen_fields()
            self.backing.end_pass()

    @property
    def _stop(self) -> int | None:
        return self.span.stop if self.span.stop < EVERY_RECORD.stop else None

    def __len__(self) -> int:
        self.check_open(seeks=True)
        span = self.span
        return len(span if span.step < 0 else range(span.start, self.backing.count(self._stop), span.step))

    def sliced(self, cut: slice) -> Self:
        is_forward = all(part is None or part >= 0 for part in (cut.start, cut.stop, cut.step))
        return replace(self, span=(self.span if is_forward else self.span[: len(self)])[cut])

    def limited(self, start: int, count: int | None) -> Self:
        """Like a slice, but also for a pipe."""
        return replace(self, span=self.span[start:][:count])

    def of_shards(self, shards: list[Shard], *, is_fetched_ahead: bool = False) -> Self:
        return replace(self, backing=ShardList(shards, is_fetched_ahead=is_fetched_ahead), declared_types=None)

    def with_schema(self, schema: Schema, *, is_stored: bool = False) -> Self:
        return replace(self, pipeline=Pipeline(self.format, self.options, schema), has_stored_schema=is_stored)

    def mapped(self, function: Callable[[Any], Any] | None, schema: Schema | None) -> Self:
        """A function may return values of any type, but a time is still in the zone that it was read in."""
        zones = self.declared_types and partial(_zones_of, self.declared_types)
        pipeline = self.pipeline.then(function, schema)
        return replace(self, pipeline=pipeline, metadata=copy.deepcopy(self.metadata), declared_types=zones)

    def narrowed(self, paths: Sequence[str], *, warns: bool = True) -> Self:
        """For a scan that looks only at these fields. Its records may have more."""
        own = self.options.selection
        is_fixed = self.pipeline.is_mapped or self.options.damage.skips or self.options.raw
        if is_fixed or (own and not all(map(own.includes, paths))):
            return self
        options = replace(self.options, fields=tuple(paths))
        pipeline = self.pipeline.narrowed(options, warns=warns)
        return replace(self, options=options, backing=self.backing.narrowed(options), pipeline=pipeline)

    def numbers_at(self, positions: Int64s) -> Int64s:
        """In the backing."""
        return positions if self.span is EVERY_RECORD else positions * self.span.step + self.span.start

    def positions_of(self, indices: Any, count: int | None = None) -> Int64s:
        """A caller's indices, checked. Without the `count`, one beyond the end may be found out only by the backing."""
        if isinstance(indices, range):
            indices = np.arange(indices.start, indices.stop, indices.step)
        if not isinstance(indices, np.ndarray):
            indices = list(indices)
            if bool in map(type, indices):
                raise TypeError("indices must be integers, not bools")
            try:
                indices = np.fromiter(map(operator.index, indices), np.int64, len(indices))
            except OverflowError:
                raise IndexError("the dataset has no such record") from None
        if indices.ndim != 1 or (indices.size and indices.dtype.kind not in "iu"):
            raise TypeError("indices must be a flat sequence of integers")
        if indices.size == 0:
            return np.empty(0, np.int64)
        size = count if count is not None else len(self) if indices.min() < 0 else len(self.span)
        for extreme in (int(indices.min()), int(indices.max())):
            if not -size <= extreme < size:
                raise IndexError(f"the dataset has no record {extreme}")
        rows: Int64s = indices.astype(np.int64)
        rows[rows < 0] += size
        return rows

    def fetch(self, positions: Int64s, step: Step | None) -> Taken:
        return self.backing.fetch(self.numbers_at(positions), step)

    def take(self, indices: Iterable[int]) -> Taken:
        positions = self.positions_of(indices)
        return self.fetch(positions, None) if len(positions) else ([], positions)

    def blocks(self) -> Iterator[Block]:
        span = self.span
        if span.step == 1:
            yield from self.backing.blocks(span.start, self._stop)
        elif 1 < span.step <= 16:
            skipped = 0
            for block in self.backing.blocks(span.start, self._stop):
                if skipped < len(block):
                    yield block.take(slice(skipped, None, span.step))
                skipped = (skipped - len(block)) % span.step
        else:
            span = span[: len(self)]
            for start in range(0, len(span), 64):
                part = span[start : start + 64]
                yield in_one_block(*self.backing.take(np.arange(part.start, part.stop, part.step)))

    def _blocks_for_records(self) -> Iterator[Block]:
        """Large records take longer to read than to decode, so other threads read them ahead."""
        blocks, backing = self.blocks(), self.backing
        if (first := next(blocks, None)) is None:
            return
        is_large = isinstance(first, PayloadBlock) and first.size // max(len(first), 1) in _READ_AHEAD_SIZES
        # This begins anew, which must be cheap, and must not report damage again.
        is_local = isinstance(backing, ShardList) and not (backing.pipe or backing.is_remote)
        if is_large and is_local and self.is_whole and not (backing.is_sequential or self.options.damage.skips):
            blocks = chain.from_iterable(self.built(list))
        else:
            yield first
        del first
        yield from blocks

    def records(self) -> Iterator[Any]:
        def by_block() -> Iterator[Iterator[Any]]:
            yield from map(self.pipeline.stored_records, self._blocks_for_records())
            self.end_pass()

        return self.pipeline.mapped(chain.from_iterable(by_block()))

    def built(
        self,
        build: Callable[[list[Block]], Built],
        size: int | None = None,
        drop_last: bool = False,
        progress: Progress | None = None,
    ) -> Iterator[Built]:
        """What `build` makes of each `size` records, on several threads unless the view is mapped.

        Without a `size`, it gets what was read at once, which bounds memory.
        """
        done = 0
        reads_ahead = not self.backing.pipe and not self.is_mapped
        while True:
            owner, rest = os.getpid(), self.limited(done, None)
            reads = self.backing.scan_tasks() if rest.is_whole else map(ScanTask, rest.blocks())
            for built, count in built_in_order(reads, build, size, drop_last, reads_ahead, progress or Progress()):
                yield built
                done += count
                if reads_ahead and owner != os.getpid():
                    break  # A forked child has none of the threads, and starts anew from where it is.
            else:
                return

    def batches(self, size: int | None, drop_last: bool = False) -> Iterator[tuple[Any, int]]:
        """Each public batch, and its number of records."""
        pipeline, known = self.pipeline, self.pipeline.known_columns()
        for batch in self.built(pipeline.batch, size, drop_last):
            columns = batch.completed(known)
            yield to_tensors(columns) if pipeline.wants_tensors else columns, batch.size
        self.end_pass()

    @property
    def knows_length(self) -> bool:
        """Whether `len` takes no pass over the records."""
        if not isinstance(self.backing, ShardList):
            return True
        # When damage is skipped, only reading tells which records are good.
        is_stored = not self.options.damage.skips and all(shard.stores_count for shard in self.backing.shards)
        return is_stored and not self.backing.pipe

    def announce(self, progress: Progress, label: str) -> Progress:
        shards = self.backing.shards
        if not progress.is_shown:
            progress.restart(label)
        elif self.knows_length:
            progress.restart(label, total_records=len(self))
        elif not self.is_whole or self.backing.pipe:
            progress.restart(label, total_records=self._stop and len(self.span))
        elif any(shard.compression and not shard.stores_count for shard in shards[:1]):
            # Only the stored size is known, and how far each stream has come.
            for shard in shards:
                shard.file.streamed = 0
            position = partial(_streamed, shards)
            progress.restart(
                label, total_size=None if self.backing.is_remote else self.backing.known_size, position=position
            )
        else:
            progress.restart(label, total_size=None if shards and shards[0].compression else self.backing.known_size)
        return progress

    def tracked_blocks(self, progress: Progress, label: str) -> Iterator[Block]:
        self.announce(progress, label)
        for block in self.blocks():
            yield block
            progress.advance(len(block), abs(block.size))

    def inferred_schema(self, progress: Progress) -> Schema:
        survey = SchemaInference(is_typed=self.is_typed)
        for records in self.built(
            self.pipeline.typed_columns, progress=self.announce(progress, "inferring the schema")
        ):
            survey.add(records)
        return survey.schema()


def _zones_of(declared_types: Callable[[], bytes | None]) -> bytes | None:
    return zoned_columns([declared_types()])


def _streamed(shards: list[Shard]) -> int:
    return sum(shard.file.streamed for shard in shards)

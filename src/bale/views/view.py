"""A view: the records at some positions of a list of shards. `Dataset`, the jobs and the Loader all work through it."""

import operator
import os
import sys
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain
from typing import Any, Self, TypeVar

import numpy as np

from bale.aliases import Int64s
from bale.damage import Damage
from bale.runtime.progress import Progress
from bale.schema.field import Schema
from bale.schema.survey import Survey
from bale.shards.blocks import Block, PendingRead
from bale.shards.format import Format
from bale.shards.reading import Contents, ReadOptions, Shard
from bale.shards.writing import DECLARED_TYPES
from bale.views.batching import built_in_order
from bale.views.pipeline import Pipeline
from bale.views.shard_list import ShardList

Built = TypeVar("Built")

# Stands for every record, however many there turn out to be.
_ALL = range(sys.maxsize)


@dataclass(frozen=True, eq=False)
class View:
    """Threads may share it, and it pickles. The views that are made from it close with it."""

    format: Format
    options: ReadOptions
    shards: ShardList
    pipeline: Pipeline
    metadata: dict[str, Any]
    # See `Contents`.
    write_hints: dict[str, Any]
    is_typed: bool
    declared_types: Callable[[], bytes | None] | None = None
    adds_fields: bool = False
    # Whether the schema is the one that the format declares.
    has_stored_schema: bool = False
    span: range = _ALL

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
            contents.adds_fields,
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        self.shards.close()
        self.options.scratch.close()

    def check_open(self, *, seeks: bool) -> None:
        if self.shards.is_closed:
            raise ValueError("the dataset is closed")
        if seeks and self.shards.pipe:
            self.shards.pipe.refuse()

    @property
    def damage(self) -> list[Damage]:
        return self.options.damage.found

    @property
    def is_whole(self) -> bool:
        return self.span == _ALL

    @property
    def _stop(self) -> int | None:
        return self.span.stop if self.span.stop < _ALL.stop else None

    def __len__(self) -> int:
        self.check_open(seeks=True)
        span = self.span
        return len(span if span.step < 0 else range(span.start, self.shards.count(self._stop), span.step))

    def sliced(self, cut: slice) -> Self:
        is_forward = all(part is None or part >= 0 for part in (cut.start, cut.stop, cut.step))
        return replace(self, span=(self.span if is_forward else self.span[: len(self)])[cut])

    def limited(self, start: int, count: int | None) -> Self:
        """Like a slice, but also for a pipe."""
        return replace(self, span=self.span[start:][:count])

    def of_shards(self, shards: list[Shard], *, is_fetched_ahead: bool = False) -> Self:
        return replace(self, shards=ShardList(shards, is_fetched_ahead=is_fetched_ahead), declared_types=None)

    def with_schema(self, schema: Schema, *, is_stored: bool = False) -> Self:
        return replace(self, pipeline=Pipeline(self.format, self.options, schema), has_stored_schema=is_stored)

    def mapped(self, function: Callable[[Any], Any] | None, schema: Schema | None) -> Self:
        return replace(self, pipeline=self.pipeline.then(function, schema), declared_types=None)

    def resolve(self, indices: Any) -> Int64s:
        """Positions in this view as numbers in the whole dataset."""
        if not isinstance(indices, np.ndarray):
            indices = list(indices)
            if any(isinstance(index, bool) for index in indices):
                raise TypeError("indices must be integers, not bools")
            try:
                indices = np.array([operator.index(index) for index in indices], np.int64)
            except OverflowError:
                raise IndexError("the dataset has no such record") from None
        if indices.ndim != 1 or (indices.size and indices.dtype.kind not in "iu"):
            raise TypeError("indices must be a flat sequence of integers")
        if indices.size == 0:
            return np.empty(0, np.int64)
        size = len(self) if indices.min() < 0 else len(self.span)
        for extreme in (int(indices.min()), int(indices.max())):
            if not -size <= extreme < size:
                raise IndexError(f"the dataset has no record {extreme}")
        rows: Int64s = indices.astype(np.int64)
        rows[rows < 0] += size
        return rows * self.span.step + self.span.start

    def take(self, positions: Iterable[int]) -> tuple[list[Block], Int64s]:
        """Blocks of the records at `positions`, and where among their records each position is."""
        numbers = self.resolve(positions)
        return self.shards.take(numbers) if len(numbers) else ([], numbers)

    def blocks(self) -> Iterator[Block]:
        span = self.span
        if span.step == 1:
            yield from self.shards.blocks(span.start, self._stop)
        elif 1 < span.step <= 16:
            skipped = 0
            for block in self.shards.blocks(span.start, self._stop):
                yield block.pick(slice(skipped, None, span.step))
                skipped = (skipped - len(block)) % span.step
        else:
            span = span[: len(self)]
            for start in range(0, len(span), 64):
                part = span[start : start + 64]
                blocks, _ = self.shards.take(np.arange(part.start, part.stop, part.step))
                yield from blocks if span.step > 0 else (block.pick(slice(None, None, -1)) for block in blocks[::-1])

    def records(self) -> Iterator[Any]:
        def by_block() -> Iterator[Iterator[Any]]:
            yield from map(self.pipeline.stored_records, self.blocks())
            if self.is_whole:
                self.pipeline.warn_of_unseen_fields()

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
        reads_ahead = not self.shards.pipe and not self.pipeline.is_mapped
        while True:
            owner, rest = os.getpid(), self.limited(done, None)
            reads = self.shards.pending_reads() if rest.is_whole else map(PendingRead, rest.blocks())
            for built, count in built_in_order(reads, build, size, drop_last, reads_ahead, progress or Progress()):
                yield built
                done += count
                if reads_ahead and owner != os.getpid():
                    break  # A forked child has none of the threads, and starts anew from where it is.
            else:
                return

    def announce(self, progress: Progress, label: str) -> Progress:
        shards = self.shards.shards
        is_sized = self.is_whole and not self.shards.pipe and not any(shard.compression for shard in shards[:1])
        progress.restart(label, total_size=self.shards.known_size if is_sized else None)
        return progress

    def tracked_blocks(self, progress: Progress, label: str) -> Iterator[Block]:
        self.announce(progress, label)
        for block in self.blocks():
            yield block
            progress.advance(len(block), abs(block.size))

    def inferred_schema(self, progress: Progress) -> Schema:
        survey = Survey(is_typed=self.is_typed)
        for records in self.built(
            self.pipeline.typed_columns, progress=self.announce(progress, "inferring the schema")
        ):
            survey.add(records)
        return survey.schema()

"""`Dataset`."""

import copy
import operator
import os
import sys
from collections.abc import Callable, Iterable, Iterator
from itertools import chain, islice
from typing import Any, Self, overload

import numpy as np

from bale.aliases import Int64s
from bale.batch.collation import column_of
from bale.damage import Damage
from bale.dataset.batching import batches_of
from bale.dataset.pipeline import Pipeline
from bale.dataset.shard_list import ShardList
from bale.errors import BaleError
from bale.formats.base import Contents, Format, ReadOptions, Shard
from bale.formats.blocks import Block, Stretch
from bale.progress import Progress
from bale.schema.field import Schema
from bale.storage.file_objects import Pipe

# Stands for every record, however many there turn out to be.
_ALL = range(sys.maxsize)


class Dataset:
    """The records of one or more shards, as a sequence. `bale.open` makes one.

    Threads may share it. It pickles, with any index it has built. Slices and `map` give views that close with it.
    """

    def __init__(self, format: Format, contents: Contents, options: ReadOptions, schema: Schema | None) -> None:
        self._format, self._options, self._schema = format, options, schema
        self._metadata, self._write_hints = contents.metadata, contents.write_hints
        self._is_typed = format.is_typed or contents.is_typed
        self._shards = ShardList(contents.shards)
        self._pipeline = Pipeline(format, options, schema)
        self._pipe = next((shard.source for shard in contents.shards if isinstance(shard.source, Pipe)), None)
        self._span = _ALL
        self._maps: tuple[Callable[[Any], Any], ...] = ()

    @property
    def format(self) -> str:
        return self._format.name

    @property
    def schema(self) -> Schema | None:
        """The schema that the records follow, with a `Field` at each leaf, if one was given or inferred."""
        return None if self._maps else self._schema

    @property
    def metadata(self) -> dict[str, Any]:
        return self._metadata

    @property
    def damage(self) -> list[Damage]:
        """What `on_damage="skip"` has skipped so far."""
        return self._options.damage.found

    def __repr__(self) -> str:
        # Grain compares this when it restores a checkpoint, so it holds nothing that changes between runs.
        shards = self._shards.shards
        more = f" and {len(shards) - 1} more" if shards[1:] else ""
        return f"<bale.Dataset {self.format} {shards[0].source.name if shards else ''}{more}>"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        """Release files and temporary copies. Records that were read stay valid."""
        self._shards.close()
        self._options.scratch.close()

    def _check_open(self, *, seeks: bool) -> None:
        if self._shards.is_closed:
            raise ValueError("the dataset is closed")
        if seeks and self._pipe:
            self._pipe.refuse()

    def __len__(self) -> int:
        self._check_open(seeks=True)
        span = self._span
        if span.step < 0:
            return len(span)
        return len(range(span.start, self._shards.count(self._stop), span.step))

    def __bool__(self) -> bool:
        return self._pipe is not None or len(self[:1]) > 0

    @property
    def _stop(self) -> int | None:
        return self._span.stop if self._span.stop < _ALL.stop else None

    def _view(self, **changes: Any) -> Self:
        view = copy.copy(self)
        view.__dict__.update(changes)
        return view

    def map(self, function: Callable[[Any], Any]) -> Self:
        """A view whose records are `function(record)`. It runs on each access, in the caller's thread."""
        if not callable(function):
            raise TypeError(f"map needs a function, not {type(function).__name__}")
        return self._view(_maps=(*self._maps, function))

    @overload
    def __getitem__(self, index: slice) -> Self: ...
    @overload
    def __getitem__(self, index: int) -> Any: ...
    def __getitem__(self, index: int | slice) -> Any:
        if self._pipe or self._shards.is_closed:
            self._check_open(seeks=True)
        if type(index) is not int or index < 0 or self._span is not _ALL:
            if isinstance(index, slice):
                is_forward = all(part is None or part >= 0 for part in (index.start, index.stop, index.step))
                return self._view(_span=(self._span if is_forward else self._span[: len(self)])[index])
            index = int(self._resolve([operator.index(index)])[0])
        record = self._shards.record(index, self._pipeline.finish)
        if self._maps:
            for function in self._maps:
                record = function(record)
        return record

    def _resolve(self, indices: Any) -> Int64s:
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
        size = len(self) if indices.min() < 0 else len(self._span)
        for extreme in (int(indices.min()), int(indices.max())):
            if not -size <= extreme < size:
                raise IndexError(f"the dataset has no record {extreme}")
        rows: Int64s = indices.astype(np.int64)
        rows[rows < 0] += size
        return rows * self._span.step + self._span.start

    def take(self, indices: Iterable[int]) -> list[Any]:
        """The records at `indices`, in that order. Neighbours are read together."""
        self._check_open(seeks=True)
        numbers = self._resolve(indices)
        records = self._pipeline.records(*self._shards.take(numbers)) if len(numbers) else []
        return list(self._mapped(records))

    __getitems__ = take

    def _mapped(self, records: Iterable[Any]) -> Iterator[Any]:
        for function in self._maps:
            # A generator, since with `map` a StopIteration from the function would pass for the end of the data.
            records = _applied(function, records)
        return iter(records)

    def _blocks(self) -> Iterator[Block]:
        span = self._span
        if span.step == 1:
            yield from self._shards.blocks(span.start, self._stop)
        elif 1 < span.step <= 16:
            skipped = 0
            for block in self._shards.blocks(span.start, self._stop):
                yield block.pick(slice(skipped, None, span.step))
                skipped = (skipped - len(block)) % span.step
        else:
            span = span[: len(self)]
            for start in range(0, len(span), 64):
                part = span[start : start + 64]
                blocks, _ = self._shards.take(np.arange(part.start, part.stop, part.step))
                yield from blocks if span.step > 0 else (block.pick(slice(None, None, -1)) for block in blocks[::-1])

    def __iter__(self) -> Iterator[Any]:
        self._check_open(seeks=False)
        finish = self._pipeline.finish
        return self._mapped(chain.from_iterable(block.records(finish) for block in self._blocks()))

    def batches(self, size: int, *, drop_last: bool = False) -> Iterator[Any]:
        """The records in order, `size` at a time, as columns. Several threads decode them."""
        return self._pipeline.keep_columns(self._counted_batches(size, drop_last))

    def _counted_batches(self, size: int, drop_last: bool = False) -> Iterator[tuple[Any, int]]:
        self._check_open(seeks=False)
        if operator.index(size) < 1:
            raise ValueError(f"a batch holds at least one record, not {size}")
        if self._maps:
            return self._mapped_batches(size, drop_last)
        return self._decoded_batches(size, drop_last, Progress())

    def _decoded_batches(self, size: int | None, drop_last: bool, progress: Progress) -> Iterator[tuple[Any, int]]:
        """Without a `size`, a batch is what was read at once, which bounds its memory. Ignores `map`."""
        done, owner = 0, None
        while owner != os.getpid():  # A forked child has none of the threads, and starts anew from where it is.
            owner, view = os.getpid(), self._limited(done, None)
            stretches = self._shards.stretches() if view._span is _ALL else map(Stretch, view._blocks())
            for batch, count in batches_of(stretches, self._pipeline, size, drop_last, self._pipe is None, progress):
                yield batch, count
                done += count
                if owner != os.getpid():
                    break

    def _announce(self, progress: Progress, label: str) -> Progress:
        shards = self._shards.shards
        is_sized = self._span is _ALL and not self._pipe and not any(shard.compression for shard in shards[:1])
        progress.restart(label, total_size=sum(shard.source.size for shard in shards) if is_sized else None)
        return progress

    def _batches_by_bytes(self, progress: Progress, label: str) -> Iterator[tuple[Any, int]]:
        return self._decoded_batches(None, False, self._announce(progress, label))

    def _tracked_blocks(self, progress: Progress, label: str) -> Iterator[Block]:
        self._announce(progress, label)
        for block in self._blocks():
            yield block
            progress.advance(len(block), abs(block.size))

    def _of_shards(self, shards: list[Shard]) -> Self:
        return self._view(_shards=ShardList(shards))

    def _with_schema(self, schema: Schema) -> Self:
        return self._view(_schema=schema, _pipeline=Pipeline(self._format, self._options, schema))

    def _limited(self, start: int, count: int | None) -> Self:
        """Like a slice, but also for a pipe."""
        return self._view(_span=self._span[start:][:count]) if start or count is not None else self

    def _mapped_batches(self, size: int, drop_last: bool) -> Iterator[tuple[Any, int]]:
        upcoming = iter(self)
        while True:
            records: list[Any] = []
            failure = None
            try:
                records.extend(islice(upcoming, size))
            except BaleError as error:
                failure = error
            if len(records) == size or (records and not drop_last):
                yield self._pipeline.as_asked(column_of(records)), len(records)
            if failure:
                raise failure
            if len(records) < size:
                return


def _applied(function: Callable[[Any], Any], records: Iterable[Any]) -> Iterator[Any]:
    for record in records:
        yield function(record)

"""Writes one part of a dataset: a series of shards that is independent of all other parts."""

import operator
import sys
from bisect import bisect_left
from collections.abc import Callable
from itertools import accumulate
from typing import Any, NamedTuple

from bale.columns.model import Column
from bale.errors import BaleError, LimitError
from bale.formats.base.writer import BUFFER_SIZE, ShardWriter, StagedShard
from bale.io.staging import staged_name
from bale.runtime.interrupts import uninterrupted
from bale.runtime.progress import Progress
from bale.writer.target import Target

NO_MEMORY_MESSAGE = "there is not enough memory to encode the record in this format"


class Encoded(NamedTuple):
    payloads: Any
    # The schema that all of the payloads have. See `Encoder.schema`.
    schema: Any


class PartWriter:
    """Encodes records and cuts them into shards. `open_shard(name, schema)` starts each shard.

    After a failure to write, `is_broken` is set and no more records are accepted. Ctrl-C takes effect only between
    records, unless the output `may_block`, as a pipe does. `was_interrupted` is set if a write was cut short anyway.
    """

    # Smaller blocks than this many bytes are merged before they are encoded.
    column_size = 0

    def __init__(
        self,
        target: Target,
        open_shard: Callable[[str, Any], ShardWriter],
        key: int | str = 0,
        *,
        may_block: bool = False,
    ) -> None:
        self.target, self._open_shard, self._key = target, open_shard, key
        self._run_atomically: Callable[[Callable[[], object]], object] = operator.call if may_block else uninterrupted
        self._encoder = target.format.encoder(target.options)
        self._size_of, self._overhead = self._encoder.size_of, target.format.frame_overhead
        # Payloads wait here, and go to the shard when `size` reaches `_buffer_limit`.
        self._buffer: list[Any] = []
        self._buffer_limit = BUFFER_SIZE
        self._max_bytes = target.max_bytes or sys.maxsize
        self._shard: ShardWriter | None = None
        # The `count` at which the open shard began, and the `count` and `size` at which it is full.
        self._shard_start = self._count_limit = self._size_limit = 0
        self.shards: list[StagedShard] = []
        # The records accepted so far, and their bytes before compression.
        self.count = self.size = 0
        self.is_broken = self.was_interrupted = False
        self._schema: Any = None
        # The number of this part's first record in the dataset, if known. Shards then end where a single part's would.
        self._first_record = 0
        # Called whenever a shard has been finished.
        self.on_shard: Callable[[], None] | None = None
        self.progress: Progress | None = None

    def begin_at(self, part: int, first: int, skipped: int) -> None:
        """Position this writer as number `part` of several.

        `first` is the number of the part's first record in the dataset, or 0 if that is unknown. An earlier attempt has
        already written the first `skipped` records of the part.
        """
        self._first_record = first + skipped
        self._encoder.begin_at(part if part and not first else None, first + skipped)

    def write(self, record: Any) -> None:
        try:
            payload = self._encoder.record(record)
        except BaleError as error:
            raise error._with_location(record=self.count) from error.__cause__
        except MemoryError:
            raise LimitError(NO_MEMORY_MESSAGE, record=self.count) from None
        self._append(payload, self._encoder.schema)

    def write_column(self, column: Column) -> None:
        """Write all rows of the column, or none of them if one is refused."""
        try:
            encoded = self._copy_payloads(self.encode(column))
        except BaleError as error:
            error.record = self.count + (error.record or 0)
            raise
        self._run_atomically(lambda: self.extend(encoded))

    def _copy_payloads(self, encoded: Encoded) -> Encoded:
        """Return payloads that share no memory with the caller's values. Only tables need an actual copy."""
        return encoded

    def encode(self, column: Column) -> Encoded:
        """Encode a column for `extend`. An error's `record` is the row within the column.

        One other thread may call this while the writer's own thread calls `extend`.
        """
        try:
            return Encoded(self._encoder.column(column), self._encoder.schema)
        except MemoryError:
            raise LimitError(NO_MEMORY_MESSAGE, record=0) from None

    def extend(self, encoded: Encoded) -> None:
        """Add encoded records. Only those that may end a buffer or a shard go through the slower `_append`."""
        payloads, schema = encoded
        ends = list(accumulate(map(self._overhead.__add__, map(self._size_of, payloads))))
        done = 0
        while done < len(payloads):
            self._append(payloads[done], schema)
            # The buffer may grow larger than usual, since the encoding thread can take the GIL at each write.
            room = min(self._buffer_limit + 3 * BUFFER_SIZE, self._size_limit) - self.size
            stop_by_size = bisect_left(ends, ends[done] + room, done + 1)
            stop = min(stop_by_size, done + 1 + self._count_limit - self.count)
            self._buffer += payloads[done + 1 : stop]
            self.count += stop - done - 1
            self.size += ends[stop - 1] - ends[done]
            done = stop
        if self.size >= self._buffer_limit:
            self._run_guarded(self._write_buffer)

    def _append(self, payload: Any, schema: Any) -> None:
        if self.is_broken:
            self._raise_broken()
        size = self.size + self._size_of(payload) + self._overhead
        is_full = self.count == self._count_limit or (size > self._size_limit and self.count > self._shard_start)
        if schema is not self._schema and self._shard and not is_full and self._shard.widen(schema):
            self._schema = schema
        if is_full or self._shard is None or schema is not self._schema:
            self._run_guarded(lambda: self._next_shard(schema, is_full))
        # Python handles signals only after a call. With the call last, Ctrl-C cannot separate these three updates.
        self.count += 1
        self.size = size
        self._buffer.append(payload)
        if size >= self._buffer_limit:
            self._run_guarded(self._write_buffer)

    def _write_buffer(self) -> None:
        if self._shard and self._buffer:
            self._shard.extend(self._buffer)
            self._buffer, self._buffer_limit = [], self.size + BUFFER_SIZE

    def _raise_broken(self) -> None:
        raise ValueError("An earlier write failed part-way, so this writer accepts no more records")

    def _next_shard(self, schema: Any, is_full: bool = False) -> ShardWriter:
        self._finish_shard(is_full)
        self._schema = schema
        self._shard = self._open_shard(staged_name(self._key, len(self.shards)), self._schema)
        self._shard_start, self._size_limit = self.count, self.size + self._max_bytes
        max_records = self.target.max_records or sys.maxsize
        self._count_limit = self.count + max_records - (self._first_record + self.count) % max_records
        return self._shard

    def _finish_shard(self, is_full: bool = False) -> None:
        if self._shard is not None:
            self._write_buffer()
            self._shard.finish()
            name, count = staged_name(self._key, len(self.shards)), self.count - self._shard_start
            is_full = count == self.target.max_records if self.target.max_records else is_full
            self.shards.append(StagedShard(name, count, is_full, self._schema, self._shard.index_info()))
            self._shard = None
            if self.on_shard:
                self.on_shard()

    def _run_guarded(self, step: Callable[[], object]) -> None:
        """Run a step that writes, with Ctrl-C held back. The writer is broken unless the step completes."""
        if self.is_broken:
            self._raise_broken()

        def run() -> None:
            self.is_broken = self.was_interrupted = True
            try:
                step()
            except Exception:
                self.was_interrupted = False
                raise
            self.is_broken = self.was_interrupted = False

        self._run_atomically(run)

    def begin(self) -> None:
        """Open the first shard now, without waiting for a record."""
        self._run_guarded(lambda: self._next_shard(self._encoder.schema))

    def flush(self) -> None:
        """Write out all records so far. In a format whose unfinished shards cannot be read, this ends the shard."""
        if self.target.format.writes_whole_shards:
            self._run_guarded(self._finish_shard)
            return
        self._run_guarded(self._write_buffer)
        self._run_guarded(lambda: (self._shard or self._next_shard(self._encoder.schema)).flush())

    def finish(self) -> list[StagedShard]:
        """Close the last shard, and return all of them. A part without records has one empty shard."""
        if self._shard is None and not self.shards:
            self.begin()
        self._run_guarded(self._finish_shard)
        return self.shards

    @property
    def shards_begun(self) -> int:
        return len(self.shards) + (self._shard is not None)

    def abandon(self) -> None:
        """Close the open shard, if there is one, without writing anything more."""
        if self._shard is not None:
            self._shard.abandon()

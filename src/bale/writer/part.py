"""A part: the shards that one job writes, knowing nothing of the other jobs."""

import operator
import sys
from bisect import bisect_left
from collections.abc import Callable
from itertools import accumulate
from typing import Any, NamedTuple

from bale.columns.model import Column
from bale.errors import BaleError, LimitError
from bale.formats.base.writer import RUN_SIZE, ShardWriter, StagedShard
from bale.io.staging import staged_name
from bale.runtime.interrupts import uninterrupted
from bale.runtime.progress import Progress
from bale.writer.target import Target

NO_MEMORY = "there is not enough memory to encode the record in this format"


class Encoded(NamedTuple):
    payloads: Any
    # See `Encoder.schema`.
    schema: Any


class PartWriter:
    """Cuts records into shards. After a failure to write, `is_broken` is set and nothing more is accepted.

    Ctrl-C takes effect between records, unless the output `may_block`, as a pipe does.
    """

    # How many bytes of blocks are best encoded at once.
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
        self._run_whole: Callable[[Callable[[], object]], object] = operator.call if may_block else uninterrupted
        self._encoder = target.format.encoder(target.options)
        self._size_of, self._overhead = self._encoder.size_of, target.format.frame_overhead
        self._run: list[Any] = []
        self._run_limit = RUN_SIZE
        self._max_bytes = target.max_bytes or sys.maxsize
        self._shard: ShardWriter | None = None
        # The values of `count` and `size` at which the open shard began, and beyond which it is full.
        self._first = self._count_limit = self._size_limit = 0
        self.shards: list[StagedShard] = []
        self.count = self.size = 0
        self.is_broken = self.was_interrupted = False
        self._schema: Any = None
        # Where this part begins in the dataset, if known. Shards then end where they would without parts.
        self._first_record = 0
        self.on_shard: Callable[[], None] | None = None
        self.progress: Progress | None = None

    def begin_at(self, part: int, first: int, skipped: int) -> None:
        """As one of several parts. `first` is its place in the dataset, or 0 if that is unknown."""
        self._first_record = first + skipped
        self._encoder.begin_at(part if part and not first else None, first + skipped)

    def write(self, record: Any) -> None:
        try:
            payload = self._encoder.record(record)
        except BaleError as error:
            raise error._with_location(record=self.count) from error.__cause__
        except MemoryError:
            raise LimitError(NO_MEMORY, record=self.count) from None
        self._append(payload, self._encoder.schema)

    def write_column(self, column: Column) -> None:
        """All of its rows, or none if one is refused."""
        try:
            encoded = self._detached(self.encode(column))
        except BaleError as error:
            error.record = self.count + (error.record or 0)
            raise
        self._run_whole(lambda: self.extend(encoded))

    def _detached(self, encoded: Encoded) -> Encoded:
        """Payloads that share no memory with the caller's values."""
        return encoded

    def encode(self, column: Column) -> Encoded:
        """For `extend`. One other thread may encode while this one extends. An error's `record` is the row."""
        try:
            return Encoded(self._encoder.column(column), self._encoder.schema)
        except MemoryError:
            raise LimitError(NO_MEMORY, record=0) from None

    def extend(self, encoded: Encoded) -> None:
        """Like `_append` for each, which only those that end a run or a shard really need."""
        payloads, schema = encoded
        ends = list(accumulate(map(self._overhead.__add__, map(self._size_of, payloads))))
        done = 0
        while done < len(payloads):
            self._append(payloads[done], schema)
            # Longer runs than usual, since another thread may take the GIL at each write.
            room = min(self._run_limit + 3 * RUN_SIZE, self._size_limit) - self.size
            stop = min(bisect_left(ends, ends[done] + room, done + 1), done + 1 + self._count_limit - self.count)
            self._run += payloads[done + 1 : stop]
            self.count += stop - done - 1
            self.size += ends[stop - 1] - ends[done]
            done = stop
        if self.size >= self._run_limit:
            self._guarded(self._write_run)

    def _append(self, payload: Any, schema: Any) -> None:
        if self.is_broken:
            self._refuse()
        size = self.size + self._size_of(payload) + self._overhead
        is_full = self.count == self._count_limit or (size > self._size_limit and self.count > self._first)
        if schema is not self._schema and self._shard and not is_full and self._shard.widen(schema):
            self._schema = schema
        if is_full or self._shard is None or schema is not self._schema:
            self._guarded(lambda: self._next_shard(schema, is_full))
        # Python handles signals only after a call, so the call comes last.
        self.count += 1
        self.size = size
        self._run.append(payload)
        if size >= self._run_limit:
            self._guarded(self._write_run)

    def _write_run(self) -> None:
        if self._shard and self._run:
            self._shard.extend(self._run)
            self._run, self._run_limit = [], self.size + RUN_SIZE

    def _refuse(self) -> None:
        raise ValueError("an earlier write failed part-way, so this writer can accept nothing more")

    def _next_shard(self, schema: Any, is_full: bool = False) -> ShardWriter:
        self._finish_shard(is_full)
        self._schema = schema
        self._shard = self._open_shard(staged_name(self._key, len(self.shards)), self._schema)
        self._first, self._size_limit = self.count, self.size + self._max_bytes
        most = self.target.max_records or sys.maxsize
        self._count_limit = self.count + most - (self._first_record + self.count) % most
        return self._shard

    def _finish_shard(self, is_full: bool = False) -> None:
        if self._shard is not None:
            self._write_run()
            self._shard.finish()
            name, count = staged_name(self._key, len(self.shards)), self.count - self._first
            is_full = count == self.target.max_records if self.target.max_records else is_full
            self.shards.append(StagedShard(name, count, is_full, self._schema, self._shard.facts()))
            self._shard = None
            if self.on_shard:
                self.on_shard()

    def _guarded(self, step: Callable[[], object]) -> None:
        if self.is_broken:
            self._refuse()

        def run() -> None:
            self.is_broken = self.was_interrupted = True
            try:
                step()
            except Exception:
                self.was_interrupted = False
                raise
            self.is_broken = self.was_interrupted = False

        self._run_whole(run)

    def begin(self) -> None:
        """Open the first shard now, without waiting for a record."""
        self._guarded(lambda: self._next_shard(self._encoder.schema))

    def flush(self) -> None:
        if self.target.format.writes_whole_shards:
            self._guarded(self._finish_shard)
            return
        self._guarded(self._write_run)
        self._guarded(lambda: (self._shard or self._next_shard(self._encoder.schema)).flush())

    def finish(self) -> list[StagedShard]:
        """Close the last shard. A part without records is one empty shard."""
        if self._shard is None and not self.shards:
            self.begin()
        self._guarded(self._finish_shard)
        return self.shards

    @property
    def shards_begun(self) -> int:
        return len(self.shards) + (self._shard is not None)

    def abandon(self) -> None:
        if self._shard is not None:
            self._shard.abandon()

"""Writes one part of a dataset in a columnar format, whose payloads are Arrow batches instead of single records."""

from collections.abc import Callable, Iterable
from typing import Any, cast

from bale.columns.model import Column
from bale.errors import LimitError
from bale.formats.base.format import HasSchemas, HoldsTables, WritesPairs
from bale.formats.base.writer import EncodedBatch, ShardWriter, StagedShard, TableEncoder
from bale.io.paths import Path
from bale.io.staging import DIRECT_KEY
from bale.writer.part import NO_MEMORY_MESSAGE, Encoded, PartWriter
from bale.writer.target import Target


class TablePartWriter(PartWriter):
    """Buffers single records as messages until there are enough for a batch. `count` and `size` include them."""

    column_size = 4 << 20

    def __init__(self, target: Target, open_shard: Callable[[str, Any], ShardWriter], key: int | str) -> None:
        super().__init__(target, open_shard, key)
        self._table_encoder = cast(TableEncoder, self._encoder)
        self._messages: list[bytes] = []
        self._messages_size = 0

    def _append(self, payload: bytes, schema: Any) -> None:
        if self.is_broken:
            self._raise_broken()
        size = len(payload)
        # Python handles signals only after a call. With the call last, Ctrl-C cannot separate these updates.
        self.count += 1
        self.size += size
        self._messages_size += size
        self._messages.append(payload)
        if self._messages_size >= min(self.column_size, self._max_bytes) or self.count == self._count_limit:
            self._run_guarded(self._add_messages)

    def _add_messages(self) -> None:
        if self._messages:
            messages, self._messages = self._messages, []
            # `_add` counts these records again, with their size in Arrow.
            self.count, self.size, self._messages_size = self.count - len(messages), self.size - self._messages_size, 0
            self._add(self._table_encoder.batches_from_messages(messages))

    def write_column(self, column: Column) -> None:
        self._run_guarded(self._add_messages)  # Layouts must widen in the order of the rows.
        super().write_column(column)

    def encode(self, column: Column) -> Encoded:
        try:
            return Encoded(self._table_encoder.batches_from_column(column), None)
        except MemoryError:
            raise LimitError(NO_MEMORY_MESSAGE, record=0) from None

    def _copy_payloads(self, encoded: Encoded) -> Encoded:
        return Encoded(map(self._table_encoder.copy_batch, encoded.payloads), None)

    def extend(self, encoded: Encoded) -> None:
        self._run_guarded(lambda: self._add(encoded.payloads))

    def _add(self, batches: Iterable[EncodedBatch]) -> None:
        for batch in batches:
            row_size, done = max(1, batch.size // len(batch.rows)), 0
            while done < len(batch.rows):
                is_full = self.count == self._count_limit or (
                    self.size + row_size > self._size_limit and self.count > self._shard_start
                )
                shard = self._shard
                if shard is None or is_full or not (batch.layout is self._schema or shard.widen(batch.layout)):
                    shard = self._next_shard(batch.layout, is_full)
                self._schema = batch.layout
                rows_that_fit = max(1, (self._size_limit - self.size) // row_size)
                count = min(len(batch.rows) - done, self._count_limit - self.count, rows_that_fit)
                shard.extend([batch.cut(done, done + count)])
                done, self.count, self.size = done + count, self.count + count, self.size + count * row_size

    def flush(self) -> None:
        self._run_guarded(self._add_messages)
        super().flush()

    def finish(self) -> list[StagedShard]:
        self._run_guarded(self._add_messages)
        return super().finish()


def direct_key(folder: Path, target: Target, *, is_schema_final: bool = False) -> str:
    """Return the prefix for the key of a dataset's only part, which uploads to the final name if that is possible.

    The name of a shard in a set depends on their number. A shard whose schema may widen must stay readable.
    """
    may_be_rewritten = isinstance(target.format, HasSchemas) and not is_schema_final
    is_one_file = not (target.is_sharded or target.is_directory or isinstance(target.format, WritesPairs))
    return DIRECT_KEY if folder.has_direct_uploads and is_one_file and not may_be_rewritten else ""


def new_part(folder: Path, target: Target, key: int | str = 0) -> PartWriter:
    """Return a writer that stages shards in `folder`, with `key` in their names."""
    writer_class = TablePartWriter if isinstance(target.format, HoldsTables) else PartWriter
    return writer_class(target, lambda name, schema: target.shard_writer((folder / name).create(), schema), key)

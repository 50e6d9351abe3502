"""A part in a format of columns, whose payloads are runs of rows."""

from collections.abc import Callable, Iterable
from typing import Any, cast

from bale.columns.model import Column
from bale.errors import LimitError
from bale.formats.base.format import HoldsTables
from bale.formats.base.writer import EncodedBatch, ShardWriter, StagedShard, TableEncoder
from bale.io.paths import Path
from bale.writer.part import NO_MEMORY, Encoded, PartWriter
from bale.writer.target import Target


class TablePartWriter(PartWriter):
    """Single records wait as messages. `count` and `size` include them, except while they are being added."""

    column_size = 4 << 20

    def __init__(self, target: Target, open_shard: Callable[[str, Any], ShardWriter], key: int | str) -> None:
        super().__init__(target, open_shard, key)
        self._tables = cast(TableEncoder, self._encoder)
        self._messages: list[bytes] = []
        self._waiting_size = 0

    def _append(self, payload: bytes, schema: Any) -> None:
        if self.is_broken:
            self._refuse()
        size = len(payload)
        # Python handles signals only after a call, so the call comes last.
        self.count += 1
        self.size += size
        self._waiting_size += size
        self._messages.append(payload)
        if self._waiting_size >= min(self.column_size, self._max_bytes) or self.count == self._count_limit:
            self._guarded(self._add_messages)

    def _add_messages(self) -> None:
        if self._messages:
            messages, self._messages = self._messages, []
            self.count, self.size, self._waiting_size = self.count - len(messages), self.size - self._waiting_size, 0
            self._add(self._tables.gathered(messages))

    def write_column(self, column: Column) -> None:
        self._guarded(self._add_messages)  # Layouts must widen in the order of the rows.
        super().write_column(column)

    def encode(self, column: Column) -> Encoded:
        try:
            return Encoded(self._tables.pieces(column), None)
        except MemoryError:
            raise LimitError(NO_MEMORY, record=0) from None

    def _detached(self, encoded: Encoded) -> Encoded:
        return Encoded(map(self._tables.copied, encoded.payloads), None)

    def extend(self, encoded: Encoded) -> None:
        self._guarded(lambda: self._add(encoded.payloads))

    def _add(self, pieces: Iterable[EncodedBatch]) -> None:
        for piece in pieces:
            row_size, done = max(1, piece.size // len(piece.rows)), 0
            while done < len(piece.rows):
                is_full = self.count == self._count_limit or (
                    self.size + row_size > self._size_limit and self.count > self._first
                )
                shard = self._shard
                if shard is None or is_full or not (piece.layout is self._schema or shard.widen(piece.layout)):
                    shard = self._next_shard(piece.layout, is_full)
                self._schema = piece.layout
                fitting = max(1, (self._size_limit - self.size) // row_size)
                count = min(len(piece.rows) - done, self._count_limit - self.count, fitting)
                shard.extend([piece.cut(done, done + count)])
                done, self.count, self.size = done + count, self.count + count, self.size + count * row_size

    def flush(self) -> None:
        self._guarded(self._add_messages)
        super().flush()

    def finish(self) -> list[StagedShard]:
        self._guarded(self._add_messages)
        return super().finish()


def part_in(folder: Path, target: Target, key: int | str = 0) -> PartWriter:
    kind = TablePartWriter if isinstance(target.format, HoldsTables) else PartWriter
    return kind(target, lambda name, schema: target.shard_writer((folder / name).create(), schema), key)

"""Reading one Arrow file or stream.

The format has no row groups, so consecutive record batches are grouped. To read a group, pyarrow gets a small file or
stream in memory that holds only that group's messages.
"""

from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from bale.columns.arrow import bale_metadata
from bale.columns.arrow.pickled_shapes import with_json_shapes
from bale.columns.arrow.types import is_list
from bale.formats.table.ipc.framing import BATCH, DICTIONARY, END, MAGIC, SCHEMA, Footer, Message, stream_messages
from bale.formats.table.pieces import to_pieces
from bale.formats.table.shard import TableShard
from bale.io.file import File
from bale.io.prefetch import Ranges
from bale.runtime.locks import cached_property

_GROUP_SIZE = 4 << 20


class ArrowShard(TableShard):
    file_kind = "Arrow"
    # None for a stream.
    _footer: Footer | None = None
    # For each group, the messages that reading it needs: a stream's schema, the current dictionaries, and the batches.
    _messages: list[list[Message]]

    @property
    def compression(self) -> str | None:
        return self._messages[0][-1].codec if self.table_schema.names and self._messages else None

    def read_metadata(self) -> tuple[Any, Mapping[bytes, bytes], list[int]]:
        self._footer = Footer(self.file) if self.file.peek(len(MAGIC)) == MAGIC else None
        messages = self._footer.messages() if self._footer else stream_messages(self.file)
        head = [] if self._footer else [next(messages, Message(END, 0, 0, 0))]
        if head and head[0].kind != SCHEMA:
            raise ValueError("it does not begin with a schema")
        schema = self._open_reader(self.file, head).schema
        self._messages = []
        # The format lets a stream stop after any message, and some writers do so. bale always writes the end mark.
        needs_end_mark = not self._footer and bale_metadata.KEY in (schema.metadata or {})
        with self.reporting_damage():
            self._form_groups(head, messages, needs_end_mark=needs_end_mark)
        row_counts = [sum(message.rows for message in group if message.kind == BATCH) for group in self._messages]
        return schema, schema.metadata or {}, row_counts

    def _form_groups(self, head: list[Message], messages: Iterator[Message], *, needs_end_mark: bool) -> None:
        """Divide the batches into groups of a few megabytes. Any change to a dictionary starts a new group."""
        dictionaries: list[Message] = []
        size, message = _GROUP_SIZE, None
        for message in messages:
            if message.kind == DICTIONARY:
                if not message.is_delta:
                    dictionaries = [other for other in dictionaries if other.dictionary_id != message.dictionary_id]
                dictionaries.append(message)
                size = _GROUP_SIZE
            elif message.kind == BATCH:
                if size >= _GROUP_SIZE:
                    self._messages.append([*head, *dictionaries])
                    size = 0
                self._messages[-1].append(message)
                size += message.end - message.start
            elif message.kind == SCHEMA:
                raise ValueError("it has a second schema")
        if needs_end_mark and (message is None or message.kind != END):
            raise ValueError("it lacks the end mark that bale writes after the last batch")

    def _open_reader(self, file: File, messages: list[Message], names: list[str] | None = None) -> Any:
        """Return pyarrow's reader for a file or stream in memory that has only these messages."""
        extents = np.array([(message.start, message.end) for message in messages], np.int64).reshape(-1, 2)
        head = tail = b""
        if self._footer:
            head, tail = MAGIC + bytes(2), with_json_shapes(self._footer.for_messages(messages))
        data = pa.allocate_buffer(len(head) + int(np.diff(extents).sum()) + len(tail))
        view = memoryview(data).cast("B")
        view[: len(head)], view[len(view) - len(tail) :] = head, tail
        file.read_extents_into(view[len(head) :], extents)
        if not self._footer:
            schema = view[: messages[0].end - messages[0].start]
            schema[:] = with_json_shapes(schema.tobytes())
        wanted = None if names is None else [self.table_schema.arrow.get_field_index(name) for name in names]
        options = pa.ipc.IpcReadOptions(use_threads=False, included_fields=wanted)
        return (pa.ipc.open_file if self._footer else pa.ipc.open_stream)(data, options=options)

    @cached_property
    def _min_row_size(self) -> int:
        return sum(map(_min_value_size, self.table_schema.arrow.types))

    def estimated_size(self, group: int, names: list[str] | None) -> float:
        """All columns count, because a batch is read as a whole. Each row gets an average value of each dictionary."""
        messages, row_count = self._messages[group], self.row_count(group)
        stored_size = sum(message.end - message.start for message in messages)
        dictionary_sizes: Counter[int] = Counter()
        dictionary_lengths: Counter[int] = Counter()
        for message in messages:
            if message.kind == DICTIONARY:
                dictionary_sizes[message.dictionary_id] += message.end - message.body
                dictionary_lengths[message.dictionary_id] += message.rows
        value_size = sum(size / max(dictionary_lengths[key], 1) for key, size in dictionary_sizes.items())
        return max(stored_size, row_count * self._min_row_size) + row_count * value_size

    def may_exceed_estimate(self, group: int) -> bool:
        schema = self.table_schema
        return bool(self._messages[group][-1].codec or schema.batch_schema(schema.arrow).expanding_columns)

    def ranges_of_group(self, group: int) -> Ranges:
        return [(message.start, message.end) for message in self._messages[group]]

    def read_group(self, file: File, group: int, names: list[str] | None) -> Iterator[Any]:
        reader = self._open_reader(file, self._messages[group], names)
        # Batches are decompressed one at a time, because each may be far larger than the whole stored group.
        for batch in map(reader.get_batch, range(reader.num_record_batches)) if self._footer else reader:
            batch.validate(full=True)
            yield batch

    def null_counts(self) -> dict[str, float]:
        """This reads the whole file."""
        counts: dict[str, float] = {}
        with self.reporting_damage():
            for group in self._groups:
                for piece in to_pieces(self.read_group(self.file, group, None), self.table_schema):
                    for name, array in zip(piece.batch.schema.names, piece.batch.columns, strict=True):
                        _count_nulls(name, array, counts)
        return counts


def _min_value_size(arrow_type: Any) -> int:
    is_fixed = pa.types.is_primitive(arrow_type) and not pa.types.is_null(arrow_type)
    return max(1, arrow_type.bit_width // 8) if is_fixed else 4


def _count_nulls(path: str, array: Any, counts: dict[str, float]) -> None:
    if isinstance(array.type, pa.StructType):
        for name, member in zip(array.type.names, array.flatten(), strict=True):
            _count_nulls(f"{path}.{name}", member, counts)
        return
    counts[path] = counts.get(path, 0) + array.null_count
    if is_list(array.type):
        _count_nulls(f"{path}.list.element", array.flatten(), counts)

"""Reading one Arrow file or stream. For each group of batches, pyarrow gets a small file or stream in memory."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from bale.columns.arrow import bale_metadata
from bale.columns.arrow.pickled_shapes import with_json_shapes
from bale.columns.arrow.types import is_list
from bale.formats.table.ipc.framing import BATCH, DICTIONARY, END, MAGIC, SCHEMA, Footer, Message, stream_messages
from bale.formats.table.shard import TableShard
from bale.io.file import File
from bale.io.prefetch import Ranges

_GROUP_SIZE = 4 << 20


class ArrowShard(TableShard):
    file_kind = "Arrow"
    _footer: Footer | None = None
    # For each group, all messages that reading it takes.
    _messages: list[list[Message]]

    @property
    def compression(self) -> str | None:
        return self._messages[0][-1].codec if self.heading.schema and self._messages else None

    def read_outline(self) -> tuple[Any, Mapping[bytes, bytes], list[int]]:
        self._footer = Footer(self.file) if self.file.peek(len(MAGIC)) == MAGIC else None
        messages = self._footer.messages() if self._footer else stream_messages(self.file)
        head = [] if self._footer else [next(messages, Message(END, 0, 0, 0))]
        if head and head[0].kind != SCHEMA:
            raise ValueError("it does not begin with a schema")
        schema, self._messages = self._reader(self.file, head).schema, []
        with self.reporting():
            self._group(
                head, messages, needs_end_mark=not self._footer and bale_metadata.KEY in (schema.metadata or {})
            )
        return schema, schema.metadata or {}, [sum(message.rows for message in group) for group in self._messages]

    def _group(self, head: list[Message], messages: Iterator[Message], *, needs_end_mark: bool) -> None:
        """The format lets a stream stop after any message, and some writers do so. bale always writes the end mark."""
        dictionaries: list[Message] = []
        size, message = _GROUP_SIZE, None
        for message in messages:
            if message.kind == DICTIONARY:
                kept = (other for other in dictionaries if message.is_delta or other.identity != message.identity)
                dictionaries, size = [*kept, message], _GROUP_SIZE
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

    def _reader(self, source: File, messages: list[Message], names: list[str] | None = None) -> Any:
        extents = np.array([(message.start, message.end) for message in messages], np.int64).reshape(-1, 2)
        head, tail = (
            (MAGIC + bytes(2), with_json_shapes(self._footer.for_part(messages))) if self._footer else (b"", b"")
        )
        data = pa.allocate_buffer(len(head) + int(np.diff(extents).sum()) + len(tail))
        room = memoryview(data).cast("B")
        room[: len(head)], room[len(room) - len(tail) :] = head, tail
        source.read_extents_into(room[len(head) :], extents)
        if not self._footer:
            schema = room[: messages[0].end - messages[0].start]
            schema[:] = with_json_shapes(schema.tobytes())
        wanted = None if names is None else [self.heading.schema.get_field_index(name) for name in names]
        options = pa.ipc.IpcReadOptions(use_threads=False, included_fields=wanted)
        return (pa.ipc.open_file if self._footer else pa.ipc.open_stream)(data, options=options)

    def stored_size(self, group: int) -> int:
        return sum(message.end - message.start for message in self._messages[group])

    def ranges_of_group(self, group: int) -> Ranges:
        return [(message.start, message.end) for message in self._messages[group]]

    def read_group(self, source: File, group: int, names: list[str] | None, most_rows: int) -> Iterator[Any]:
        reader = self._reader(source, self._messages[group], names)
        batches = list(map(reader.get_batch, range(reader.num_record_batches)) if self._footer else reader)
        for batch in batches:
            batch.validate(full=True)
        batches = list(map(self.heading.decoded, batches))
        whole = pa.concat_batches(batches) if batches[1:] else batches[0]
        return (whole.slice(start, most_rows) for start in range(0, max(len(whole), 1), most_rows))

    def null_counts(self) -> dict[str, float]:
        counts: dict[str, float] = {}
        with self.reporting():
            for group in range(len(self._messages) if self.heading.schema else 0):
                for batch in self.read_group(self.file, group, None, 1 << 30):
                    for name, array in zip(batch.schema.names, batch.columns, strict=True):
                        _count_nulls(name, array, counts)
        return counts


def _count_nulls(path: str, array: Any, counts: dict[str, float]) -> None:
    if isinstance(array.type, pa.StructType):
        for name, member in zip(array.type.names, array.flatten(), strict=True):
            _count_nulls(f"{path}.{name}", member, counts)
        return
    counts[path] = counts.get(path, 0) + array.null_count
    if is_list(array.type):
        _count_nulls(f"{path}.list.element", array.flatten(), counts)

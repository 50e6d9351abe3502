"""What writing a Parquet file and an Arrow file share."""

import contextlib
import io
import os
import warnings
from abc import abstractmethod
from collections.abc import Callable, Iterator
from typing import Any

import pyarrow as pa

from bale.columns.arrow import hf_features, specs, types
from bale.columns.arrow.bale_metadata import KEY, build_table_metadata
from bale.columns.arrow.specs import MESSAGE_SPEC, OVERFLOW_COLUMN, Layout
from bale.errors import DataWarning, SchemaError
from bale.formats.base.writer import DECLARED_TYPES, EncodedBatch, ShardWriter, WriteOptions
from bale.formats.table.encoder import ArrowEncoder, declaration_in
from bale.io.sinks import Sink
from bale.runtime.executor import in_background
from bale.sizes import parse_rows_or_bytes

_GROUP_SIZE = 16 << 20


def warn_of_messages(layout: Layout) -> None:
    for path, (spec, _) in specs.iter_entries(layout):
        if path == (OVERFLOW_COLUMN,):
            cause = f"the records have too many different fields, so some have no column. They are in {OVERFLOW_COLUMN}"
        elif spec == MESSAGE_SPEC:
            cause = (
                f"no one Arrow type holds the values of the field {'/'.join(path)!r:.200}. They are stored as messages"
            )
        else:
            continue
        warnings.warn(f"{cause}, which only bale reads", DataWarning, stacklevel=2)


class _SinkFile(io.RawIOBase):
    def __init__(self, sink: Sink) -> None:
        self.sink: Sink | None = sink

    def writable(self) -> bool:
        return True

    def write(self, data: Any) -> int:
        if self.sink:
            self.sink.write(bytes(data))
        return len(data)


class TableWriter(ShardWriter):
    """Pieces wait until they fill a group of rows, which another thread writes. Until then the layout may widen."""

    def __init__(self, sink: Sink, options: WriteOptions) -> None:
        super().__init__(sink)
        self.options, self._encoder = options, ArrowEncoder(options)
        self._layout: Layout = self._encoder.empty_layout() if options.schema is None else options.schema
        self._most_rows, self._most_bytes = group_limits(options)
        self._waiting: list[EncodedBatch] = []
        self._rows = self._bytes = 0
        self._file, self._owner = _SinkFile(sink), os.getpid()
        self._schema: Any = None
        self._writer: Any = None
        self._wait: Callable[[], object] | None = None

    @abstractmethod
    def begin(self, file: Any, first: Any) -> Any:
        """pyarrow's writer, for a file that begins with the table `first`."""

    @abstractmethod
    def write_group(self, writer: Any, table: Any) -> None: ...

    def widen(self, schema: Layout) -> bool:
        can_widen = self._writer is None or specs.layouts_match(self._layout, schema)
        self._layout = schema if can_widen else self._layout
        return can_widen

    def extend(self, payloads: list[EncodedBatch]) -> None:
        for piece in payloads:
            row_size = max(piece.size // len(piece.rows), len(piece.layout), 1)
            while len(piece.rows):
                room = max(1, min(self._most_rows - self._rows, -((self._bytes - self._most_bytes) // row_size)))
                self._waiting.append(piece.cut(0, room))
                self._rows += len(self._waiting[-1].rows)
                self._bytes += len(self._waiting[-1].rows) * row_size
                piece = piece.cut(room, len(piece.rows))
                if self._rows >= self._most_rows or self._bytes >= self._most_bytes:
                    self._hand_over()

    def _schema_with_notes(self) -> Any:
        inherited = declaration_in(self.options).schema.metadata
        if inherited is None and self._waiting:
            inherited = self._waiting[0].rows.schema.metadata
        inherited = {key: value for key, value in (inherited or {}).items() if key != KEY}
        metadata = {key: value for key, value in (self.options.metadata or {}).items() if key != DECLARED_TYPES}
        # A stream needs its notes in any case, since they tell a reader to expect the end mark.
        stored = build_table_metadata(inherited, self._layout, metadata, always=bool(self.options.extra.get("stream")))
        return hf_features.without_json_marks(types.layout_to_schema(self._layout).with_metadata(stored))

    def _hand_over(self) -> None:
        self._schema = self._schema or self._schema_with_notes()
        table = pa.Table.from_batches(
            [self._encoder.refitted(piece, self._layout) for piece in self._waiting], self._schema
        )
        self._waiting, self._rows, self._bytes = [], 0, 0
        self._finish_group()
        if self._writer is None:
            with _refusals():
                self._writer = self.begin(self._file, table)
        if len(table):
            self._wait = in_background(lambda: self.write_group(self._writer, table))

    def _finish_group(self) -> None:
        wait, self._wait = self._wait, None
        if wait:
            with _refusals():
                wait()

    def finish(self) -> None:
        self._hand_over()
        self._finish_group()
        self._writer.close()
        self.sink.close()

    def abandon(self) -> None:
        # pyarrow writes a footer when its writer is collected.
        self._file.sink = None
        if self._owner == os.getpid():
            with contextlib.suppress(Exception):
                self._finish_group()
            with contextlib.suppress(Exception):
                self._writer.close()
        super().abandon()


@contextlib.contextmanager
def _refusals() -> Iterator[None]:
    try:
        yield
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError, pa.ArrowCapacityError) as error:
        raise SchemaError(f"the format cannot hold these columns: {error}") from None


def group_limits(options: WriteOptions) -> tuple[int, int]:
    """The most rows, and the most bytes."""
    rows, size = parse_rows_or_bytes(options.extra.get("row_group_size"), "row_group_size")
    return rows or 64 << 20, size or (2**62 if rows else _GROUP_SIZE)

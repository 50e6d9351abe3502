"""The writing code that Parquet and Arrow files share."""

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
from bale.formats.table.encoder import ArrowEncoder, declared_schema
from bale.io.sinks import Sink
from bale.runtime.executor import in_background
from bale.sizes import parse_rows_or_bytes

_DEFAULT_GROUP_SIZE = 16 << 20


def warn_of_messages(layout: Layout) -> None:
    """Warn about each column that is stored as bale messages, which other tools cannot read."""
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
    """A file object for pyarrow that writes to `sink`, or discards the bytes once `sink` is None."""

    def __init__(self, sink: Sink) -> None:
        self.sink: Sink | None = sink

    def writable(self) -> bool:
        return True

    def write(self, data: Any) -> int:
        if self.sink:
            self.sink.write(bytes(data))
        return len(data)


class TableWriter(ShardWriter):
    """Collects batches until they fill a row group, which another thread then writes.

    The layout can widen only until the first group is written.
    """

    def __init__(self, sink: Sink, options: WriteOptions) -> None:
        super().__init__(sink)
        self.options, self._encoder = options, ArrowEncoder(options)
        self._layout: Layout = self._encoder.empty_layout() if options.schema is None else options.schema
        self._max_rows, self._max_bytes = group_limits(options)
        self._pending: list[EncodedBatch] = []
        self._pending_rows = self._pending_bytes = 0
        self._file, self._pid = _SinkFile(sink), os.getpid()
        self._schema: Any = None
        self._writer: Any = None
        self._wait_for_write: Callable[[], object] | None = None

    @abstractmethod
    def open_writer(self, file: Any, first: Any) -> Any:
        """Return pyarrow's writer for `file`. `first` is the first row group, which must not be written yet."""

    @abstractmethod
    def write_group(self, writer: Any, table: Any) -> None:
        """Write `table` as one row group. This runs on another thread."""

    def widen(self, schema: Layout) -> bool:
        can_widen = self._writer is None or specs.layouts_match(self._layout, schema)
        self._layout = schema if can_widen else self._layout
        return can_widen

    def extend(self, payloads: list[EncodedBatch]) -> None:
        for batch in payloads:
            row_size = max(batch.size // len(batch.rows), len(batch.layout), 1)
            while len(batch.rows):
                rows_to_fill = -((self._pending_bytes - self._max_bytes) // row_size)  # Rounded up.
                room = max(1, min(self._max_rows - self._pending_rows, rows_to_fill))
                self._pending.append(batch.cut(0, room))
                self._pending_rows += len(self._pending[-1].rows)
                self._pending_bytes += len(self._pending[-1].rows) * row_size
                batch = batch.cut(room, len(batch.rows))
                if self._pending_rows >= self._max_rows or self._pending_bytes >= self._max_bytes:
                    self._flush()

    def _schema_with_metadata(self) -> Any:
        inherited = declared_schema(self.options).schema.metadata
        if inherited is None and self._pending:
            inherited = self._pending[0].rows.schema.metadata
        inherited = {key: value for key, value in (inherited or {}).items() if key != KEY}
        metadata = {key: value for key, value in (self.options.metadata or {}).items() if key != DECLARED_TYPES}
        # A stream always gets bale's metadata, because that tells a reader to expect the end mark.
        stored = build_table_metadata(inherited, self._layout, metadata, always=bool(self.options.extra.get("stream")))
        return hf_features.without_json_marks(types.layout_to_schema(self._layout).with_metadata(stored))

    def _flush(self) -> None:
        """Start writing the pending batches as a row group, once the previous group is written."""
        self._schema = self._schema or self._schema_with_metadata()
        table = pa.Table.from_batches(
            [self._encoder.refitted(batch, self._layout) for batch in self._pending], self._schema
        )
        self._pending, self._pending_rows, self._pending_bytes = [], 0, 0
        self._finish_write()
        if self._writer is None:
            with _as_schema_errors():
                self._writer = self.open_writer(self._file, table)
        if len(table):
            self._wait_for_write = in_background(lambda: self.write_group(self._writer, table))

    def _finish_write(self) -> None:
        wait, self._wait_for_write = self._wait_for_write, None
        if wait:
            with _as_schema_errors():
                wait()

    def finish(self) -> None:
        self._flush()
        self._finish_write()
        self._writer.close()
        self.sink.close()

    def abandon(self) -> None:
        # pyarrow writes a footer when its writer is closed or collected, which must not reach the file.
        self._file.sink = None
        if self._pid == os.getpid():
            with contextlib.suppress(Exception):
                self._finish_write()
            with contextlib.suppress(Exception):
                self._writer.close()
        super().abandon()


@contextlib.contextmanager
def _as_schema_errors() -> Iterator[None]:
    """Raise `SchemaError` if pyarrow refuses to write the columns."""
    try:
        yield
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError, pa.ArrowCapacityError) as error:
        raise SchemaError(f"the format cannot hold these columns: {error}") from None


def group_limits(options: WriteOptions) -> tuple[int, int]:
    """Return the maximum number of rows and of bytes in a row group."""
    rows, size = parse_rows_or_bytes(options.extra.get("row_group_size"), "row_group_size")
    return rows or 64 << 20, size or (2**62 if rows else _DEFAULT_GROUP_SIZE)

"""Writing one Parquet file. Importing this needs pyarrow."""

import base64
import contextlib
import functools
import io
import json
from typing import Any

from bale import _core
from bale.formats.base import ShardWriter, WriteOptions
from bale.formats.parquet.columns import PLACEHOLDER, pa, parquet, to_arrow
from bale.formats.parquet.layouts import MEDIA, MESSAGE
from bale.storage.sinks import Sink

_ROW_GROUP_SIZE = 16 << 20


class _SinkFile(io.RawIOBase):
    def __init__(self, sink: Sink) -> None:
        self.sink: Sink | None = sink

    def writable(self) -> bool:
        return True

    def write(self, data: Any) -> int:
        if self.sink:
            self.sink.write(bytes(data))
        return len(data)


class ParquetWriter(ShardWriter):
    """Payloads are messages, which wait until they fill a row group."""

    def __init__(self, sink: Sink, options: WriteOptions) -> None:
        super().__init__(sink)
        self._options, self._layout = options, options.layout or {}
        self._waiting: list[bytes] = []
        self._size = 0
        notes = {"version": 1, "layout": self._layout}
        notes |= (
            {"metadata": base64.b64encode(_core.dumps(dict(options.metadata))).decode()} if options.metadata else {}
        )
        features = {name: {"_type": spec[0]} for name, (spec, _) in self._layout.items() if spec[0] in MEDIA}
        metadata = {"bale": json.dumps(notes)} | (
            {"huggingface": json.dumps({"info": {"features": features}})} if features else {}
        )
        codec = options.compression or ("none" if options.is_compression_chosen else "snappy")
        self._file = _SinkFile(sink)
        schema = self._table([]).schema.with_metadata(metadata)
        self._writer = parquet.ParquetWriter(self._file, schema, compression=codec, write_page_checksum=True)

    def _table(self, records: list[dict[str, Any]]) -> Any:
        columns = {}
        for name, (spec, nulls) in self._layout.items():
            values = [record.get(name) for record in records]
            if spec == MESSAGE:
                is_null = [name not in record if nulls == "absent" else record[name] is None for record in records]
                dump = functools.partial(_core.dumps, allow_pickle=self._options.allow_pickle)
                values = [None if null else dump(value) for value, null in zip(values, is_null, strict=True)]
            columns[name] = to_arrow(values, spec)
        return pa.table(columns or {PLACEHOLDER: pa.nulls(len(records))})

    def extend(self, payloads: list[bytes]) -> None:
        for payload in payloads:
            self._waiting.append(payload)
            self._size += len(payload)
            if self._size >= _ROW_GROUP_SIZE:
                self._write_group()

    def _write_group(self) -> None:
        if self._waiting:
            records = [_core.loads(payload, False, True, self._options.allow_pickle) for payload in self._waiting]
            self._writer.write_table(self._table(records), len(records))
            self._waiting, self._size = [], 0

    def finish(self) -> None:
        self._write_group()
        self._writer.close()
        self.sink.close()

    def abandon(self) -> None:
        # pyarrow writes a footer when its writer is collected.
        self._file.sink = None
        with contextlib.suppress(Exception):
            self._writer.close()
        super().abandon()

"""Writing one Parquet file. Importing this needs pyarrow."""

import base64
import contextlib
import functools
import io
import json
import warnings
from typing import Any

import numpy as np

from bale import _core
from bale.errors import DataWarning
from bale.formats.parquet.columns import pa, parquet, to_arrow
from bale.formats.parquet.schemas import MEDIA, MESSAGE, PLACEHOLDER, REST
from bale.shards.writing import ShardWriter, WriteOptions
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
    """Payloads are messages, which wait until they fill a row group. Until then the schema may widen."""

    def __init__(self, sink: Sink, options: WriteOptions) -> None:
        super().__init__(sink)
        self._options, self._schema = options, options.schema or {}
        self._stored_metadata = _core.dumps(dict(options.metadata)) if options.metadata else None
        self._waiting: list[bytes] = []
        self._size = 0
        self._file = _SinkFile(sink)
        self._writer: Any = None

    def widen(self, schema: Any) -> bool:
        if self._writer is None:
            self._schema = schema
        return self._writer is None

    def _begin(self, arrow_schema: Any) -> Any:
        has_rest = REST in self._schema
        notes = {"version": 2 if has_rest else 1, "layout": self._schema}
        if self._stored_metadata:
            notes["metadata"] = base64.b64encode(self._stored_metadata).decode()
        metadata = {"bale": json.dumps(notes)}
        if features := {name: {"_type": spec[0]} for name, (spec, _) in self._schema.items() if spec[0] in MEDIA}:
            metadata["huggingface"] = json.dumps({"info": {"features": features}})
        if has_rest:
            cause = "some fields got no Parquet column, since the records have too many different ones"
            warnings.warn(f"{cause}. They are in {REST}, which only bale reads", DataWarning, stacklevel=1)
        codec = self._options.compression or ("none" if self._options.is_compression_chosen else "snappy")
        arrow_schema = arrow_schema.with_metadata(metadata)
        return parquet.ParquetWriter(self._file, arrow_schema, compression=codec, write_page_checksum=True)

    def _with_rest(self, record: dict[str, Any]) -> dict[str, Any]:
        rest = {name: record.pop(name) for name in list(record) if name == REST or name not in self._schema}
        return record | {REST: rest} if rest else record

    def _table(self, records: list[dict[str, Any]]) -> Any:
        records = list(map(self._with_rest, records)) if REST in self._schema else records
        present = {name: (rows, values) for name, rows, values in _core.group_by_key(records)}
        dump = functools.partial(_core.dumps, allow_pickle=self._options.allow_pickle)
        columns = {}
        for name, (spec, nulls) in self._schema.items():
            rows, values = present.get(name, (np.empty(0, np.int64), []))
            if spec == MESSAGE:
                values = [None if value is None and nulls != "absent" else dump(value) for value in values]
            columns[name] = to_arrow(values, spec)
            if rows is not None:
                indices = np.full(len(records), -1)
                indices[rows] = np.arange(len(rows))
                columns[name] = columns[name].take(pa.array(indices, mask=indices < 0))
        return pa.table(columns or {PLACEHOLDER: pa.nulls(len(records))})

    def extend(self, payloads: list[bytes]) -> None:
        for payload in payloads:
            self._waiting.append(payload)
            self._size += max(len(payload), len(self._schema))  # A null takes room too.
            if self._size >= _ROW_GROUP_SIZE:
                self._write_group()

    def _write_group(self) -> None:
        records = [_core.loads(payload, False, True, self._options.allow_pickle) for payload in self._waiting]
        table = self._table(records)
        self._writer = self._writer or self._begin(table.schema)
        if records:
            self._writer.write_table(table, len(records))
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

"""Parquet, through pyarrow. The key `bale` in a file's metadata says which columns hold arrays, media or messages."""

from functools import partial
from typing import Any

from bale import _core
from bale.errors import SchemaError
from bale.formats.parquet.schemas import GrowingSchema, unify
from bale.shards.format import HasSchemas
from bale.shards.probe import Probe
from bale.shards.reading import Contents, ReadOptions, Shard
from bale.shards.writing import Encoder, ShardWriter, WriteOptions
from bale.storage.sinks import Sink
from bale.storage.source import Source


class _Encoder(Encoder):
    def __init__(self, options: WriteOptions) -> None:
        self.schema, self._allow_pickle = options.schema, options.allow_pickle
        self._growing = GrowingSchema(options.schema)

    def record(self, record: Any) -> bytes:
        payload = _core.dumps(record, allow_pickle=self._allow_pickle)
        # Reading it back gives the plain values that stand for dataclasses, PIL images and their like.
        fields = _core.loads(payload, False, True, self._allow_pickle)
        if type(fields) is not dict or not all(type(name) is str and name.isprintable() for name in fields):
            raise SchemaError("a Parquet record is a dict whose keys are printable text. Write a .bale file")
        if len(payload) >= 2**30:
            raise SchemaError("a Parquet record cannot take 1 GiB or more. Write a .bale file")
        if self._growing.schema is not self.schema:  # A batch was refused, and its changes undone.
            self._growing = GrowingSchema(self.schema)
        self._growing.add(fields)
        self.schema = self._growing.schema
        return payload


class Parquet(HasSchemas):
    name = "parquet"
    suffixes = ("parquet", "pq")
    compressions = ("snappy", "zstd", "gzip", "lz4", "brotli")
    holds_metadata = True
    writes_whole_shards = True

    def sniff(self, probe: Probe) -> bool:
        return probe.start.startswith(b"PAR1")

    def open(self, sources: list[Source], options: ReadOptions) -> Contents:
        from bale.formats.parquet.shard import ParquetShard
        from bale.formats.parquet.stored_types import stored_schema

        if options.raw:
            raise ValueError("Parquet holds columns, so its records have no raw bytes")
        shards = [ParquetShard(options.scratch.seekable(source), options) for source in sources]
        return Contents(list[Shard](shards), shards[0].notes["metadata"], stored_schema=partial(stored_schema, shards))

    def encoder(self, options: WriteOptions) -> Encoder:
        if options.raw:
            raise ValueError("Parquet holds columns, so its records have no raw bytes")
        return _Encoder(options)

    def writer(self, sink: Sink, options: WriteOptions) -> ShardWriter:
        from bale.formats.parquet.writer import ParquetWriter

        return ParquetWriter(sink, options)

    def unify(self, schemas: list[Any]) -> Any:
        return unify(schemas)


FORMAT = Parquet()

"""Parquet, through pyarrow. The key `bale` in a file's metadata says which columns hold arrays, media or messages."""

import functools
from typing import Any

from bale import _core
from bale.errors import SchemaError
from bale.formats.base import Contents, Encoder, Format, ReadOptions, Shard, ShardWriter, WriteOptions
from bale.formats.parquet.layouts import layout_of, unify
from bale.formats.probe import Probe
from bale.storage.sinks import Sink
from bale.storage.source import Source


class _Encoder(Encoder):
    def __init__(self, options: WriteOptions) -> None:
        self.layout, self._allow_pickle = options.layout, options.allow_pickle

    def record(self, record: Any) -> bytes:
        payload = _core.dumps(record, allow_pickle=self._allow_pickle)
        # Reading it back gives the plain values that stand for dataclasses, PIL images and their like.
        fields = _core.loads(payload, False, True, self._allow_pickle)
        if type(fields) is not dict or not all(type(name) is str and name.isprintable() for name in fields):
            raise SchemaError("a Parquet record is a dict whose keys are printable text. Write a .bale file")
        if len(payload) >= 2**30:
            raise SchemaError("a Parquet record cannot take 1 GiB or more. Write a .bale file")
        widened = unify(self.layout, layout_of(fields))
        self.layout = self.layout if widened == self.layout else widened
        return payload


class Parquet(Format):
    name = "parquet"
    suffixes = ("parquet", "pq")
    compressions = ("snappy", "zstd", "gzip", "lz4", "brotli")
    holds_metadata = True
    writes_whole_shards = True
    has_layouts = True

    def sniff(self, probe: Probe) -> bool:
        return probe.start.startswith(b"PAR1")

    def open(self, sources: list[Source], options: ReadOptions) -> Contents:
        from bale.formats.parquet.shard import ParquetShard

        if options.raw:
            raise ValueError("Parquet holds columns, so its records have no raw bytes")
        shards = [ParquetShard(options.scratch.seekable(source), options) for source in sources]
        return Contents(list[Shard](shards), shards[0].notes["metadata"])

    def encoder(self, options: WriteOptions) -> Encoder:
        if options.raw:
            raise ValueError("Parquet holds columns, so its records have no raw bytes")
        return _Encoder(options)

    def writer(self, sink: Sink, options: WriteOptions) -> ShardWriter:
        from bale.formats.parquet.writer import ParquetWriter

        return ParquetWriter(sink, options)

    def unify(self, layouts: list[Any]) -> Any:
        return functools.reduce(unify, layouts, None)


FORMAT = Parquet()

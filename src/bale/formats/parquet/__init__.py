"""Parquet, through pyarrow."""

from typing import Any

from bale.arrow.format import TableFormat
from bale.shards.probe import Probe
from bale.shards.reading import ReadOptions
from bale.shards.writing import ShardWriter, WriteOptions
from bale.storage.sinks import Sink
from bale.storage.source import Source


class Parquet(TableFormat):
    name = "parquet"
    suffixes = ("parquet", "pq")
    compressions = ("snappy", "zstd", "gzip", "lz4", "brotli")

    def sniff(self, probe: Probe) -> bool:
        return probe.start.startswith(b"PAR1")

    def shard(self, source: Source, options: ReadOptions) -> Any:
        from bale.formats.parquet.shard import ParquetShard

        return ParquetShard(source, options)

    def writer(self, sink: Sink, options: WriteOptions) -> ShardWriter:
        from bale.formats.parquet.writer import ParquetWriter

        return ParquetWriter(sink, options)


FORMAT = Parquet()

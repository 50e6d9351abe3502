"""Parquet, read and written through pyarrow. pyarrow is not imported until a file is opened."""

from typing import Any

from bale.formats.base.probe import Probe
from bale.formats.base.shard import ReadOptions
from bale.formats.base.writer import ShardWriter, WriteOptions
from bale.formats.table.format import TableFormat
from bale.io.file import File
from bale.io.sinks import Sink


class Parquet(TableFormat):
    name = "parquet"
    suffixes = ("parquet", "pq")
    compressions = ("snappy", "zstd", "gzip", "lz4", "brotli")

    def sniff(self, probe: Probe) -> bool:
        return probe.start.startswith(b"PAR1")

    def shard(self, file: File, options: ReadOptions) -> Any:
        from bale.formats.table.parquet.shard import ParquetShard

        return ParquetShard(file, options)

    def writer(self, sink: Sink, options: WriteOptions) -> ShardWriter:
        from bale.formats.table.parquet.writer import ParquetWriter

        return ParquetWriter(sink, options)


FORMAT = Parquet()

"""Arrow's IPC format, as a file (also called Feather) or as a stream."""

from typing import Any

from bale.arrow.format import TableFormat
from bale.formats.arrow.framing import is_stream
from bale.shards.probe import Probe
from bale.shards.reading import Contents, ReadOptions
from bale.shards.writing import ShardWriter, WriteOptions
from bale.storage.file_objects import ArrowSource
from bale.storage.shard_names import last_suffix
from bale.storage.sinks import Sink
from bale.storage.source import Source


class Arrow(TableFormat):
    name = "arrow"
    suffixes = ("arrow", "arrows", "feather", "ipc")
    write_options = ("row_group_size", "stream")
    compressions = ("lz4", "zstd")

    def sniff(self, probe: Probe) -> bool:
        return probe.start.startswith(b"ARROW1\0\0") or is_stream(probe)

    def open(self, sources: list[Source], options: ReadOptions) -> Contents:
        if isinstance(sources[0], ArrowSource):
            from bale.arrow.importing import contents_of

            return contents_of(sources[0], options)
        return super().open(sources, options)

    def shard(self, source: Source, options: ReadOptions) -> Any:
        from bale.formats.arrow.shard import ArrowShard

        return ArrowShard(source, options)

    def options_in_name(self, name: str) -> dict[str, Any]:
        return {"stream": True} if last_suffix(name) == "arrows" else {}

    def writer(self, sink: Sink, options: WriteOptions) -> ShardWriter:
        from bale.formats.arrow.writer import ArrowWriter

        return ArrowWriter(sink, options)


FORMAT = Arrow()

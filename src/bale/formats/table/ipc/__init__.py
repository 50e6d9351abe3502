"""Arrow's IPC format, as a file (also called Feather) or as a stream."""

from dataclasses import dataclass
from typing import Annotated, Any

from bale.formats.base.format import TableWriterOptions
from bale.formats.base.options import Option
from bale.formats.base.probe import Probe
from bale.formats.base.shard import Contents, ReadOptions
from bale.formats.base.writer import ShardWriter, WriteOptions
from bale.formats.table.format import TableFormat
from bale.formats.table.ipc.framing import is_stream
from bale.io.file import File
from bale.io.file_objects import ArrowStream
from bale.io.shard_names import last_suffix
from bale.io.sinks import Sink


@dataclass(frozen=True)
class ArrowWriterOptions(TableWriterOptions):
    stream: Annotated[bool | None, Option("Write an Arrow stream instead of an Arrow file.")] = None


class Arrow(TableFormat):
    name = "arrow"
    suffixes = ("arrow", "arrows", "feather", "ipc")
    WriterOptions = ArrowWriterOptions
    compressions = ("lz4", "zstd")

    def sniff(self, probe: Probe) -> bool:
        return probe.start.startswith(b"ARROW1\0\0") or is_stream(probe)

    def open(self, files: list[File], options: ReadOptions) -> Contents:
        if isinstance(files[0], ArrowStream):
            from bale.formats.table.foreign import contents_of

            return contents_of(files[0], options)
        return super().open(files, options)

    def shard(self, file: File, options: ReadOptions) -> Any:
        from bale.formats.table.ipc.shard import ArrowShard

        return ArrowShard(file, options)

    def options_in_name(self, name: str) -> dict[str, Any]:
        return {"stream": True} if last_suffix(name) == "arrows" else {}

    def writer(self, sink: Sink, options: WriteOptions) -> ShardWriter:
        from bale.formats.table.ipc.writer import ArrowWriter

        return ArrowWriter(sink, options)


FORMAT = Arrow()

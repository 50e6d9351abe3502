"""ArrayRecord, version 1: a Riegeli file of byte strings, with an index of its chunks at the end."""

from bale.formats.base.payloads import Decoder
from bale.formats.base.probe import Probe
from bale.formats.base.shard import ReadOptions, Shard
from bale.formats.base.writer import ShardWriter, WriteOptions
from bale.formats.example.arrayrecord.layout import SIGNATURE
from bale.formats.example.arrayrecord.shard import ArrayRecordShard
from bale.formats.example.arrayrecord.writer import ArrayRecordWriter
from bale.formats.example.format import ExampleFormat
from bale.io.file import File
from bale.io.sinks import Sink


class ArrayRecord(ExampleFormat):
    name = "arrayrecord"
    title = "ArrayRecord"
    name_in_tfds = "array_record"
    suffixes = ("array_record", "arrayrecord")
    compressions = ("zstd",)
    # This covers a chunk's header, about four bytes for its codec and sizes, and its entry in the index.
    frame_overhead = 56

    def sniff(self, probe: Probe) -> bool:
        return probe.start.startswith(SIGNATURE[:8])

    def sniff_damaged(self, probe: Probe) -> bool:
        return probe.head[24:64] == SIGNATURE[24:]

    def shard(self, file: File, options: ReadOptions, decoder: Decoder) -> Shard:
        return ArrayRecordShard(options.scratch.seekable(file), options, decoder)

    def writer(self, sink: Sink, options: WriteOptions) -> ShardWriter:
        return ArrayRecordWriter(sink, options.compression)


FORMAT = ArrayRecord()

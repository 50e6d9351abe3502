"""ArrayRecord, version 1: a Riegeli file of byte strings, with an index of its chunks at the end."""

from bale.formats.arrayrecord.layout import SIGNATURE
from bale.formats.arrayrecord.shard import ArrayRecordShard
from bale.formats.arrayrecord.writer import ArrayRecordWriter
from bale.shards.blocks import Decoder
from bale.shards.probe import Probe
from bale.shards.reading import ReadOptions, Shard
from bale.shards.writing import ShardWriter, WriteOptions
from bale.storage.sinks import Sink
from bale.storage.source import Source
from bale.tfexample.format import ExampleFormat


class ArrayRecord(ExampleFormat):
    name = "arrayrecord"
    title = "ArrayRecord"
    name_in_tfds = "array_record"
    suffixes = ("array_record", "arrayrecord")
    compressions = ("zstd",)
    # A chunk's header, about four bytes for its codec and sizes, and its entry in the index.
    frame_overhead = 56

    def sniff(self, probe: Probe) -> bool:
        return probe.start.startswith(SIGNATURE[:8])

    def sniff_damaged(self, probe: Probe) -> bool:
        return probe.head[24:64] == SIGNATURE[24:]

    def shard(self, source: Source, options: ReadOptions, decoder: Decoder) -> Shard:
        return ArrayRecordShard(options.scratch.seekable(source), options, decoder)

    def writer(self, sink: Sink, options: WriteOptions) -> ShardWriter:
        return ArrayRecordWriter(sink, options.compression)


FORMAT = ArrayRecord()

"""TFRecord, as TensorFlow 2.22 reads and writes it.

A file is a sequence of frames, optionally in one gzip or zlib stream. A frame is a u64 length, a u32 masked CRC-32C of
that length, the payload, and a u32 masked CRC-32C of the payload, all little-endian. The payloads' type is not stored.
"""

from bale import _core
from bale.formats.base.payloads import Decoder
from bale.formats.base.probe import Probe
from bale.formats.base.shard import ReadOptions, Shard
from bale.formats.base.writer import ShardWriter, WriteOptions
from bale.formats.example.format import ExampleFormat
from bale.formats.example.tfrecord.shard import OVERHEAD, TFRecordShard, begins_with_header, holds_header
from bale.io.compression.streams import with_compression
from bale.io.file import File
from bale.io.sinks import Sink


class _FrameWriter(ShardWriter):
    def extend(self, payloads: list[bytes]) -> None:
        self.sink.write(_core.tfrecord_frames(payloads))


class TFRecord(ExampleFormat):
    name = name_in_tfds = "tfrecord"
    title = "TFRecord"
    suffixes = ("tfrecord", "tfrecords", "tfrec", "tfr")
    compressions = ("gzip", "zlib")
    frame_overhead = OVERHEAD

    def sniff(self, probe: Probe) -> bool:
        return begins_with_header(probe.start) or (probe.codec is not None and begins_with_header(probe.content))

    def sniff_damaged(self, probe: Probe) -> bool:
        return holds_header(probe.head) or holds_header(probe.content)

    def shard(self, file: File, options: ReadOptions, decoder: Decoder) -> Shard:
        return TFRecordShard(file, options, decoder)

    def writer(self, sink: Sink, options: WriteOptions) -> ShardWriter:
        return _FrameWriter(with_compression(sink, options.compression))


FORMAT = TFRecord()

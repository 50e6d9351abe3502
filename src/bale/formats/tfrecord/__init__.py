"""TFRecord, as TensorFlow 2.22 reads and writes it.

A file is frames back to back, perhaps inside one gzip or zlib stream. A frame is a u64 length, a u32 masked CRC-32C of
that length, the payload, and a u32 masked CRC-32C of the payload, all little-endian. Nothing names the payloads' type.
"""

from bale import _core
from bale.compression.streams import compressing
from bale.formats.tfrecord import tfds
from bale.formats.tfrecord.decoding import ExampleDecoder
from bale.formats.tfrecord.encoding import ExampleEncoder
from bale.formats.tfrecord.shard import OVERHEAD, TFRecordShard, begins_with_header, holds_header
from bale.shards.blocks import Decoder, RawDecoder
from bale.shards.format import ReadsDirectories, Writable
from bale.shards.probe import Probe
from bale.shards.reading import Contents, ReadOptions
from bale.shards.writing import Encoder, RawEncoder, ShardWriter, WriteOptions
from bale.storage.places import Place
from bale.storage.sinks import Sink
from bale.storage.source import Source


class _FrameWriter(ShardWriter):
    def extend(self, payloads: list[bytes]) -> None:
        self.sink.write(_core.tfrecord_frames(payloads))


class TFRecord(ReadsDirectories, Writable):
    name = "tfrecord"
    suffixes = ("tfrecord", "tfrecords", "tfrec", "tfr")
    read_options = ("split",)
    compressions = ("gzip", "zlib")
    is_typed = False
    float_dtype = "float32"
    frame_overhead = OVERHEAD
    has_checksums = True
    selects_fields = True
    has_portable_payloads = True
    fixes_number_types = True
    writes_times_as_text = True

    def sniff(self, probe: Probe) -> bool:
        return begins_with_header(probe.start) or (probe.codec is not None and begins_with_header(probe.content))

    def sniff_damaged(self, probe: Probe) -> bool:
        return holds_header(probe.head) or holds_header(probe.content)

    def discover(self, directory: Place, options: ReadOptions) -> Contents | None:
        return tfds.discover(directory, options)

    def open(self, sources: list[Source], options: ReadOptions) -> Contents:
        if options.extra.get("split"):
            raise ValueError("split= is for folders, such as those of TFDS")
        decoder: Decoder = RawDecoder() if options.raw else ExampleDecoder(options.fields)
        return Contents([TFRecordShard(source, options, decoder) for source in sources])

    def encoder(self, options: WriteOptions) -> Encoder:
        return RawEncoder() if options.raw else ExampleEncoder()

    def writer(self, sink: Sink, options: WriteOptions) -> ShardWriter:
        return _FrameWriter(compressing(sink, options.compression))


FORMAT = TFRecord()

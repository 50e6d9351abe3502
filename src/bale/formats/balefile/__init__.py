"""The `.bale` file: messages in checksummed frames, with an index. docs/spec-bale.md is the specification."""

from collections.abc import Callable
from functools import partial
from typing import Any

from bale import _core
from bale.errors import CorruptError, FormatError
from bale.formats.balefile import encoding
from bale.formats.balefile.decoding import MessageDecoder
from bale.formats.balefile.shard import BaleShard
from bale.formats.balefile.writer import FrameWriter, MessageEncoder, encode_metadata
from bale.formats.base.format import Appendable
from bale.formats.base.payloads import Decoder, RawDecoder
from bale.formats.base.probe import Probe
from bale.formats.base.shard import Contents, ReadOptions, Shard
from bale.formats.base.writer import Encoder, RawEncoder, ShardWriter, WriteOptions
from bale.io.file import File
from bale.io.sinks import Sink


class BaleFile(Appendable):
    name = "bale"
    suffixes = ("bale",)
    compressions = ("zstd", "lz4")
    frame_overhead = encoding.FRAME_HEADER_SIZE + 8
    has_checksums = True
    holds_bytes = True
    holds_metadata = True
    selects_fields = True
    has_portable_payloads = True

    def sniff(self, probe: Probe) -> bool:
        return probe.start.startswith(encoding.MAGIC)

    def sniff_damaged(self, probe: Probe) -> bool:
        if _core.bale_find_header(probe.head, 0) is not None:
            return True
        return not probe.file.is_pipe and encoding.read_trailer(probe.file, probe.file.size) is not None

    def shard_opener(self, options: ReadOptions, shared_facts: Any = None) -> Callable[[File], Shard]:
        decoder: Decoder = RawDecoder() if options.raw else MessageDecoder(options)
        return partial(BaleShard, options=options, decoder=decoder)

    def open(self, files: list[File], options: ReadOptions) -> Contents:
        contents = super().open(files, options)
        contents.metadata = contents.shards[0].own_metadata() or {}
        return contents

    def encoder(self, options: WriteOptions) -> Encoder:
        encode_metadata(options.metadata)  # This validates the metadata before any work is done.
        return RawEncoder() if options.raw else MessageEncoder(options.allow_pickle)

    def writer(self, sink: Sink, options: WriteOptions) -> ShardWriter:
        return FrameWriter(sink, options.compression, encode_metadata(options.metadata))

    def appender(self, sink: Sink, existing: File, options: WriteOptions) -> ShardWriter:
        if existing.size == 0:
            return self.writer(sink, options)
        head, trailer = existing.peek(encoding.FILE_HEADER_SIZE), encoding.read_trailer(existing, existing.size)
        if trailer is None and not head.startswith(encoding.MAGIC):
            raise FormatError("this is not a .bale file, so it cannot be appended to", path=existing.name)
        if trailer is None or not encoding.is_file_header(head, existing.name):
            raise CorruptError(
                f"the file is unfinished or damaged. Run `bale repair {existing.name}` first", path=existing.name
            )
        shard = BaleShard(existing, ReadOptions(arrays="stored"), RawDecoder())
        metadata = encode_metadata(options.metadata) and encode_metadata({**shard.own_metadata(), **options.metadata})
        codec = options.compression if options.is_compression_chosen else shard.compression
        return FrameWriter(sink, codec, metadata, trailer)


FORMAT = BaleFile()

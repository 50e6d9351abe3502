"""DocArray's binary files, both v1 (docarray up to 0.21) and v2 (0.30 and later), in every protocol and compression.

`detection` recognizes a file from its first bytes. `shards` splits it into documents and describes the layouts, and
`writers` writes them. `decoder` passes each document to `v1_reader`, `v2` or `pickles`.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Annotated, Any

from bale.errors import CorruptError, FormatError
from bale.formats.base.format import Writable
from bale.formats.base.losses import IN_JSON, Loss
from bale.formats.base.options import Option
from bale.formats.base.payloads import RawDecoder
from bale.formats.base.probe import Probe, guess_file_type
from bale.formats.base.shard import Contents, ReadOptions, Shard
from bale.formats.base.writer import Encoder, RawEncoder, ShardWriter, WriteOptions
from bale.formats.docarray import v2
from bale.formats.docarray.decoder import DocumentDecoder
from bale.formats.docarray.detection import first_field, from_base64, is_base64, is_docarray, is_version_2
from bale.formats.docarray.shards import ArrayShard, StreamShard, WholeShard
from bale.formats.docarray.writers import PROTOCOLS, ArrayWriter, DocumentEncoder, StreamWriter, protocol_and_version
from bale.io.compression.streams import open_decompressed, with_compression
from bale.io.file import File
from bale.io.sinks import Sink

_CODECS = ("lz4", "bz2", "lzma", "zlib", "gzip")


def _protocol_in(name: str) -> str | None:
    return next((part for part in name.rpartition("/")[2].split(".")[:0:-1] if part in PROTOCOLS), None)


@dataclass(frozen=True)
class DocArrayOptions:
    protocol: Annotated[str | None, Option("The DocArray protocol, such as protobuf-array.")] = None
    version: Annotated[int | None, Option("The DocArray version, 1 or 2.", metavar="N")] = None


class DocArray(Writable):
    name = "docarray"
    suffixes = (*PROTOCOLS, "docarray", "docs")
    Options = WriterOptions = DocArrayOptions
    compressions = _CODECS
    frame_overhead = 4
    # A stream's count and a pickle's last opcodes are only written when the shard is finished.
    writes_whole_shards = True
    losses = IN_JSON | {Loss.FLOAT64, Loss.INTEGERS, Loss.MEDIA, Loss.NONES, Loss.EMPTIES, Loss.MOVED_FIELDS}
    spare_dict = "tags"

    def options_in_name(self, name: str) -> dict[str, Any]:
        # DocArray only recognizes a codec's full name as a suffix, so `.gz` means nothing.
        codec = next((part for part in name.split(".")[:0:-1] if part in _CODECS), None)
        protocol = _protocol_in(name)
        return {"compression": codec} | ({"protocol": protocol} if protocol else {})

    def sniff(self, probe: Probe) -> bool:
        if not is_base64(probe):
            return is_docarray(probe)
        text = b"".join(probe.head.removeprefix(b"\xef\xbb\xbf").split())
        try:
            return len(text) >= 12 and is_docarray(Probe(from_base64(probe.file, text[: len(text) // 4 * 4])))
        except CorruptError:
            return False

    def shard_opener(self, options: ReadOptions, shared_facts: Any = None) -> Callable[[File], Shard]:
        given = DocArrayOptions(**options.extra)
        if given.protocol not in (None, *PROTOCOLS) or given.version not in (None, 1, 2):
            raise ValueError(f"protocol is one of {', '.join(PROTOCOLS)}, and version is 1 or 2")
        decoder = RawDecoder() if options.raw else DocumentDecoder(options)
        return partial(self._shard, options=options, decoder=decoder)

    def open(self, files: list[File], options: ReadOptions) -> Contents:
        shards = super().open(files, options).shards
        return Contents(shards, write_hints={"version": 2} if is_version_2(shards[0]) else {})

    def _shard(self, file: File, options: ReadOptions, decoder: Any) -> Shard:
        probe = Probe(file)
        if is_base64(probe):
            window = open_decompressed(file, None)
            window.fill(2**62)
            file = from_base64(file, window.data.tobytes())
            probe = Probe(file)
        protocol = options.extra.get("protocol") or _protocol_in(file.name)
        first = probe.start[:1] if probe.codec is None else probe.content[:1]
        if probe.codec is None and first in (b"\1", b"\2"):
            return StreamShard(file, options, decoder)
        if first == b"\x0a" and not v2.looks_like_columns(first_field(probe.content) or b""):
            return ArrayShard(file, options, decoder)
        if first and first in b"\x80[\x0a\x12\x1a\x22":
            return WholeShard(file, options)
        if file_type := guess_file_type(probe.content):
            raise FormatError(f"this is not a DocArray file. It looks like {file_type}", path=file.name)
        if protocol in ("protobuf", "pickle"):
            return StreamShard(file, options, decoder)
        if protocol in (None, "protobuf-array"):
            return ArrayShard(file, options, decoder)
        return WholeShard(file, options)

    def encoder(self, options: WriteOptions) -> Encoder:
        if options.raw and protocol_and_version(options)[0] == "pickle-array":
            raise ValueError("pickle-array is one value, so its documents have no raw bytes")
        return RawEncoder() if options.raw else DocumentEncoder(options)

    def writer(self, sink: Sink, options: WriteOptions) -> ShardWriter:
        protocol, version = protocol_and_version(options)
        if not protocol.endswith("-array"):
            return StreamWriter(sink, version)
        # With these protocols DocArray ignores zlib, and cannot load a file that really uses it.
        codec = None if options.compression == "zlib" else options.compression
        return ArrayWriter(with_compression(sink, codec), protocol == "pickle-array")


FORMAT = DocArray()

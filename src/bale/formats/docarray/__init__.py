"""DocArray's binary files: v1 (docarray up to 0.21) and v2 (0.30 and later), in every protocol and compression."""

import base64
import binascii
import re
import shutil
import tempfile
from typing import Any

from bale.compression.codecs import compress
from bale.compression.streams import codec_of, compressing, window_into
from bale.errors import BaleError, CorruptError, FormatError, SchemaError
from bale.formats.base import Contents, Encoder, Format, RawEncoder, ReadOptions, Shard, ShardWriter, WriteOptions
from bale.formats.blocks import RawDecoder
from bale.formats.docarray import v2
from bale.formats.docarray.decoding import DocumentDecoder
from bale.formats.docarray.shards import ArrayShard, StreamShard, WholeShard, is_stream_header
from bale.formats.docarray.v1_writing import DocumentWriter, as_constructor_call
from bale.formats.docarray.wire_common import field, items
from bale.formats.probe import Probe, resemblance
from bale.storage.file_objects import Memory
from bale.storage.sinks import FileSink, Sink
from bale.storage.source import Source
from bale.unpickle.emitter import opcodes_of

PROTOCOLS = ("protobuf", "pickle", "protobuf-array", "pickle-array", "json-array")
_CODECS = ("lz4", "bz2", "lzma", "zlib", "gzip")
_BASE64 = re.compile(rb"(\xef\xbb\xbf)?\s*(AQAA|AgAA|gA|C[g-v]|W[13]|BCJN|Qlpo|/Td6|H4sI)[A-Za-z0-9+/=\s]*")


def _protocol_in(name: str) -> str | None:
    return next((part for part in name.rpartition("/")[2].split(".")[:0:-1] if part in PROTOCOLS), None)


def _first_field(content: bytes) -> bytes | None:
    """The value of the protobuf field that `content` begins with, or as much of it as is there."""
    found = re.match(rb"[\x0a\x12\x1a\x22]([\x80-\xff]{0,4}[\x00-\x7f])", content)
    size = found and sum((byte & 127) << 7 * at for at, byte in enumerate(found[1]))
    return content[found.end() : found.end() + (size or 0)] if found else None


def _is_docarray(probe: Probe) -> bool:
    if is_stream_header(probe.start):
        head = probe.source.peek(20)
        return (
            len(head) == 9
            if not any(head[1:9])
            else head[13:14] in b"\x0a\x80\x12\x1a\x22\x82\x8a" or bool(codec_of(head[13:]))
        )
    content = probe.content
    if content[:1] == b"\x80":
        return b"docarray" in content[:200]
    if content.startswith(b'[{"id":'):
        return b"]\n[" not in content
    first = _first_field(content)
    if not first or first[0] not in b"\x0a\x12\x1a\x22\x82\x8a" or resemblance(content[:1000]) not in (None, "text"):
        return False
    try:
        return len(first) > 60_000 or (bool(items(first)) and content[:4] != b"\n\n\n\n")
    except BaleError:
        return False


def _from_base64(source: Source, text: bytes) -> Source:
    try:
        return Memory(
            base64.b64decode(b"".join(text.removeprefix(b"\xef\xbb\xbf").split()), validate=True), source.name
        )
    except binascii.Error as error:
        raise CorruptError(f"the base64 text is cut off or damaged: {error}", path=source.name) from None


def _is_base64(probe: Probe) -> bool:
    return not is_stream_header(probe.start) and _BASE64.fullmatch(probe.head) is not None


def _is_version_2(shard: Shard) -> bool:
    """Copies must stay in their generation, since v1 would move a v2 document's fields into tags."""
    content = Probe(shard.source).content
    if isinstance(shard, StreamShard) and content[:1] == b"\2":
        return True
    first = (
        content[13 : 13 + int.from_bytes(content[9:13])] if isinstance(shard, StreamShard) else _first_field(content)
    )
    # The first document may be longer than what was read, so only its start is looked at.
    return (
        (_first_field(first or b"") or b"").startswith(b"\x0a")
        or content[:1] == b"["
        or b"fields_set__" in content
        or b"unpickle_doc" in content
    )


def _settings(options: WriteOptions) -> tuple[str, int]:
    version = options.extra.get("version") or 1
    protocol = options.extra.get("protocol") or ("pickle-array" if version == 1 else "protobuf-array")
    allowed = PROTOCOLS[:4] if version == 1 else ("protobuf", "protobuf-array")
    if version not in (1, 2) or protocol not in allowed:
        raise ValueError(
            f"bale writes DocArray version 1 as {', '.join(PROTOCOLS[:4])}, and version 2 as the protobuf ones"
        )
    return protocol, version


class _Encoder(Encoder):
    def __init__(self, options: WriteOptions) -> None:
        self._protocol, version = _settings(options)
        self._options = options
        self._write = v2.write_document if version == 2 else DocumentWriter().write

    def record(self, record: Any) -> bytes:
        if self._protocol.startswith("pickle"):
            payload = opcodes_of(as_constructor_call(record), self._options.allow_pickle)
            payload = b"\x80\x04" + payload + b"." if self._protocol == "pickle" else payload
        else:
            payload = self._write(record)
        if len(payload) >= 2**31:
            raise SchemaError("a document cannot take 2 GiB or more. Write a .bale file")
        codec = self._options.compression
        return compress(payload, codec) if codec and not self._protocol.endswith("-array") else payload


class _StreamWriter(ShardWriter):
    """The count comes first. It is filled in afterwards, or else the documents wait in a temporary file."""

    def __init__(self, sink: Sink, version: int) -> None:
        super().__init__(sink)
        self._version, self._count = version, 0
        self._spool = None if isinstance(sink, FileSink) and sink.can_patch else tempfile.SpooledTemporaryFile(16 << 20)  # noqa: SIM115
        if self._spool is None:
            sink.write(self._header())

    def _header(self) -> bytes:
        return bytes([self._version]) + self._count.to_bytes(8)

    def extend(self, payloads: list[bytes]) -> None:
        self._count += len(payloads)
        (self._spool or self.sink).write(
            b"".join([part for item in payloads for part in (len(item).to_bytes(4), item)])
        )

    def finish(self) -> None:
        if self._spool is None and isinstance(self.sink, FileSink):
            self.sink.patch(0, self._header())
        if self._spool is not None:
            self.sink.write(self._header())
            with self._spool as spool:
                spool.seek(0)
                shutil.copyfileobj(spool, self.sink, 1 << 20)
        self.sink.close()

    def abandon(self) -> None:
        if self._spool is not None:
            self._spool.close()
        super().abandon()


class _ArrayWriter(ShardWriter):
    def __init__(self, sink: Sink, is_pickle: bool) -> None:
        super().__init__(sink)
        self._is_pickle = is_pickle
        if is_pickle:
            sink.write(b"\x80\x04cdocarray\nDocumentArray\n(]")

    def extend(self, payloads: list[bytes]) -> None:
        self.sink.write(
            b"a".join([*payloads, b""]) if self._is_pickle else b"".join([field(1, item) for item in payloads])
        )

    def finish(self) -> None:
        self.sink.write(b"tR." if self._is_pickle else b"")
        self.sink.close()


class DocArray(Format):
    name = "docarray"
    suffixes = (*PROTOCOLS, "docarray", "docs")
    read_options = write_options = ("protocol", "version")
    compressions = _CODECS
    frame_overhead = 4
    # A stream lacks its count, and a pickle its end, until it is finished.
    writes_whole_shards = True

    def options_in_name(self, name: str) -> dict[str, Any]:
        # By DocArray's rule only the codecs' own names count, and `.gz` means nothing.
        codec = next((part for part in name.split(".")[:0:-1] if part in _CODECS), None)
        return {"compression": codec} | ({"protocol": protocol} if (protocol := _protocol_in(name)) else {})

    def sniff(self, probe: Probe) -> bool:
        if not _is_base64(probe):
            return _is_docarray(probe)
        text = b"".join(probe.head.removeprefix(b"\xef\xbb\xbf").split())
        try:
            return len(text) >= 12 and _is_docarray(Probe(_from_base64(probe.source, text[: len(text) // 4 * 4])))
        except CorruptError:
            return False

    def open(self, sources: list[Source], options: ReadOptions) -> Contents:
        if options.extra.get("protocol") not in (None, *PROTOCOLS) or options.extra.get("version") not in (None, 1, 2):
            raise ValueError(f"protocol is one of {', '.join(PROTOCOLS)}, and version is 1 or 2")
        decoder = RawDecoder() if options.raw else DocumentDecoder(options)
        shards = [self._shard(source, options, decoder) for source in sources]
        return Contents(shards, write_hints={"version": 2} if _is_version_2(shards[0]) else {})

    def _shard(self, source: Source, options: ReadOptions, decoder: Any) -> Shard:
        probe = Probe(source)
        if _is_base64(probe):
            window = window_into(source, None)
            window.fill(2**62)
            source = _from_base64(source, window.data.tobytes())
            probe = Probe(source)
        protocol = options.extra.get("protocol") or _protocol_in(source.name)
        first = probe.start[:1] if probe.codec is None else probe.content[:1]
        if probe.codec is None and first in (b"\1", b"\2"):
            return StreamShard(source, options, decoder)
        if first == b"\x0a" and not v2.looks_like_columns(_first_field(probe.content) or b""):
            return ArrayShard(source, options, decoder)
        if first and first in b"\x80[\x0a\x12\x1a\x22":
            return WholeShard(source, options)
        if looks := resemblance(probe.content):
            raise FormatError(f"this is not a DocArray file. It looks like {looks}", path=source.name)
        if protocol in ("protobuf", "pickle"):
            return StreamShard(source, options, decoder)
        return (
            ArrayShard(source, options, decoder)
            if protocol in (None, "protobuf-array")
            else WholeShard(source, options)
        )

    def encoder(self, options: WriteOptions) -> Encoder:
        if options.raw and _settings(options)[0] == "pickle-array":
            raise ValueError("pickle-array is one value, so its documents have no raw bytes")
        return RawEncoder() if options.raw else _Encoder(options)

    def writer(self, sink: Sink, options: WriteOptions) -> ShardWriter:
        protocol, version = _settings(options)
        if not protocol.endswith("-array"):
            return _StreamWriter(sink, version)
        # With these protocols DocArray ignores zlib, and cannot load a file that really uses it.
        codec = None if options.compression == "zlib" else options.compression
        return _ArrayWriter(compressing(sink, codec), protocol == "pickle-array")


FORMAT = DocArray()

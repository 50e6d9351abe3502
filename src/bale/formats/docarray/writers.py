"""The encoder for documents, and the writers for the two file layouts that `shards` describes."""

import shutil
import tempfile
from typing import Any

from bale.errors import SchemaError
from bale.formats.base.writer import Encoder, ShardWriter, WriteOptions
from bale.formats.docarray import v2
from bale.formats.docarray.v1_writer import DocumentWriter, as_constructor_call
from bale.formats.docarray.wire import field
from bale.io.compression.codecs import compress
from bale.io.sinks import FileSink, Sink
from bale.message.unpickle.emitter import emit_pickle

PROTOCOLS = ("protobuf", "pickle", "protobuf-array", "pickle-array", "json-array")


def protocol_and_version(options: WriteOptions) -> tuple[str, int]:
    """Return the protocol and version to write, or raise `ValueError` if bale cannot write that combination."""
    version = options.extra.get("version") or 1
    protocol = options.extra.get("protocol") or ("pickle-array" if version == 1 else "protobuf-array")
    allowed = PROTOCOLS[:4] if version == 1 else ("protobuf", "protobuf-array")
    if version not in (1, 2) or protocol not in allowed:
        raise ValueError(
            f"Unsupported protocol or version. bale writes DocArray version 1 as {', '.join(PROTOCOLS[:4])}, "
            "and version 2 as protobuf or protobuf-array"
        )
    return protocol, version


class DocumentEncoder(Encoder):
    """Encodes one document. For the stream protocols it also compresses the document."""

    def __init__(self, options: WriteOptions) -> None:
        self._protocol, version = protocol_and_version(options)
        self._options = options
        self._write = v2.write_document if version == 2 else DocumentWriter().write

    def record(self, record: Any) -> bytes:
        if self._protocol.startswith("pickle"):
            call = as_constructor_call(record)
            payload = emit_pickle(call, self._options.allow_pickle, is_whole=self._protocol == "pickle")
        else:
            payload = self._write(record)
        if len(payload) >= 2**31:
            raise SchemaError("a document must be smaller than 2 GiB. Write a .bale file")
        codec = self._options.compression
        return compress(payload, codec) if codec and not self._protocol.endswith("-array") else payload


class StreamWriter(ShardWriter):
    """Writes a stream, whose header contains the number of documents.

    If the sink allows it, the count is patched in at the end. Otherwise the documents wait in a temporary file.
    """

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


class ArrayWriter(ShardWriter):
    """Writes a `protobuf-array` or `pickle-array` file incrementally."""

    def __init__(self, sink: Sink, is_pickle: bool) -> None:
        super().__init__(sink)
        self._is_pickle = is_pickle
        if is_pickle:
            # The pickle is `DocumentArray([...])`. Each document is followed by APPEND (`a`), and `tR.` makes the call.
            sink.write(b"\x80\x04cdocarray\nDocumentArray\n(]")

    def extend(self, payloads: list[bytes]) -> None:
        self.sink.write(
            b"a".join([*payloads, b""]) if self._is_pickle else b"".join([field(1, item) for item in payloads])
        )

    def finish(self) -> None:
        self.sink.write(b"tR." if self._is_pickle else b"")
        self.sink.close()

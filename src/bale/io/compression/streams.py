"""Reads and writes files that are compressed as a whole, such as `.jsonl.gz`."""

from collections.abc import Iterator
from typing import Any

from bale.aliases import Buffer
from bale.io.buffered import CHUNK_SIZE, BufferedStream, ChunkStream, StreamBreakError
from bale.io.compression import arrow_codecs
from bale.io.compression.codecs import codec_module, new_decompressor
from bale.io.compression.deflate import GZIP_MAGIC, inflate, is_zlib_header
from bale.io.file import File
from bale.io.sinks import Sink

_MAGIC = {"gzip": GZIP_MAGIC, "zstd": b"\x28\xb5\x2f\xfd", "lz4": b"\x04\x22\x4d\x18", "lzma": b"\xfd7zXZ\0"}


def codec_of(head: bytes) -> str | None:
    """Return the codec whose magic bytes `head` begins with, or None. Uncompressed data may match by chance."""
    for codec, magic in _MAGIC.items():
        if head.startswith(magic):
            return codec
    if head.startswith(b"BZh") and head[4:6] in (b"1A", b"\x17r"):
        return "bz2"
    return "zlib" if is_zlib_header(head) else None


def open_decompressed(file: File, codec: str | None) -> BufferedStream:
    """Stream the decompressed content of `file`. Concatenated compressed streams are read as one."""
    if codec is None:
        return BufferedStream.over(file)
    if codec in arrow_codecs.CODECS:
        chunks = arrow_codecs.decompress_chunks(file, codec)
    elif codec in ("gzip", "zlib"):
        chunks = inflate(file, codec)
    else:
        chunks = _decompress_chunks(file, codec)
    return BufferedStream(ChunkStream(chunks))


def _decompress_chunks(file: File, codec: str) -> Iterator[bytes | StreamBreakError]:
    stream, data = BufferedStream.over(file), b""
    while data or stream.fill(1):
        decompressor = new_decompressor(codec)
        while not decompressor.eof:
            is_out_of_input = decompressor.needs_input and not data and not stream.fill(1)
            if decompressor.needs_input and not data:
                data = stream.take(min(len(stream), 64 << 10))
            try:
                chunk, data = decompressor.decompress(data, CHUNK_SIZE), b""
            except Exception:  # Each library has its own exception types.
                yield StreamBreakError(f"the {codec} data is damaged")
                return
            if is_out_of_input and not chunk and not decompressor.eof:
                yield StreamBreakError("the compressed stream is cut off")
                return
            yield chunk
        data = decompressor.unused_data or b""


class CompressingSink(Sink):
    """Compresses everything written to it into another sink."""

    def __init__(self, sink: Sink, codec: str) -> None:
        super().__init__()
        self._sink, self._codec = sink, codec
        self._compressor: Any = None
        self._start_stream()

    def _start_stream(self) -> None:
        module = codec_module(self._codec)
        if self._codec == "lz4":
            self._compressor = module.LZ4FrameCompressor(content_checksum=True)
            self._sink.write(self._compressor.begin())
        elif self._codec == "zstd":
            self._compressor = module.ZstdCompressor(options={module.CompressionParameter.checksum_flag: 1})
        elif self._codec in ("bz2", "lzma"):
            self._compressor = module.BZ2Compressor() if self._codec == "bz2" else module.LZMACompressor()
        else:
            self._compressor = module.compressobj(wbits=31 if self._codec == "gzip" else 15)

    def _write_through(self, data: Buffer) -> None:
        self._sink.write(self._compressor.compress(data))

    def _sync(self) -> None:
        if self._codec in ("gzip", "zlib"):
            self._sink.write(self._compressor.flush(codec_module(self._codec).Z_SYNC_FLUSH))
        else:  # The other codecs release their buffered bytes only when the stream ends, so a new one starts.
            self._sink.write(self._compressor.flush())
            self._start_stream()
        self._sink.flush()

    def close(self) -> None:
        self._flush_buffer()
        self._sink.write(self._compressor.flush())
        self._sink.close()

    def abandon(self) -> None:
        self._sink.abandon()


def with_compression(sink: Sink, codec: str | None) -> Sink:
    """Wrap `sink` so that it compresses with `codec`, unless that is None."""
    return sink if codec is None else CompressingSink(sink, codec)

"""Files that are one compressed stream."""

from collections.abc import Iterator
from typing import Any

from bale.aliases import Buffer
from bale.io.buffered import CHUNK_SIZE, BufferedStream, PieceStream, StreamBreakError
from bale.io.compression import arrow_codecs
from bale.io.compression.codecs import library, new_decompressor
from bale.io.compression.deflate import GZIP_MAGIC, inflate, is_zlib_header
from bale.io.file import File
from bale.io.sinks import Sink

_MAGIC = {"gzip": GZIP_MAGIC, "zstd": b"\x28\xb5\x2f\xfd", "lz4": b"\x04\x22\x4d\x18", "lzma": b"\xfd7zXZ\0"}


def codec_of(head: bytes) -> str | None:
    """The codec whose magic bytes `head` begins with. Plain data can begin so by chance."""
    for codec, magic in _MAGIC.items():
        if head.startswith(magic):
            return codec
    if head.startswith(b"BZh") and head[4:6] in (b"1A", b"\x17r"):
        return "bz2"
    return "zlib" if is_zlib_header(head) else None


def window_into(source: File, codec: str | None) -> BufferedStream:
    """A window over the content of `source`. Streams that follow one another are read through."""
    if codec is None:
        return BufferedStream.over(source)
    if codec in arrow_codecs.CODECS:
        return BufferedStream(PieceStream(arrow_codecs.pieces(source, codec)))
    return BufferedStream(PieceStream(inflate(source, codec) if codec in ("gzip", "zlib") else _pieces(source, codec)))


def _pieces(source: File, codec: str) -> Iterator[bytes | StreamBreakError]:
    window, data = BufferedStream.over(source), b""
    while data or window.fill(1):
        decompressor = new_decompressor(codec)
        while not decompressor.eof:
            is_starved = decompressor.needs_input and not data and not window.fill(1)
            if decompressor.needs_input and not data:
                data = window.take(min(len(window), 64 << 10))
            try:
                piece, data = decompressor.decompress(data, CHUNK_SIZE), b""
            except Exception:  # Each library has its own errors.
                yield StreamBreakError(f"the {codec} data is damaged")
                return
            if is_starved and not piece and not decompressor.eof:
                yield StreamBreakError("the compressed stream is cut off")
                return
            yield piece
        data = decompressor.unused_data or b""


class CompressingSink(Sink):
    def __init__(self, sink: Sink, codec: str) -> None:
        super().__init__()
        self._sink, self._codec = sink, codec
        self._compressor: Any = None
        self._begin()

    def _begin(self) -> None:
        module = library(self._codec)
        if self._codec == "lz4":
            self._compressor = module.LZ4FrameCompressor(content_checksum=True)
            self._sink.write(self._compressor.begin())
        elif self._codec == "zstd":
            self._compressor = module.ZstdCompressor(options={module.CompressionParameter.checksum_flag: 1})
        elif self._codec in ("bz2", "lzma"):
            self._compressor = module.BZ2Compressor() if self._codec == "bz2" else module.LZMACompressor()
        else:
            self._compressor = module.compressobj(wbits=31 if self._codec == "gzip" else 15)

    def _put(self, data: Buffer) -> None:
        self._sink.write(self._compressor.compress(data))

    def _sync(self) -> None:
        if self._codec in ("gzip", "zlib"):
            self._sink.write(self._compressor.flush(library(self._codec).Z_SYNC_FLUSH))
        else:  # The others can give up what they hold only by ending the stream.
            self._sink.write(self._compressor.flush())
            self._begin()
        self._sink.flush()

    def close(self) -> None:
        self._drain()
        self._sink.write(self._compressor.flush())
        self._sink.close()

    def abandon(self) -> None:
        self._sink.abandon()


def compressing(sink: Sink, codec: str | None) -> Sink:
    return sink if codec is None else CompressingSink(sink, codec)

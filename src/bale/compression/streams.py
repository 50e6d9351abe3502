"""Files that are one compressed stream."""

from collections.abc import Iterator
from typing import Any

from bale.aliases import Buffer
from bale.compression.deflate import GZIP_MAGIC, inflate, is_zlib_header
from bale.storage.sinks import Sink
from bale.storage.source import Source
from bale.storage.window import StreamBreakError, Window


def codec_of(head: bytes) -> str | None:
    """The codec whose magic bytes `head` begins with. Plain data can begin so by chance."""
    if head.startswith(GZIP_MAGIC):
        return "gzip"
    return "zlib" if is_zlib_header(head) else None


def window_into(source: Source, codec: str | None) -> Window:
    """A window over the content of `source`."""
    return Window.over(source) if codec is None else Window(PieceStream(inflate(source, codec)))


class PieceStream:
    """A stream of what an iterator yields."""

    def __init__(self, pieces: Iterator[bytes | StreamBreakError]) -> None:
        self._pieces = pieces
        self._rest = memoryview(b"")

    def read_into(self, buffer: memoryview) -> int:
        while not self._rest:
            piece = next(self._pieces, None)
            if piece is None:
                return 0
            if isinstance(piece, StreamBreakError):
                raise piece
            self._rest = memoryview(piece)
        count = min(len(buffer), len(self._rest))
        buffer[:count], self._rest = self._rest[:count], self._rest[count:]
        return count


class CompressingSink(Sink):
    def __init__(self, sink: Sink, codec: str) -> None:
        from isal import isal_zlib

        super().__init__()
        self._sink = sink
        self._compressor: Any = isal_zlib.compressobj(wbits=31 if codec == "gzip" else 15)
        self._sync_mode = isal_zlib.Z_SYNC_FLUSH

    def _put(self, data: Buffer) -> None:
        self._sink.write(self._compressor.compress(data))

    def _sync(self) -> None:
        self._sink.write(self._compressor.flush(self._sync_mode))
        self._sink.flush()

    def close(self) -> None:
        self._drain()
        self._sink.write(self._compressor.flush())
        self._sink.close()

    def abandon(self) -> None:
        self._sink.abandon()


def compressing(sink: Sink, codec: str | None) -> Sink:
    return sink if codec is None else CompressingSink(sink, codec)

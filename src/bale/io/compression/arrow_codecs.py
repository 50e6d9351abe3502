"""Brotli and Snappy, and many zstd frames in one call, through pyarrow."""

from collections.abc import Iterator

import numpy as np

from bale import _core
from bale.aliases import Buffer, ByteArray
from bale.errors import CorruptError
from bale.io.buffered import CHUNK_SIZE, StreamBreakError
from bale.io.file import File
from bale.io.file_objects import MemoryFile

CODECS = ("brotli", "snappy")
# No stream of these gives more bytes for each that it has.
_GREATEST_RATIO = {"zstd": 1 << 15, "snappy": 32}


def compress(data: Buffer, codec: str) -> bytes:
    import pyarrow as pa

    return pa.compress(data, codec, asbytes=True)  # type: ignore[no-any-return]


def _stated_size(snappy: Buffer) -> int:
    head = bytes(snappy[:5])
    length = next((at + 1 for at, byte in enumerate(head) if byte < 0x80), 0)
    return int(_core.decode_varints(head[:length])[0]) if length else -1


def decompress_exactly(data: Buffer, codec: str, size: int) -> ByteArray:
    """The `size` bytes of one stream, or of any number of zstd frames. Other threads run meanwhile."""
    import pyarrow as pa

    damaged = CorruptError(f"the {codec} data is damaged")
    if codec == "brotli":
        content = bytearray()
        for piece in pieces(MemoryFile(data), codec):
            if isinstance(piece, StreamBreakError) or len(content) + len(piece) > size:
                raise damaged
            content += piece
        if len(content) < size:
            raise damaged
        return np.frombuffer(content, np.uint8)
    if not 0 <= size <= _GREATEST_RATIO[codec] * len(data) or (codec == "snappy" and _stated_size(data) != size):
        raise damaged
    try:
        return np.frombuffer(pa.decompress(data, size, codec), np.uint8)
    except (OSError, pa.ArrowException):
        raise damaged from None


def pieces(source: File, codec: str) -> Iterator[bytes | StreamBreakError]:
    """The content of a file that is one stream. Snappy's has to be unpacked all at once."""
    import pyarrow as pa

    if codec == "snappy":
        data = source.read(0, source.size)
        try:
            yield decompress_exactly(data, codec, _stated_size(data)).data  # type: ignore[misc]
        except CorruptError as error:
            yield StreamBreakError(error.cause)
        return
    stream = pa.CompressedInputStream(pa.BufferReader(source.read(0, source.size).data), codec)
    try:
        while piece := stream.read(CHUNK_SIZE):
            yield piece
    except OSError:
        yield StreamBreakError(f"the {codec} data is damaged or cut off")

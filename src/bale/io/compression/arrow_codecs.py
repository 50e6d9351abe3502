"""Codecs that come from pyarrow: Brotli, Snappy, and zstd for decompressing many frames in one call."""

from collections.abc import Iterator

import numpy as np

from bale import _core
from bale.aliases import Buffer, ByteArray
from bale.errors import CorruptError
from bale.io.buffered import CHUNK_SIZE, StreamBreakError
from bale.io.file import File
from bale.io.file_objects import MemoryFile

CODECS = ("brotli", "snappy")
# These codecs cannot expand data by more than this factor, so a larger stated size means damage.
_MAX_RATIO = {"zstd": 1 << 15, "snappy": 32}


def compress(data: Buffer, codec: str) -> bytes:
    import pyarrow as pa

    return pa.compress(data, codec, asbytes=True)  # type: ignore[no-any-return]


def _stated_size(snappy: Buffer) -> int:
    """Return the content size in the varint at the start of Snappy data, or -1 if there is none."""
    head = bytes(snappy[:5])
    length = next((index + 1 for index, byte in enumerate(head) if byte < 0x80), 0)
    return int(_core.decode_varints(head[:length])[0]) if length else -1


def decompress_exactly(data: Buffer, codec: str, size: int) -> ByteArray:
    """Decompress one stream, or any number of zstd frames, to exactly `size` bytes. This releases the GIL."""
    import pyarrow as pa

    damaged = CorruptError(f"the {codec} data is damaged")
    if codec == "brotli":
        content = bytearray()
        for chunk in decompress_chunks(MemoryFile(data), codec):
            if isinstance(chunk, StreamBreakError) or len(content) + len(chunk) > size:
                raise damaged
            content += chunk
        if len(content) < size:
            raise damaged
        return np.frombuffer(content, np.uint8)
    if not 0 <= size <= _MAX_RATIO[codec] * len(data) or (codec == "snappy" and _stated_size(data) != size):
        raise damaged
    try:
        return np.frombuffer(pa.decompress(data, size, codec), np.uint8)
    except (OSError, pa.ArrowException):
        raise damaged from None


def decompress_chunks(file: File, codec: str) -> Iterator[bytes | StreamBreakError]:
    """Yield the content of a file that is one compressed stream. Snappy can only be decompressed all at once."""
    import pyarrow as pa

    if codec == "snappy":
        data = file.read(0, file.size)
        try:
            yield decompress_exactly(data, codec, _stated_size(data)).data  # type: ignore[misc]
        except CorruptError as error:
            yield StreamBreakError(error.cause)
        return
    stream = pa.CompressedInputStream(pa.BufferReader(file.read(0, file.size).data), codec)
    try:
        while chunk := stream.read(CHUNK_SIZE):
            yield chunk
    except OSError:
        yield StreamBreakError(f"the {codec} data is damaged or cut off")

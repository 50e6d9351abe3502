"""Compresses and decompresses whole buffers."""

import functools
import importlib
import sys
from collections.abc import Callable
from typing import Any

from bale.aliases import Buffer
from bale.errors import CorruptError, LimitError

_MAX_CHUNK_SIZE = 1 << 24


@functools.cache
def codec_module(codec: str) -> Any:
    """Import the module that implements a codec."""
    zstd = "compression.zstd" if sys.version_info >= (3, 14) else "backports.zstd"
    names = {"zstd": zstd, "lz4": "lz4.frame", "bz2": "bz2", "lzma": "lzma"}
    return importlib.import_module(names.get(codec, "isal.isal_zlib"))


def new_decompressor(codec: str) -> Any:
    """Return an object with `decompress(data, max_length)`, `eof` and `unused_data`, for one stream."""
    module = codec_module(codec)
    factories: dict[str, Callable[[], Any]] = {
        "zstd": lambda: module.ZstdDecompressor(),
        "lz4": lambda: module.LZ4FrameDecompressor(),
        "bz2": lambda: module.BZ2Decompressor(),
        "lzma": lambda: module.LZMADecompressor(memlimit=1 << 30),
        "gzip": lambda: module.decompressobj(31),
        "zlib": lambda: module.decompressobj(15),
    }
    return factories[codec]()


def compress(data: Buffer, codec: str, level: int | None = None) -> bytes:
    """Compress `data` into one stream, whose header states the original size if the codec supports that."""
    module = codec_module(codec)
    if codec in ("gzip", "zlib"):
        return module.compress(data, wbits=31 if codec == "gzip" else 15)  # type: ignore[no-any-return]
    return module.compress(data) if level is None else module.compress(data, level)  # type: ignore[no-any-return]


def decompress(data: Buffer, codec: str, max_size: int) -> bytes:
    """Decompress exactly one stream. Memory grows with the actual output, whatever size the stream claims."""
    decompressor, chunks, size = new_decompressor(codec), [], 0
    # lz4 allocates its whole output limit up front, so its step is kept near the likely size.
    step = min(255 * len(data), max(4 * len(data), 1 << 17)) if codec == "lz4" else _MAX_CHUNK_SIZE
    try:
        while not decompressor.eof:
            chunks.append(decompressor.decompress(data, min(step, max_size + 1 - size)))
            data = getattr(decompressor, "unconsumed_tail", b"")
            size += len(chunks[-1])
            if size > max_size or not (chunks[-1] or decompressor.eof):
                break
    except Exception as error:  # Each library has its own exception types.
        raise CorruptError(f"the {codec} data is damaged") from error
    if size > max_size:
        raise LimitError(
            f"the {codec} data expands to more than {max_size} bytes. If that is right, raise max_record_size="
        )
    if not decompressor.eof or decompressor.unused_data:
        raise CorruptError(f"the {codec} data is cut off, or followed by other bytes")
    return b"".join(chunks)

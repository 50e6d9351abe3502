"""gzip and zlib streams, read so that damage costs as little as it can.

The wrappers are parsed here and only the deflate data goes to a library, because the libraries drop the output in hand
when a trailer is wrong. ISA-L does the work. When it fails, zlib, whose state can be copied, goes over the member again
to get every byte up to the fault.
"""

import zlib
from collections.abc import Generator, Iterator

from bale.io.buffered import CHUNK_SIZE, BufferedStream, StreamBreakError
from bale.io.file import File

GZIP_MAGIC = b"\x1f\x8b\x08"
_INPUT_SIZE = 64 << 10
_CAREFUL_INPUT_SIZE = 4096
_CUT = "the compressed stream is cut off"


def is_zlib_header(head: bytes) -> bool:
    is_deflate = len(head) >= 2 and head[0] & 0x0F == 8 and head[0] >> 4 <= 7
    return is_deflate and int.from_bytes(head[:2]) % 31 == 0 and not head[1] & 0x20


def inflate(source: File, codec: str) -> Iterator[bytes | StreamBreakError]:
    """The content of every gzip member or zlib stream in `source`, with a break wherever something is wrong."""
    window = BufferedStream.over(source)
    while window.fill(1):
        try:
            if not (_skip_gzip_header(window) if codec == "gzip" else is_zlib_header(window.take(2))):
                raise StreamBreakError(f"the {codec} stream is followed by bytes that are not {codec}")
            trailer = yield from _member(source, window, codec)
            stored = window.take(len(trailer))
            if stored != trailer:
                yield StreamBreakError(_CUT if len(stored) < len(trailer) else f"the {codec} checksum does not match")
        except StreamBreakError as breakage:
            yield breakage
            if codec != "gzip" or not _find_member(window):
                return


def _skip_gzip_header(window: BufferedStream) -> bool:
    window.fill(10)
    header = window.data[:10].tobytes()
    if not GZIP_MAGIC.startswith(header[:3]):
        return False
    window.advance(len(header))
    if len(header) < 10:
        raise StreamBreakError(_CUT)
    flags = header[3]
    if flags & 4:
        window.take(int.from_bytes(window.take(2), "little"))
    for has_text in (flags & 8, flags & 16):
        while has_text and window.take(1) not in (b"\0", b""):
            pass
    if flags & 2:
        window.take(2)
    return True


def _find_member(window: BufferedStream) -> bool:
    while window.find(GZIP_MAGIC) and window.fill(10):
        # Compressed data holds the magic by chance, so the rest of the header must be plausible too.
        if window.data[3] < 32 and window.data[8] in (0, 2, 4):
            return True
        window.advance(1)
    return False


def _member(source: File, window: BufferedStream, codec: str) -> Generator[bytes, None, bytes]:
    """Yield one member's content. Return the trailer that should come next."""
    from isal import isal_zlib

    update, checksum = (isal_zlib.crc32, 0) if codec == "gzip" else (isal_zlib.adler32, 1)
    start, size = window.offset, 0
    pieces = _inflate_carefully(window, 0) if source.is_pipe else _inflate_quickly(window)
    while True:
        try:
            for piece in pieces:
                checksum, size = update(piece, checksum), size + len(piece)
                yield piece
            break
        except isal_zlib.error:  # type: ignore[misc]
            window.restart(source.stream(start), start)
            pieces = _inflate_carefully(window, size)
    if codec == "zlib":
        return checksum.to_bytes(4)
    return checksum.to_bytes(4, "little") + (size & 0xFFFFFFFF).to_bytes(4, "little")


def _inflate_quickly(window: BufferedStream) -> Iterator[bytes]:
    from isal import igzip_lib

    inflater = igzip_lib.IgzipDecompressor(igzip_lib.DECOMP_DEFLATE)
    fed = 0
    while not inflater.eof:
        data = b""
        if inflater.needs_input:
            window.advance(fed)
            window.fill(1)
            data = window.data[: 4 * _INPUT_SIZE].data  # type: ignore[assignment]
            fed = len(data)
        piece = inflater.decompress(data, CHUNK_SIZE)
        if not (piece or fed or inflater.eof):
            raise StreamBreakError(_CUT)
        yield piece
    if len(inflater.unused_data) > fed:
        raise igzip_lib.IsalError("the member ended before the last input")  # type: ignore[operator]
    window.advance(fed - len(inflater.unused_data))


def _inflate_carefully(window: BufferedStream, delivered: int) -> Iterator[bytes]:
    inflater = zlib.decompressobj(-zlib.MAX_WBITS)
    step = _CAREFUL_INPUT_SIZE
    while not inflater.eof:
        if not window.fill(1):
            raise StreamBreakError(_CUT)
        data, before = window.data[:step].data, inflater.copy()
        try:
            piece = inflater.decompress(data)
        except zlib.error:
            if step == 1:
                raise StreamBreakError("the compressed data is damaged") from None
            inflater, step = before, 1
            continue
        window.advance(len(data) - len(inflater.unused_data))
        yield piece[delivered:]
        delivered = max(0, delivered - len(piece))

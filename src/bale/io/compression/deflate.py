"""Decompresses gzip and zlib streams, losing as little as possible to damage.

Headers and trailers are parsed here and only the raw deflate data goes to a library, because the libraries discard
their pending output when a trailer is wrong. ISA-L normally does the work, since it is fast. If it fails, the member is
decompressed again with zlib, whose state can be copied, to recover every byte up to the fault.
"""

import zlib
from collections.abc import Generator, Iterator

from bale.io.buffered import CHUNK_SIZE, BufferedStream, StreamBreakError
from bale.io.file import File

GZIP_MAGIC = b"\x1f\x8b\x08"
_INPUT_SIZE = 64 << 10
_CAREFUL_INPUT_SIZE = 4096
_CUT_OFF = "the compressed stream is cut off"


def is_zlib_header(head: bytes) -> bool:
    is_deflate = len(head) >= 2 and head[0] & 0x0F == 8 and head[0] >> 4 <= 7
    return is_deflate and int.from_bytes(head[:2]) % 31 == 0 and not head[1] & 0x20


def inflate(file: File, codec: str) -> Iterator[bytes | StreamBreakError]:
    """Yield the content of every gzip member or zlib stream in `file`, and a `StreamBreakError` at each fault."""
    stream = BufferedStream.over(file)
    while stream.fill(1):
        try:
            has_header = _skip_gzip_header(stream) if codec == "gzip" else is_zlib_header(stream.take(2))
            if not has_header:
                raise StreamBreakError(f"the {codec} stream is followed by bytes that are not {codec}")
            trailer = yield from _inflate_member(file, stream, codec)
            stored = stream.take(len(trailer))
            if len(stored) < len(trailer):
                yield StreamBreakError(_CUT_OFF)
            elif stored != trailer:
                yield StreamBreakError(f"the {codec} checksum does not match")
        except StreamBreakError as breakage:
            yield breakage
            if codec != "gzip" or not _find_member(stream):
                return


def _skip_gzip_header(stream: BufferedStream) -> bool:
    """Consume a gzip header, or return False if the stream is not at one."""
    stream.fill(10)
    header = stream.data[:10].tobytes()
    if not GZIP_MAGIC.startswith(header[:3]):
        return False
    stream.advance(len(header))
    if len(header) < 10:
        raise StreamBreakError(_CUT_OFF)
    flags = header[3]
    if flags & 4:  # FEXTRA
        stream.take(int.from_bytes(stream.take(2), "little"))
    for has_text in (flags & 8, flags & 16):  # FNAME, FCOMMENT
        while has_text and stream.take(1) not in (b"\0", b""):
            pass
    if flags & 2:  # FHCRC
        stream.take(2)
    return True


def _find_member(stream: BufferedStream) -> bool:
    """Advance to the next gzip header, and return whether there is one."""
    while stream.find(GZIP_MAGIC) and stream.fill(10):
        # Compressed data may contain the magic bytes by chance, so the two flag bytes must be plausible too.
        if stream.data[3] < 32 and stream.data[8] in (0, 2, 4):
            return True
        stream.advance(1)
    return False


def _inflate_member(file: File, stream: BufferedStream, codec: str) -> Generator[bytes, None, bytes]:
    """Yield one member's content. Return the trailer that should come next."""
    from isal import isal_zlib

    update, checksum = (isal_zlib.crc32, 0) if codec == "gzip" else (isal_zlib.adler32, 1)
    start, size = stream.offset, 0
    # A pipe cannot be read a second time, so it needs the careful way from the start.
    chunks = _inflate_carefully(stream, 0) if file.is_pipe else _inflate_quickly(stream)
    while True:
        try:
            for chunk in chunks:
                checksum, size = update(chunk, checksum), size + len(chunk)
                yield chunk
            break
        except isal_zlib.error:  # type: ignore[misc]
            stream.restart(file.stream(start), start)
            chunks = _inflate_carefully(stream, size)
    if codec == "zlib":
        return checksum.to_bytes(4)
    return checksum.to_bytes(4, "little") + (size & 0xFFFFFFFF).to_bytes(4, "little")


def _inflate_quickly(stream: BufferedStream) -> Iterator[bytes]:
    from isal import igzip_lib

    inflater = igzip_lib.IgzipDecompressor(igzip_lib.DECOMP_DEFLATE)
    fed = 0
    while not inflater.eof:
        data = b""
        if inflater.needs_input:
            stream.advance(fed)
            stream.fill(1)
            data = stream.data[: 4 * _INPUT_SIZE].data  # type: ignore[assignment]
            fed = len(data)
        chunk = inflater.decompress(data, CHUNK_SIZE)
        if not (chunk or fed or inflater.eof):
            raise StreamBreakError(_CUT_OFF)
        yield chunk
    if len(inflater.unused_data) > fed:
        raise igzip_lib.IsalError("the member ended before the last input")  # type: ignore[operator]
    stream.advance(fed - len(inflater.unused_data))


def _inflate_carefully(stream: BufferedStream, delivered: int) -> Iterator[bytes]:
    """Inflate with zlib, omitting the first `delivered` bytes. After an error, redo the last input byte by byte."""
    inflater = zlib.decompressobj(-zlib.MAX_WBITS)
    step = _CAREFUL_INPUT_SIZE
    while not inflater.eof:
        if not stream.fill(1):
            raise StreamBreakError(_CUT_OFF)
        data, before = stream.data[:step].data, inflater.copy()
        try:
            chunk = inflater.decompress(data)
        except zlib.error:
            if step == 1:
                raise StreamBreakError("the compressed data is damaged") from None
            inflater, step = before, 1
            continue
        stream.advance(len(data) - len(inflater.unused_data))
        yield chunk[delivered:]
        delivered = max(0, delivered - len(chunk))

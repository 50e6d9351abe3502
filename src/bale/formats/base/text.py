"""Text files as people save them."""

import codecs
import json
from collections.abc import Iterator

from bale.aliases import ByteArray
from bale.io.buffered import BufferedStream, ChunkStream, StreamBreakError
from bale.io.compression.streams import codec_of, open_decompressed
from bale.io.file import File


def decode_text(data: bytes, encoding: str | None = None, errors: str = "strict") -> str:
    """Decode `data`. Without an `encoding`, it is UTF-8, UTF-16 or UTF-32, with or without a byte-order mark."""
    return data.decode(encoding or json.detect_encoding(data), errors)


def foreign_encoding(head: bytes, encoding: str | None) -> str | None:
    """The encoding from which text that begins with `head` must be transcoded, or None if it is UTF-8 already."""
    encoding = encoding or json.detect_encoding(head)
    return None if encoding in ("utf-8", "utf-8-sig") else encoding


def text_codec(source: File) -> str | None:
    # Text such as "x^2" can spell a zlib header, and no one keeps text in bare zlib.
    codec = codec_of(source.peek(6))
    return None if codec == "zlib" else codec


def checked_encoding(encoding: str | None) -> str | None:
    """The canonical name of the `encoding=` option. UTF-8 may have a byte-order mark, however it is named."""
    if not encoding:
        return None
    try:
        "".encode(encoding)
    except LookupError:
        raise ValueError(f"{encoding!r} is not the name of a text encoding, as cp1252 is") from None
    name = codecs.lookup(encoding).name
    return "utf-8-sig" if name == "utf-8" else name


def utf8_window(source: File, codec: str | None, encoding: str | None = None) -> BufferedStream:
    """The text as UTF-8, after any byte-order mark."""
    window = open_decompressed(source, codec)
    window.fill(4)
    if encoding := foreign_encoding(window.data[:4].tobytes(), encoding):
        window = BufferedStream(ChunkStream(_transcoded(window, encoding)))
        window.fill(3)
    # The core parses UTF-8 in place, so no decoder is there to drop the mark.
    if json.detect_encoding(window.data[:3].tobytes()) == "utf-8-sig":
        window.advance(len(codecs.BOM_UTF8))
    return window


def growing_pieces(window: BufferedStream) -> Iterator[tuple[ByteArray, bool]]:
    """The unconsumed text, each time with more of it, and whether that is all. The caller advances the window."""
    has_more = window.fill(1)
    while before := len(window):
        yield window.data, not has_more and window.breakage is None
        if not has_more:
            return
        # Doubling what is asked for keeps a long record from being searched over and over.
        known = len(window)
        window.fill(known + 1 if known < before or known < 1 << 20 else 2 * known)
        has_more = len(window) > known


def _transcoded(window: BufferedStream, encoding: str) -> Iterator[bytes | StreamBreakError]:
    decoder = codecs.getincrementaldecoder(encoding)()
    try:
        while window.fill(1):
            yield decoder.decode(window.take(len(window))).encode()
        yield decoder.decode(b"", True).encode()
    except UnicodeError:
        yield StreamBreakError(
            f"the text is not valid {encoding}. If it has another encoding, name that with encoding="
        )
    if window.breakage:
        yield StreamBreakError(window.breakage)

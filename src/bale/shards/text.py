"""Text files as people save them."""

import codecs
from collections.abc import Iterator

from bale.compression.streams import codec_of, window_into
from bale.storage.source import Source
from bale.storage.window import PieceStream, StreamBreakError, Window


def wide_encoding(head: bytes) -> str | None:
    """The encoding of text that begins so, if it is UTF-16 or UTF-32."""
    if head.startswith((codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE)):
        return "utf-32"
    if head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return "utf-16"
    zeros = [byte == 0 for byte in head[:4]]
    return "utf-16-le" if zeros == [False, True] * 2 else "utf-16-be" if zeros == [True, False] * 2 else None


def text_codec(source: Source) -> str | None:
    # Text such as "x^2" can spell a zlib header, and no one keeps text in bare zlib.
    codec = codec_of(source.peek(6))
    return None if codec == "zlib" else codec


def utf8_window(source: Source, codec: str | None) -> Window:
    """The text as UTF-8, after any byte-order mark."""
    window = window_into(source, codec)
    window.fill(4)
    head = window.data[:4].tobytes()
    if encoding := wide_encoding(head):
        return Window(PieceStream(_transcoded(window, encoding)))
    window.advance(3 * head.startswith(codecs.BOM_UTF8))
    return window


def _transcoded(window: Window, encoding: str) -> Iterator[bytes | StreamBreakError]:
    decoder = codecs.getincrementaldecoder(encoding)()
    try:
        while window.fill(1):
            yield decoder.decode(window.take(len(window))).encode()
        yield decoder.decode(b"", True).encode()
    except UnicodeError:
        yield StreamBreakError(f"the text is not valid {encoding}")
    if window.breakage:
        yield StreamBreakError(window.breakage)

"""Text files as people save them."""

import codecs
from collections.abc import Iterator

from bale.aliases import ByteArray
from bale.compression.streams import codec_of, window_into
from bale.storage.source import Source
from bale.storage.window import PieceStream, StreamBreakError, Window

NOT_UTF8 = "is not UTF-8. Save the file as UTF-8, or name its encoding with encoding="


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


def checked_encoding(encoding: str | None) -> str | None:
    """None for UTF-8."""
    try:
        "".encode(encoding or "utf-8")
    except LookupError:
        raise ValueError(f"{encoding!r} is not the name of a text encoding, as cp1252 is") from None
    name = codecs.lookup(encoding or "utf-8").name
    return None if name in ("utf-8", "utf-8-sig") else name


def utf8_window(source: Source, codec: str | None, encoding: str | None = None) -> Window:
    """The text as UTF-8, after any byte-order mark."""
    window = window_into(source, codec)
    window.fill(4)
    if encoding := encoding or wide_encoding(window.data[:4].tobytes()):
        window = Window(PieceStream(_transcoded(window, encoding)))
        window.fill(3)
    window.advance(3 * (window.data[:3].tobytes() == codecs.BOM_UTF8))
    return window


def growing_pieces(window: Window) -> Iterator[tuple[ByteArray, bool]]:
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

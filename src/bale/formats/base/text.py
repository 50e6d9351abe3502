"""Reads text files in any common encoding, with or without a byte-order mark or compression.

The parsers in the core accept only UTF-8, so other encodings are transcoded while the file streams.
"""

import codecs
import json
from collections.abc import Iterator

from bale.aliases import ByteArray
from bale.io.buffered import BufferedStream, ChunkStream, StreamBreakError
from bale.io.compression.streams import codec_of, open_decompressed
from bale.io.file import File


def decode_text(data: bytes, encoding: str | None = None, errors: str = "strict") -> str:
    """Decode `data`. Without an `encoding`, detect UTF-8, UTF-16 or UTF-32, with or without a byte-order mark."""
    return data.decode(encoding or json.detect_encoding(data), errors)


def foreign_encoding(head: bytes, encoding: str | None) -> str | None:
    """Return the encoding of the text that begins with `head`, or None if it is UTF-8 and needs no transcoding."""
    encoding = encoding or json.detect_encoding(head)
    return None if encoding in ("utf-8", "utf-8-sig") else encoding


def text_codec(file: File) -> str | None:
    """Return the codec that a text file is compressed with, or None."""
    # Text such as "x^2" happens to be a valid zlib header, and text files are not stored as bare zlib in practice.
    codec = codec_of(file.peek(6))
    return None if codec == "zlib" else codec


def checked_encoding(encoding: str | None) -> str | None:
    """Validate the `encoding=` option and return its canonical name.

    Every alias of UTF-8 becomes "utf-8-sig", so that a byte-order mark is always allowed.
    """
    if not encoding:
        return None
    try:
        "".encode(encoding)
    except LookupError:
        raise ValueError(f"{encoding!r} is not the name of a text encoding. Pass a name such as 'cp1252'") from None
    name = codecs.lookup(encoding).name
    return "utf-8-sig" if name == "utf-8" else name


def utf8_window(file: File, codec: str | None, encoding: str | None = None) -> BufferedStream:
    """Open `file` as a stream of UTF-8 text, positioned after any byte-order mark."""
    window = open_decompressed(file, codec)
    window.fill(4)
    if encoding := foreign_encoding(window.data[:4].tobytes(), encoding):
        window = BufferedStream(ChunkStream(_transcode_to_utf8(window, encoding)))
        window.fill(3)
    # The core parses UTF-8 in place, without a decoder that would drop the mark.
    if json.detect_encoding(window.data[:3].tobytes()) == "utf-8-sig":
        window.advance(len(codecs.BOM_UTF8))
    return window


def growing_pieces(window: BufferedStream) -> Iterator[tuple[ByteArray, bool]]:
    """Yield `(data, is_last)`: the unconsumed text, and whether it reaches the end of an undamaged file.

    The caller advances `window` past the complete records in `data`. The next item holds the remainder, followed by
    newly read text.
    """
    has_more = window.fill(1)
    while size_before := len(window):
        yield window.data, not has_more and window.breakage is None
        if not has_more:
            return
        # If the caller consumed nothing, it is inside a long record. Doubling the buffer avoids searching that record a
        # quadratic number of times.
        unconsumed = len(window)
        window.fill(unconsumed + 1 if unconsumed < size_before or unconsumed < 1 << 20 else 2 * unconsumed)
        has_more = len(window) > unconsumed


def _transcode_to_utf8(window: BufferedStream, encoding: str) -> Iterator[bytes | StreamBreakError]:
    """Yield the text of `window` as UTF-8, followed by an error if it is invalid or the stream breaks."""
    decoder = codecs.getincrementaldecoder(encoding)()
    try:
        while window.fill(1):
            yield decoder.decode(window.take(len(window))).encode()
        yield decoder.decode(b"", True).encode()
    except UnicodeError:
        yield StreamBreakError(f"the text is not valid {encoding}. If it has another encoding, pass that as encoding=")
    if window.breakage:
        yield StreamBreakError(window.breakage)

"""A fast path for decoding color JPEGs.

Pillow parses a JPEG's header in Python, which holds the GIL. This module finds the image's size itself and calls
Pillow's decoder directly. It can also stop decoding below the last row that a crop needs.
"""

from typing import NamedTuple

import numpy as np

from bale import _core
from bale.aliases import Array

_SOF_BASELINE, _SOF_EXTENDED, _SOF_PROGRESSIVE = 0xC0, 0xC1, 0xC2
# The markers of tables, restart intervals, comments and application data.
_SKIPPED_MARKERS = frozenset({0xC4, 0xDB, 0xDD, 0xFE, *range(0xE0, 0xF0)})
# Chroma upsampling blends each row with the next ones, so a few extra rows are decoded.
_CONTEXT_ROWS = 4


class FrameHeader(NamedTuple):
    """The fields of a JPEG's start-of-frame (SOF) segment that the fast path needs."""

    height: int
    width: int
    # The position of the two-byte height in the file.
    height_offset: int
    is_progressive: bool


def read_color_header(data: bytes) -> FrameHeader | None:
    """Return the frame header of an ordinary JPEG with three 8-bit channels, or None for any other bytes."""
    if not data.startswith(b"\xff\xd8"):
        return None
    offset = 2
    while offset + 10 <= len(data) and data[offset] == 0xFF:
        marker = data[offset + 1]
        if marker in (_SOF_BASELINE, _SOF_EXTENDED, _SOF_PROGRESSIVE):
            bits, channels = data[offset + 4], data[offset + 9]
            height = int.from_bytes(data[offset + 5 : offset + 7])
            width = int.from_bytes(data[offset + 7 : offset + 9])
            if not height or not width or (bits, channels) != (8, 3):
                return None
            return FrameHeader(height, width, offset + 5, marker == _SOF_PROGRESSIVE)
        if marker not in _SKIPPED_MARKERS:
            break
        segment_size = data[offset + 2] << 8 | data[offset + 3]
        offset += 2 + segment_size
    return None


def decode_top_rows(data: bytes, header: FrameHeader, count: int) -> Array:
    """Decode at least the first `count` rows, as RGBX pixels of four bytes each.

    The decoder gets a copy of the file with a smaller height in its header, which makes it stop early.
    """
    import PIL.Image

    height = header.height if header.is_progressive else min(count + _CONTEXT_ROWS, header.height)
    original = memoryview(data)
    patched = b"".join([original[: header.height_offset], height.to_bytes(2), original[header.height_offset + 2 :]])
    pixels = _core.new_buffer(4 * height * header.width)
    image = PIL.Image.frombuffer("RGBX", (header.width, height), pixels, "raw", "RGBX", 0, 1)
    image.frombytes(patched, "jpeg", "RGB", "")
    # Pillow marks an image read-only as long as it uses the buffer that it was given. Otherwise it has made a copy.
    return pixels.reshape(height, header.width, 4) if image.readonly else np.asarray(image)

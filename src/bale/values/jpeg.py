"""Colour JPEGs without Pillow's reading of their headers, which holds the GIL. Its decoder still does the work."""

from typing import NamedTuple

import numpy as np

from bale import _core
from bale.aliases import Array

_BASELINE, _EXTENDED, _PROGRESSIVE = 0xC0, 0xC1, 0xC2
# Tables, restart intervals, comments and applications' notes.
_SKIPPED = frozenset({0xC4, 0xDB, 0xDD, 0xFE, *range(0xE0, 0xF0)})
# The colour of a row is blended with that of the next ones.
_ROWS_OF_CONTEXT = 4


class Frame(NamedTuple):
    height: int
    width: int
    # Where the height is written.
    offset: int
    is_progressive: bool


def colour_frame(data: bytes) -> Frame | None:
    """None unless the header plainly is that of a JPEG with three channels of 8 bits."""
    at = 2 if data.startswith(b"\xff\xd8") else len(data)
    while at + 10 <= len(data) and data[at] == 0xFF:
        if (marker := data[at + 1]) in (_BASELINE, _EXTENDED, _PROGRESSIVE):
            height, width = int.from_bytes(data[at + 5 : at + 7]), int.from_bytes(data[at + 7 : at + 9])
            is_plain = height and width and (data[at + 4], data[at + 9]) == (8, 3)
            return Frame(height, width, at + 5, marker == _PROGRESSIVE) if is_plain else None
        if marker not in _SKIPPED:
            break
        at += 2 + (data[at + 2] << 8 | data[at + 3])
    return None


def top_rows(data: bytes, frame: Frame, count: int) -> Array:
    """At least so many, with four bytes to a pixel. The decoder is told that there are no more, and stops there."""
    import PIL.Image

    count = frame.height if frame.is_progressive else min(count + _ROWS_OF_CONTEXT, frame.height)
    pixels, stored = _core.new_buffer(4 * count * frame.width), memoryview(data)
    picture = PIL.Image.frombuffer("RGBX", (frame.width, count), pixels, "raw", "RGBX", 0, 1)
    picture.frombytes(
        b"".join([stored[: frame.offset], count.to_bytes(2), stored[frame.offset + 2 :]]), "jpeg", "RGB", ""
    )
    # A picture is read-only for as long as it lies in the buffer that it was given.
    return pixels.reshape(count, frame.width, 4) if picture.readonly else np.asarray(picture)

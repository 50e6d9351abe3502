"""Compares images by their pixels, for formats that store them in another encoding or as frames of a video."""

from collections.abc import Iterator
from enum import Enum, auto

import numpy as np

from bale.aliases import Array
from bale.errors import CorruptError, FormatError
from bale.values.image import Image

# A codec keeps the mean of each square of pixels, even where it loses the detail within.
_SQUARE = 16
_MAX_MEAN_CHANGE = 24


class Likeness(Enum):
    # The same file, or a frame of a video and its pixels.
    SAME = auto()
    SAME_PIXELS = auto()
    # One is a frame of a video, and they differ no more than encoding explains.
    SIMILAR = auto()
    DIFFERENT = auto()


def compare_images(firsts: list[Image], seconds: list[Image]) -> Iterator[Likeness]:
    for a, b in zip(firsts, seconds, strict=True):
        has_frame = a._is_lazy or b._is_lazy
        if not has_frame and a == b:
            yield Likeness.SAME
            continue
        x, y = _pixels_of(a), _pixels_of(b)
        if x is None or y is None or x.shape[:2] != y.shape[:2] or x.dtype != y.dtype:
            yield Likeness.DIFFERENT
        elif np.array_equal(x, y):
            yield Likeness.SAME if has_frame else Likeness.SAME_PIXELS
        else:
            yield Likeness.SIMILAR if has_frame and _are_similar(x, y) else Likeness.DIFFERENT


def _pixels_of(image: Image) -> Array | None:
    """Return None for a file that cannot be decoded, which is a difference. A missing frame is an error."""
    try:
        return image.decode()
    except (CorruptError, FormatError):
        if image._is_lazy:
            raise
        return None


def _are_similar(a: Array, b: Array) -> bool:
    if a.dtype != np.uint8 or not {a.shape[2], b.shape[2]} <= {1, 3}:
        return False
    means = a.astype(np.float32) - b
    for axis in (0, 1):
        squares = np.array_split(means, max(means.shape[axis] // _SQUARE, 1), axis)
        means = np.stack([square.mean(axis) for square in squares], axis)
    return bool(abs(means).max() <= _MAX_MEAN_CHANGE)

"""The crops of `decode_images`: given, random or central. A crop is (top, left, height, width)."""

import operator
from typing import Any

import numpy as np

from bale.aliases import Array, Int64s

_ATTEMPTS = 10
_ROUNDING_SLACK = 1e-6
# The core refuses a crop that is much thinner than a pixel.
_MIN_LENGTH = 0.125


def whole_images(sizes: Int64s) -> Int64s:
    return np.concatenate([np.zeros_like(sizes), sizes], 1)


def checked_crop(crop: tuple[int, int, int, int], height: int, width: int) -> tuple[int, int, int, int]:
    top, left, rows, columns = map(operator.index, crop) if len(crop) == 4 else (0, 0, 0, 0)
    if not (0 <= top < top + rows <= height and 0 <= left < left + columns <= width):
        raise ValueError(f"crop must be (top, left, height, width) within {height} x {width} pixels, not {crop!r}")
    return top, left, rows, columns


def first_outside(boxes: Array, sizes: Int64s) -> int | None:
    """Return the index of the first box that is empty or does not lie within its image."""
    starts, lengths = boxes[:, :2], boxes[:, 2:]
    is_outside = ((starts < 0) | (lengths <= 0) | (lengths > sizes) | (starts > sizes - lengths)).any(1)
    return int(is_outside.argmax()) if is_outside.any() else None


def random_crops(sizes: Int64s, scale: Any, ratio: Any, rng: "np.random.Generator") -> Int64s:
    """Draw a crop for each (height, width), as in the training of Inception and in torchvision's `RandomResizedCrop`.

    Its share of the area is uniform in `scale`, and its width over its height is log-uniform in `ratio`. If ten
    attempts do not fit, the crop is the largest central one whose ratio is allowed.
    """
    (min_area, max_area), (min_ratio, max_ratio) = _checked_range(scale, "scale"), _checked_range(ratio, "ratio")
    count = len(sizes)
    # Every image takes the same amount of random numbers, so that its crop does not depend on the others' sizes.
    draws = rng.random((count, _ATTEMPTS + 1, 2))
    areas = sizes.prod(1, keepdims=True) * (min_area + (max_area - min_area) * draws[:, 1:, 0])
    ratios = min_ratio * (max_ratio / min_ratio) ** draws[:, 1:, 1]
    attempts = np.sqrt(np.stack([areas / ratios, areas * ratios], 2)).round().astype(np.int64)
    fits = ((attempts > 0) & (attempts <= sizes[:, None])).all(2)
    lengths = attempts[np.arange(count), fits.argmax(1)]
    starts = (draws[:, 0] * (sizes - lengths + 1)).astype(np.int64)
    if (has_failed := ~fits.any(1)).any():
        own = sizes[has_failed]
        allowed = np.stack([own[:, 1] / min_ratio, own[:, 0] * max_ratio], 1).round().clip(1, own)
        lengths[has_failed] = allowed
        starts[has_failed] = (own - lengths[has_failed]) // 2
    return np.concatenate([starts, lengths], 1)


def center_crops(sizes: Int64s, fraction: float, target: tuple[int, int]) -> Array:
    """Return what is left of each image after resizing it to cover `target / fraction` and cutting out `target`.

    The rounding is torchvision's, and the edges fall between pixels. A shift of half a pixel changes some predictions.
    """
    if not 0 < fraction <= 1:
        raise ValueError(f"fraction must be above 0 and at most 1, not {fraction}")
    covered = np.floor(np.divide(target, fraction) + _ROUNDING_SLACK)
    resized = np.floor(sizes * (covered / sizes).max(1, keepdims=True) + _ROUNDING_SLACK)
    steps = sizes / resized
    lengths = _on_grid(steps * target).clip(_MIN_LENGTH, sizes)
    starts = _on_grid(steps * ((resized - target) / 2).round())
    return np.concatenate([np.minimum(starts, sizes - lengths), lengths], 1)


def _on_grid(positions: Array) -> Array:
    """Round to binary fractions, whose sums are exact, so that no rounding error takes a crop past the edge."""
    return np.asarray((positions * 4096).round() / 4096)


def _checked_range(pair: Any, name: str) -> tuple[float, float]:
    if np.shape(pair) != (2,) or not 0 < pair[0] <= pair[1] < np.inf:
        raise ValueError(f"{name} must be a positive (lowest, highest), not {pair!r}")
    return float(pair[0]), float(pair[1])

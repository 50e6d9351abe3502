"""The statistics that LeRobot keeps for each feature, of each episode and of the dataset.

The minimum, maximum, mean and standard deviation of numbers are exact. So are the quantiles, until a feature has more
values than fit a budget. They then come from a uniform sample of the steps. Cameras have only sampled pixels.
"""

import math
from typing import Any

import numpy as np

from bale.aliases import Array
from bale.values.image import Image

_QUANTILES = {"q01": 0.01, "q10": 0.1, "q50": 0.5, "q90": 0.9, "q99": 0.99}
_MAX_KEPT_VALUES = 1 << 24
# A larger feature, such as a depth map, gets one number for all its elements.
_MAX_ELEMENTS = 4096
_SAMPLED_FRAMES = 32
_PIXELS_PER_STEP = 256


def sample_pixels(images: list[Image]) -> Array:
    """Return pixels from frames all over an episode. Their number follows its length, which gives it its weight."""
    count = min(len(images), _SAMPLED_FRAMES)
    rng, parts = np.random.default_rng(len(images)), []
    for number in range(count):
        frame = images[(2 * number + 1) * len(images) // (2 * count)].decode()
        pixels = frame.reshape(-1, frame.shape[2])
        parts.append(pixels[rng.integers(len(pixels), size=_PIXELS_PER_STEP * len(images) // count)])
    return np.concatenate(parts)


class Statistics:
    """Collects the values of one feature. Pixels have a row for each sampled pixel, and are scaled to [0, 1]."""

    def __init__(self, shape: list[int], is_camera: bool) -> None:
        is_pooled = not is_camera and math.prod(shape) > _MAX_ELEMENTS
        self._shape = [shape[-1], 1, 1] if is_camera else [1] * len(shape) if is_pooled else shape
        self._is_camera, self._scale, self._steps, self._count = is_camera, 1, 0, 0
        width = math.prod(self._shape)
        self._min, self._max = np.full(width, np.inf), np.full(width, -np.inf)
        self._mean, self._squares = np.zeros(width), np.zeros(width)
        self._kept: list[Array] = []
        self._kept_size, self._share, self._rng = 0, 1.0, np.random.default_rng(0)

    def add(self, values: Array, steps: int) -> dict[str, Any]:
        """Add an episode, and return its own statistics."""
        stored = values.reshape(-1, len(self._mean))
        self._scale = np.iinfo(stored.dtype).max if self._is_camera and stored.dtype.kind == "u" else 1
        rows = stored.astype(float)
        with np.errstate(all="ignore"):
            low, high, mean, variance = rows.min(0), rows.max(0), rows.mean(0), rows.var(0)
            count, shift = self._count + len(rows), mean - self._mean
            self._squares += variance * len(rows) + shift**2 * (self._count * len(rows) / count)
            self._mean += shift * (len(rows) / count)
        self._min, self._max = np.minimum(self._min, low), np.maximum(self._max, high)
        self._count, self._steps = count, self._steps + steps
        self._keep(stored)
        return self._described(low, high, mean, variance, rows, steps)

    def _keep(self, rows: Array) -> None:
        self._kept.append(rows[self._rng.random(len(rows)) < self._share])
        self._kept_size += self._kept[-1].size
        while self._kept_size > _MAX_KEPT_VALUES:
            self._share /= 2
            self._kept = [part[self._rng.random(len(part)) < 0.5] for part in self._kept]
            self._kept_size = sum(part.size for part in self._kept)

    def overall(self) -> dict[str, Any]:
        variance = self._squares / self._count
        return self._described(self._min, self._max, self._mean, variance, np.concatenate(self._kept), self._steps)

    def _described(
        self, low: Array, high: Array, mean: Array, variance: Array, rows: Array, steps: int
    ) -> dict[str, Any]:
        with np.errstate(all="ignore"):
            quantiles = np.quantile(rows.astype(float, copy=False), list(_QUANTILES.values()), axis=0)
        found = {"min": low, "max": high, "mean": mean, "std": np.sqrt(variance)}
        found |= zip(_QUANTILES, quantiles, strict=True)
        described = {name: (values / self._scale).reshape(self._shape).tolist() for name, values in found.items()}
        return described | {"count": [steps]}

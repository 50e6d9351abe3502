"""Decoding encoded images into one array, which `decode_images` and `Image.decode` share.

The core decodes the usual kind of JPEG, and resizes, flips and converts every image of up to four 8-bit channels.
`ImageFile` decodes the other files, and the JPEGs in which the core found damage, and `decode_frames` the
frames of videos.
"""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from bale import _core
from bale.aliases import Array, Int64s
from bale.errors import BaleError
from bale.values.image_files import Box, ImageFile, as_raw_pixels, bounds_of, check_pixels
from bale.values.video_frames import FrameReference, decode_frames

# In the order of the core's `Resampling`.
RESAMPLINGS = ("nearest", "bilinear", "bicubic", "lanczos")
_CORE_MODES = {"L": 1, "RGB": 3}
_MAX_CORE_CHANNELS = 4


class Target(NamedTuple):
    """What the images become. `size` is None to keep the size of the first crop."""

    size: tuple[int, int] | None
    mode: str | None
    resample: str
    channels_first: bool = False
    # None to keep the pixels' own values and type.
    dtype: np.dtype[Any] | None = None
    # These apply to pixels scaled to [0, 1], and have one item or one for each channel.
    mean: Array | None = None
    std: Array | None = None


def checked_target(size: Any, mode: str | None, resample: str) -> Target:
    if mode not in (None, *_CORE_MODES):
        import PIL.Image

        if mode not in PIL.Image.MODES:
            raise ValueError(f'mode must be a Pillow mode such as "RGB" or "L", not {mode!r}')
    if resample not in RESAMPLINGS:
        raise ValueError(f"resample must be one of {', '.join(RESAMPLINGS)}, not {resample!r}")
    if size is not None:
        sides = np.asarray(size)
        if sides.shape != (2,) or sides.dtype.kind not in "iu" or sides.min() < 1 or sides.max() >= 1 << 24:
            raise ValueError(f"size must be (height, width), not {size!r}")
        size = int(sides[0]), int(sides[1])
    return Target(size, mode, resample)


class ImageBatch:
    """Images whose headers have been read. `shapes` has the height, width and stored channels of each.

    `files` has each image's bytes, or None if it has no file. `open_file` opens one of them without the core, and
    `locate` adds an image's index to an error.
    """

    def __init__(
        self,
        files: list[bytes | None],
        open_file: Callable[[int], ImageFile | FrameReference],
        locate: Callable[[BaleError, int], None],
        mode: str | None,
        upright: bool,
    ) -> None:
        self._files, self._open_file, self._locate, self._upright = files, open_file, locate, upright
        is_for_core = mode is None or mode in _CORE_MODES
        self.shapes: Int64s = _core.jpeg_shapes(files, upright) if is_for_core else np.zeros((len(files), 3), np.int64)
        self._others: dict[int, ImageFile | FrameReference] = {}
        for index in np.flatnonzero(self.shapes[:, 0] == 0).tolist():
            with self._locating(index):
                self._others[index] = open_file(index)
                self.shapes[index] = self._others[index].shape

    @contextlib.contextmanager
    def _locating(self, index: int) -> Iterator[None]:
        try:
            yield
        except BaleError as error:
            self._locate(error, index)
            raise

    def decode(self, target: Target, boxes: Array, flips: Array, max_pixels: int) -> Array:
        """Return all images in one array. `boxes` lie within them, and there is at least one."""
        largest = int((self.shapes[:, 0] * self.shapes[:, 1].astype(float)).argmax())
        with self._locating(largest):
            check_pixels(int(self.shapes[largest, 0]) * int(self.shapes[largest, 1]), max_pixels)
        writer = BatchWriter(target, len(boxes), target.size or tuple(boxes[0, 2:].tolist()), flips)
        items, damaged = list(self._files), []
        for index in self._others:
            items[index] = None
        if len(self._others) < len(items):
            is_jpeg = np.array([item is not None for item in items]) if self._others else slice(None)
            for channels in {_CORE_MODES[target.mode]} if target.mode else set(self.shapes[is_jpeg, 2].tolist()):
                writer.expect(channels, np.dtype(np.uint8))
            damaged = writer.write_files(items, boxes, self._upright)
        frames = {index: other for index, other in self._others.items() if isinstance(other, FrameReference)}
        for index, pixels in decode_frames(frames):
            if target.mode is None or (target.mode == "RGB" and pixels.shape[2] == 3):
                writer.write_pixels(index, pixels, tuple(boxes[index].tolist()), target.resample, False)
            else:
                data, layout = as_raw_pixels(pixels)
                self._write_file(writer, index, ImageFile(data, "raw", layout, False), target, boxes, max_pixels)
        for index in sorted([*self._others.keys() - frames.keys(), *damaged]):
            with self._locating(index):
                file = self._others.pop(index, None) or self._open_file(index)
                assert isinstance(file, ImageFile)
                self._write_file(writer, index, file, target, boxes, max_pixels)
        return writer.result

    @staticmethod
    def _write_file(
        writer: "BatchWriter", index: int, file: ImageFile, target: Target, boxes: Array, max_pixels: int
    ) -> None:
        resample = "nearest" if file.has_labels(target.mode) else target.resample
        draft_size = None if resample == "nearest" else target.size
        pixels, box = file.decode(target.mode, tuple(boxes[index].tolist()), draft_size, max_pixels)
        writer.write_pixels(index, pixels, box, resample, file.has_alpha(target.mode))


class BatchWriter:
    """Fills the result, whose channels and type the first image decides."""

    result: Array

    def __init__(self, target: Target, count: int, size: Sequence[int], flips: Array) -> None:
        self._target, self._count, self._size, self._flips = target, count, (size[0], size[1]), flips
        self._kind: tuple[int, np.dtype[Any]] | None = None

    def expect(self, channels: int, dtype: np.dtype[Any]) -> None:
        """Prepare for an image of these channels and this stored type."""
        if self._kind is None:
            self._kind, target = (channels, dtype), self._target
            shape = (channels, *self._size) if target.channels_first else (*self._size, channels)
            result_dtype = target.dtype or dtype
            # The core's buffers reuse the memory of earlier batches, which spares the page faults.
            size = self._count * channels * self._size[0] * self._size[1] * result_dtype.itemsize
            self.result = _core.new_buffer(size).view(result_dtype).reshape(self._count, *shape)
            self._conversion = self._conversion_of(channels) if target.dtype else None
        elif self._kind != (channels, dtype):
            kinds = " and ".join(f"{count} of {own}" for count, own in (self._kind, (channels, dtype)))
            raise ValueError(f'The images differ in their channels: {kinds}. Pass a mode, such as mode="RGB"')

    def _mean_and_std(self, channels: int) -> tuple[Array, Array]:
        mean, std = self._target.mean, self._target.std
        if {len(values) for values in (mean, std) if values is not None} - {1, channels}:
            raise ValueError(f"mean and std need one number, or one for each of the {channels} channels")
        return np.zeros(channels) + (0 if mean is None else mean), np.zeros(channels) + (1 if std is None else std)

    def _conversion_of(self, channels: int) -> Array:
        """Return how the core turns bytes into floats."""
        mean, std = self._mean_and_std(channels)
        if self.result.dtype == np.float32:
            return np.array([255 * mean, 1 / (255 * std)], np.float32)
        table: Array = ((np.arange(256) / 255 - mean[:, None]) / std[:, None]).astype(self.result.dtype)
        return table.view(np.uint16)

    def _write(self, items: list[Any], boxes: Array, places: slice, resample: str, upright: bool) -> list[int]:
        flips, out, resampling = self._flips[places], self.result[places], RESAMPLINGS.index(resample)
        return _core.write_images(
            items, boxes, flips, out, self._target.channels_first, resampling, self._conversion, upright
        )

    def write_files(self, items: list[bytes | None], boxes: Array, upright: bool) -> list[int]:
        """Write all JPEGs in one call, and return the indices of those that are damaged."""
        return self._write(items, np.array(boxes, np.float64, order="C"), slice(None), self._target.resample, upright)

    def write_pixels(self, index: int, pixels: Array, box: Box, resample: str, has_alpha: bool) -> None:
        channels, target = pixels.shape[2], self._target
        self.expect(channels, pixels.dtype)
        if pixels.dtype == np.uint8 and channels <= _MAX_CORE_CHANNELS and pixels.size:
            if has_alpha and resample != "nearest" and not box[2:] == pixels.shape[:2] == self._size:
                pixels, box = _resized_with_alpha(pixels, box, self._size, resample), (0, 0, *self._size)
            self._write(
                [np.ascontiguousarray(pixels)], np.array(box, np.float64), slice(index, index + 1), resample, False
            )
            return
        resized = _resized_band_by_band(pixels, box, self._size, resample)
        if target.dtype:
            mean, std = self._mean_and_std(channels)
            resized = (resized / (np.iinfo(pixels.dtype).max if pixels.dtype.kind in "iu" else 1) - mean) / std
        resized = resized[:, ::-1] if self._flips[index] else resized
        self.result[index] = resized.transpose(2, 0, 1) if target.channels_first else resized


def _cropped(pixels: Array, box: Box) -> tuple[Array, tuple[float, float, float, float]]:
    """Return the pixels that `box` touches, and the box within them as Pillow takes it."""
    top, left, bottom, right = bounds_of(box)
    inner_top, inner_left = box[0] - top, box[1] - left
    return pixels[top:bottom, left:right], (inner_left, inner_top, inner_left + box[3], inner_top + box[2])


def _resized_with_alpha(pixels: Array, box: Box, size: tuple[int, int], resample: str) -> Array:
    """Pillow weights the colours by their alpha, so that those of transparent pixels do not show."""
    import PIL.Image

    pixels, inner = _cropped(pixels, box)
    return np.asarray(PIL.Image.fromarray(pixels).resize(size[::-1], PIL.Image.Resampling[resample.upper()], inner))


def _resized_band_by_band(pixels: Array, box: Box, size: tuple[int, int], resample: str) -> Array:
    """Resize pixels of any type and any number of channels. Interpolation is done in float32."""
    import PIL.Image

    pixels, inner = _cropped(pixels, box)
    if pixels.shape[:2] == size == box[2:]:
        return pixels
    if resample == "nearest":
        rows = (inner[1] + (np.arange(size[0]) + 0.5) * (box[2] / size[0])).astype(int)
        columns = (inner[0] + (np.arange(size[1]) + 0.5) * (box[3] / size[1])).astype(int)
        return np.asarray(pixels[rows[:, None], columns])
    images = (PIL.Image.fromarray(band.astype(np.float32)) for band in pixels.transpose(2, 0, 1))
    bands = [np.asarray(image.resize(size[::-1], PIL.Image.Resampling[resample.upper()], inner)) for image in images]
    resized: Array = np.stack(bands, 2)
    if pixels.dtype.kind in "iu":
        limits = np.iinfo(pixels.dtype)
        resized = resized.astype(np.float64).round().clip(limits.min, limits.max)
    return resized.astype(pixels.dtype)

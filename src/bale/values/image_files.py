"""Decoding the images that the core does not: every format but the usual kind of JPEG.

Pillow does most of this, with the GIL released. It loses precision on 16-bit PNGs with several channels, on 16-bit PPMs
and on some TIFFs, so FFmpeg, NumPy and tifffile decode those.
"""

import contextlib
import io
import math
import re
import sys
from collections.abc import Iterator
from typing import Any

import numpy as np

from bale.aliases import Array
from bale.errors import BaleError, CorruptError, FormatError, LimitError
from bale.runtime.extras import require

# (top, left, height, width). The edges are fractions if the image was decoded at a smaller scale.
Box = tuple[float, float, float, float]

PPM_HEADER = rb"P([1-6])(?:\s|#[^\n]*\n)+(\d+)(?:\s|#[^\n]*\n)+(\d+)\s"
# The bytes of a PNG's header that hold the bit depth and the color type, and the channels of the 16-bit types.
_PNG_DEPTH_AND_COLOR = slice(24, 26)
_PNG_16_BIT_CHANNELS = {b"\x10\x02": 3, b"\x10\x04": 2, b"\x10\x06": 4}
# TIFF tags, and two values of the sample format.
_ORIENTATION, _TIFF_BITS_PER_SAMPLE, _TIFF_SAMPLE_FORMAT = 274, 258, 339
_TIFF_UNSIGNED, _TIFF_FLOAT = 1, 3
# Pillow halves a JPEG while decoding it only if it then stays this many times larger than the target.
_DRAFT_MARGIN = 3


@contextlib.contextmanager
def translate_decoder_errors(subject: str) -> Iterator[None]:
    """Turn a decoder's exceptions into `CorruptError` or `LimitError`. `subject` names the media in the message.

    Decoders raise nearly every type of exception on bad bytes, so almost everything is caught.
    """
    try:
        yield
    except (BaleError, ImportError):
        raise
    except Exception as error:
        # FFmpeg reports some damage as a system error. Real ones, such as a failing store, say nothing about the media.
        is_from_system = isinstance(error, MemoryError) or (subject != "image" and isinstance(error, OSError))
        if is_from_system and not type(error).__module__.startswith("av."):
            raise
        error_class = LimitError if "DecompressionBomb" in type(error).__name__ else CorruptError
        raise error_class(f"the {subject} cannot be decoded: {error}") from error


def check_pixels(count: int, max_pixels: int, advice: str = "") -> None:
    if count > max_pixels:
        cause = f"decoding would produce at least {count:,} pixels, which exceeds max_pixels={max_pixels}"
        raise LimitError(f"{cause}. {advice}" if advice else cause)


def open_with_pillow(data: bytes, format: str, layout: tuple[str, int, int] | None, max_pixels: int) -> Any:
    """Return a Pillow image whose size has been checked. A file's pixels are not decoded yet."""
    import PIL.Image

    if layout:
        mode, width, height = layout
        check_pixels(width * height, min(max_pixels, 8 * len(data)))
        return PIL.Image.frombytes(mode, (width, height), data)
    # Only the plugin for the detected format gets the bytes, because some other plugins run external programs.
    name = format.upper()
    for load_plugins in (PIL.Image.preinit, PIL.Image.init):
        if name not in PIL.Image.OPEN:
            load_plugins()
    if name not in PIL.Image.OPEN:
        raise FormatError("the bytes are not an image in a format that bale can decode")
    image = PIL.Image.OPEN[name][0](io.BytesIO(data), "")
    check_pixels(image.width * image.height, max_pixels)
    return image


def as_raw_pixels(pixels: Array) -> tuple[bytes, tuple[str, int, int]]:
    """Return the bytes and the layout of RGB or 16-bit gray pixels, for `open_with_pillow`."""
    return pixels.tobytes(), ("RGB" if pixels.shape[2] == 3 else "I;16", pixels.shape[1], pixels.shape[0])


class ImageFile:
    """An image whose header has been read. `shape` is that of its stored channels, after any EXIF orientation."""

    def __init__(self, data: bytes, format: str, layout: tuple[str, int, int] | None, upright: bool) -> None:
        self._data, self._format, self._is_raw = data, format, layout is not None
        self._image: Any = None
        with translate_decoder_errors("image"):
            # Pillow does not know every kind of TIFF.
            with contextlib.suppress(*(SyntaxError, OSError) if format == "tiff" else ()):
                self._image = open_with_pillow(data, format, layout, sys.maxsize)
            self._needs_other_decoder = self._pillow_loses_precision()
            *self._stored_size, channels = self._stored_shape()
            self._orientation = self._read_orientation() if upright else 1
        height, width = self._stored_size[::-1] if self._orientation >= 5 else self._stored_size
        self.shape: tuple[int, int, int] = height, width, channels

    def _pillow_loses_precision(self) -> bool:
        if self._format == "png":
            return self._data[_PNG_DEPTH_AND_COLOR] in _PNG_16_BIT_CHANNELS
        if self._format == "ppm":
            return self._wide_ppm_start() is not None
        if self._format != "tiff" or self._image is None:
            return self._image is None
        bits = self._image.tag_v2.get(_TIFF_BITS_PER_SAMPLE, (1,))
        sample_formats = self._image.tag_v2.get(_TIFF_SAMPLE_FORMAT, (_TIFF_UNSIGNED,))
        has_supported_depth = max(bits) <= 8 or bits == (16,)
        if has_supported_depth and set(sample_formats) == {_TIFF_UNSIGNED} and len(bits) == len(self._image.getbands()):
            return False
        return (bits, sample_formats) != ((32,), (_TIFF_FLOAT,))

    def _wide_ppm_start(self) -> int | None:
        """Return where the samples begin, if this is a binary PGM or PPM with two bytes for each."""
        header = re.match(PPM_HEADER + rb"(?:\s|#[^\n]*\n)*(\d+)\s", self._data)
        return header.end() if header and header[1] in b"56" and int(header[4]) > 255 else None

    def _stored_shape(self) -> tuple[int, int, int]:
        if self._format == "tiff" and self._needs_other_decoder:
            with self._open_tiff() as file:
                page = file.pages.first
                self._tiff_orientation = int(page.tags.valueof(_ORIENTATION, 1))
                return page.imagelength, page.imagewidth, page.samplesperpixel
        image, channels = self._image, len(self._image.getbands())
        if image.mode in ("P", "PA") and not self._is_raw:
            channels = 4 if image.has_transparency_data else 3
        elif self._format == "png":
            channels = _PNG_16_BIT_CHANNELS.get(self._data[_PNG_DEPTH_AND_COLOR], channels)
        return image.height, image.width, channels

    def _read_orientation(self) -> int:
        import PIL.Image

        orientation: Any = 1
        if self._format == "tiff":
            # Pillow turns a TIFF upright itself.
            orientation = self._tiff_orientation if self._needs_other_decoder else 1
        elif self._image.info:
            # Damaged metadata is no reason to refuse the pixels. PNG's own `getexif` would decode them.
            with contextlib.suppress(Exception):
                orientation = PIL.Image.Image.getexif(self._image).get(_ORIENTATION)
        return int(orientation) if orientation in range(1, 9) else 1

    def _open_tiff(self) -> Any:
        return require("tifffile", "media", "Decoding this kind of TIFF").TiffFile(io.BytesIO(self._data))

    def has_labels(self, mode: str | None) -> bool:
        """Return whether the values in `mode` are palette indices or bits, which must not be interpolated."""
        return mode in ("P", "PA", "1") or (mode is None and self._is_raw and self._image.mode in ("P", "PA"))

    def has_alpha(self, mode: str | None) -> bool:
        if mode is None and not self._needs_other_decoder:
            mode = "RGBA" if self._image.mode in ("P", "PA") and self.shape[2] == 4 else self._image.mode
        return mode in ("RGBA", "LA")

    def decode(self, mode: str | None, box: Box, size: tuple[int, int] | None, max_pixels: int) -> tuple[Array, Box]:
        """Return pixels of shape (height, width, channels) that cover `box`, and where the box lies in them.

        With the `size` that the box will be resized to, a large JPEG is decoded at a smaller scale.
        """
        height, width, channels = self.shape
        check_pixels(height * width * max(1, channels // 4), max_pixels)
        with translate_decoder_errors("image"):
            if self._needs_other_decoder and (mode is None or self._format != "png"):
                pixels = self._decode_exactly()
                pixels = pixels if mode is None else _converted(_as_pillow_image(pixels), mode)
            else:
                scale = self._shrink(box, size) if size and self._format == "jpeg" else 1
                box = box[0] / scale, box[1] / scale, box[2] / scale, box[3] / scale
                image = self._image
                # Decode the file as one block, because Pillow takes the GIL again for each block.
                image.decodermaxblock = len(self._data)
                if self._is_raw and image.mode in ("P", "PA") and mode not in ("P", "PA"):
                    image = _without_palette(image)
                if self._orientation == 1:
                    top, left, bottom, right = bounds_of(box)
                    image.load()
                    is_whole = (top, left, bottom, right) == (0, 0, image.height, image.width)
                    pixels = _converted(image if is_whole else image.crop((left, top, right, bottom)), mode)
                    return pixels, (box[0] - top, box[1] - left, box[2], box[3])
                pixels = _converted(image, mode)
                box = self._shifted_by_padding(box, pixels, scale)
        return _upright(pixels, self._orientation), box

    def _shrink(self, box: Box, size: tuple[int, int]) -> int:
        """Tell the JPEG decoder to downscale, which is almost free, and return the factor."""
        wanted = int(min(box[2] / size[0], box[3] / size[1]) / _DRAFT_MARGIN)
        width, height = self._image.size
        draft = wanted > 1 and self._image.draft(None, (max(1, width // wanted), max(1, height // wanted)))
        return round(width / draft[1][2]) if draft else 1

    def _shifted_by_padding(self, box: Box, pixels: Array, scale: int) -> Box:
        """A downscaled image ends in a partly filled row and column. Mirroring moves those to its start."""
        spare_rows, spare_columns = (pixels.shape[axis] - self._stored_size[axis] / scale for axis in (0, 1))
        mirrors_rows, mirrors_columns = _mirrored_axes(self._orientation)
        shifts = spare_rows * mirrors_rows, spare_columns * mirrors_columns
        down, across = shifts[::-1] if self._orientation >= 5 else shifts
        return box[0] + down, box[1] + across, box[2], box[3]

    def _decode_exactly(self) -> Array:
        height, width = self._stored_size
        if self._format == "ppm":
            start = self._wide_ppm_start()
            samples = np.frombuffer(self._data, ">u2", height * width * self.shape[2], start or 0)
            return samples.reshape(height, width, -1).astype(np.uint16)
        if self._format == "png":
            return self._decode_with_ffmpeg("Decoding a PNG with 16 bits in each of several channels")
        with self._open_tiff() as file:
            page = file.pages.first
            check_pixels(math.prod(page.shape), 4 * math.prod(self.shape))
            # tifffile needs another large package for LZW.
            if page.compression.name == "LZW" and page.dtype == np.uint16 and page.samplesperpixel in (2, 3, 4):
                return self._decode_with_ffmpeg("Decoding this kind of TIFF")
            pixels = page.asarray(squeeze=False)[:, 0]
        return np.ascontiguousarray(pixels.transpose(1, 2, 0, 3)).reshape(height, width, -1)

    def _decode_with_ffmpeg(self, purpose: str) -> Array:
        """Decode an image with 16 bits in each channel."""
        av = require("av", "media", purpose)
        [frame] = av.CodecContext.create(self._format, "r").decode(av.Packet(self._data))
        dtype, components = ">u2" if frame.format.is_big_endian else "<u2", frame.format.components
        planes = [
            np.frombuffer(plane, dtype).reshape(-1, plane.line_size // 2)[: frame.height] for plane in frame.planes
        ]
        if len(planes) > 1:
            return np.stack([planes[component.plane][:, : frame.width] for component in components], 2).astype(
                np.uint16
            )
        return planes[0][:, : frame.width * len(components)].reshape(frame.height, frame.width, -1).astype(np.uint16)


def bounds_of(box: Box) -> tuple[int, int, int, int]:
    """Return the whole pixels that a box touches, as (top, left, bottom, right)."""
    top, left, height, width = box
    return int(top), int(left), math.ceil(top + height), math.ceil(left + width)


def _mirrored_axes(orientation: int) -> tuple[bool, bool]:
    """Return whether the stored rows and columns are reversed. From 5 on, the axes are then swapped."""
    return orientation in (3, 4, 6, 7), orientation in (2, 3, 7, 8)


def _upright(pixels: Array, orientation: int) -> Array:
    mirrors_rows, mirrors_columns = _mirrored_axes(orientation)
    pixels = pixels[:: -1 if mirrors_rows else 1, :: -1 if mirrors_columns else 1]
    return pixels.swapaxes(0, 1) if orientation >= 5 else pixels


def _without_palette(image: Any) -> Any:
    """Raw pixels have lost their palette, and Pillow would make them all black. Their indices are what is left."""
    import PIL.Image

    return PIL.Image.frombytes("L" if image.mode == "P" else "LA", image.size, image.tobytes())


def _as_pillow_image(pixels: Array) -> Any:
    import PIL.Image

    if pixels.shape[2] == 1 and pixels.dtype != np.uint8:
        return PIL.Image.fromarray(pixels[:, :, 0].astype(np.uint16 if pixels.dtype == np.uint16 else np.float32))
    if pixels.dtype not in (np.uint8, np.uint16) or pixels.shape[2] > 4:
        raise FormatError(f"an image of {pixels.shape[2]} {pixels.dtype} channels has no conversion. Pass mode=None")
    pixels = (pixels >> 8).astype(np.uint8) if pixels.dtype == np.uint16 else pixels
    return PIL.Image.fromarray(pixels[:, :, 0] if pixels.shape[2] == 1 else pixels)


def _converted(image: Any, mode: str | None) -> Array:
    """Return the pixels of a Pillow image in `mode`, or in the mode that keeps its channels and its depth."""
    import PIL.Image

    if image.mode.startswith("I;16") and mode not in (None, "I", "F", image.mode):
        # Pillow would clip the 16-bit values to 255 instead of scaling them.
        image = PIL.Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    if image.mode in ("P", "PA") and mode not in ("P", "PA"):
        image = image.convert("RGBA" if image.has_transparency_data else "RGB")
    if mode is None and image.mode == "1":
        mode = "L"
    pixels = np.asarray(image if mode in (None, image.mode) else image.convert(mode))
    pixels = pixels.astype(pixels.dtype.newbyteorder("="), copy=False)
    return pixels[:, :, None] if pixels.ndim == 2 else pixels

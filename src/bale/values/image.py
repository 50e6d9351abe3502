"""`Image`: an encoded image that is decoded on request.

Pillow does most of the decoding, with the GIL released. Pillow loses precision on 16-bit multi-channel PNGs and on some
TIFFs, so FFmpeg and tifffile decode those. Resizing a color JPEG, the usual step in training, has a fast path (see
`jpeg.py`).
"""

import contextlib
import io
import math
import operator
import sys
from collections.abc import Iterator
from typing import Any, ClassVar, Self

import numpy as np

from bale import _core
from bale.aliases import Array
from bale.errors import BaleError, CorruptError, FormatError, LimitError
from bale.runtime.extras import require
from bale.values.html_preview import figure_html, thumbnail_html
from bale.values.jpeg import decode_top_rows, read_color_header
from bale.values.media import Media

MAX_PIXELS = 2**27

_PNG_MODES = ("1", "L", "LA", "P", "RGB", "RGBA", "I;16")
_TIFF_MODES = ("CMYK", "F", "I", "LAB", "PA", "I;16B", "YCbCr")

# The bytes of a PNG's header that hold the bit depth and the color type, and their values for 16-bit images.
_PNG_DEPTH_AND_COLOR = slice(24, 26)
_PNG_RGB_16, _PNG_GRAY_ALPHA_16, _PNG_RGBA_16 = b"\x10\x02", b"\x10\x04", b"\x10\x06"
# TIFF tags, and two values of the sample format.
_TIFF_BITS_PER_SAMPLE, _TIFF_SAMPLE_FORMAT = 258, 339
_TIFF_UNSIGNED, _TIFF_FLOAT = 1, 3


def _has_file_format(mode: str, width: int, height: int) -> bool:
    """Return whether PNG or TIFF can store an image of this mode and size."""
    return mode in _PNG_MODES + _TIFF_MODES and width > 0 and height > 0


def is_pil_image(value: object) -> bool:
    """Return whether `value` is a Pillow image, without importing Pillow."""
    return isinstance(value, getattr(sys.modules.get("PIL.Image"), "Image", ()))


@contextlib.contextmanager
def translate_decoder_errors(subject: str) -> Iterator[None]:
    """Turn a decoder's exceptions into `CorruptError` or `LimitError`. `subject` names the media in the message.

    Decoders raise nearly every type of exception on bad bytes, so almost everything is caught.
    """
    try:
        yield
    except (BaleError, ImportError, MemoryError):
        raise
    except Exception as error:
        error_class = LimitError if "DecompressionBomb" in type(error).__name__ else CorruptError
        raise error_class(f"the {subject} cannot be decoded: {error}") from error


def check_pixels(count: int, max_pixels: int) -> None:
    if count > max_pixels:
        raise LimitError(f"decoding would produce at least {count:,} pixels, which exceeds max_pixels={max_pixels}")


class Image(Media):
    """An image in its stored encoding. It is decoded or re-encoded only on request."""

    __module__ = "bale"

    __slots__ = ("_layout",)  # Existing pickles contain this name, so it cannot change.

    _signatures: ClassVar[dict[str, bytes]] = {
        "jpeg": rb"\xff\xd8\xff",
        "png": rb"\x89PNG\r\n\x1a\n",
        "webp": rb"RIFF....WEBP",
        "gif": rb"GIF8[79]a",
        "tiff": rb"II[*+]\x00|MM\x00[*+]",
        "bmp": rb"BM....\x00\x00\x00\x00....[\x0c\x28\x34\x38\x40\x6c\x7c]\x00\x00\x00",
        "avif": rb"....ftypavi[fs]",
        "jpeg2000": rb"\x00\x00\x00\x0cjP  \r\n|\xff\x4f\xff\x51",
    }

    def __init__(self, data: bytes | bytearray | memoryview) -> None:
        super().__init__(data)
        # (Pillow mode, width, height) if the bytes are raw pixels, and None if they are an image file.
        self._layout: tuple[str, int, int] | None = None

    @classmethod
    def _from_pixels(cls, pixels: bytes, mode: str, width: int, height: int) -> Self:
        """Wrap raw pixels, laid out as by Pillow's `tobytes`."""
        image = cls(pixels)
        image._layout = (str(mode), int(width), int(height))
        return image

    @classmethod
    def from_pil(cls, picture: Any) -> Self:
        """Convert a Pillow image. An unmodified image keeps its original file, and any other is encoded losslessly."""
        if original := original_file_bytes(picture):
            return cls(original)
        if not _has_file_format(picture.mode, *picture.size):
            return cls._from_pixels(picture.tobytes(), picture.mode, *picture.size)
        file = io.BytesIO()
        if picture.mode in _PNG_MODES:
            picture.save(file, "PNG", compress_level=1)
        else:
            picture.save(file, "TIFF", compression="raw")
        return cls(file.getvalue())

    @property
    def format(self) -> str:
        """The format detected from the bytes, such as `"jpeg"` or `"png"`; `"raw"` for raw pixels; or `"unknown"`."""
        return "raw" if self._layout else super().format

    def _state(self) -> Any:
        return [self._data, *self._layout] if self._layout else self._data

    def _can_be_saved(self) -> bool:
        """Return whether `_file_bytes` will succeed. It fails for raw pixels that no image format can store."""
        return not self._layout or _has_file_format(*self._layout)

    def _file_bytes(self) -> bytes:
        if not self._layout:
            return self._data
        encoded = self.from_pil(self.to_pil())
        if encoded._layout:
            mode, width, height = self._layout
            raise FormatError(f"no image file format can store {width}x{height} pixels of mode {mode}")
        return encoded._data

    def _repr_html_(self) -> str:
        try:
            pixels = self.decode("RGB")
        except BaleError as error:
            return figure_html("", [str(error)], self.format, len(self._data))
        details = [f"{pixels.shape[1]} \N{MULTIPLICATION SIGN} {pixels.shape[0]}"]
        return figure_html(thumbnail_html(pixels) if pixels.size else "", details, self.format, len(self._data))

    def _open(self, max_pixels: int) -> Any:
        """Return a Pillow image whose size has been checked. A file's pixels are not decoded yet."""
        import PIL.Image

        if self._layout:
            mode, width, height = self._layout
            check_pixels(width * height, min(max_pixels, 8 * len(self._data)))
            return PIL.Image.frombytes(mode, (width, height), self._data)
        # Only the plugin for the detected format gets the bytes, because some other plugins run external programs.
        name = self.format.upper()
        for load_plugins in (PIL.Image.preinit, PIL.Image.init):
            if name not in PIL.Image.OPEN:
                load_plugins()
        if name not in PIL.Image.OPEN:
            raise FormatError("the bytes are not an image in a format that bale can decode")
        image = PIL.Image.OPEN[name][0](io.BytesIO(self._data), "")
        check_pixels(image.width * image.height, max_pixels)
        return image

    def to_pil(self, *, max_pixels: int = MAX_PIXELS) -> Any:
        """Decode to a Pillow image, which also gives access to frames after the first."""
        with translate_decoder_errors("image"):
            image = self._open(max_pixels)
            image.load()
        return image

    @property
    def shape(self) -> tuple[int, int, int]:
        """The (height, width, channels) that `decode()` would return. Only the header is read."""
        header = None if self._layout else read_color_header(self._data)
        if header:
            return header.height, header.width, 3
        with translate_decoder_errors("image"):
            if self._pillow_loses_precision("tiff", sys.maxsize):
                with _open_tiff(self._data) as file:
                    page = file.pages.first
                    return page.imagelength, page.imagewidth, page.samplesperpixel
            image = self._open(sys.maxsize)
            channels = len(image.getbands())
            if image.mode in ("P", "PA"):
                channels = 4 if image.has_transparency_data else 3
            elif image.format == "PNG" and self._data[_PNG_DEPTH_AND_COLOR] == _PNG_GRAY_ALPHA_16:
                channels = 2  # Pillow reports RGBA for this type.
            return image.height, image.width, channels

    def decode(
        self,
        mode: str | None = None,
        size: tuple[int, int] | None = None,
        *,
        crop: tuple[int, int, int, int] | None = None,
        max_pixels: int = MAX_PIXELS,
    ) -> Array:
        """Decode the first frame to an array of shape (height, width, channels).

        Palettes are applied, but EXIF rotation is not. `mode` is a Pillow mode such as `"RGB"`; without it, the stored
        channels and bit depth are kept. `crop` is (top, left, height, width) and is applied before resizing. `size` is
        the (height, width) to resize to, with an antialiased bilinear filter.
        """
        import PIL.Image

        if mode is not None and mode not in PIL.Image.MODES:
            raise ValueError(f'mode must be a Pillow mode such as "RGB" or "L", not {mode!r}')
        if size is not None and (len(size) != 2 or min(size) < 1):
            raise ValueError(f"size must be (height, width), not {size!r}")
        resizes_to_rgb = size and mode in (None, "RGB") and not self._layout
        header = read_color_header(self._data) if resizes_to_rgb else None
        if size and header:
            left, top, right, bottom = _crop_box(crop, header.width, header.height)
            # A larger reduction is left to `_decode_with_pillow`, which shrinks the JPEG while decoding it.
            if bottom - top < min(4 * size[0], 100 * (right - left)):
                check_pixels(header.height * header.width, max_pixels)
                with translate_decoder_errors("image"):
                    return _core.resize_rgb(decode_top_rows(self._data, header, bottom)[top:bottom, left:right], *size)
        with translate_decoder_errors("image"):
            exact_pixels = self._decode_without_pillow(max_pixels) if mode is None and size is None else None
            image = self._open(max_pixels) if exact_pixels is None else None
        if exact_pixels is not None:
            left, top, right, bottom = _crop_box(crop, exact_pixels.shape[1], exact_pixels.shape[0])
            return np.ascontiguousarray(exact_pixels[top:bottom, left:right])
        return _decode_with_pillow(image, len(self._data), mode, size, crop)

    def _pillow_loses_precision(self, format: str, max_pixels: int) -> bool:
        """Return whether the image is in `format`, "png" or "tiff", and of a type that Pillow cannot decode exactly."""
        if self.format != format:
            return False
        if format == "png":
            return self._data[_PNG_DEPTH_AND_COLOR] in (_PNG_RGB_16, _PNG_GRAY_ALPHA_16, _PNG_RGBA_16)
        with contextlib.suppress(SyntaxError, OSError):
            image = self._open(max_pixels)
            bits = image.tag_v2.get(_TIFF_BITS_PER_SAMPLE, (1,))
            sample_formats = image.tag_v2.get(_TIFF_SAMPLE_FORMAT, (_TIFF_UNSIGNED,))
            has_supported_depth = max(bits) <= 8 or bits == (16,)
            is_unsigned = set(sample_formats) == {_TIFF_UNSIGNED}
            if has_supported_depth and is_unsigned and len(bits) == len(image.getbands()):
                return False
            return (bits, sample_formats) != ((32,), (_TIFF_FLOAT,))
        return True

    def _decode_without_pillow(self, max_pixels: int) -> Array | None:
        """Decode with FFmpeg or tifffile if Pillow would lose precision. Otherwise return None."""
        if self._pillow_loses_precision("png", max_pixels):
            self._open(max_pixels)
            av = require("av", "media", "Decoding a PNG with 16 bits in each of several channels")
            [frame] = av.CodecContext.create("png", "r").decode(av.Packet(self._data))
            channels = len(frame.format.components)
            [plane] = frame.planes
            padded_rows = np.frombuffer(plane, ">u2").reshape(-1, plane.line_size // 2)
            rows = padded_rows[: frame.height, : frame.width * channels]
            return rows.reshape(frame.height, frame.width, channels).astype(np.uint16)
        if not self._pillow_loses_precision("tiff", max_pixels):
            return None
        with _open_tiff(self._data) as file:
            page = file.pages.first
            check_pixels(math.prod(page.shape) // min(page.samplesperpixel, 4), max_pixels)
            pixels = page.asarray(squeeze=False)[:, 0]
        return np.ascontiguousarray(pixels.transpose(1, 2, 0, 3)).reshape(*pixels.shape[1:3], -1)


def _open_tiff(data: bytes) -> Any:
    return require("tifffile", "media", "Decoding this kind of TIFF").TiffFile(io.BytesIO(data))


def _crop_box(crop: tuple[int, int, int, int] | None, width: int, height: int) -> tuple[int, int, int, int]:
    """Validate `crop`, and return it as a Pillow box: (left, top, right, bottom)."""
    if crop is None:
        return 0, 0, width, height
    top, left, rows, columns = map(operator.index, crop) if len(crop) == 4 else (0, 0, 0, 0)
    if not (0 <= top < top + rows <= height and 0 <= left < left + columns <= width):
        raise ValueError(f"crop must be (top, left, height, width) within {height} x {width} pixels, not {crop!r}")
    return left, top, left + columns, top + rows


def _decode_with_pillow(
    image: Any,
    file_size: int,
    mode: str | None,
    size: tuple[int, int] | None,
    crop: tuple[int, int, int, int] | None,
) -> Array:
    """Decode, crop, convert and resize an opened Pillow image, with the arguments of `Image.decode`."""
    import PIL.Image

    box = _crop_box(crop, *image.size)
    with translate_decoder_errors("image"):
        # Decode the file as one block, because Pillow takes the GIL again for each block.
        image.decodermaxblock = file_size
        if size and image.format == "JPEG" and box[3] - box[1] >= 4 * size[0]:
            box = _shrink_while_decoding(image, box, size)
        image = _convert_mode(image.crop(box) if crop else image, mode)
        if size and image.mode == "RGB" and image.height < 100 * image.width:
            padded = np.frombuffer(image.tobytes("raw", "RGBX"), np.uint8)
            return _core.resize_rgb(padded.reshape(image.height, image.width, 4), *size)
        if size and image.size != (size[1], size[0]):
            image = image.resize((size[1], size[0]), PIL.Image.Resampling.BILINEAR)
        pixels = np.asarray(image)
    pixels = pixels.astype(pixels.dtype.newbyteorder("="))
    return pixels[:, :, None] if pixels.ndim == 2 else pixels


def _shrink_while_decoding(image: Any, box: tuple[int, int, int, int], size: tuple[int, int]) -> Any:
    """Tell the JPEG decoder to downscale, which is almost free, and return `box` at the new scale.

    The box stays at least twice as large as `size`, so that the antialiasing filter has pixels to work on.
    """
    width, height = image.size
    left, top, right, bottom = box
    min_width = -(-2 * size[1] * width // (right - left))
    min_height = -(-2 * size[0] * height // (bottom - top))
    draft = image.draft(None, (min_width, min_height))
    if not draft:
        return box
    _, (_, _, scaled_width, _) = draft
    return tuple(round(edge * scaled_width / width) for edge in box)


def _convert_mode(image: Any, mode: str | None) -> Any:
    import PIL.Image

    if image.mode.startswith("I;16") and mode not in (None, "I", "F", image.mode):
        # Pillow would clip the 16-bit values to 255 instead of scaling them.
        image = PIL.Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    if image.mode in ("P", "PA") and mode not in ("P", "PA"):
        image = image.convert("RGBA" if image.has_transparency_data else "RGB")
    if mode is None and image.mode == "1":
        mode = "L"
    return image if mode in (None, image.mode) else image.convert(mode)


def original_file_bytes(image: Any) -> bytes | None:
    """Return the bytes that a Pillow image was opened from, or None if they are gone or the image was modified."""
    file, path = getattr(image, "fp", None), getattr(image, "filename", None)
    if not image.format or image.tell():
        return None
    try:
        if file is not None and not getattr(file, "closed", False):
            position = file.tell()
            file.seek(0)
            stored = Image(file.read())
            file.seek(position)
        elif path:
            stored = Image.from_file(path)
        else:
            return None
        with translate_decoder_errors("image"):
            reopened = stored._open(sys.maxsize)
            if (reopened.mode, reopened.size) != (image.mode, image.size):
                return None
            # An image that is not decoded yet cannot have been modified.
            is_lazy = bool(image.tile) and file is not None
            is_same = is_lazy or (reopened.tobytes(), reopened.getpalette()) == (image.tobytes(), image.getpalette())
    except (OSError, BaleError):
        return None
    return stored.data if is_same else None

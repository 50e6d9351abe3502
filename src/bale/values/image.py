"""`Image`. Pillow decodes, with the GIL released; where it would drop bits, tifffile or FFmpeg does."""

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
from bale.values.embedding import figure, thumbnail
from bale.values.jpeg import colour_frame, top_rows
from bale.values.media import Media

MAX_PIXELS = 2**27

_PNG_MODES = ("1", "L", "LA", "P", "RGB", "RGBA", "I;16")
_TIFF_MODES = ("CMYK", "F", "I", "LAB", "PA", "I;16B", "YCbCr")


def _fits_a_file(mode: str, width: int, height: int) -> bool:
    return mode in _PNG_MODES + _TIFF_MODES and width > 0 and height > 0


def is_pil_image(value: object) -> bool:
    return isinstance(value, getattr(sys.modules.get("PIL.Image"), "Image", ()))


@contextlib.contextmanager
def reported_as_damage(what: str) -> Iterator[None]:
    """Decoders raise nearly every kind of exception on bad bytes."""
    try:
        yield
    except (BaleError, ImportError, MemoryError):
        raise
    except Exception as error:
        kind = LimitError if "DecompressionBomb" in type(error).__name__ else CorruptError
        raise kind(f"the {what} cannot be decoded: {error}") from error


def check_pixels(count: int, max_pixels: int) -> None:
    if count > max_pixels:
        raise LimitError(f"decoding would give {count:,} pixels or more, which is over max_pixels={max_pixels}")


class Image(Media):
    """A picture as it is stored. Nothing is decoded or re-encoded unasked."""

    __module__ = "bale"

    __slots__ = ("_layout",)  # Pickled pictures hold this name, so it cannot change.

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
        # Pillow's mode, the width and the height, if the bytes are bare pixels.
        self._layout: tuple[str, int, int] | None = None

    @classmethod
    def _of_pixels(cls, pixels: bytes, mode: str, width: int, height: int) -> Self:
        image = cls(pixels)
        image._layout = (str(mode), int(width), int(height))
        return image

    @classmethod
    def from_pil(cls, picture: Any) -> Self:
        """The picture's file if it is untouched since it was opened, or else a lossless encoding of it."""
        if original := original_file(picture):
            return cls(original)
        if not _fits_a_file(picture.mode, *picture.size):
            return cls._of_pixels(picture.tobytes(), picture.mode, *picture.size)
        file = io.BytesIO()
        if picture.mode in _PNG_MODES:
            picture.save(file, "PNG", compress_level=1)
        else:
            picture.save(file, "TIFF", compression="raw")
        return cls(file.getvalue())

    @property
    def format(self) -> str:
        """`"jpeg"`, `"png"`, `"tiff"` and so on, from the bytes; `"raw"` for bare pixels; or `"unknown"`."""
        return "raw" if self._layout else super().format

    def _state(self) -> Any:
        return [self._data, *self._layout] if self._layout else self._data

    def _has_file_form(self) -> bool:
        """False for bare pixels that no image format holds."""
        return not self._layout or _fits_a_file(*self._layout)

    def _as_file(self) -> bytes:
        if not self._layout:
            return self._data
        image = self.from_pil(self.to_pil())
        if image._layout:
            raise FormatError(
                f"no picture file holds {self._layout[1]}x{self._layout[2]} pixels of mode {self._layout[0]}"
            )
        return image._data

    def _repr_html_(self) -> str:
        try:
            pixels = self.decode("RGB")
        except BaleError as error:
            return figure("", [str(error)], self.format, len(self._data))
        facts = [f"{pixels.shape[1]} \N{MULTIPLICATION SIGN} {pixels.shape[0]}"]
        return figure(thumbnail(pixels) if pixels.size else "", facts, self.format, len(self._data))

    def _open(self, max_pixels: int) -> Any:
        import PIL.Image

        if self._layout:
            mode, width, height = self._layout
            check_pixels(width * height, min(max_pixels, 8 * len(self._data)))
            return PIL.Image.frombytes(mode, (width, height), self._data)
        # Only the plugin that the bytes call for sees them. Some of the others start programs.
        name = self.format.upper()
        for load_plugins in (PIL.Image.preinit, PIL.Image.init):
            if name not in PIL.Image.OPEN:
                load_plugins()
        if name not in PIL.Image.OPEN:
            raise FormatError("the bytes are not a picture in a format that bale can decode")
        picture = PIL.Image.OPEN[name][0](io.BytesIO(self._data), "")
        check_pixels(picture.width * picture.height, max_pixels)
        return picture

    def to_pil(self, *, max_pixels: int = MAX_PIXELS) -> Any:
        """A Pillow image, which also gives access to further frames."""
        with reported_as_damage("picture"):
            picture = self._open(max_pixels)
            picture.load()
        return picture

    @property
    def shape(self) -> tuple[int, int, int]:
        """The height, width and channels that `decode()` gives, from the header alone."""
        if not self._layout and (frame := colour_frame(self._data)):
            return frame.height, frame.width, 3
        with reported_as_damage("picture"):
            if self._is_beyond_pillow("tiff", sys.maxsize):
                with _tiff_file(self._data) as file:
                    page = file.pages.first
                    return page.imagelength, page.imagewidth, page.samplesperpixel
            picture = self._open(sys.maxsize)
            channels = len(picture.getbands())
            if picture.mode in ("P", "PA"):
                channels = 4 if picture.has_transparency_data else 3
            is_deep_grey = picture.format == "PNG" and self._data[24:26] == b"\x10\x04"
            return picture.height, picture.width, 2 if is_deep_grey else channels

    def decode(
        self,
        mode: str | None = None,
        size: tuple[int, int] | None = None,
        *,
        crop: tuple[int, int, int, int] | None = None,
        max_pixels: int = MAX_PIXELS,
    ) -> Array:
        """The first frame as an array of height, width and channels. Palettes apply; EXIF rotation does not.

        `mode` is one of Pillow's, such as `"RGB"`; without it, channels and depth are as stored. `crop` is (top,
        left, height, width), and comes first. `size` is (height, width), reached with an antialiased bilinear filter.
        """
        import PIL.Image

        if mode is not None and mode not in PIL.Image.MODES:
            raise ValueError(f'mode must be one of Pillow\'s, such as "RGB" or "L", not {mode!r}')
        if size is not None and (len(size) != 2 or min(size) < 1):
            raise ValueError(f"size must be (height, width), not {size!r}")
        if size and mode in (None, "RGB") and not self._layout and (frame := colour_frame(self._data)):
            left, top, right, bottom = _box_of(crop, frame.width, frame.height)
            # Larger ones are shrunk while they are decoded.
            if bottom - top < min(4 * size[0], 100 * (right - left)):
                check_pixels(frame.height * frame.width, max_pixels)
                with reported_as_damage("picture"):
                    return _core.resize_rgb(top_rows(self._data, frame, bottom)[top:bottom, left:right], *size)
        with reported_as_damage("picture"):
            exact = self._decode_beyond_pillow(max_pixels) if mode is None and size is None else None
            picture = self._open(max_pixels) if exact is None else None
        if exact is not None:
            left, top, right, bottom = _box_of(crop, exact.shape[1], exact.shape[0])
            return np.ascontiguousarray(exact[top:bottom, left:right])
        return _pixels_of(picture, len(self._data), mode, size, crop)

    def _is_beyond_pillow(self, format: str, max_pixels: int) -> bool:
        """Whether it is of that format, in a kind of which Pillow would drop bits."""
        if self.format != format:
            return False
        if format == "png":
            return self._data[24:26] in (b"\x10\x02", b"\x10\x04", b"\x10\x06")
        with contextlib.suppress(SyntaxError, OSError):
            picture = self._open(max_pixels)
            bits, kind = picture.tag_v2.get(258, (1,)), picture.tag_v2.get(339, (1,))
            is_plain = (max(bits) <= 8 or bits == (16,)) and set(kind) == {1} and len(bits) == len(picture.getbands())
            return not is_plain and (bits, kind) != ((32,), (3,))
        return True

    def _decode_beyond_pillow(self, max_pixels: int) -> Array | None:
        if self._is_beyond_pillow("png", max_pixels):
            self._open(max_pixels)
            av = require("av", "media", "Decoding a PNG with 16 bits in each of several channels")
            [frame] = av.CodecContext.create("png", "r").decode(av.Packet(self._data))
            channels, [plane] = len(frame.format.components), frame.planes
            rows = np.frombuffer(plane, ">u2").reshape(-1, plane.line_size // 2)[
                : frame.height, : frame.width * channels
            ]
            return rows.reshape(frame.height, frame.width, channels).astype(np.uint16)
        if not self._is_beyond_pillow("tiff", max_pixels):
            return None
        with _tiff_file(self._data) as file:
            page = file.pages.first
            check_pixels(math.prod(page.shape) // min(page.samplesperpixel, 4), max_pixels)
            pixels = page.asarray(squeeze=False)[:, 0]
        return np.ascontiguousarray(pixels.transpose(1, 2, 0, 3)).reshape(*pixels.shape[1:3], -1)


def _tiff_file(data: bytes) -> Any:
    return require("tifffile", "media", "Decoding this kind of TIFF").TiffFile(io.BytesIO(data))


def _box_of(crop: tuple[int, int, int, int] | None, width: int, height: int) -> tuple[int, int, int, int]:
    """Pillow's left, top, right and bottom."""
    if crop is None:
        return 0, 0, width, height
    top, left, rows, columns = map(operator.index, crop) if len(crop) == 4 else (0, 0, 0, 0)
    if not (0 <= top < top + rows <= height and 0 <= left < left + columns <= width):
        raise ValueError(f"crop must be (top, left, height, width) within {height} x {width} pixels, not {crop!r}")
    return left, top, left + columns, top + rows


def _pixels_of(
    picture: Any,
    stored_size: int,
    mode: str | None,
    size: tuple[int, int] | None,
    crop: tuple[int, int, int, int] | None,
) -> Array:
    import PIL.Image

    (width, height), box = picture.size, _box_of(crop, *picture.size)
    with reported_as_damage("picture"):
        picture.decodermaxblock = stored_size  # Each further block would take the GIL again.
        if size and picture.format == "JPEG" and box[3] - box[1] >= 4 * size[0]:
            # The decoder can shrink almost for free. Twice the size is left for the filter to work on.
            least = -(-2 * size[1] * width // (box[2] - box[0])), -(-2 * size[0] * height // (box[3] - box[1]))
            drafted = picture.draft(None, least)
            box = tuple(round(edge * drafted[1][2] / width) for edge in box) if drafted else box
        picture = _converted(picture.crop(box) if crop else picture, mode)
        if size and picture.mode == "RGB" and picture.height < 100 * picture.width:
            padded = np.frombuffer(picture.tobytes("raw", "RGBX"), np.uint8)
            return _core.resize_rgb(padded.reshape(picture.height, picture.width, 4), *size)
        if size and picture.size != (size[1], size[0]):
            picture = picture.resize((size[1], size[0]), PIL.Image.Resampling.BILINEAR)
        pixels = np.asarray(picture)
    pixels = pixels.astype(pixels.dtype.newbyteorder("="))
    return pixels[:, :, None] if pixels.ndim == 2 else pixels


def _converted(picture: Any, mode: str | None) -> Any:
    import PIL.Image

    if picture.mode.startswith("I;16") and mode not in (None, "I", "F", picture.mode):
        # Pillow would clip to 255, not scale.
        picture = PIL.Image.fromarray((np.asarray(picture) >> 8).astype(np.uint8))
    if picture.mode in ("P", "PA") and mode not in ("P", "PA"):
        picture = picture.convert("RGBA" if picture.has_transparency_data else "RGB")
    mode = "L" if mode is None and picture.mode == "1" else mode
    return picture if mode in (None, picture.mode) else picture.convert(mode)


def original_file(picture: Any) -> bytes | None:
    """The bytes that a Pillow image was opened from, if they can still be had and still show what it shows."""
    file, path = getattr(picture, "fp", None), getattr(picture, "filename", None)
    if not picture.format or picture.tell():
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
        with reported_as_damage("picture"):
            fresh = stored._open(sys.maxsize)
            if (fresh.mode, fresh.size) != (picture.mode, picture.size):
                return None
            is_unread = bool(picture.tile) and file is not None
            is_same = is_unread or (fresh.tobytes(), fresh.getpalette()) == (picture.tobytes(), picture.getpalette())
    except (OSError, BaleError):
        return None
    return stored.data if is_same else None

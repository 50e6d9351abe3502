"""`Image`: an encoded image that is decoded on request. `image_batch.py` does the decoding."""

import io
import sys
from typing import Any, ClassVar, Literal, Self

import numpy as np

from bale import _core
from bale.aliases import Array
from bale.errors import BaleError, FormatError
from bale.values.crops import checked_crop
from bale.values.html_preview import figure_html, thumbnail_html
from bale.values.image_batch import ImageBatch, checked_target
from bale.values.image_files import PPM_HEADER, ImageFile, as_raw_pixels, open_with_pillow, translate_decoder_errors
from bale.values.media import Media
from bale.values.video_frames import FrameReference

MAX_PIXELS = 2**27

_PNG_MODES = ("1", "L", "LA", "P", "RGB", "RGBA", "I;16")
_TIFF_MODES = ("CMYK", "F", "I", "LAB", "PA", "I;16B", "YCbCr")


def _has_file_format(mode: str, width: int, height: int) -> bool:
    """Return whether PNG or TIFF can store an image of this mode and size."""
    return mode in _PNG_MODES + _TIFF_MODES and width > 0 and height > 0


def is_pil_image(value: object) -> bool:
    """Return whether `value` is a Pillow image, without importing Pillow."""
    return isinstance(value, getattr(sys.modules.get("PIL.Image"), "Image", ()))


class Image(Media):
    """An encoded image file, which is decoded or re-encoded only on request.

    Args:
        data: The bytes of the file. To read a path, use `Image.from_file`.

    Examples:
        >>> image = bale.Image.from_file("photo.jpg")
        >>> image.format, image.shape
        ('jpeg', (480, 640, 3))
    """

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
        "ppm": PPM_HEADER,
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

    @property
    def _frame(self) -> FrameReference | None:
        """The frame of a video that this image stands for. `Image._referring_to(frame)` makes such an image."""
        return self._data if self._is_lazy else None

    @property
    def data(self) -> bytes:
        """The bytes of the encoded file. For a frame of a video, these are the frame's pixels encoded as PNG."""
        return self.from_pil(self.to_pil())._data if self._frame else self._data  # type: ignore[no-any-return]

    @classmethod
    def from_pil(cls, picture: Any) -> Self:
        """Convert a Pillow image. An unmodified image keeps its original file, and any other is encoded losslessly.

        Args:
            picture: A `PIL.Image.Image`.

        Examples:
            >>> import PIL.Image
            >>> bale.Image.from_pil(PIL.Image.new("RGB", (64, 48))).format
            'png'
        """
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
        return "raw" if self._layout else "png" if self._frame else super().format

    def _state(self) -> Any:
        return [self._data, *self._layout] if self._layout else self.data

    def _can_be_saved(self) -> bool:
        """Return whether `_file_bytes` will succeed. It fails for raw pixels that no image format can store."""
        return not self._layout or _has_file_format(*self._layout)

    def _file_bytes(self) -> bytes:
        if not self._layout:
            return self.data
        encoded = self.from_pil(self.to_pil())
        if encoded._layout:
            mode, width, height = self._layout
            raise FormatError(f"no image file format can store {width}x{height} pixels of mode {mode}")
        return encoded.data

    def __repr__(self) -> str:
        frame = self._frame
        return f"<bale.Image {frame.origin}, frame at {frame.time:.3f} s>" if frame else super().__repr__()

    def _repr_html_(self) -> str:
        try:
            pixels = self.decode("RGB")
        except BaleError as error:
            return figure_html("", [str(error)], self.format, 0 if self._frame else self._size)
        details = [f"{pixels.shape[1]} \N{MULTIPLICATION SIGN} {pixels.shape[0]}"]
        return figure_html(thumbnail_html(pixels) if pixels.size else "", details, self.format, self._size)

    def _open(self, max_pixels: int) -> Any:
        """Return a Pillow image whose size has been checked. A file's pixels are not decoded yet."""
        if self._frame:
            data, layout = as_raw_pixels(self._frame.pixels())
            return open_with_pillow(data, "raw", layout, max_pixels)
        return open_with_pillow(self._data, self.format, self._layout, max_pixels)

    @property
    def _stored_file(self) -> bytes | None:
        """The bytes, if they are an image file that is in memory."""
        return None if self._layout or type(self._data) is not bytes else self._data

    def _open_file(self, upright: bool) -> ImageFile | FrameReference:
        return self._frame or ImageFile(self._data, self.format, self._layout, upright)

    def to_pil(self, *, max_pixels: int = MAX_PIXELS) -> Any:
        """Decode to a Pillow image, which also gives access to the frames after the first.

        Args:
            max_pixels: Raise `LimitError` for an image with more pixels than this. The default is `2**27`.

        Examples:
            >>> bale.Image.from_file("photo.jpg").to_pil().size
            (640, 480)
        """
        if self._frame:
            return self._open(max_pixels)
        with translate_decoder_errors("image"):
            image = self._open(max_pixels)
            image.load()
        return image

    @property
    def shape(self) -> tuple[int, int, int]:
        """The (height, width, channels) that `decode()` would return. Only the header is read."""
        height, width, channels = _core.jpeg_shapes([self._stored_file], True)[0].tolist()
        return (height, width, channels) if height else self._open_file(upright=True).shape

    def decode(
        self,
        mode: str | None = None,
        size: tuple[int, int] | None = None,
        *,
        crop: tuple[int, int, int, int] | None = None,
        resample: Literal["nearest", "bilinear", "bicubic", "lanczos"] = "bilinear",
        upright: bool = True,
        max_pixels: int = MAX_PIXELS,
    ) -> Array:
        """Decode the first frame to an array of shape (height, width, channels).

        For a batch of images, `bale.decode_images` is faster.

        Args:
            mode: A Pillow mode such as `"RGB"`. By default, the stored channels and bit depth are kept, and a palette
                is applied.
            size: The (height, width) to resize to, with antialiasing.
            crop: The region (top, left, height, width) to keep. It applies after `upright` and before `size`.
            resample: The filter for resizing.
            upright: Apply the EXIF orientation.
            max_pixels: Raise `LimitError` for an image with more pixels than this. The default is `2**27`.

        Examples:
            >>> bale.Image.from_file("photo.jpg").decode("RGB", (224, 224), crop=(0, 80, 480, 480)).shape
            (224, 224, 3)
        """
        target, files = checked_target(size, mode, resample), [self._stored_file]
        batch = ImageBatch(files, lambda _: self._open_file(upright), lambda *_: None, mode, upright)
        height, width, _ = batch.shapes[0].tolist()
        box = (0, 0, height, width) if crop is None else checked_crop(crop, height, width)
        return batch.decode(target, np.array([box]), np.zeros(1, bool), max_pixels)[0]  # type: ignore[no-any-return]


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

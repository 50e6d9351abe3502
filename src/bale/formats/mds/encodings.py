"""The column encodings of mosaicml-streaming 0.13, each as a reader and a writer for one value.

All numbers are little-endian. An encoding for arrays is named `ndarray[:DTYPE[:SHAPE]]`, and a value stores only what
the name leaves open: a byte for the dtype, then a byte `4 * rank + w` and each axis as an integer of `2**w` bytes, then
the elements. A `pil` value is the u32 width, height and length of the mode, the mode, and the raw pixels. A list of
images is a u32 count, a u32 size for each image, and the images. `list[...]` puts four zero bytes before the count.
"""

import decimal
import functools
import math
import struct
from collections.abc import Callable
from functools import partial
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from bale.aliases import Array
from bale.errors import FormatError
from bale.formats.base.stored_values import PLAIN_JSON, dump_json, is_json
from bale.values.audio import Audio
from bale.values.image import Image
from bale.values.video import Video

# The dtypes by the byte that identifies each in an `ndarray` value.
DTYPES = {
    8 * size + code: np.dtype(f"<{kind}{size}")
    for code, kind in enumerate("uif")
    for size in (1, 2, 4, 8)
    if (kind, size) != ("f", 1)
}
DTYPE_NAMES = {dtype.name: dtype for dtype in DTYPES.values()}
_DTYPE_BYTES = {dtype: bytes([byte]) for byte, dtype in DTYPES.items()}
_pack_int, _pack_float = struct.Struct("<q").pack, struct.Struct("<d").pack
# The values that bale stores for a field that a record lacks. Other readers decode them as None, and no other writer
# produces these exact bytes.
ABSENT = {"json": b"null ", "pkl": b"\x80\x04N0N."}


class Encoding(NamedTuple):
    """How one value is stored. `write` returns None if the value would not be read back unchanged."""

    read: Callable[[bytes], Any]
    write: Callable[[Any], bytes | None]
    # The size of every value in bytes, if it is fixed.
    size: int | None = None
    # The dtype and shape of numbers and arrays, if the encoding's name fixes them.
    dtype: np.dtype[Any] | None = None
    shape: tuple[int, ...] | None = None


def _write_bytes(value: Any) -> bytes | None:
    if type(value) is bytes:
        return value
    return value.data if type(value) in (Audio, Video) else None


def _write_text(value: Any) -> bytes | None:
    try:
        return value.encode() if type(value) is str else None
    except UnicodeError:
        return None


def _write_int(value: Any) -> bytes | None:
    return _pack_int(value) if type(value) is int and -(2**63) <= value < 2**63 else None


def _write_float(value: Any) -> bytes | None:
    return _pack_float(value) if isinstance(value, float) else None


def _write_number(dtype: np.dtype[Any], value: Any) -> bytes | None:
    return bytes(value.data) if isinstance(value, np.generic) and value.dtype == dtype else None


def _write_json(value: Any) -> bytes | None:
    value = value.item() if type(value) in (np.float64, np.bool_) else value
    return dump_json(value) if is_json(value) else None


def _text_encoding(cls: type, read: Callable[[str], Any]) -> Encoding:
    return Encoding(lambda data: read(data.decode()), lambda value: str(value).encode() if type(value) is cls else None)


@functools.lru_cache(1 << 14)
def _encode_shape(shape: tuple[int, ...]) -> bytes:
    width = next(width for width in range(4) if max(shape, default=0) >> (8 << width) == 0)
    return bytes([4 * len(shape) + width]) + np.array(shape, f"<u{1 << width}").tobytes()


def _write_array(dtype: np.dtype[Any] | None, shape: tuple[int, ...] | None, value: Any) -> bytes | None:
    if type(value) is not np.ndarray or value.dtype not in _DTYPE_BYTES or value.ndim > 63:
        return None
    if dtype is None:
        return _DTYPE_BYTES[value.dtype] + _encode_shape(value.shape) + value.tobytes()
    if value.dtype != dtype or shape not in (None, value.shape):
        return None
    return _encode_shape(value.shape) + value.tobytes() if shape is None else value.tobytes()


def _read_array(dtype: np.dtype[Any] | None, shape: tuple[int, ...] | None, data: bytes) -> Array:
    offset = 0
    if dtype is None:
        dtype, offset = DTYPES[data[0]], 1
    if shape is None:
        rank, width = divmod(data[offset], 4)
        shape = struct.unpack_from(f"<{rank}{'BHIQ'[width]}", data, offset + 1)
        offset += 1 + (rank << width)
    if math.prod(shape) * dtype.itemsize != len(data) - offset:
        raise ValueError(f"{len(data) - offset} bytes do not match an array of {dtype} with shape {shape}")
    return np.frombuffer(data, dtype, offset=offset).reshape(shape).copy()


def _read_pixels(data: bytes) -> Image:
    width, height, length = struct.unpack_from("<III", data)
    if length > min(16, len(data) - 12):
        raise ValueError("the image's mode is too long")
    return Image._from_pixels(data[12 + length :], data[12 : 12 + length].decode(), width, height)


def _write_pixels(value: Any) -> bytes | None:
    if type(value) is not Image or not value._layout:
        return None
    mode, width, height = value._layout
    return struct.pack("<III", width, height, len(mode)) + mode.encode() + value.data


def _write_image(format: str | None, value: Any) -> bytes | None:
    """Return the image's file. With `format=None` any format fits, as it does in upstream's `jpeg` columns."""
    return value.data if type(value) is Image and not value._layout and format in (None, value.format) else None


def _list_encoding(item: Encoding, prefix: bytes) -> Encoding:
    def read(data: bytes) -> list[Any]:
        [count] = struct.unpack_from("<I", data, len(prefix))
        sizes = np.frombuffer(data, "<u4", count, len(prefix) + 4)
        bounds = np.cumsum([len(prefix) + 4 + 4 * count, *sizes.tolist()]).tolist()
        if bounds[-1] != len(data):
            raise ValueError("the sizes of the list's items do not add up")
        return [item.read(data[start:end]) for start, end in pairwise(bounds)]

    def write(value: Any) -> bytes | None:
        if type(value) is not list or not (value or prefix):
            return None
        items: list[Any] = list(map(item.write, value))
        if None in items:
            return None
        return b"".join([prefix, struct.pack(f"<{1 + len(items)}I", len(items), *map(len, items)), *items])

    return Encoding(read, write)


def _number_encoding(dtype: np.dtype[Any]) -> Encoding:
    write = _write_float if dtype == np.float64 else partial(_write_number, dtype)
    return Encoding(lambda data: np.frombuffer(data, dtype)[0], write, dtype.itemsize, dtype)


_IMAGE_ENCODINGS = {
    "jpeg": Encoding(Image, partial(_write_image, None)),
    "png": Encoding(Image, partial(_write_image, "png")),
    "pil": Encoding(_read_pixels, _write_pixels),
}
_ENCODINGS = {
    "bytes": Encoding(bytes, _write_bytes),
    "str": Encoding(bytes.decode, _write_text),
    "int": Encoding(partial(int.from_bytes, byteorder="little", signed=True), _write_int, 8, np.dtype("<i8")),
    **{name: _number_encoding(dtype) for name, dtype in DTYPE_NAMES.items()},
    "str_int": _text_encoding(int, int),
    "str_float": _text_encoding(float, float),
    "str_decimal": _text_encoding(decimal.Decimal, decimal.Decimal),
    "json": Encoding(lambda data: PLAIN_JSON.record(data, 0, len(data)), _write_json),
    # The decoder and the encoder supply the real functions for pickles, because those depend on `allow_pickle`.
    "pkl": Encoding(bytes, _write_bytes),
    **_IMAGE_ENCODINGS,
    **{f"list[{name}]": _list_encoding(item, bytes(4)) for name, item in _IMAGE_ENCODINGS.items()},
    **dict.fromkeys(["jpeg_array", "jpegarray"], _list_encoding(_IMAGE_ENCODINGS["jpeg"], b"")),
}


@functools.lru_cache(1024)
def get_encoding(name: str) -> Encoding:
    """Return the encoding with this name, or raise `FormatError` if MDS has none."""
    if name in _ENCODINGS:
        return _ENCODINGS[name]
    family, dtype_name, lengths, *rest = [*name.split(":"), "", ""]
    axes = [axis.strip() for axis in lengths.split(",")] if lengths else None
    is_shape = axes is None or (dtype_name and all(axis.isdecimal() and len(axis) < 11 for axis in axes))
    if family != "ndarray" or any(rest) or (dtype_name and dtype_name not in DTYPE_NAMES) or not is_shape:
        raise FormatError(f"MDS has no encoding {name!r:.80}")
    dtype = DTYPE_NAMES.get(dtype_name)
    shape = None if axes is None else tuple(map(int, axes))
    size = None if shape is None else math.prod(shape) * DTYPE_NAMES[dtype_name].itemsize
    if (size or 0) >= 2**32:
        raise FormatError(f"the encoding {name!r:.80} describes values that are too large for a shard")
    return Encoding(partial(_read_array, dtype, shape), partial(_write_array, dtype, shape), size, dtype, shape)

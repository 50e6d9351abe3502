"""A column's encodings, value by value. A writer gives None for a value that would not come back as it is."""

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
from bale.formats.base.stored_values import PLAIN_JSON, is_json, json_of
from bale.values.audio_video import Audio, Video
from bale.values.image import Image

# By the byte that stands for each.
DTYPES = {
    8 * size + code: np.dtype(f"<{kind}{size}")
    for code, kind in enumerate("uif")
    for size in (1, 2, 4, 8)
    if (kind, size) != ("f", 1)
}
DTYPE_NAMES = {dtype.name: dtype for dtype in DTYPES.values()}
_DTYPE_BYTES = {dtype: bytes([byte]) for byte, dtype in DTYPES.items()}
_pack_int, _pack_float = struct.Struct("<q").pack, struct.Struct("<d").pack
# How bale writes that a record lacks a field. Others read these as None, and no other writer makes them.
ABSENT = {"json": b"null ", "pkl": b"\x80\x04N0N."}


class Encoding(NamedTuple):
    read: Callable[[bytes], Any]
    write: Callable[[Any], bytes | None]
    size: int | None = None
    # Of numbers and arrays, as far as the name fixes them.
    dtype: np.dtype[Any] | None = None
    shape: tuple[int, ...] | None = None


def _write_bytes(value: Any) -> bytes | None:
    return value if type(value) is bytes else value.data if type(value) in (Audio, Video) else None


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
    return json_of(value) if is_json(value) else None


def _as_text(cls: type, read: Callable[[str], Any]) -> Encoding:
    return Encoding(lambda data: read(data.decode()), lambda value: str(value).encode() if type(value) is cls else None)


@functools.lru_cache(1 << 14)
def _shape_bytes(shape: tuple[int, ...]) -> bytes:
    width = next(width for width in range(4) if max(shape, default=0) >> (8 << width) == 0)
    return bytes([4 * len(shape) + width]) + np.array(shape, f"<u{1 << width}").tobytes()


def _write_array(dtype: np.dtype[Any] | None, shape: tuple[int, ...] | None, value: Any) -> bytes | None:
    if type(value) is not np.ndarray or value.dtype not in _DTYPE_BYTES or value.ndim > 63:
        return None
    if dtype is None:
        return _DTYPE_BYTES[value.dtype] + _shape_bytes(value.shape) + value.tobytes()
    if value.dtype != dtype or shape not in (None, value.shape):
        return None
    return _shape_bytes(value.shape) + value.tobytes() if shape is None else value.tobytes()


def _read_array(dtype: np.dtype[Any] | None, shape: tuple[int, ...] | None, data: bytes) -> Array:
    at = 0
    if dtype is None:
        dtype, at = DTYPES[data[0]], 1
    if shape is None:
        rank, width = divmod(data[at], 4)
        shape, at = struct.unpack_from(f"<{rank}{'BHIQ'[width]}", data, at + 1), at + 1 + (rank << width)
    if math.prod(shape) * dtype.itemsize != len(data) - at:
        raise ValueError(f"{len(data) - at} bytes are no array of {dtype} with the shape {shape}")
    return np.frombuffer(data, dtype, offset=at).reshape(shape).copy()


def _read_pixels(data: bytes) -> Image:
    width, height, length = struct.unpack_from("<III", data)
    if length > min(16, len(data) - 12):
        raise ValueError("the picture has an impossible mode")
    return Image._from_pixels(data[12 + length :], data[12 : 12 + length].decode(), width, height)


def _write_pixels(value: Any) -> bytes | None:
    if type(value) is not Image or not value._layout:
        return None
    mode, width, height = value._layout
    return struct.pack("<III", width, height, len(mode)) + mode.encode() + value.data


def _write_picture(format: str | None, value: Any) -> bytes | None:
    """Upstream opens any kind of file that it finds in a `jpeg` column."""
    return value.data if type(value) is Image and not value._layout and format in (None, value.format) else None


def _list_of(item: Encoding, prefix: bytes) -> Encoding:
    def read(data: bytes) -> list[Any]:
        [count] = struct.unpack_from("<I", data, len(prefix))
        sizes = np.frombuffer(data, "<u4", count, len(prefix) + 4)
        bounds = np.cumsum([len(prefix) + 4 + 4 * count, *sizes.tolist()]).tolist()
        if bounds[-1] != len(data):
            raise ValueError("the sizes of its items do not add up")
        return [item.read(data[start:end]) for start, end in pairwise(bounds)]

    def write(value: Any) -> bytes | None:
        items: list[Any] = list(map(item.write, value)) if type(value) is list and (value or prefix) else [None]
        if None in items:
            return None
        return b"".join([prefix, struct.pack(f"<{1 + len(items)}I", len(items), *map(len, items)), *items])

    return Encoding(read, write)


def _number(dtype: np.dtype[Any]) -> Encoding:
    write = _write_float if dtype == np.float64 else partial(_write_number, dtype)
    return Encoding(lambda data: np.frombuffer(data, dtype)[0], write, dtype.itemsize, dtype)


_PICTURES = {
    "jpeg": Encoding(Image, partial(_write_picture, None)),
    "png": Encoding(Image, partial(_write_picture, "png")),
    "pil": Encoding(_read_pixels, _write_pixels),
}
_NAMED = {
    "bytes": Encoding(bytes, _write_bytes),
    "str": Encoding(bytes.decode, _write_text),
    "int": Encoding(partial(int.from_bytes, byteorder="little", signed=True), _write_int, 8, np.dtype("<i8")),
    **{name: _number(dtype) for name, dtype in DTYPE_NAMES.items()},
    "str_int": _as_text(int, int),
    "str_float": _as_text(float, float),
    "str_decimal": _as_text(decimal.Decimal, decimal.Decimal),
    "json": Encoding(lambda data: PLAIN_JSON.record(data, 0, len(data)), _write_json),
    # Its reader and writer depend on the caller's trust, so they are put in later.
    "pkl": Encoding(bytes, _write_bytes),
    **_PICTURES,
    **{f"list[{name}]": _list_of(item, bytes(4)) for name, item in _PICTURES.items()},
    **dict.fromkeys(["jpeg_array", "jpegarray"], _list_of(_PICTURES["jpeg"], b"")),
}


@functools.lru_cache(1024)
def encoding_named(name: str) -> Encoding:
    if name in _NAMED:
        return _NAMED[name]
    family, dtype_name, lengths, *rest = [*name.split(":"), "", ""]
    axes = [axis.strip() for axis in lengths.split(",")] if lengths else None
    is_shape = axes is None or (dtype_name and all(axis.isdecimal() and len(axis) < 11 for axis in axes))
    if family != "ndarray" or any(rest) or (dtype_name and dtype_name not in DTYPE_NAMES) or not is_shape:
        raise FormatError(f"MDS has no encoding {name!r:.80}")
    dtype, shape = DTYPE_NAMES.get(dtype_name), None if axes is None else tuple(map(int, axes))
    size = None if shape is None else math.prod(shape) * DTYPE_NAMES[dtype_name].itemsize
    if (size or 0) >= 2**32:
        raise FormatError(f"the encoding {name!r:.80} is larger than any shard")
    return Encoding(partial(_read_array, dtype, shape), partial(_write_array, dtype, shape), size, dtype, shape)

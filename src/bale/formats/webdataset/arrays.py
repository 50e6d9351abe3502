"""Readers and writers for the members that hold arrays: NumPy's `npy` and `npz`, and WebDataset's own `ten`.

A `ten` file is a sequence of chunks. A chunk is the magic `~TenBin~`, a little-endian 64-bit size, the payload, and
zeros that pad the payload to a multiple of 64 bytes. Each array takes two chunks: a header, then the elements. The
header has an 8-byte dtype code such as `f4`, an 8-byte name, and the rank and shape as 64-bit integers.
"""

import functools
import io
import math
import zipfile
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.lib import format as npy

from bale.aliases import Array
from bale.message.unpickle.torch_files import open_zip

_TEN_MAGIC = b"~TenBin~"
_MAX_NPY_HEADER_SIZE = 1 << 14


@functools.lru_cache(1024)
def _parse_npy_header(header: bytes) -> tuple[tuple[int, ...], bool, np.dtype[Any]]:
    """Return `(shape, is_fortran_order, dtype)`."""
    file = io.BytesIO(header)
    if npy.read_magic(file) == (1, 0):
        return npy.read_array_header_1_0(file)
    return npy.read_array_header_2_0(file)


def _array_from_bytes(
    data: memoryview, dtype: np.dtype[Any], shape: tuple[int, ...], is_fortran_order: bool = False
) -> Array:
    if min(shape, default=0) < 0 or math.prod(shape) * dtype.itemsize != len(data):
        raise ValueError(f"{len(data)} bytes do not match an array of {dtype} with shape {shape}")
    return np.ndarray(shape, dtype, bytearray(data), order="F" if is_fortran_order else "C")


def read_npy(data: bytes, unpickle: Callable[[bytes], Any]) -> Any:
    """Return the array in an `npy` file. An array of objects is passed to `unpickle`.

    `np.load` is not used, because it allocates whatever size the header claims and parses every header again.
    """
    width = 2 if data[6:7] == b"\1" else 4
    start = 8 + width + int.from_bytes(data[8 : 8 + width], "little")
    shape, is_fortran_order, dtype = _parse_npy_header(data[: min(start, _MAX_NPY_HEADER_SIZE)])
    if dtype.hasobject:
        return unpickle(data[start:])
    return _array_from_bytes(memoryview(data)[start:], dtype, shape, is_fortran_order)


def read_npz(data: bytes, unpickle: Callable[[bytes], Any], max_size: int) -> dict[str, Any]:
    """Return the arrays in an `npz` file by name, or raise `LimitError` if they take more than `max_size` bytes."""
    file = open_zip(data, max_size)
    return {name.removesuffix(".npy"): read_npy(file.read(name), unpickle) for name in file.namelist()}


def _ten_chunks(rest: memoryview) -> Iterator[memoryview]:
    while rest:
        size = int.from_bytes(rest[8:16], "little")
        if rest[:8] != _TEN_MAGIC or 16 + size > len(rest):
            raise ValueError("a chunk is damaged or cut off")
        yield rest[16 : 16 + size]
        rest = rest[16 + size + -size % 64 :]


def read_ten(data: bytes) -> list[Array]:
    chunks, arrays = _ten_chunks(memoryview(data)), []
    for header, elements in zip(chunks, chunks, strict=True):
        code, (rank, *shape) = bytes(header[:8]).rstrip(b"\0").decode(), np.frombuffer(header[16:], "<i8").tolist()
        if code[:1] not in ("f", "i", "u") or not code[1:].isdigit():
            raise ValueError(f"{code!r} is not a numeric dtype")
        arrays.append(_array_from_bytes(elements, np.dtype(code), tuple(shape[:rank])))
    return arrays


def fits_npy(value: Any) -> bool:
    """Return whether `value` is an array that `npy` can store without a pickle."""
    return type(value) is np.ndarray and value.dtype.kind in "biufcSU"


@functools.lru_cache(1024)
def _encode_npy_header(dtype: str, shape: tuple[int, ...]) -> bytes:
    file = io.BytesIO()
    npy.write_array_header_1_0(file, {"descr": dtype, "fortran_order": False, "shape": shape})
    return file.getvalue()


def encode_npy(array: Array) -> bytes:
    return _encode_npy_header(array.dtype.str, array.shape) + array.tobytes()


def encode_npz(arrays: dict[str, Array]) -> bytes:
    """Return an `npz` file with reproducible bytes. `np.savez` would store the current time in it."""
    with zipfile.ZipFile(data := io.BytesIO(), "w") as file:
        for name, array in arrays.items():
            file.writestr(zipfile.ZipInfo(f"{name}.npy"), encode_npy(array))
    return data.getvalue()


def fits_ten(value: Any) -> bool:
    """Return whether `value` is an array whose dtype and rank `ten` supports."""
    return (
        fits_npy(value)
        and value.dtype.kind in "iuf"
        and value.dtype.isnative
        and value.itemsize <= 8
        and value.ndim < 10
    )


def encode_ten(arrays: list[Array]) -> bytes:
    def chunk(payload: bytes) -> bytes:
        return _TEN_MAGIC + len(payload).to_bytes(8, "little") + payload + bytes(-len(payload) % 64)

    def header(array: Array) -> bytes:
        return array.dtype.str[1:].encode().ljust(16, b"\0") + np.array([array.ndim, *array.shape], "<i8").tobytes()

    return b"".join(chunk(header(array)) + chunk(array.tobytes()) for array in arrays)

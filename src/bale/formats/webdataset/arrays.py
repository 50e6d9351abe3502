"""Arrays as members hold them: NumPy's `npy` and `npz`, and WebDataset's own `ten`."""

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


@functools.lru_cache(1024)
def _parse_header(header: bytes) -> tuple[tuple[int, ...], bool, np.dtype[Any]]:
    file = io.BytesIO(header)
    return (npy.read_array_header_1_0 if npy.read_magic(file) == (1, 0) else npy.read_array_header_2_0)(file)


def _array_of(data: memoryview, dtype: np.dtype[Any], shape: tuple[int, ...], is_by_columns: bool = False) -> Array:
    if min(shape, default=0) < 0 or math.prod(shape) * dtype.itemsize != len(data):
        raise ValueError(f"{len(data)} bytes are no array of {dtype} with the shape {shape}")
    return np.ndarray(shape, dtype, bytearray(data), order="F" if is_by_columns else "C")


def read_npy(data: bytes, unpickle: Callable[[bytes], Any]) -> Any:
    """`np.load` would allocate whatever the header claims, and parse each header anew."""
    width = 2 if data[6:7] == b"\1" else 4
    start = 8 + width + int.from_bytes(data[8 : 8 + width], "little")
    shape, is_by_columns, dtype = _parse_header(data[: min(start, 1 << 14)])
    if dtype.hasobject:
        return unpickle(data[start:])
    return _array_of(memoryview(data)[start:], dtype, shape, is_by_columns)


def read_npz(data: bytes, unpickle: Callable[[bytes], Any], max_size: int) -> dict[str, Any]:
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
            raise ValueError(f"{code!r} is no type of numbers")
        arrays.append(_array_of(elements, np.dtype(code), tuple(shape[:rank])))
    return arrays


def fits_npy(value: Any) -> bool:
    return type(value) is np.ndarray and value.dtype.kind in "biufcSU"


@functools.lru_cache(1024)
def _header_for(dtype: str, shape: tuple[int, ...]) -> bytes:
    file = io.BytesIO()
    npy.write_array_header_1_0(file, {"descr": dtype, "fortran_order": False, "shape": shape})
    return file.getvalue()


def npy_of(array: Array) -> bytes:
    return _header_for(array.dtype.str, array.shape) + array.tobytes()


def npz_of(arrays: dict[str, Array]) -> bytes:
    """`np.savez` would store the present time."""
    with zipfile.ZipFile(data := io.BytesIO(), "w") as file:
        for name, array in arrays.items():
            file.writestr(zipfile.ZipInfo(f"{name}.npy"), npy_of(array))
    return data.getvalue()


def fits_ten(value: Any) -> bool:
    return (
        fits_npy(value)
        and value.dtype.kind in "iuf"
        and value.dtype.isnative
        and value.itemsize <= 8
        and value.ndim < 10
    )


def ten_of(arrays: list[Array]) -> bytes:
    def chunk(payload: bytes) -> bytes:
        return _TEN_MAGIC + len(payload).to_bytes(8, "little") + payload + bytes(-len(payload) % 64)

    def header(array: Array) -> bytes:
        return array.dtype.str[1:].encode().ljust(16, b"\0") + np.array([array.ndim, *array.shape], "<i8").tobytes()

    return b"".join(chunk(header(array)) + chunk(array.tobytes()) for array in arrays)

"""NumPy's `.npy`, versions 1 to 3.

A file is `\\x93NUMPY`, two version bytes, the header's size as a little-endian u16 (u32 from version 2 on), the header,
and the elements. The header is a Python literal: a dict of `descr`, `fortran_order` and `shape`.
"""

import ast
import re
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.format import descr_to_dtype

from bale.aliases import ByteArray
from bale.errors import CorruptError, FormatError, LimitError, UnsafeError
from bale.formats.arrays.shard import ArrayFormat, Listing, is_valid_shape
from bale.formats.arrays.stored import StoredArray
from bale.formats.base.probe import Probe
from bale.formats.base.shard import ReadOptions
from bale.io.buffered import BufferedStream
from bale.io.compression.streams import codec_of, open_decompressed
from bale.io.file import File

MAGIC = b"\x93NUMPY"
_MAX_HEADER_SIZE = 1 << 18


class Header(NamedTuple):
    size: int
    dtype: np.dtype[Any]
    shape: tuple[int, ...]
    is_fortran_order: bool


def read_header(peek: Callable[[int], bytes]) -> Header:
    """Parse the header of a file whose first bytes `peek` returns."""
    start = peek(12)
    if not MAGIC.startswith(start[:6]):
        raise FormatError("this is not a NumPy array")
    if len(start) < 12:
        raise CorruptError("the array is cut off inside its header")
    if start[6] not in (1, 2, 3):
        raise FormatError(f"the array has version {start[6]} of the .npy format, and bale reads 1 to 3")
    text_start = 10 if start[6] == 1 else 12
    size = text_start + int.from_bytes(start[8:text_start], "little")
    if size > _MAX_HEADER_SIZE:
        raise LimitError(f"the array's header claims {size} bytes, and bale reads at most {_MAX_HEADER_SIZE}")
    if len(data := peek(size)) < size:
        raise CorruptError("the array is cut off inside its header")
    try:
        text = data[text_start:].decode("utf-8" if start[6] == 3 else "latin-1")
        # Python 2 wrote long integers as `3L`.
        fields = ast.literal_eval(re.sub(r"(?<=\d)L(?=[,)])", "", text).strip())
        header = Header(size, descr_to_dtype(fields["descr"]), fields["shape"], fields["fortran_order"])
    except (ValueError, TypeError, SyntaxError, LookupError, OverflowError, RecursionError, MemoryError, Warning):
        raise CorruptError("the array's header is damaged") from None
    if header.dtype.hasobject:
        raise UnsafeError(
            "the array holds Python objects, which are stored as a pickle, and bale runs none. If you trust the file, "
            "load it with np.load(path, allow_pickle=True) and pass the result to bale.as_dataset"
        )
    if not is_valid_shape(header.shape) or type(header.is_fortran_order) is not bool or header.dtype.subdtype:
        raise CorruptError("the array's header is damaged")
    return header


def size_fault(size: int, expected: int) -> str | None:
    if size < expected:
        return f"the file is cut off: it has {size} bytes, but its header describes {expected}"
    return (
        f"there are {size - expected} bytes after the last array that the header describes" if size > expected else None
    )


def pieces_of(window: BufferedStream) -> Iterator[tuple[int, ByteArray]]:
    """Yield the rest of a stream as (offset, chunk) pairs, and raise if it breaks."""
    while window.fill(1):
        yield window.offset, window.data
        window.advance(len(window))
    if window.breakage:
        raise CorruptError(window.breakage)


class Npy(ArrayFormat):
    name = "npy"
    suffixes = ("npy",)

    def sniff(self, probe: Probe) -> bool:
        return (probe.content if probe.codec and probe.suffix == "npy" else probe.start).startswith(MAGIC)

    def list_arrays(self, file: File, options: ReadOptions) -> Listing:
        if codec := codec_of(file.peek(12)):
            found = options.scratch.find_copy(file, "inflated")
            file = found or options.scratch.make_copy(file, "inflated", pieces_of(open_decompressed(file, codec)))
        array = StoredArray(file, *read_header(file.peek))
        return Listing({None: lambda: array}, size_fault(file.size, array.offset + array.size))


FORMAT = Npy()

"""Hugging Face's `.safetensors`.

A file is the header's size as a little-endian u64, the header, and the tensors without gaps. The header is a JSON
object that gives each tensor's `dtype`, `shape` and `data_offsets`, and may have text under `__metadata__`. Elements
are little-endian and in C order. There is no checksum.
"""

import json
from contextlib import suppress
from functools import partial
from typing import Any

from bale.errors import BaleError, CorruptError, FormatError
from bale.formats.arrays.npy import size_fault
from bale.formats.arrays.shard import ArrayFormat, Listing, is_valid_shape
from bale.formats.arrays.stored import StoredArray
from bale.formats.base.probe import Probe
from bale.formats.base.shard import Contents, ReadOptions
from bale.io.file import File
from bale.values.tensors import dtype_from_name

# The limit of the safetensors library.
_MAX_HEADER_SIZE = 100_000_000
_DTYPES = {
    "BOOL": "bool",
    **{f"U{bits}": f"uint{bits}" for bits in (8, 16, 32, 64)},
    **{f"I{bits}": f"int{bits}" for bits in (8, 16, 32, 64)},
    **{f"F{bits}": f"float{bits}" for bits in (16, 32, 64)},
    "C64": "complex64",
    "BF16": "bfloat16",
    "F8_E4M3": "float8_e4m3fn",
    "F8_E5M2": "float8_e5m2",
    "F8_E4M3FNUZ": "float8_e4m3fnuz",
    "F8_E5M2FNUZ": "float8_e5m2fnuz",
    "F8_E8M0": "float8_e8m0fnu",
}


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(result := dict(pairs)) < len(pairs):
        raise ValueError("A name is repeated")
    return result


def _data_size(tensors: dict[str, Any]) -> int:
    """Return the bytes of all tensors, or raise `ValueError` unless they follow each other exactly."""
    size = 0
    for start, end in sorted(tensor["data_offsets"] for tensor in tensors.values()):
        if type(start) is not int or type(end) is not int or start != size or end < start:
            raise ValueError("The tensors overlap or leave gaps")
        size = end
    return size


def _stored_array(file: File, data_start: int, tensor: dict[str, Any]) -> StoredArray:
    dtype, shape, (start, end) = tensor.get("dtype"), tensor.get("shape", ()), tensor["data_offsets"]
    if not isinstance(dtype, str) or dtype not in _DTYPES:
        raise FormatError(f"NumPy has no dtype for {dtype!r:.40}. Leave the tensor out with fields=")
    if not is_valid_shape(shape):
        raise CorruptError("the tensor's shape is damaged")
    array = StoredArray(file, data_start + start, dtype_from_name(_DTYPES[dtype]), tuple(shape))
    if array.size != end - start:
        raise CorruptError(f"the tensor has {end - start} bytes, but {dtype} of shape {shape} takes {array.size}")
    return array


class Safetensors(ArrayFormat):
    name = "safetensors"
    suffixes = ("safetensors",)

    def sniff(self, probe: Probe) -> bool:
        return probe.start[8:10] in (b'{"', b"{}") and int.from_bytes(probe.start[:8], "little") <= _MAX_HEADER_SIZE

    def list_arrays(self, file: File, options: ReadOptions) -> Listing:
        data_start = 8 + int.from_bytes(file.peek(8), "little")
        if data_start > min(file.size, _MAX_HEADER_SIZE):
            raise CorruptError(f"the file is cut off or damaged: its header claims {data_start} of {file.size} bytes")
        try:
            tensors = json.loads(file.peek(data_start)[8:], object_pairs_hook=_without_repeats)
            metadata = dict(tensors.pop("__metadata__", None) or {})
            fault = size_fault(file.size, data_start + _data_size(tensors))
        except (ValueError, TypeError, KeyError, AttributeError, RecursionError):
            raise CorruptError("the header is damaged") from None
        # bale's own "classes" is a dict of lists, which this format cannot hold.
        metadata = {key: text for key, text in metadata.items() if key != "classes" and isinstance(text, str)}
        arrays = {name: partial(_stored_array, file, data_start, tensor) for name, tensor in tensors.items()}
        return Listing(arrays, fault, metadata)

    def open(self, files: list[File], options: ReadOptions) -> Contents:
        contents = super().open(files, options)
        with suppress(BaleError):  # Reading reports it.
            contents.metadata = contents.shards[0].own_metadata() or {}
        return contents


FORMAT = Safetensors()

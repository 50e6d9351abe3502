"""`DamEncoder` and `DamDecoder`, which replace NVFlare's classes: the same bytes and methods, and arrays besides."""

import io
import struct
import warnings
from collections.abc import Iterable, Iterator, Sized
from numbers import Integral, Real
from typing import Any, Self

import numpy as np

from bale.aliases import Array, Buffer
from bale.errors import CorruptError, FormatError, PrecisionWarning, SchemaError
from bale.formats.dam import encoding
from bale.formats.dam.encoding import HEADER

__all__ = [
    "DATA_TYPE_FLOAT",
    "DATA_TYPE_FLOAT_ARRAY",
    "DATA_TYPE_INT",
    "DATA_TYPE_INT_ARRAY",
    "DATA_TYPE_STRING",
    "PREFIX_LEN",
    "SIGNATURE",
    "DamDecoder",
    "DamEncoder",
]

SIGNATURE = encoding.SIGNATURE.decode()
PREFIX_LEN = HEADER.size
DATA_TYPE_INT, DATA_TYPE_FLOAT, DATA_TYPE_STRING = 1, 2, 3
DATA_TYPE_INT_ARRAY, DATA_TYPE_FLOAT_ARRAY = encoding.INT_ARRAY, encoding.FLOAT_ARRAY

_SIGNATURES = encoding.SIGNATURE, encoding.LOCAL_SIGNATURE


class _WrongTypeError(FormatError, RuntimeError):
    """NVFlare raises `RuntimeError` here, and its callers may catch that."""


def _rounded(numbers: Any, refusal: SchemaError) -> list[float]:
    items = numbers.tolist() if hasattr(numbers, "tolist") else list(numbers)
    if hasattr(numbers, "mask") or not all(isinstance(item, Real) for item in items):
        raise refusal
    try:
        doubles = list(map(float, items))
    except OverflowError:
        raise refusal from None
    if any(isinstance(item, Integral) and int(item) != double for item, double in zip(items, doubles, strict=True)):
        warnings.warn("integers in a DAM float array were rounded to doubles", PrecisionWarning, stacklevel=3)
    return doubles


class DamEncoder:
    """Builds one message. Values are checked and copied as they are added. `local` chooses the signature NVDADAML."""

    def __init__(self, data_set_id: int, *, local: bool = False) -> None:
        self.data_set_id = data_set_id
        self._is_local = local
        self._parts: list[Buffer] = []
        self.buffer = io.BytesIO()

    def _add_array(self, values: Any, dtype: type) -> None:
        array = encoding.numbers_of(values, dtype)
        self._parts += encoding.array_entry(array if isinstance(values, list | tuple) else array.copy())

    def add_int_array(self, value: Iterable[int]) -> None:
        self._add_array(value, np.int64)

    def add_float_array(self, value: Iterable[float]) -> None:
        """An integer that no double holds is rounded, as by NVFlare, but with a warning."""
        numbers = value if isinstance(value, Sized) else list(value)
        try:
            self._add_array(numbers, np.float64)
        except SchemaError as refusal:
            self._add_array(_rounded(numbers, refusal), np.float64)

    def add_buffer(self, value: Buffer) -> None:
        self._parts += encoding.buffer_entry(memoryview(value).tobytes())  # type: ignore[arg-type]

    def add_buffer_array(self, value: Iterable[Buffer]) -> None:
        self._parts += encoding.buffer_array_entry([memoryview(item).tobytes() for item in value])  # type: ignore[arg-type]

    def write_int64(self, value: int) -> None:
        """Add bare bytes to `buffer`, as do `write_float` and `write_str`. They come ahead of the message."""
        self.buffer.write(struct.pack("<q", value))

    def write_float(self, value: float) -> None:
        self.buffer.write(struct.pack("<d", value))

    def write_str(self, value: str) -> None:
        self.buffer.write(value.encode())

    def finish(self) -> bytes:
        """The message. Calling this again gives the same bytes."""
        return self.buffer.getvalue() + encoding.join_message(self.data_set_id, self._is_local, self._parts)


class DamDecoder:
    """Reads the first message in `buffer`. Making one never raises, whatever the bytes.

    After an error the position is unchanged. The `view_` methods copy nothing, so their results live on `buffer`.
    """

    def __init__(self, buffer: Buffer) -> None:
        self.buffer = buffer
        self._view = memoryview(buffer).cast("B") if len(buffer) else memoryview(b"")  # type: ignore[arg-type]
        self.signature: str | None = None
        self.pos = self.size = self.data_set_id = 0
        if len(self._view) >= HEADER.size:
            signature, self.size, self.data_set_id = HEADER.unpack_from(self._view)
            self.signature, self.pos = signature.decode("latin1"), HEADER.size

    @classmethod
    def messages(cls, buffer: Buffer) -> Iterator[Self]:
        """A decoder for each of a run of messages, of either signature. Other bytes after them are ignored."""
        rest = cls(buffer)._view
        while rest[:8] in _SIGNATURES:
            decoder = cls(rest)
            rest = rest[len(decoder._message()) :]
            yield decoder

    def _is_whole(self, signature: bytes) -> bool:
        return self._view[:8] == signature and HEADER.size <= self.size <= len(self._view)

    def is_valid(self) -> bool:
        """Whether this is a whole message with the signature NVDADAM1. NVFlare forwards anything else untouched."""
        return self._is_whole(encoding.SIGNATURE)

    def is_local(self) -> bool:
        """Whether this is a whole message with the C++ plugins' signature NVDADAML. It can be decoded all the same."""
        return self._is_whole(encoding.LOCAL_SIGNATURE)

    def get_data_set_id(self) -> int:
        return self.data_set_id

    def _message(self) -> memoryview:
        if self._view[:8] not in _SIGNATURES:
            raise FormatError("the bytes are not a DAM message")
        if not HEADER.size <= self.size <= len(self._view):
            raise CorruptError(f"the DAM message claims {self.size} bytes, but {len(self._view)} are there")
        return self._view[: self.size]

    def _entry(self, wanted: int) -> Any:
        message = self._message()
        kind = encoding.entry_type(message, self.pos)
        if kind != wanted:
            found = encoding.TYPE_NAMES.get(kind, f"type {kind}")
            raise _WrongTypeError(
                f"Invalid data type for {encoding.TYPE_NAMES[wanted]}: found {found}", offset=self.pos
            )
        value, self.pos = encoding.read_entry(message, self.pos)
        return value

    def view_int_array(self) -> Array:
        return self._entry(encoding.INT_ARRAY)  # type: ignore[no-any-return]

    def view_float_array(self) -> Array:
        return self._entry(encoding.FLOAT_ARRAY)  # type: ignore[no-any-return]

    def decode_int_array(self) -> list[int]:
        return self.view_int_array().tolist()  # type: ignore[no-any-return]

    def decode_float_array(self) -> list[float]:
        return self.view_float_array().tolist()  # type: ignore[no-any-return]

    def decode_buffer(self) -> bytes:
        return bytes(self._entry(encoding.BUFFER))

    def decode_buffer_array(self) -> list[bytes]:
        return list(map(bytes, self._entry(encoding.BUFFER_ARRAY)))

    def _take(self, size: int) -> memoryview:
        message = self._message()
        if not 0 <= size <= len(message) - self.pos:
            raise CorruptError("the DAM message ends here", offset=self.pos)
        self.pos += size
        return message[self.pos - size : self.pos]

    def read_string(self, length: int) -> str:
        return bytes(self._take(length)).decode("latin1")

    def read_int64(self) -> int:
        return int.from_bytes(self._take(8), "little", signed=True)

    def read_float(self) -> float:
        return float(struct.unpack("<d", self._take(8))[0])

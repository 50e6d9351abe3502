"""Replacements for NVFlare's `DamEncoder` and `DamDecoder`.

They have the same methods and produce the same bytes as NVFlare's classes. They also accept and return NumPy arrays.
The constants `SIGNATURE`, `PREFIX_LEN` and `DATA_TYPE_*` also have NVFlare's values.
"""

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
    """An entry has another type than the one requested. Callers may catch `RuntimeError`, which NVFlare raises."""


def _round_to_doubles(numbers: Any, error: SchemaError) -> list[float]:
    """Convert real numbers to doubles, and warn if an integer changes. Raises `error` for any other input."""
    items = numbers.tolist() if hasattr(numbers, "tolist") else list(numbers)
    if hasattr(numbers, "mask") or not all(isinstance(item, Real) for item in items):
        raise error
    try:
        doubles = list(map(float, items))
    except OverflowError:
        raise error from None
    if any(isinstance(item, Integral) and int(item) != double for item, double in zip(items, doubles, strict=True)):
        warnings.warn("Integers in a DAM float array were rounded to doubles", PrecisionWarning, stacklevel=3)
    return doubles


class DamEncoder:
    """Builds one DAM message. Values are checked and copied as they are added.

    Args:
        data_set_id: The number in the message's header that tells the receiver what the message holds.
        local: Use the signature NVDADAML, as NVFlare's C++ plugins do, instead of NVDADAM1.

    Examples:
        >>> encoder = bale.dam.DamEncoder(1)
        >>> encoder.add_int_array([1, 2, 3])
        >>> message = encoder.finish()
    """

    def __init__(self, data_set_id: int, *, local: bool = False) -> None:
        self.data_set_id = data_set_id
        self._is_local = local
        self._parts: list[Buffer] = []
        self.buffer = io.BytesIO()

    def _add_array(self, values: Any, dtype: type) -> None:
        array = encoding.to_number_array(values, dtype)
        self._parts += encoding.array_entry(array if isinstance(values, list | tuple) else array.copy())

    def add_int_array(self, value: Iterable[int]) -> None:
        """Add an array of 64-bit integers to the message.

        Args:
            value: The integers, as a NumPy array or any iterable.

        Examples:
            >>> bale.dam.DamEncoder(1).add_int_array(np.arange(3))
        """
        self._add_array(value, np.int64)

    def add_float_array(self, value: Iterable[float]) -> None:
        """Add an array of doubles to the message.

        Args:
            value: The numbers, as a NumPy array or any iterable. An integer that no double can hold is rounded as in
                NVFlare, but with a `PrecisionWarning`.

        Examples:
            >>> bale.dam.DamEncoder(1).add_float_array([0.5, 1.5])
        """
        numbers = value if isinstance(value, Sized) else list(value)
        try:
            self._add_array(numbers, np.float64)
        except SchemaError as error:
            self._add_array(_round_to_doubles(numbers, error), np.float64)

    def add_buffer(self, value: Buffer) -> None:
        """Add a byte string to the message.

        Args:
            value: The bytes.

        Examples:
            >>> bale.dam.DamEncoder(1).add_buffer(b"key")
        """
        self._parts += encoding.buffer_entry(memoryview(value).tobytes())  # type: ignore[arg-type]

    def add_buffer_array(self, value: Iterable[Buffer]) -> None:
        """Add a list of byte strings to the message.

        Args:
            value: The byte strings.

        Examples:
            >>> bale.dam.DamEncoder(1).add_buffer_array([b"a", b"bc"])
        """
        self._parts += encoding.buffer_array_entry([memoryview(item).tobytes() for item in value])  # type: ignore[arg-type]

    def write_int64(self, value: int) -> None:
        """Append a little-endian 64-bit integer to `buffer`. `finish` puts those raw bytes before the message.

        Args:
            value: The integer.

        Examples:
            >>> bale.dam.DamEncoder(1).write_int64(7)
        """
        self.buffer.write(struct.pack("<q", value))

    def write_float(self, value: float) -> None:
        """Append a little-endian double to `buffer`. `finish` puts those raw bytes before the message.

        Args:
            value: The number.

        Examples:
            >>> bale.dam.DamEncoder(1).write_float(0.5)
        """
        self.buffer.write(struct.pack("<d", value))

    def write_str(self, value: str) -> None:
        """Append text as UTF-8 to `buffer`. `finish` puts those raw bytes before the message.

        Args:
            value: The text.

        Examples:
            >>> bale.dam.DamEncoder(1).write_str("abc")
        """
        self.buffer.write(value.encode())

    def finish(self) -> bytes:
        """Return the encoded message. Calling this again returns the same bytes.

        Examples:
            >>> bale.dam.DamEncoder(1).finish()[:8]
            b'NVDADAM1'
        """
        return self.buffer.getvalue() + encoding.join_message(self.data_set_id, self._is_local, self._parts)


class DamDecoder:
    """Reads the entries of one DAM message, in order.

    A read that fails leaves the position unchanged.

    Args:
        buffer: Bytes that begin with the message. The constructor accepts any bytes, so check `is_valid` first.

    Examples:
        >>> encoder = bale.dam.DamEncoder(1)
        >>> encoder.add_int_array([1, 2])
        >>> decoder = bale.dam.DamDecoder(encoder.finish())
        >>> decoder.is_valid(), decoder.decode_int_array()
        (True, [1, 2])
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
        """Yield a decoder for each of several consecutive messages.

        Args:
            buffer: The messages, which may have either signature. Other bytes after the last message are ignored.

        Examples:
            >>> data = bale.dam.DamEncoder(1).finish() + bale.dam.DamEncoder(2).finish()
            >>> [decoder.get_data_set_id() for decoder in bale.dam.DamDecoder.messages(data)]
            [1, 2]
        """
        remaining = cls(buffer)._view
        while remaining[:8] in _SIGNATURES:
            decoder = cls(remaining)
            remaining = remaining[len(decoder._checked_message()) :]
            yield decoder

    def _is_complete(self, signature: bytes) -> bool:
        return self._view[:8] == signature and HEADER.size <= self.size <= len(self._view)

    def is_valid(self) -> bool:
        """Return whether this is a complete NVDADAM1 message. NVFlare forwards anything else unchanged.

        Examples:
            >>> bale.dam.DamDecoder(b"other bytes").is_valid()
            False
        """
        return self._is_complete(encoding.SIGNATURE)

    def is_local(self) -> bool:
        """Return whether this is a complete NVDADAML message, as the C++ plugins write. It can be decoded too.

        Examples:
            >>> bale.dam.DamDecoder(bale.dam.DamEncoder(1, local=True).finish()).is_local()
            True
        """
        return self._is_complete(encoding.LOCAL_SIGNATURE)

    def get_data_set_id(self) -> int:
        """Return the data set ID in the message's header.

        Examples:
            >>> bale.dam.DamDecoder(bale.dam.DamEncoder(7).finish()).get_data_set_id()
            7
        """
        return self.data_set_id

    def _checked_message(self) -> memoryview:
        if self._view[:8] not in _SIGNATURES:
            raise FormatError("the bytes are not a DAM message")
        if not HEADER.size <= self.size <= len(self._view):
            raise CorruptError(f"the DAM message declares {self.size} bytes, but the buffer has {len(self._view)}")
        return self._view[: self.size]

    def _read_entry(self, expected_type: int) -> Any:
        message = self._checked_message()
        entry_type = encoding.entry_type(message, self.pos)
        if entry_type != expected_type:
            found = encoding.TYPE_NAMES.get(entry_type, f"type {entry_type}")
            raise _WrongTypeError(
                f"Invalid data type for {encoding.TYPE_NAMES[expected_type]}: found {found}", offset=self.pos
            )
        value, self.pos = encoding.read_entry(message, self.pos)
        return value

    def view_int_array(self) -> Array:
        """Read the next entry as an int64 array that shares memory with `buffer`.

        Examples:
            >>> encoder = bale.dam.DamEncoder(1)
            >>> encoder.add_int_array([1, 2])
            >>> bale.dam.DamDecoder(encoder.finish()).view_int_array()
            array([1, 2])
        """
        return self._read_entry(encoding.INT_ARRAY)  # type: ignore[no-any-return]

    def view_float_array(self) -> Array:
        """Read the next entry as a float64 array that shares memory with `buffer`.

        Examples:
            >>> encoder = bale.dam.DamEncoder(1)
            >>> encoder.add_float_array([0.5, 1.5])
            >>> bale.dam.DamDecoder(encoder.finish()).view_float_array()
            array([0.5, 1.5])
        """
        return self._read_entry(encoding.FLOAT_ARRAY)  # type: ignore[no-any-return]

    def decode_int_array(self) -> list[int]:
        """Read the next entry as a list of integers.

        Examples:
            >>> encoder = bale.dam.DamEncoder(1)
            >>> encoder.add_int_array([1, 2])
            >>> bale.dam.DamDecoder(encoder.finish()).decode_int_array()
            [1, 2]
        """
        return self.view_int_array().tolist()  # type: ignore[no-any-return]

    def decode_float_array(self) -> list[float]:
        """Read the next entry as a list of floats.

        Examples:
            >>> encoder = bale.dam.DamEncoder(1)
            >>> encoder.add_float_array([0.5, 1.5])
            >>> bale.dam.DamDecoder(encoder.finish()).decode_float_array()
            [0.5, 1.5]
        """
        return self.view_float_array().tolist()  # type: ignore[no-any-return]

    def decode_buffer(self) -> bytes:
        """Read the next entry as a byte string.

        Examples:
            >>> encoder = bale.dam.DamEncoder(1)
            >>> encoder.add_buffer(b"key")
            >>> bale.dam.DamDecoder(encoder.finish()).decode_buffer()
            b'key'
        """
        return bytes(self._read_entry(encoding.BUFFER))

    def decode_buffer_array(self) -> list[bytes]:
        """Read the next entry as a list of byte strings.

        Examples:
            >>> encoder = bale.dam.DamEncoder(1)
            >>> encoder.add_buffer_array([b"a", b"bc"])
            >>> bale.dam.DamDecoder(encoder.finish()).decode_buffer_array()
            [b'a', b'bc']
        """
        return list(map(bytes, self._read_entry(encoding.BUFFER_ARRAY)))

    def _read_bytes(self, size: int) -> memoryview:
        message = self._checked_message()
        if not 0 <= size <= len(message) - self.pos:
            raise CorruptError("the read goes past the end of the DAM message", offset=self.pos)
        self.pos += size
        return message[self.pos - size : self.pos]

    def read_string(self, length: int) -> str:
        """Read raw bytes at the current position as Latin-1 text.

        Args:
            length: The number of bytes.

        Examples:
            >>> encoder = bale.dam.DamEncoder(1)
            >>> encoder.add_buffer(b"key")
            >>> decoder = bale.dam.DamDecoder(encoder.finish())
            >>> entry_type, size = decoder.read_int64(), decoder.read_int64()
            >>> decoder.read_string(size)
            'key'
        """
        return bytes(self._read_bytes(length)).decode("latin1")

    def read_int64(self) -> int:
        """Read the eight raw bytes at the current position as a little-endian integer.

        Examples:
            >>> encoder = bale.dam.DamEncoder(1)
            >>> encoder.add_int_array([1, 2])
            >>> bale.dam.DamDecoder(encoder.finish()).read_int64() == bale.dam.DATA_TYPE_INT_ARRAY
            True
        """
        return int.from_bytes(self._read_bytes(8), "little", signed=True)

    def read_float(self) -> float:
        """Read the eight raw bytes at the current position as a little-endian double.

        Examples:
            >>> encoder = bale.dam.DamEncoder(1)
            >>> encoder.add_float_array([0.5])
            >>> decoder = bale.dam.DamDecoder(encoder.finish())
            >>> entry_type, size = decoder.read_int64(), decoder.read_int64()
            >>> decoder.read_float()
            0.5
        """
        return float(struct.unpack("<d", self._read_bytes(8))[0])

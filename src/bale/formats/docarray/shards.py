"""The readers for DocArray's file layouts: v1 (docarray up to 0.21) and v2 (0.30 and later).

The `protobuf` and `pickle` protocols write a stream: a version byte, a big-endian u64 count, and then for each document
a big-endian u32 length and its payload. Each payload is compressed separately. The `-array` protocols write one
protobuf message, pickle or JSON text, and compress the whole file.
"""

import copy
import json
from collections.abc import Iterator
from typing import Any

import numpy as np

from bale import _core
from bale.aliases import Int64s
from bale.damage import Damage
from bale.errors import BaleError, CorruptError, FormatError, LimitError
from bale.formats.base.block import StoredBlock, ValueBlock
from bale.formats.base.payloads import PayloadBlock
from bale.formats.base.scanned import ScannedShard
from bale.formats.base.shard import ReadOptions, Shard
from bale.formats.docarray import v2
from bale.formats.docarray.decoder import DocumentDecoder, read_or_raise_corrupt
from bale.io.buffered import BufferedStream
from bale.io.compression.streams import codec_of, open_decompressed
from bale.io.file import File
from bale.message.json_text import check_nesting
from bale.runtime.locks import cached_property

STREAM_HEADER_SIZE = 9


def is_stream_header(head: bytes) -> bool:
    """Return whether `head` starts with a version byte and a plausible document count."""
    return len(head) >= STREAM_HEADER_SIZE and head[0] in (1, 2) and not any(head[1:4])


class StreamShard(ScannedShard):
    """A stream of length-prefixed documents, or several such streams concatenated."""

    margins = (4, 0)

    @property
    def compression(self) -> str | None:
        return None if self.file.is_pipe else codec_of(self.file.peek(20)[13:])

    def _scan(self, window: BufferedStream, number: int = 0) -> Iterator[PayloadBlock]:
        # The documents that the header still promises. It is None before the first header, and negative if unknown.
        remaining: int | None = None
        while remaining is None or remaining or window.fill(1):
            start = window.offset
            if not remaining:
                window.fill(STREAM_HEADER_SIZE)
                head = window.data[:STREAM_HEADER_SIZE].tobytes()
                if is_stream_header(head):
                    remaining = int.from_bytes(window.take(STREAM_HEADER_SIZE)[1:])
                    continue
                cause = (
                    "the stream's header is cut off or damaged"
                    if remaining is None
                    else "there are bytes after the last document"
                )
                self._report(cause, start, None, number, None)
                window.advance(len(head) if remaining is None else 0)
                remaining = -1  # The count cannot be trusted, but complete documents may still follow.
            window.fill(4)
            extents = _core.length_prefixed(window.data, remaining % 2**62, self.options.max_record_size)
            if remaining < 0:  # Stop at zero padding, which would read as many empty documents.
                extents = extents[: np.append(extents[:, 0] == extents[:, 1], True).argmax()]
            if len(extents):
                block = self._block(window.data, window.offset, extents, number)
                window.advance(int(extents[-1, 1]))
                number, remaining = number + len(block), remaining - len(block)
                yield from self._without_damage(block)
                continue
            # The next document is not completely buffered yet.
            size = int.from_bytes(window.data[:4].tobytes())
            is_plausible = len(window) >= 4 and (remaining > 0 or 0 < size <= self.options.max_record_size)
            if not (is_plausible and self._fill_record(window, size, 4 + size, number)):
                if remaining > 0:
                    self._report(
                        f"the stream is cut off: {remaining} more documents should follow",
                        start,
                        None,
                        number,
                        remaining,
                    )
                return


class ArrayShard(ScannedShard):
    """A `protobuf-array` file. Its documents are a repeated field 1, so they can be read one at a time."""

    @cached_property
    def stream_codec(self) -> str | None:
        return codec_of(self.file.peek(6))

    def _scan(self, window: BufferedStream, number: int = 0) -> Iterator[PayloadBlock]:
        while window.fill(11) or len(window) or window.breakage:
            extents, size, field_size = _core.repeated_field(window.data, self.options.max_record_size)
            if len(extents):
                block = self._block(window.data, window.offset, extents, number)
                window.advance(int(extents[-1, 1]))
                number += len(block)
                yield from self._without_damage(block)
            elif not field_size or not self._fill_record(window, size, field_size, number):
                is_truncated = field_size or len(window) < 11
                cause = "the file is cut off inside this document" if is_truncated else "these bytes are not a document"
                self._report(window.breakage or cause, window.offset, None, number, None)
                return


class WholeShard(Shard):
    """A pickle, JSON text or DocVec. The whole file is parsed at once, and is cached for random access."""

    def __init__(self, file: File, options: ReadOptions) -> None:
        super().__init__(file, options)
        if options.raw:
            raise ValueError(f"{file.name} is stored as a single value, so its documents have no raw bytes")
        self._cached: tuple[list[Any], int] | None = None

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "_cached": None}

    @property
    def compression(self) -> str | None:
        return None if self.file.is_pipe else codec_of(self.file.peek(6))

    def _load(self) -> tuple[list[Any], int]:
        """Return the documents, and the file's size after decompression."""
        window, limit = open_decompressed(self.file, codec_of(self.file.peek(6))), self.options.max_record_size
        try:
            if window.fill(limit + 1):
                raise LimitError(
                    f"this protocol must be read whole, and the file is larger than max_record_size={limit}. "
                    "Raise max_record_size= to read it"
                )
            if window.breakage:
                raise CorruptError(window.breakage)
            documents = self._parse(window.data)
            if not isinstance(documents, list) or not all(isinstance(document, dict) for document in documents):
                raise FormatError("the file holds something other than a list of documents")
        except CorruptError as error:
            self.options.damage.report(Damage(self.file.name, None, None, None, error.cause))
            return [], 0
        except BaleError as error:
            raise error._with_location(self.file.name) from None
        return documents, len(window)

    def _parse(self, data: Any) -> Any:
        first = data[:1].tobytes()
        if first in b"\x80":
            return DocumentDecoder(self.options).unpickle(data)
        if first != b"[":
            return read_or_raise_corrupt(v2.read_columns, data.tobytes(), self.options.arrays == "stored")
        try:
            return check_nesting(read_or_raise_corrupt(json.loads, data.tobytes()))
        except RecursionError:
            raise LimitError("the JSON nests too deeply") from None

    def _documents(self) -> tuple[list[Any], int]:
        self._cached = self._cached or self._load()
        return self._cached

    def scan(self, start: int = 0) -> Iterator[StoredBlock]:
        cached = self._cached
        documents, size = cached or self._load()
        # Cached documents are copied, so that a caller who changes a record does not change the cache.
        block = ValueBlock(
            documents, _deep_copy if cached else _identity, self.file.name, np.arange(len(documents)), size
        )
        for first in range(start, len(documents), 256):
            yield block.take(slice(first, first + 256))

    def count(self, up_to: int | None = None) -> int:
        return len(self._documents()[0])

    def read(self, rows: Int64s) -> list[StoredBlock]:
        documents, size = self._documents()
        chosen = [documents[row] for row in rows.tolist()]
        return [ValueBlock(chosen, _deep_copy, self.file.name, rows, size * len(rows) // len(documents))]

    def close(self) -> None:
        super().close()
        self._cached = None


def _deep_copy(value: Any) -> Any:
    """Copy a document, with shortcuts for the common types that make it faster than `copy.deepcopy`."""
    kind = type(value)
    if kind is dict:
        return {name: _deep_copy(item) for name, item in value.items()}
    if kind is list:
        return list(map(_deep_copy, value))
    if kind in (str, int, float, bytes, bool):
        return value
    return value.copy() if kind is np.ndarray else copy.deepcopy(value)


def _identity(document: Any) -> Any:
    return document

"""The containers.

A stream is a version byte, a big-endian u64 count, and for each document a big-endian u32 length and its payload,
compressed alone. The `-array` protocols are one protobuf message, pickle or JSON text, compressed whole.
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
from bale.formats.docarray.decoding import DocumentDecoder, well_formed
from bale.io.buffered import BufferedStream
from bale.io.compression.streams import codec_of, open_decompressed
from bale.io.file import File
from bale.message.json_text import check_nesting
from bale.runtime.locks import cached_property

STREAM_HEADER_SIZE = 9


def is_stream_header(head: bytes) -> bool:
    return len(head) >= STREAM_HEADER_SIZE and head[0] in (1, 2) and not any(head[1:4])


class StreamShard(ScannedShard):
    margins = (4, 0)

    @property
    def compression(self) -> str | None:
        return None if self.file.is_pipe else codec_of(self.file.peek(20)[13:])

    def _scan(self, window: BufferedStream, number: int = 0) -> Iterator[PayloadBlock]:
        left: int | None = None
        while left is None or left or window.fill(1):
            start = window.offset
            if not left:
                window.fill(STREAM_HEADER_SIZE)
                if is_stream_header(head := window.data[:STREAM_HEADER_SIZE].tobytes()):
                    left = int.from_bytes(window.take(STREAM_HEADER_SIZE)[1:])
                    continue
                cause = (
                    "the stream's header is cut off or damaged"
                    if left is None
                    else "there are bytes after the last document"
                )
                self._report(cause, start, None, number, None)
                window.advance(len(head) if left is None else 0)
                left = -1  # The count cannot be trusted, but whole documents may still follow.
            window.fill(4)
            extents = _core.length_prefixed(window.data, left % 2**62, self.options.max_record_size)
            if left < 0:  # Padding would read as endless blank documents.
                extents = extents[: np.append(extents[:, 0] == extents[:, 1], True).argmax()]
            if len(extents):
                block = self._block(window.data, window.offset, extents, number)
                window.advance(int(extents[-1, 1]))
                number, left = number + len(block), left - len(block)
                yield from self._without_damage(block)
                continue
            size = int.from_bytes(window.data[:4].tobytes())
            is_plausible = len(window) >= 4 and (left > 0 or 0 < size <= self.options.max_record_size)
            if not (is_plausible and self._fill_record(window, size, 4 + size, number)):
                if left > 0:
                    self._report(
                        f"the stream is cut off: {left} more documents should follow", start, None, number, left
                    )
                return


class ArrayShard(ScannedShard):
    """`protobuf-array`: field 1 repeats the documents, so the top level can be walked without reading it whole."""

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
                is_cut = field_size or len(window) < 11
                cause = "the file is cut off inside this document" if is_cut else "these bytes are not a document"
                self._report(window.breakage or cause, window.offset, None, number, None)
                return


class WholeShard(Shard):
    """A pickle, JSON text or DocVec that has to be read at once."""

    def __init__(self, source: File, options: ReadOptions) -> None:
        super().__init__(source, options)
        if options.raw:
            raise ValueError(f"{source.name} is one value, so its documents have no raw bytes")
        self._kept: tuple[list[Any], int] | None = None

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "_kept": None}

    @property
    def compression(self) -> str | None:
        return None if self.file.is_pipe else codec_of(self.file.peek(6))

    def _load(self) -> tuple[list[Any], int]:
        window, limit = open_decompressed(self.file, codec_of(self.file.peek(6))), self.options.max_record_size
        try:
            if window.fill(limit + 1):
                raise LimitError(
                    f"this protocol is read at once, and the file holds more than max_record_size={limit} bytes"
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
            return well_formed(v2.read_columns, data.tobytes(), self.options.arrays == "stored")
        try:
            return check_nesting(well_formed(json.loads, data.tobytes()))
        except RecursionError:
            raise LimitError("the JSON nests too deeply") from None

    def _documents(self) -> tuple[list[Any], int]:
        self._kept = self._kept or self._load()
        return self._kept

    def scan(self, start: int = 0) -> Iterator[StoredBlock]:
        kept = self._kept
        documents, size = kept or self._load()
        block = ValueBlock(documents, _copied if kept else _unchanged, self.file.name, np.arange(len(documents)), size)
        for first in range(start, len(documents), 256):
            yield block.take(slice(first, first + 256))

    def count(self, up_to: int | None = None) -> int:
        return len(self._documents()[0])

    def read(self, rows: Int64s) -> list[StoredBlock]:
        documents, size = self._documents()
        chosen = [documents[row] for row in rows.tolist()]
        return [ValueBlock(chosen, _copied, self.file.name, rows, size * len(rows) // len(documents))]

    def close(self) -> None:
        super().close()
        self._kept = None


def _copied(value: Any) -> Any:
    kind = type(value)
    if kind is dict:
        return {name: _copied(item) for name, item in value.items()}
    if kind is list:
        return list(map(_copied, value))
    if kind in (str, int, float, bytes, bool):
        return value
    return value.copy() if kind is np.ndarray else copy.deepcopy(value)


def _unchanged(document: Any) -> Any:
    return document

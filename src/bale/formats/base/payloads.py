"""Blocks of records that are stored as one payload of bytes each, and the decoders that make values of them."""

import contextlib
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any, Protocol, Self

import numpy as np

from bale import _core
from bale.aliases import Buffer, ByteArray, Extents, Int64s
from bale.columns.model import Column, Objects
from bale.columns.paths import iter_field_paths
from bale.errors import BaleError
from bale.formats.base.block import Block, Locator, Serialized, StoredBlock, in_order

# For fewer payloads, a call to the core costs more than it saves.
_FEWEST_COPIED_AT_ONCE = 8


class Decoder(Protocol):
    """Makes records of payloads. Threads share a decoder, and it can be pickled.

    Two members are optional. With `min_column_rows`, blocks of at least that many records are decoded through a column,
    which is faster. With `detached_record`, large values can be read straight into their `bytes` objects.
    """

    def record(self, data: Buffer, start: int, end: int, /) -> Any: ...

    def columns(self, parts: list[tuple[ByteArray, Extents]], order: Int64s | None, /) -> Column:
        """Of all payloads, or of those that `order` picks."""

    def unselected(self) -> "Decoder":
        """A decoder that leaves no field out."""


class RecordDecoder(ABC):
    """The base of a decoder that makes its records in Python."""

    @abstractmethod
    def record(self, data: Buffer, start: int, end: int) -> Any: ...

    def columns(self, parts: list[tuple[ByteArray, Extents]], order: Int64s | None) -> Column:
        records = [self.record(data.data, start, end) for data, extents in parts for start, end in extents.tolist()]
        return Objects(in_order(records, order))

    def unselected(self) -> Decoder:
        return self


class RawDecoder(RecordDecoder):
    def record(self, data: Buffer, start: int, end: int) -> bytes:
        return bytes(memoryview(data)[start:end])  # type: ignore[arg-type]


def takes_detached(decoder: Decoder) -> bool:
    return hasattr(decoder, "detached_record")


def spans_at(data: ByteArray, extents: Extents) -> _core.Spans:
    return _core.Spans.over(data, *np.ascontiguousarray(extents.T))


def in_one_buffer(parts: list[tuple[ByteArray, Extents]], order: Int64s | None) -> tuple[ByteArray, Extents]:
    """For a decoder that has a fixed cost for each buffer."""
    if len(parts) == 1:
        return parts[0][0], np.ascontiguousarray(parts[0][1] if order is None else parts[0][1][order])
    return _copied(parts, order)


def _copied(parts: list[tuple[ByteArray, Extents]], order: Int64s | None) -> tuple[ByteArray, Extents]:
    spans = _core.Spans.concatenated([spans_at(data, extents) for data, extents in parts])
    data, offsets = (spans if order is None else spans.take(order)).joined()
    return data, np.stack([offsets[:-1], offsets[1:]], 1)


def joined_extents(extents: Extents) -> Extents:
    """Where ranges of a file lie once they have been read one after another."""
    joined = np.empty_like(extents)
    sizes = extents[:, 1] - extents[:, 0]
    joined[:, 1] = sizes.cumsum()
    joined[:, 0] = joined[:, 1] - sizes
    return joined


class PayloadBlock(StoredBlock):
    """Payloads at `extents` in `data`, which belongs to no one else."""

    # For each record, the large values that were read straight into `bytes`, by the offset of the gap that they left.
    blobs: list[dict[int, bytes]] | None = None
    # For text: the numbers of the records that were scanned together, and the line of each.
    lines: tuple[Int64s, Int64s] | None = None
    # Whether the payloads may lie in `data` out of order, or far apart.
    is_scattered = False

    def __init__(
        self, decoder: Decoder, data: ByteArray, extents: Extents, path: str, numbers: Int64s, offsets: Int64s | None
    ) -> None:
        super().__init__(path, numbers, offsets)
        self.decoder, self.data, self.extents = decoder, data, extents

    def with_blobs(self, blobs: list[dict[int, bytes]]) -> Self:
        self.blobs = blobs if any(blobs) else None
        return self

    @property
    def size(self) -> int:
        extents = self.extents
        if self.is_scattered:
            return int(extents[:, 1].sum() - extents[:, 0].sum())
        return abs(extents.item(-1) - extents.item(0)) if len(extents) else 0

    def take(self, rows: slice | Int64s) -> Self:
        part = super().take(rows)
        if type(rows) is slice:
            part.extents = np.ascontiguousarray(self.extents[rows])
        else:
            part.extents, part.is_scattered = self.extents.take(rows, 0), True
        if self.blobs is not None:
            part.blobs = self.blobs[rows] if isinstance(rows, slice) else in_order(self.blobs, rows)
        return part

    def _fill_gaps(self) -> None:
        for blobs in self.blobs or ():
            for offset, blob in blobs.items():
                self.data[offset : offset + len(blob)] = np.frombuffer(blob, np.uint8)

    def payloads(self) -> Iterator[bytes]:
        self._fill_gaps()
        if len(self) >= _FEWEST_COPIED_AT_ONCE:
            return iter(spans_at(self.data, self.extents).to_list(False))
        return (self.data[start:end].tobytes() for start, end in self.extents.tolist())

    def _decode(self) -> Iterator[Any]:
        decoder: Any = self.decoder
        if type(decoder) is RawDecoder:
            return self.payloads()
        if len(self) >= getattr(decoder, "min_column_rows", np.inf):
            with contextlib.suppress(BaleError):  # Going record by record finds the one to name.
                return iter(self.columns().to_list())
        starts, ends = self.extents.T.tolist()
        if self.blobs is not None:
            return map(decoder.detached_record, [self.data] * len(starts), starts, ends, self.blobs)
        return map(decoder.record, [self.data.data] * len(starts), starts, ends)

    @property
    def part(self) -> Any:
        """What the decoder's `columns` takes for this block."""
        return (self.data, self.extents) if self.blobs is None else (self.data, self.extents, self.blobs)

    def can_join(self, other: Block) -> bool:
        return type(other) is PayloadBlock and other.decoder is self.decoder

    def joined_columns(self, blocks: Sequence[Self], order: Int64s | None) -> Column:
        return self.decoder.columns([block.part for block in blocks], order)

    def serialize(self, blocks: Sequence[Self]) -> Serialized:
        for block in blocks:
            block._fill_gaps()
        data, extents = _copied([(block.data, block.extents) for block in blocks], None)
        return Serialized(data, partial(_restored, self.decoder, extents))

    def locate(self, error: BaleError, row: int) -> None:
        if self.lines and error.path is None:
            numbers, lines = self.lines
            error.cause += f" (line {lines[numbers.searchsorted(self.numbers[row])]})"
            error.args = (error.cause,)
        super().locate(error, row)

    def field_paths(self) -> Iterator[str]:
        return iter_field_paths(self.decoder.unselected().columns([self.part], None))


def _restored(decoder: Decoder, extents: Extents, data: ByteArray, locator: Locator) -> Block:
    block = PayloadBlock(decoder, data, extents, "", np.arange(len(extents)), None)
    block.locator = locator
    return block

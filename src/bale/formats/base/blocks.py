"""Blocks: runs of one shard's records that have been read and checked, but not decoded."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import accumulate, pairwise
from typing import Any, Protocol, Self, TypeVar

import numpy as np

from bale import _core
from bale.aliases import Buffer, ByteArray, Extents, Int64s
from bale.columns.model import Column, Deferred, Objects
from bale.columns.paths import paths_in
from bale.damage import Damage, DamageLog
from bale.errors import BaleError, CorruptError

RecordTransform = Callable[[Any], Any] | None

# For fewer payloads, a call to the core costs more than it saves.
_FEWEST_COPIED_AT_ONCE = 8


class Decoder(Protocol):
    """Payloads into records. Threads share it, and it pickles."""

    def record(self, data: Buffer, start: int, end: int, /) -> Any: ...

    def columns(self, parts: list[tuple[ByteArray, Extents]], order: Int64s | None, /) -> Column:
        """Of all payloads, or of those that `order` picks."""

    def unselected(self) -> "Decoder":
        """A decoder that leaves no field out."""


class RecordDecoder(ABC):
    """The base of a decoder that makes its records in Python, so that its column is one of those."""

    @abstractmethod
    def record(self, data: Buffer, start: int, end: int) -> Any: ...

    def columns(self, parts: list[tuple[ByteArray, Extents]], order: Int64s | None) -> Column:
        records = [self.record(data.data, start, end) for data, extents in parts for start, end in extents.tolist()]
        return Objects(in_order(records, order))

    def unselected(self) -> Decoder:
        return self


def in_order(records: list[Any], order: Int64s | None) -> list[Any]:
    return records if order is None else list(map(records.__getitem__, order.tolist()))


def in_one_buffer(parts: list[tuple[ByteArray, Extents]], order: Int64s | None) -> tuple[ByteArray, Extents]:
    """For a decoder whose cost is by the buffer."""
    if len(parts) == 1:
        return parts[0][0], np.ascontiguousarray(parts[0][1] if order is None else parts[0][1][order])
    spans = _core.Spans.concatenated([spans_at(data, extents) for data, extents in parts])
    data, offsets = (spans if order is None else spans.take(order)).joined()
    return data, np.stack([offsets[:-1], offsets[1:]], 1)


def spans_at(data: ByteArray, extents: Extents) -> _core.Spans:
    return _core.Spans.over(data, *np.ascontiguousarray(extents.T))


class RawDecoder(RecordDecoder):
    def record(self, data: Buffer, start: int, end: int) -> bytes:
        return bytes(memoryview(data)[start:end])  # type: ignore[arg-type]


class Block(ABC):
    """`numbers` and `offsets` place each record in its file. Past damage that hid the framing, `is_verified` is off."""

    # Set if its records are handed out more than once. Their arrays may lie in the block's memory.
    is_shared = False

    def __init__(self, path: str, numbers: Int64s, offsets: Int64s | None) -> None:
        self.path, self.numbers, self.offsets = path, numbers, offsets
        self.is_verified = True

    def __len__(self) -> int:
        return len(self.numbers)

    @property
    @abstractmethod
    def size(self) -> int:
        """About how many bytes the records take."""

    @abstractmethod
    def _decode(self) -> Iterator[Any]: ...

    def take(self, rows: slice | Int64s) -> Self:
        """A block of some of the records."""
        part = object.__new__(type(self))
        part.__dict__.update(self.__dict__)
        part.numbers = self.numbers[rows]
        part.offsets = None if self.offsets is None else self.offsets[rows]
        return part

    def records(self, finish: RecordTransform = None) -> Iterator[Any]:
        """Decode the records one by one and pass each through `finish`. Errors from either get the record's place."""
        done = 0
        try:
            decoded = map(copy.deepcopy, self._decode()) if self.is_shared else self._decode()
            for record in decoded if finish is None else map(finish, decoded):
                yield record
                done += 1
        except BaleError as error:
            self.locate(error, done)
            raise

    def locate(self, error: BaleError, row: int) -> None:
        error._at(self.path, int(self.numbers[row]), None if self.offsets is None else int(self.offsets[row]))

    def _joins(self, other: "Block") -> bool:
        """Whether `_columns` can take both blocks at once."""
        return False

    def _columns(self, blocks: Sequence[Any], order: Int64s | None) -> Column:
        raise NotImplementedError

    def as_table(self, blocks: Sequence[Any]) -> Any:
        """The blocks as one `EncodedBatch`, if they are rows of a table."""
        return None

    def field_paths(self) -> Iterator[str]:
        """The fields that the records have, also those that `fields=` leaves out."""
        return paths_in(columns_of([self]))


def columns_of(blocks: Sequence[Block], order: Int64s | None = None) -> Column:
    """The blocks' records, or those that `order` picks. Errors may lack their place, which `records` finds."""
    if all(map(blocks[0]._joins, blocks)):
        return blocks[0]._columns(blocks, order)
    return Objects(in_order([record for block in blocks for record in block.records()], order))


def deferred(blocks: Sequence[Block], order: Int64s | None = None) -> Deferred:
    return Deferred(
        sum(map(len, blocks)),
        lambda: in_order([record for block in blocks for record in block.records()], order),
        partial(columns_of, blocks, order),
        partial(blocks[0].as_table, blocks) if order is None else None,
    )


def picked(blocks: Sequence[Block], places: Int64s) -> tuple[list[Block], Int64s]:
    """Blocks of only the records at `places` among those of `blocks`, and where among them each place is."""
    order = places.argsort(kind="stable")
    wanted, bases = places[order], list(accumulate(map(len, blocks), initial=0))
    cuts = zip(blocks, bases, pairwise(wanted.searchsorted(bases).tolist()), strict=False)
    return [block.take(wanted[low:high] - base) for block, base, (low, high) in cuts if low < high], order.argsort()


AnyBlock = TypeVar("AnyBlock", bound=Block)


def skipping(blocks: Iterator[AnyBlock], count: int) -> Iterator[AnyBlock]:
    """The blocks without their first `count` records."""
    for block in blocks:
        if count < len(block):
            yield block.take(slice(count, None)) if count else block
        count = max(0, count - len(block))


def decodable_runs(block: AnyBlock, damage: DamageLog) -> Iterator[AnyBlock]:
    """When damage is skipped in a format without checksums, only decoding tells which records are good."""
    if not damage.skips:
        yield block
        return
    start = 0
    while start < len(block):
        rest, good = block.take(slice(start, None)), 0
        try:
            for _ in rest.records():
                good += 1
        except CorruptError as error:
            damage.report(Damage(block.path, error.offset, None, error.record, error.cause, 1))
        if good:
            yield rest.take(slice(good))
        start += good + 1


class ScanTask:
    """A step of one pass over a shard. Any thread may `load` it early. Then `blocks` runs once for each, in order."""

    def __init__(self, block: Block) -> None:
        self._block = block
        self.size = abs(block.size)

    def load(self) -> None:
        pass

    def blocks(self) -> Iterator[Block]:
        yield self._block


class DeferredScanTask(ScanTask):
    """Of records whose places are known, and which take about `size` bytes."""

    def __init__(self, read: Callable[[], list[Block]], size: int) -> None:
        self._read, self.size = read, size
        self._loaded: list[Block] = []

    def load(self) -> None:
        self._loaded = self._read()

    def blocks(self) -> Iterator[Block]:
        return iter(self._loaded or self._read())


class ValueBlock(Block):
    """Items that `make` turns into records. It must not return anything that two calls share."""

    def __init__(self, items: list[Any], make: Callable[[Any], Any], path: str, numbers: Int64s, size: int) -> None:
        super().__init__(path, numbers, None)
        self._items, self._make, self._item_size = items, make, size // max(len(items), 1)

    @property
    def size(self) -> int:
        return self._item_size * len(self)

    def take(self, rows: slice | Int64s) -> Self:
        part = super().take(rows)
        part._items = self._items[rows] if isinstance(rows, slice) else [self._items[row] for row in rows.tolist()]
        return part

    def _decode(self) -> Iterator[Any]:
        return map(self._make, self._items)


def unchanged(record: Any) -> Any:
    return record


def joined_extents(extents: Extents) -> Extents:
    """Where ranges of a file lie once they have been read one after another."""
    joined = np.empty_like(extents)
    sizes = extents[:, 1] - extents[:, 0]
    joined[:, 1] = sizes.cumsum()
    joined[:, 0] = joined[:, 1] - sizes
    return joined


class PayloadBlock(Block):
    """Payloads at `extents` in `data`, which belongs to no one else."""

    def __init__(
        self, decoder: Decoder, data: ByteArray, extents: Extents, path: str, numbers: Int64s, offsets: Int64s | None
    ) -> None:
        super().__init__(path, numbers, offsets)
        self.decoder, self.data, self.extents = decoder, data, extents

    @property
    def size(self) -> int:
        return int(self.extents[-1, 1] - self.extents[0, 0]) if len(self) else 0

    def take(self, rows: slice | Int64s) -> Self:
        part = super().take(rows)
        part.extents = np.ascontiguousarray(self.extents[rows]) if type(rows) is slice else self.extents.take(rows, 0)
        return part

    def payloads(self) -> Iterator[bytes]:
        if len(self) >= _FEWEST_COPIED_AT_ONCE:
            return iter(spans_at(self.data, self.extents).to_list(False))
        return (self.data[start:end].tobytes() for start, end in self.extents.tolist())

    def _decode(self) -> Iterator[Any]:
        if type(self.decoder) is RawDecoder:
            return self.payloads()
        starts, ends = self.extents.T.tolist()
        return map(self.decoder.record, [self.data.data] * len(starts), starts, ends)

    @property
    def part(self) -> Any:
        """What the decoder's `columns` takes."""
        return self.data, self.extents

    def _joins(self, other: Block) -> bool:
        return isinstance(other, PayloadBlock) and other.decoder is self.decoder

    def _columns(self, blocks: Sequence[Self], order: Int64s | None) -> Column:
        return self.decoder.columns([block.part for block in blocks], order)

    def field_paths(self) -> Iterator[str]:
        return paths_in(self.decoder.unselected().columns([self.part], None))

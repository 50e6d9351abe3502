"""Blocks: records that have been read and checked, but not decoded.

Every read returns a block. Its consumer decides how to decode it: record by record, as one column, or not at all when
payloads or Arrow rows can be copied as they are. Decoding a column is fast, but its errors do not say which record is
at fault, so `decode` goes through the records again to find it.
"""

import copy
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import accumulate, chain, pairwise
from typing import Any, NamedTuple, Self, TypeVar

import numpy as np

from bale.aliases import Buffer, ByteArray, Int64s
from bale.columns.concat import concat_columns
from bale.columns.model import Column, Deferred, Objects
from bale.columns.paths import iter_field_paths
from bale.columns.take import take_rows
from bale.damage import Damage, DamageLog
from bale.errors import BaleError, CorruptError

Result = TypeVar("Result")
# Adds the place of a record to an error, given the record's number.
Locator = Callable[[BaleError, int], None]


class Serialized(NamedTuple):
    """The bytes of some records. `restore(data, locator)` makes a block of them again, whose rows count from 0."""

    data: Buffer
    restore: Callable[[ByteArray, Locator], "Block"]


class Block(ABC):
    # False for records that were found by scanning past damage which hid the framing.
    is_verified = True

    @abstractmethod
    def __len__(self) -> int: ...

    @property
    @abstractmethod
    def size(self) -> int:
        """About how many bytes the records take."""

    @abstractmethod
    def take(self, rows: slice | Int64s) -> "Block":
        """A block of some of the records. It may share memory with this one."""

    @abstractmethod
    def records(self) -> Iterator[Any]:
        """Decode the records one by one. An error names its record."""

    @abstractmethod
    def locate(self, error: BaleError, row: int) -> None:
        """Add the file and the record number of `row` to an error that has none."""

    def can_join(self, other: "Block") -> bool:
        """Whether `joined_columns`, `joined_table` and `serialize` can take both blocks at once."""
        return False

    def joined_columns(self, blocks: Sequence[Any], order: Int64s | None) -> Column:
        """The records of `blocks` as one column, or those that `order` picks."""
        return Objects(in_order([record for block in blocks for record in block.records()], order))

    def joined_table(self, blocks: Sequence[Any]) -> Any:
        """The blocks as one `EncodedBatch` if they are rows of a table, and otherwise None."""
        return None

    def serialize(self, blocks: Sequence[Any]) -> Serialized | None:
        """A copy of just the records of `blocks`, for compacting and spilling. None if they cannot be copied."""
        return None

    def columns(self) -> Column:
        return self.joined_columns([self], None)

    def deferred(self) -> Column:
        """The records for a writer, which takes them in whichever form is cheapest for its format."""
        return Deferred(len(self), self.records, self.columns, partial(self.joined_table, [self]))

    def payloads(self) -> Iterator[bytes]:
        raise TypeError("These records have no raw bytes")

    def shared(self) -> "Block":
        """A block whose records may be decoded several times without sharing memory."""
        return self

    def field_paths(self) -> Iterator[str]:
        """The fields that the records have, including those that `fields=` leaves out."""
        return iter_field_paths(self.columns())


class StoredBlock(Block):
    """Records of a file. `numbers` are their record numbers there, and `offsets` their byte offsets."""

    # For records that were gathered from several files, or copied.
    locator: Locator | None = None
    _is_shared = False

    def __init__(self, path: str, numbers: Int64s, offsets: Int64s | None) -> None:
        self.path, self.numbers, self.offsets = path, numbers, offsets

    def __len__(self) -> int:
        return len(self.numbers)

    @abstractmethod
    def _decode(self) -> Iterator[Any]: ...

    def _copy(self) -> Self:
        other = object.__new__(type(self))
        other.__dict__.update(self.__dict__)
        return other

    def take(self, rows: slice | Int64s) -> Self:
        part = self._copy()
        part.numbers = self.numbers[rows]
        part.offsets = None if self.offsets is None else self.offsets[rows]
        return part

    def shared(self) -> Self:
        other = self._copy()
        other._is_shared = True
        return other

    def records(self) -> Iterator[Any]:
        done = 0
        try:
            # A decoded array may lie in the block's memory.
            for record in map(copy.deepcopy, self._decode()) if self._is_shared else self._decode():
                yield record
                done += 1
        except BaleError as error:
            self.locate(error, done)
            raise

    def locate(self, error: BaleError, row: int) -> None:
        if self.locator:
            self.locator(error, int(self.numbers[row]))
        else:
            error._with_location(
                self.path, int(self.numbers[row]), None if self.offsets is None else int(self.offsets[row])
            )


class ValueBlock(StoredBlock):
    """Python objects that `make` turns into records. It must not return anything that two calls share."""

    def __init__(
        self, items: list[Any], make: Callable[[Any], Any], path: str, numbers: Int64s, size: int, mapper: Any = map
    ) -> None:
        """`mapper` is like `map`, for records that are best made several at a time."""
        super().__init__(path, numbers, None)
        self._items, self._make, self._item_size, self._mapper = items, make, size // max(len(items), 1), mapper

    @property
    def size(self) -> int:
        return self._item_size * len(self)

    def take(self, rows: slice | Int64s) -> Self:
        part = super().take(rows)
        part._items = self._items[rows] if isinstance(rows, slice) else in_order(self._items, rows)
        return part

    def can_join(self, other: Block) -> bool:
        return isinstance(other, ValueBlock)

    def _decode(self) -> Iterator[Any]:
        return self._mapper(self._make, self._items)  # type: ignore[no-any-return]


class GatheredBlock(Block):
    """Several blocks as one. Its i-th record is row `order[i]` of their concatenation, or row i without an order."""

    def __init__(self, blocks: list[Block], order: Int64s | None) -> None:
        self.blocks, self.order = blocks, order
        self._count = sum(map(len, blocks)) if order is None else len(order)

    def __len__(self) -> int:
        return self._count

    @property
    def size(self) -> int:
        return sum(block.size for block in self.blocks)

    def take(self, rows: slice | Int64s) -> Block:
        places = (np.arange(self._count) if self.order is None else self.order)[rows]
        ascending = places.argsort(kind="stable")
        wanted, bases = places[ascending], list(accumulate(map(len, self.blocks), initial=0))
        cuts = zip(self.blocks, bases, pairwise(wanted.searchsorted(bases).tolist()), strict=False)
        parts = [block.take(wanted[low:high] - base) for block, base, (low, high) in cuts if low < high]
        return gather(parts, inverse(ascending))

    def records(self) -> Iterator[Any]:
        records = chain.from_iterable(block.records() for block in self.blocks)
        return records if self.order is None else iter(in_order(list(records), self.order))

    def payloads(self) -> Iterator[bytes]:
        return iter(in_order([payload for block in self.blocks for payload in block.payloads()], self.order))

    def locate(self, error: BaleError, row: int) -> None:
        row = row if self.order is None else int(self.order[row])
        for block in self.blocks:
            if row < len(block):
                return block.locate(error, row)
            row -= len(block)
        return None

    def joined_columns(self, blocks: Sequence[Any], order: Int64s | None) -> Column:
        groups = joinable_groups(self.blocks)
        if len(groups) == 1:
            return groups[0][0].joined_columns(groups[0], self.order)
        column = concat_columns([group[0].joined_columns(group, None) for group in groups])
        return column if self.order is None else take_rows(column, self.order, keep_form=True)

    def joined_table(self, blocks: Sequence[Any]) -> Any:
        table = self.blocks[0].joined_table(self.blocks) if len(joinable_groups(self.blocks)) == 1 else None
        return table if table is None or self.order is None else table._replace(rows=table.rows.take(self.order))

    def deferred(self) -> Column:
        if all(isinstance(block, StoredBlock) for block in self.blocks):
            return super().deferred()
        first = self.blocks[0]
        if isinstance(first, WrappedBlock) and len(joinable_groups(self.blocks)) == 1:
            return first.joined(self.blocks, self.order).deferred()
        return self.columns()

    def shared(self) -> Block:
        return GatheredBlock([block.shared() for block in self.blocks], self.order)

    def field_paths(self) -> Iterator[str]:
        return self.blocks[0].field_paths()


class WrappedBlock(Block):
    """A block that changes the records of another one."""

    @abstractmethod
    def joined(self, blocks: Sequence[Any], order: Int64s | None) -> Block:
        """One wrapper around the inner blocks of all `blocks`, which can join this one."""


def gather(blocks: Sequence[Block], order: Int64s | None = None) -> Block:
    """One block of several. `order` is a permutation of all their rows."""
    if len(blocks) == 1 and order is None:
        return blocks[0]
    if not any(type(block) is GatheredBlock for block in blocks):
        return GatheredBlock(list(blocks), order)
    flat: list[Block] = []
    places, base = [], 0
    for block in blocks:
        own_order = block.order if type(block) is GatheredBlock else None
        places.append(np.arange(base, base + len(block)) if own_order is None else base + own_order)
        flat += block.blocks if type(block) is GatheredBlock else [block]
        base += len(block)
    return GatheredBlock(flat, np.concatenate(places)[slice(None) if order is None else order])


def joinable_groups(blocks: Sequence[Block]) -> list[list[Block]]:
    groups: list[list[Block]] = []
    for block in blocks:
        if groups and groups[-1][0].can_join(block):
            groups[-1].append(block)
        else:
            groups.append([block])
    return groups


def inverse(permutation: Int64s) -> Int64s:
    result = np.empty_like(permutation)
    result[permutation] = np.arange(len(permutation))
    return result


def in_order(records: list[Any], order: Int64s | None) -> list[Any]:
    return records if order is None else list(map(records.__getitem__, order.tolist()))


def decode(block: Block, build: Callable[[Column], Result]) -> Result:
    """What `build` makes of the block's column. If that fails, the error names the first record that fails alone."""
    try:
        return build(block.columns())
    except BaleError as error:
        if error.path is None:
            try:
                deque(block.records(), maxlen=0)
                _build_each(block, build)
            except BaleError as located:
                raise located from located.__cause__
        raise


def _build_each(block: Block, build: Callable[[Column], Any]) -> None:
    for row in range(len(block)):
        try:
            build(block.take(slice(row, row + 1)).columns())
        except BaleError as error:
            block.locate(error, row)
            raise


AnyBlock = TypeVar("AnyBlock", bound=StoredBlock)


def skipping(blocks: Iterator[AnyBlock], count: int) -> Iterator[AnyBlock]:
    """The blocks without their first `count` records."""
    for block in blocks:
        if count < len(block):
            yield block.take(slice(count, None)) if count else block
        count = max(0, count - len(block))


def without_damage(block: AnyBlock, damage: DamageLog) -> Iterator[AnyBlock]:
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

"""The shard and the base format for files whose arrays lie side by side, with a record for each row."""

import copy
import math
from abc import abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

from bale.aliases import Int64s
from bale.damage import Damage
from bale.errors import BaleError, CorruptError, FormatError, LimitError
from bale.formats.arrays.block import ArrayBlock
from bale.formats.arrays.stored import StoredArray
from bale.formats.base.block import StoredBlock
from bale.formats.base.format import Format
from bale.formats.base.numbered import NumberedShard
from bale.formats.base.shard import ReadOptions, Shard
from bale.io.file import File
from bale.io.prefetch import Ranges
from bale.runtime.locks import Lock

_LOCAL_BLOCK_SIZE = 512 << 10
# For files in which each block costs a request, or a read for every column.
_LARGE_BLOCK_SIZE = 8 << 20
_MAX_BLOCK_ROWS = 1 << 16
# A file's size does not bound the number of rows that take no bytes.
_MAX_EMPTY_ROWS = 1 << 20
_MAX_RANK = 32


@dataclass
class Listing:
    """The arrays of a file, each as a function that reads its header. A file's only array has the name None."""

    arrays: Mapping[str | None, Callable[[], StoredArray]]
    # What is wrong with the file, if some rows may be readable nevertheless.
    fault: str | None = None
    metadata: dict[str, Any] = field(default_factory=dict)


@dataclass
class _Layout:
    """The arrays that `fields=` chose, and their common length."""

    arrays: dict[str | None, StoredArray]
    count: int
    listing: Listing


def is_valid_shape(shape: Any) -> bool:
    if not isinstance(shape, tuple | list) or len(shape) > _MAX_RANK:
        return False
    return all(type(length) is int and length >= 0 for length in shape) and math.prod(filter(None, shape)) < 1 << 59


def _chosen(names: Iterable[str | None], fields: tuple[str, ...] | None) -> list[str | None]:
    def is_chosen(name: str | None) -> bool:
        if name is None or fields is None:
            return True
        return any(f"{name}/".startswith(f"{path}/") or path.startswith(f"{name}/") for path in fields)

    return list(filter(is_chosen, names))


def _common_length(arrays: dict[str | None, StoredArray]) -> int:
    lengths = {array.shape[:1] for array in arrays.values()}
    if len(lengths) <= 1 and () not in lengths:
        return lengths.pop()[0] if lengths else 0
    if lengths == {()}:
        raise FormatError("the file has only arrays of no dimensions, so it has no rows to be records")
    found = [f"{name} has {array.shape[0] if array.shape else 'no'} rows" for name, array in arrays.items()]
    listed = ", ".join(found[:20]) + (f", and there are {len(found) - 20} more" if found[20:] else "")
    raise FormatError(f"the arrays differ in length: {listed}. Choose equally long ones with fields=")


class ArrayShard(NumberedShard):
    def __init__(self, format: "ArrayFormat", file: File, options: ReadOptions) -> None:
        super().__init__(options.scratch.seekable(file), options)
        self._format, self._lock = format, Lock()
        self._loaded: _Layout | None = None
        # A projection reads fewer arrays, but keeps the length that the fields of `options` give.
        self._projection: tuple[str, ...] | None = None
        self._manifest_count: int | None = None

    def __getstate__(self) -> dict[str, Any]:
        return {**super().__getstate__(), "_loaded": None}

    def close(self) -> None:
        super().close()
        self._loaded = None

    @contextmanager
    def _naming_the_file(self) -> Iterator[None]:
        try:
            yield
        except BaleError as error:
            raise error._with_location(self.file.name) from error.__cause__

    def _layout(self) -> _Layout:
        if layout := self._loaded:
            return layout
        with self._lock, self._naming_the_file():
            self._loaded = self._loaded or self._load()
            return self._loaded

    def _load(self) -> _Layout:
        listing = self._format.list_arrays(self.file, self.options)
        names = _chosen(listing.arrays, self.options.fields)
        arrays = {}
        for name in names or listing.arrays:
            try:
                arrays[name] = listing.arrays[name]()
            except BaleError as error:
                raise error if name is None else error._within(name) from None
        count = _common_length(arrays)
        if listing.fault and not self.options.damage.skips:
            raise CorruptError(listing.fault)
        if self._manifest_count not in (None, count):
            raise FormatError(f"these arrays have {count} rows, but the manifest was made for {self._manifest_count}")
        row_size, limit = sum(array.row_size for array in arrays.values()), self.options.max_record_size
        if count and row_size > limit:
            raise LimitError(f"the record has {row_size} bytes, which is more than max_record_size={limit}", record=0)
        if not row_size and count > _MAX_EMPTY_ROWS:
            raise LimitError(f"the file claims {count} rows that hold nothing")
        return _Layout(arrays, count, listing)

    def _wanted(self) -> dict[str | None, StoredArray]:
        arrays = self._layout().arrays
        return {name: arrays[name] for name in _chosen(arrays, self._projection or self.options.fields)}

    def _readable_arrays(self) -> list[StoredArray]:
        """Return no arrays if the file has a fault, which reading will report."""
        with suppress(BaleError):
            return list(self._wanted().values())
        return []

    def own_metadata(self) -> dict[str, Any]:
        return self._layout().listing.metadata

    def row_types(self) -> list[str]:
        """Return the names of the arrays, or the type of a row if the file has one array without a name."""
        arrays = self._layout().arrays.items()
        return [name or f"{array.dtype.name}{list(array.shape[1:])}" for name, array in arrays]

    def adopt(self, count: int, load_facts: Callable[[], dict[str, Any]]) -> None:
        self._manifest_count = None if self.options.damage.skips else count

    def project(self, options: ReadOptions) -> Shard:
        other = copy.copy(self)
        other._loaded, other._projection = self._loaded, options.fields
        return other

    @property
    def compression(self) -> str | None:
        return "zlib" if any(array.is_compressed for array in self._readable_arrays()) else None

    @property
    def is_sequential(self) -> bool:
        arrays = self._readable_arrays
        return super().is_sequential or any(array.is_compressed or array.has_scattered_rows for array in arrays())

    def decoded_size(self) -> int:
        return sum(array.size for array in self._readable_arrays()) or self.file.size

    def scan_ranges(self) -> Ranges:
        # A prefetcher runs through a file once, and a scan takes turns among the arrays. So it gets the largest.
        arrays = [array for array in self._readable_arrays() if array.file is self.file]
        ranges = [array.byte_range for array in arrays if not array.has_scattered_rows]
        return sorted(ranges, key=lambda pair: pair[1] - pair[0])[-1:]

    def _stated_count(self, up_to: int | None) -> int:
        return self._layout().count

    def _block(self, arrays: dict[str | None, Any], numbers: Int64s) -> ArrayBlock:
        return ArrayBlock(arrays, list(filter(None, self._layout().listing.arrays)), self.file.name, numbers)

    def _take_numbers(self, numbers: Int64s) -> list[StoredBlock]:
        with self._naming_the_file():
            return [self._block({name: array.read(numbers) for name, array in self._wanted().items()}, numbers)]

    def _blocks_from(self, number: int) -> Iterator[StoredBlock]:
        lost = None
        try:
            layout = self._layout()
            lost = layout.count - number
            with self._naming_the_file():
                for block in self._whole_rows_from(number):
                    yield block
                    number, lost = number + len(block), lost - len(block)
            if layout.listing.fault:
                raise CorruptError(layout.listing.fault)
        except CorruptError as error:
            if not self.options.damage.skips:
                raise
            self.options.damage.report(Damage(self.file.name, None, None, number, error.cause, lost or None))

    def _whole_rows_from(self, start: int) -> Iterator[StoredBlock]:
        arrays, count = self._wanted(), self._layout().count
        if self.options.damage.skips:
            for array in arrays.values():
                array.verify()  # A checksum covers all rows, so none may be returned before it is checked.
        stop = min((array.whole_rows() for array in arrays.values()), default=count)
        is_slow = self.file.is_slow_to_seek or any(array.has_scattered_rows for array in arrays.values())
        row_size = max(1, sum(array.row_size for array in arrays.values()))
        step = max(1, _LARGE_BLOCK_SIZE // row_size if is_slow else min(_LOCAL_BLOCK_SIZE // row_size, _MAX_BLOCK_ROWS))
        scans = {name: array.scan(start, stop, step) for name, array in arrays.items()}
        for first in range(start, stop, step):
            numbers = np.arange(first, min(first + step, stop))
            yield self._block({name: next(scan) for name, scan in scans.items()}, numbers)


class ArrayFormat(Format):
    is_last_resort = True

    @abstractmethod
    def list_arrays(self, file: File, options: ReadOptions) -> Listing:
        """Read the file's list of arrays. Errors need not name the file."""

    def shard_opener(self, options: ReadOptions, shared_facts: Any = None) -> Callable[[File], Shard]:
        if options.raw:
            raise ValueError(f"The rows of {self.name} files have no raw form. Leave raw= out")
        return partial(ArrayShard, self, options=options)

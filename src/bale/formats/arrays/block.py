"""Rows of arrays that have been read, as records or as columns."""

import sys
from collections.abc import Iterator, Sequence
from typing import Any, Self

import numpy as np

from bale.aliases import Array, Int64s
from bale.columns.model import Arrays, Column, Numbers, Objects, Struct
from bale.columns.paths import iter_field_paths
from bale.errors import CorruptError
from bale.formats.base.block import Block, Locator, Serialized, StoredBlock
from bale.values.tensors import is_number_dtype


def _column_of(array: Array) -> Column:
    """Return a column of the array's rows, in native byte order. It may share memory with `array`."""
    dtype = array.dtype
    if dtype.names is not None:
        return Struct(len(array), {name: _column_of(array[name]) for name in dtype.names})
    array = np.require(array, dtype if dtype.isnative else dtype.newbyteorder("="), ["C", "A"])
    if is_number_dtype(dtype) or dtype.kind in "mM":
        return Numbers(array, is_python=False) if array.ndim == 1 else Arrays(array)
    if dtype.kind == "U" and np.frombuffer(array.tobytes(), np.uint32).max(initial=0) > sys.maxunicode:
        raise CorruptError("a string has a character that is not Unicode")
    return Objects(array.tolist() if array.ndim == 1 else list(array))


class ArrayBlock(StoredBlock):
    """Equally long arrays by name. A file's only array has the name None, and its rows are the records themselves.

    `all_names` includes the arrays that were not read.
    """

    def __init__(self, arrays: dict[str | None, Array], all_names: list[str], path: str, numbers: Int64s) -> None:
        super().__init__(path, numbers, None)
        self._arrays, self._all_names = arrays, all_names

    @property
    def size(self) -> int:
        return sum(array.nbytes for array in self._arrays.values())

    def take(self, rows: slice | Int64s) -> Self:
        part = super().take(rows)
        part._arrays = {name: array[rows] for name, array in self._arrays.items()}
        return part

    def _decode(self) -> Iterator[Any]:
        try:
            return iter(self.columns().to_list())
        except CorruptError:  # Going row by row finds the one to name.
            return (self.take(slice(row, row + 1)).columns().to_list()[0] for row in range(len(self)))

    def _types(self) -> list[Any]:
        return [(name, array.dtype, array.shape[1:]) for name, array in self._arrays.items()]

    def can_join(self, other: Block) -> bool:
        return type(other) is ArrayBlock and other._types() == self._types()

    def _joined(self, blocks: Sequence[Self], name: str | None, order: Int64s | None) -> Array:
        """Return a new array, since a block may be decoded several times."""
        arrays = [block._arrays[name] for block in blocks]
        if order is None:
            return np.concatenate(arrays, dtype=arrays[0].dtype)
        return (np.concatenate(arrays) if arrays[1:] else arrays[0]).take(order, 0)

    def joined_columns(self, blocks: Sequence[Self], order: Int64s | None) -> Column:
        fields = {name: _column_of(self._joined(blocks, name, order)) for name in self._arrays}
        return (
            fields[None] if None in fields else Struct(sum(map(len, blocks)) if order is None else len(order), fields)
        )

    def serialize(self, blocks: Sequence[Self]) -> Serialized:
        types, all_names, count = self._types(), self._all_names, sum(map(len, blocks))

        def restore(data: Any, locator: Locator) -> Block:
            arrays, offset = {}, 0
            for name, dtype, shape in types:
                arrays[name] = np.ndarray((count, *shape), dtype, data, offset)
                offset += arrays[name].nbytes
            block = ArrayBlock(arrays, all_names, "", np.arange(count))
            block.locator = locator
            return block

        return Serialized(b"".join(block._arrays[name].tobytes() for name in self._arrays for block in blocks), restore)

    def field_paths(self) -> Iterator[str]:
        yield from iter_field_paths(self.columns())
        yield from (name for name in self._all_names if name not in self._arrays)

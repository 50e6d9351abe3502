"""Arrays side by side as a view: NumPy's, memory maps, tensors, and those of h5py and Zarr."""

import mmap
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from bale import _core
from bale.aliases import Int64s
from bale.columns.batches import batch_to_column
from bale.columns.model import Column, Objects, Struct
from bale.columns.paths import Selection
from bale.columns.ragged import Ragged
from bale.columns.take import take_rows
from bale.errors import BaleError
from bale.formats.base.block import Block
from bale.runtime.locks import cached_property
from bale.values.tensors import is_tensor
from bale.views.computed import ComputedBlock
from bale.views.info import ViewInfo
from bale.views.order import Blocks
from bale.views.view import Context, Input, SizedView, View

# Reading a slice and picking from it beats a library's own indexing unless the rows are sparser than this.
_SPARSEST_SLICE = 4
# A guess, for lists of anything.
_OBJECT_SIZE = 256
_SAMPLED_ROWS = 4


def is_group(value: Any) -> bool:
    """Whether `value` holds arrays by name. Zarr's groups are no `Mapping`."""
    return isinstance(value, Mapping) or (hasattr(value, "group_keys") and hasattr(value, "keys"))


class _Source:
    """One array or list. Rows that it hands out never share memory with it."""

    def __init__(self, values: Any, path: str = "") -> None:
        if (
            isinstance(values, str | bytes)
            or getattr(values, "shape", None) == ()
            or not hasattr(values, "__getitem__")
        ):
            raise TypeError(
                f"{path or 'The data'} must be an array or a list with a row for each record, not {values!r:.80}"
            )
        if hasattr(values, "to_numpy") and not isinstance(values, np.ndarray):  # A column of a table.
            values = np.asarray(values)
        self._values = values
        self.count = values.shape[0] if hasattr(values, "shape") else len(values)
        is_numpy_like = isinstance(getattr(values, "dtype", None), np.dtype)
        self._is_stored = is_numpy_like and not isinstance(values, np.ndarray)
        self.chunk_rows = int((getattr(values, "chunks", None) or (1,))[0]) if self._is_stored else 1
        self.row_size = values.dtype.itemsize * int(np.prod(values.shape[1:])) if is_numpy_like else _OBJECT_SIZE

    def __reduce__(self) -> tuple[Any, ...]:
        """A worker opens the file again, since h5py's arrays cannot be pickled and a memory map would be copied."""
        values = root = self._values
        if type(values).__module__.startswith("h5py"):
            return _open_hdf5, (values.file.filename, values.name)
        while isinstance(root, np.memmap) and not isinstance(root.base, mmap.mmap):
            root = root.base
        if isinstance(root, np.memmap) and root.filename and root.mode != "c":
            offset = root.offset + values.ctypes.data - root.ctypes.data
            return _open_map, (root.filename, values.shape, values.dtype, offset, values.strides)
        return _Source, (values,)

    def read(self, rows: Int64s) -> Column:
        values = self._values
        if self._is_stored:
            return batch_to_column(self._read_stored(rows))
        if isinstance(values, np.ndarray) or is_tensor(values):
            return batch_to_column(values[rows] if is_tensor(values) else np.asarray(values)[rows])
        if isinstance(values, Ragged):
            return take_rows(batch_to_column(values), rows)
        return Objects([values[row] for row in rows.tolist()])

    def _read_stored(self, rows: Int64s) -> Any:
        values, (distinct, places) = self._values, np.unique(rows, return_inverse=True)
        if (values.dtype.metadata or {}).get("vlen") is str:  # h5py gives text as bytes by default.
            values = values.asstr()
        first, last = int(distinct[0]), int(distinct[-1])
        if last - first < _SPARSEST_SLICE * len(distinct):
            return np.asarray(values[first : last + 1])[rows - first]
        return np.asarray(values[distinct])[places]


def _open_hdf5(path: str, name: str) -> _Source:
    import h5py

    return _Source(h5py.File(path, "r")[name])


def _open_map(path: str, shape: Any, dtype: Any, offset: int, strides: Any) -> _Source:
    return _Source(np.ndarray(shape, dtype, np.memmap(path, mode="r"), offset, strides))


def _sources_of(data: Any, path: str = "") -> Any:
    if not is_group(data):
        return _Source(data, path)
    # Zarr lists the members of a group in the order in which it finds them.
    names = data if isinstance(data, Mapping) else sorted(data.keys())
    return {name: _sources_of(data[name], f"{path}/{name}" if path else str(name)) for name in names}


def _leaves(sources: Any, path: str = "") -> Iterator[tuple[str, _Source]]:
    if isinstance(sources, _Source):
        yield path, sources
        return
    for name, inner in sources.items():
        yield from _leaves(inner, f"{path}/{name}" if path else str(name))


def _read(sources: Any, rows: Int64s) -> Column:
    if isinstance(sources, _Source):
        return sources.read(rows)
    return Struct(len(rows), {name: _read(inner, rows) for name, inner in sources.items()})


class ArrayView(SizedView):
    def __init__(self, data: Any) -> None:
        super().__init__([], ViewInfo(format_name="arrays"))
        self._sources = self._all_sources = _sources_of(data)
        leaves = dict(_leaves(self._sources))
        if len({source.count for source in leaves.values()}) != 1:
            counts = ", ".join(f"{path} has {source.count}" for path, source in leaves.items()) or "there is none"
            raise ValueError(f"The arrays must have the same number of rows, but {counts:.1000}")
        self.length = next(iter(leaves.values())).count
        self._row_size = sum(source.row_size for source in leaves.values())
        self._chunk_rows = max(leaves.values(), key=lambda source: source.row_size).chunk_rows
        # A compressed chunk is decoded whole, so the engine should plan its reads as it does for row groups.
        self.is_prefetched = self._chunk_rows > 1

    @property
    def is_sequential(self) -> bool:
        return self._chunk_rows > 1

    @cached_property
    def _checksum(self) -> int:
        rows = np.linspace(0, self.length - 1, min(_SAMPLED_ROWS, self.length)).astype(np.int64)
        try:
            return _core.crc32c(_core.dumps(_read(self._all_sources, rows).to_list())) if len(rows) else 0
        except BaleError:  # A list may hold values that no message can.
            return 0

    def describe(self) -> str:
        return f"arrays({self.length}:{self._checksum:08x})"

    def record_size(self, decoded: bool = False) -> float:
        return self._row_size

    def blocks(self) -> Blocks:
        even = Blocks.of_even_size(self.length, self._row_size)
        return even.moved(np.minimum(-(-even.bounds // self._chunk_rows) * self._chunk_rows, self.length), self.length)

    def inputs(self, rows: Int64s) -> list[Input]:
        return []

    def project(self, paths: Sequence[str]) -> View:
        if isinstance(self._sources, _Source):
            return self
        other = self.with_parents([])
        other._sources = Selection(paths).apply_to_record(self._sources)
        return other

    def read(self, rows: Int64s, context: Context) -> Block:
        if not self.is_prefetched:
            return ComputedBlock(self._read_now, rows, self._row_size)
        distinct = np.unique(rows)
        return ComputedBlock(partial(_take_read, _read(self._sources, distinct), distinct), rows, self._row_size)

    def _read_now(self, rows: Int64s) -> Column:
        return _read(self._sources, rows)


def _take_read(column: Column, read_rows: Int64s, rows: Int64s) -> Column:
    return take_rows(column, read_rows.searchsorted(rows))

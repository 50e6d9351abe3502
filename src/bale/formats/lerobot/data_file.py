"""Reads columns of a Parquet file through pyarrow, and turns them into the values of steps."""

import contextlib
import io
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from itertools import accumulate
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from bale.aliases import Array, ByteArray
from bale.errors import CorruptError, LimitError
from bale.io.file import File
from bale.values.image import Image

NUMBER_TYPES = frozenset(
    {"bool", "float16", "float32", "float64", *(f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64))}
)


class _Source(io.RawIOBase):
    """A file object for pyarrow, which reads each column chunk with one call. It keeps the error of a failed read."""

    def __init__(self, file: File, fetched: dict[int, ByteArray]) -> None:
        self._file, self._fetched, self._position = file, fetched, 0
        self.failure: BaseException | None = None

    def readable(self) -> bool:
        return True

    def tell(self) -> int:
        return self._position

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self._file.size)[whence]
        return self._position

    def read(self, size: int = -1) -> bytes:
        start, end = self._position, min(self._position + size, self._file.size)
        if not 0 <= start < end:
            return b""
        self._position, data = end, self._fetched.pop(start, None)
        try:
            return (self._file.read(start, end) if data is None or len(data) != end - start else data).tobytes()
        except BaseException as error:
            self.failure = error
            raise


class DataFile:
    """A Parquet file whose footer has been read. Threads may share it."""

    def __init__(self, file: File, max_group_size: int) -> None:
        self._file, self._max_group_size = file, max_group_size
        with self._opened(None, {}) as reader:
            self._footer, self.schema = reader.metadata, reader.schema_arrow
            self.names: list[str] = self.schema.names
            self._leaves = [path[0] for path in reader.reader.column_paths]
            groups = [self._footer.row_group(group) for group in range(self._footer.num_row_groups)]
        self._sizes = [group.total_byte_size for group in groups]
        # The first row of each row group, and the number of rows.
        self.starts = list(accumulate((group.num_rows for group in groups), initial=0))

    @contextlib.contextmanager
    def _opened(self, footer: Any, fetched: dict[int, ByteArray]) -> Iterator[Any]:
        source = _Source(self._file, fetched)
        try:
            yield pq.ParquetFile(source, metadata=footer, pre_buffer=False, page_checksum_verification=True)
        except (pa.ArrowException, OSError, UnicodeError) as error:
            if source.failure:
                raise source.failure from source.failure.__cause__
            cause = " ".join(str(error).split()).rstrip(".")
            raise CorruptError(f"the Parquet file is damaged: {cause:.200}", path=self._file.name) from None

    def groups_of(self, start: int, stop: int) -> range:
        """Return the row groups that hold these rows."""
        return range(bisect_right(self.starts, start) - 1, bisect_right(self.starts, stop - 1))

    def _fetch(self, names: Sequence[str], groups: Sequence[int]) -> dict[int, ByteArray]:
        """Download the column chunks together, which merges the requests and runs them concurrently."""
        leaves = [leaf for leaf, name in enumerate(self._leaves) if name in names]
        extents = []
        for group in map(self._footer.row_group, groups):
            for chunk in map(group.column, leaves):
                start = min(chunk.dictionary_page_offset or chunk.data_page_offset, chunk.data_page_offset)
                if 0 <= start < start + chunk.total_compressed_size <= self._file.size:
                    extents.append((start, start + chunk.total_compressed_size))
        sizes = [end - start for start, end in extents]
        if not 0 < sum(sizes) <= self._file.size:
            return {}
        parts = np.split(self._file.read_extents(np.array(extents, np.int64)), np.cumsum(sizes[:-1], dtype=np.int64))
        return {start: part for (start, _), part in zip(extents, parts, strict=True)}

    def read(self, names: Sequence[str], groups: Sequence[int] | None = None) -> pa.Table:
        """Return these columns in some row groups, or in all."""
        groups = range(len(self._sizes)) if groups is None else groups
        for name in names:
            if self.names.count(name) != 1:
                raise CorruptError("the file has no such column, or several", path=self._file.name, field=name)
        if any(self._sizes[group] > self._max_group_size for group in groups):
            raise LimitError("a row group is larger than max_record_size= allows", path=self._file.name)
        # pyarrow would take a name with a dot for a path, and so confuse `action` with `action.gripper`.
        leaves = [leaf for leaf, name in enumerate(self._leaves) if name in names]
        with self._opened(self._footer, self._fetch(names, groups) if self._file.is_slow_to_seek else {}) as reader:
            table = reader.reader.read_row_groups(list(groups), column_indices=leaves, use_threads=False)
            table.validate(full=True)
        if names and len(table) != sum(self.starts[group + 1] - self.starts[group] for group in groups):
            raise CorruptError("the Parquet file has other rows than its footer says", path=self._file.name)
        return table


def as_numbers(column: pa.ChunkedArray, feature: dict[str, Any]) -> Array | None:
    """Return a feature's column as an array with a row for each step, or None if it is not numbers of one shape."""
    values, shape = column.combine_chunks(), [len(column)]
    values = values.storage if isinstance(values, pa.ExtensionArray) else values
    while not values.null_count and isinstance(values, pa.ListArray | pa.LargeListArray | pa.FixedSizeListArray):
        if isinstance(values, pa.FixedSizeListArray):
            shape.append(values.type.list_size)
        else:
            lengths = np.diff(values.offsets.to_numpy())
            if (lengths != lengths[:1]).any():
                return None
            shape.append(int(lengths.max(initial=0)))
        values = values.flatten()
    kinds = pa.types.is_integer, pa.types.is_floating, pa.types.is_boolean
    if values.null_count or not any(is_kind(values.type) for is_kind in kinds):
        return None
    is_scalar = shape[1:] == [1] and feature.get("shape") == [1]
    array: Array = values.to_numpy(zero_copy_only=False).reshape(shape[:1] if is_scalar else shape)
    if feature["dtype"] not in NUMBER_TYPES or array.dtype == feature["dtype"]:
        return array
    # lerobot casts to the declared type. Only floats are allowed to be rounded by that.
    with np.errstate(all="ignore"):
        declared = array.astype(feature["dtype"])
    return declared if declared.dtype.kind == "f" or (declared == array).all() else array


def as_values(column: pa.ChunkedArray, feature: dict[str, Any]) -> Any:
    """Return the sequence that a record has for a feature. It shares no memory with the column."""
    if feature["dtype"] == "image":
        return list(map(_as_image, column.to_pylist()))
    numbers = as_numbers(column, feature)
    return column.to_pylist() if numbers is None else numbers.copy()


def _as_image(stored: Any) -> Image:
    data = stored.get("bytes") if isinstance(stored, dict) else stored
    if not isinstance(data, bytes):
        raise CorruptError("an image is not stored in the data file")
    return Image(data)

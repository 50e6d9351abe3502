"""Writing one Parquet file."""

from collections.abc import Iterator
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from bale.columns.arrow import array_encodings, types
from bale.formats.table.writer import TableWriter

# The limits of the sample that decides whether a column gets a dictionary.
_SAMPLE_ROWS, _SAMPLE_SIZE = 8192, 256 << 10


class ParquetWriter(TableWriter):
    def open_writer(self, file: Any, first: Any) -> Any:
        options, first = self.options, _without_run_ends(first)
        dictionary_paths = [
            path
            for name, column in zip(first.column_names, first.columns, strict=True)
            if len(first)
            for path, values in _iter_leaves(name, column.slice(0, _SAMPLE_ROWS).combine_chunks())
            if _has_many_repeats(values)
        ]
        return pq.ParquetWriter(
            file,
            first.schema,
            compression=options.compression or ("none" if options.is_compression_chosen else "snappy"),
            use_dictionary=dictionary_paths,
            write_page_checksum=True,
            write_page_index=True,
            # Some query engines cannot read version 2 data pages.
            data_page_version="1.0",
        )

    def write_group(self, writer: Any, table: Any) -> None:
        writer.write_table(_without_run_ends(table), len(table))


def _without_run_ends(table: Any) -> Any:
    """Decode the run-end encoded columns. Parquet has no such type, and compresses repeated values itself."""
    positions = [
        position
        for position, arrow_type in enumerate(table.schema.types)
        if array_encodings.without_run_ends(arrow_type) != arrow_type
    ]
    return array_encodings.recode_columns(table, positions, array_encodings.without_run_ends)


def _iter_leaves(path: str, array: Any) -> Iterator[tuple[str, Any]]:
    """Yield the Parquet path and the values of each leaf column in `array`."""
    if isinstance(array.type, pa.StructType):
        for name, member in zip(array.type.names, array.flatten(), strict=True):
            yield from _iter_leaves(f"{path}.{name}", member)
    elif isinstance(array.type, pa.MapType):
        yield from _iter_leaves(f"{path}.key_value.key", array.keys)
        yield from _iter_leaves(f"{path}.key_value.value", array.items)
    elif types.is_list(array.type):
        yield from _iter_leaves(f"{path}.list.element", array.flatten())
    else:
        yield path, array


def _has_many_repeats(values: Any) -> bool:
    """Return whether a sample of `values` repeats enough to benefit from a dictionary.

    By default pyarrow tries a dictionary on every column, which takes most of the time spent writing.
    """
    if isinstance(values.type, pa.DictionaryType):
        return True
    count = min(_SAMPLE_ROWS, max(16, _SAMPLE_SIZE * len(values) // max(values.nbytes, 1)))
    try:
        sample = values[:count].drop_null()
        return 4 * len(sample.unique()) <= 3 * len(sample)
    except pa.ArrowNotImplementedError:
        return False

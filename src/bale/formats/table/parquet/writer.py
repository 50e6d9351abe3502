"""Writing one Parquet file."""

from collections.abc import Iterator
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from bale.columns.arrow import array_encodings, types
from bale.formats.table.writer import TableWriter

_SAMPLE_ROWS, _SAMPLE_SIZE = 8192, 256 << 10


class ParquetWriter(TableWriter):
    def begin(self, file: Any, first: Any) -> Any:
        options, first = self.options, _storable(first)
        repetitive = [
            path
            for name, column in zip(first.column_names, first.columns, strict=True)
            if len(first)
            for path, values in _leaves(name, column.slice(0, _SAMPLE_ROWS).combine_chunks())
            if _repeats(values)
        ]
        return pq.ParquetWriter(
            file,
            first.schema,
            compression=options.compression or ("none" if options.is_compression_chosen else "snappy"),
            use_dictionary=repetitive,
            write_page_checksum=True,
            write_page_index=True,
            # The readers of some engines know only these.
            data_page_version="1.0",
        )

    def write_group(self, writer: Any, table: Any) -> None:
        writer.write_table(_storable(table), len(table))


def _storable(table: Any) -> Any:
    """Parquet has no type for run-end encoded values, and finds the runs itself."""
    positions = [at for at, own in enumerate(table.schema.types) if array_encodings.without_run_ends(own) != own]
    return array_encodings.recode_columns(table, positions, array_encodings.without_run_ends)


def _leaves(path: str, array: Any) -> Iterator[tuple[str, Any]]:
    if isinstance(array.type, pa.StructType):
        for name, member in zip(array.type.names, array.flatten(), strict=True):
            yield from _leaves(f"{path}.{name}", member)
    elif isinstance(array.type, pa.MapType):
        yield from _leaves(f"{path}.key_value.key", array.keys)
        yield from _leaves(f"{path}.key_value.value", array.items)
    elif types.is_list(array.type):
        yield from _leaves(f"{path}.list.element", array.flatten())
    else:
        yield path, array


def _repeats(values: Any) -> bool:
    """Whether a dictionary pays. Trying one on every column, as pyarrow does, takes most of the time of writing."""
    if isinstance(values.type, pa.DictionaryType):
        return True
    count = min(_SAMPLE_ROWS, max(16, _SAMPLE_SIZE * len(values) // max(values.nbytes, 1)))
    try:
        sample = values[:count].drop_null()
        return 4 * len(sample.unique()) <= 3 * len(sample)
    except pa.ArrowNotImplementedError:
        return False

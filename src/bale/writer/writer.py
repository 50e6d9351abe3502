"""`bale.Writer` and `bale.write`, the public ways to write records, batches and tables."""

from collections.abc import Iterable, Mapping
from typing import Any, Self

from bale.columns.batches import batch_to_column
from bale.columns.model import Column
from bale.dataset.dataset import Dataset, view_of
from bale.formats.base.block import gather
from bale.formats.base.format import Writable
from bale.formats.base.shard import Contents, ReadOptions
from bale.formats.base.writer import DECLARED_TYPES
from bale.formats.registry import format_named
from bale.io.file_objects import ArrowStream
from bale.runtime.progress import Progress
from bale.views.declared_types import metadata_to_write
from bale.writer.copy import copy_blocks
from bale.writer.session import open_session
from bale.writer.target_casts import TargetCasts


class Writer:
    """Writes a dataset, which appears under its name only when the writer closes without an error.

    The writer keeps no reference to a record. It stays usable after it has refused a record, and after a Ctrl-C that
    the caller catches. Only one thread at a time may use a writer, and a forked process may not use its parent's
    writer.

    Args:
        dest: A path or URL, whose suffixes give the format and the compression, or a binary file object.
        format: The name of the format, such as `"parquet"`. It overrides the suffix, and a file object requires it.
        compression: The name of a codec, such as `"zstd"`, or `"none"`. It overrides the suffix.
        shard_size: Start a new shard after this many records, or after a size before compression such as `"256MB"`.
        append: Add records to an existing `.bale` file or LitData dataset.
        overwrite: Replace an existing dataset once the new one is complete.
        raw: Treat each record as bytes that are already encoded, and store them unchanged.
        metadata: A dict to store with the dataset, if the format has a place for it.
        allow_pickle: Pickle values that the format cannot otherwise store, if the format can hold pickles.
        storage_options: Settings for remote storage, such as credentials or an endpoint.
        **format_options: Options of one format, such as `row_group_size` for Parquet. Each format's page lists its
            options.

    Examples:
        >>> with bale.Writer("squares.bale", shard_size=400) as writer:
        ...     for number in range(1000):
        ...         writer.write({"number": number, "square": number**2})
        >>> len(bale.open("squares.bale"))
        1000
    """

    __module__ = "bale"

    def __init__(
        self,
        dest: Any,
        *,
        format: str | None = None,
        compression: str | None = None,
        shard_size: int | str | None = None,
        append: bool = False,
        overwrite: bool = False,
        raw: bool = False,
        metadata: Mapping[str, Any] | None = None,
        allow_pickle: bool = False,
        storage_options: Mapping[str, Any] | None = None,
        **format_options: Any,
    ) -> None:
        self._session = open_session(
            dest,
            format=format,
            compression=compression,
            shard_size=shard_size,
            append=append,
            overwrite=overwrite,
            raw=raw,
            metadata=metadata,
            allow_pickle=allow_pickle,
            storage_options=storage_options,
            **format_options,
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, exception_type: object, *exception: object) -> None:
        if exception_type is None:
            self.close()
        else:
            self._session.abort()

    def write(self, record: Any) -> None:
        """Write one record.

        Args:
            record: The record, which is usually a dict of fields.

        Raises:
            SchemaError: The format cannot hold a value of the record. The writer stays usable.

        Examples:
            >>> with bale.Writer("boxes.bale") as writer:
            ...     writer.write({"id": 0, "box": np.zeros(4, np.float32)})
        """
        self._session.part().write(record)

    def write_batch(self, columns: Any) -> None:
        """Write a batch of records. If any row is refused, none of the rows are written.

        Args:
            columns: A dict of equally long arrays, `Ragged`s or lists, or an Arrow table.

        Examples:
            >>> with bale.Writer("boxes.parquet") as writer:
            ...     writer.write_batch({"id": np.arange(100), "box": np.zeros((100, 4), np.float32)})
        """
        part = self._session.part()
        if (column := column_to_write(columns, part.target.format)) is not None:
            part.write_column(column)

    def flush(self) -> None:
        """Make the records written so far survive a crash. After a crash, `bale repair` finishes the dataset.

        Examples:
            >>> with bale.Writer("log.bale") as writer:
            ...     writer.write({"step": 1})
            ...     writer.flush()
        """
        self._session.checkpoint()

    def close(self) -> None:
        """Finish the dataset and publish it under its name. Leaving a `with` block without an error does the same.

        Examples:
            >>> writer = bale.Writer("log.bale")
            >>> writer.write({"step": 1})
            >>> writer.close()
        """
        self._session.commit()


def write(dest: Any, records: Iterable[Any], *, progress: bool = False, **options: Any) -> int:
    """Write records to a new dataset.

    Args:
        dest: A path or URL, whose suffixes give the format and the compression, or a binary file object.
        records: An iterable of records, a `Dataset`, or a table that has `__arrow_c_stream__`, such as one from pandas,
            polars, DuckDB or pyarrow. For a dict of columns, pass `bale.as_dataset(columns)`.
        progress: Show a progress bar.
        **options: The options of `Writer`.

    Returns:
        The number of records written.

    Examples:
        >>> bale.write("numbers.tfrecord.gz", ({"number": number} for number in range(100)))
        100
    """
    if isinstance(records, Mapping | str | bytes):
        # A dict could as well be one record whose values happen to be equally long.
        advice = ". For a dict of columns, pass bale.as_dataset(records)" if isinstance(records, Mapping) else ""
        raise TypeError(f"records must be an iterable of records, not one {type(records).__name__}{advice}")
    table = _open_table(records)
    source_metadata: dict[str, Any] = {}
    if table:
        declared = _declared_types(table)
        source_metadata = table.metadata | ({DECLARED_TYPES: declared} if declared else {})
    elif isinstance(records, Dataset):
        source_metadata = metadata_to_write(view_of(records).info)
    with open_session(dest, source_metadata, **options) as part, Progress("writing", is_shown=progress) as bar:
        casts = TargetCasts.for_types(source_metadata.get(DECLARED_TYPES), part.target.format)
        if table:
            part.progress = bar
            copy_blocks(table.shards[0].scan(), part, lambda block: casts(block.deferred()))
        else:
            for record in records:
                size = part.size
                part.write(casts.record(record))
                if progress:
                    bar.advance(1, part.size - size)
    return part.count


def column_to_write(batch: Any, format: Writable) -> Column | None:
    """Convert a user's batch or another library's table to a column. A table without rows gives None."""
    table = _open_table(batch)
    if table is None:
        return batch_to_column(batch)
    blocks = list(table.shards[0].scan())
    return TargetCasts.for_types(_declared_types(table), format)(gather(blocks).deferred()) if blocks else None


def _open_table(value: Any) -> Contents | None:
    """Open `value` as a single shard if it is another library's table, and otherwise return None."""
    file = ArrowStream.of(value)
    return format_named("arrow").open([file], ReadOptions(arrays="stored")) if file else None


def _declared_types(table: Contents) -> bytes | None:
    return table.declared_types() if table.declared_types else None

"""`Writer` and `bale.write`."""

import os
import warnings
import weakref
from collections.abc import Callable, Iterable, Mapping
from typing import Any, Self

from bale.columns.batches import batch_to_column
from bale.dataset.dataset import Dataset, view_of
from bale.dataset.opening import open as open_dataset
from bale.formats.base.block import gather
from bale.formats.base.format import HasSchemas
from bale.formats.base.shard import Contents, ReadOptions
from bale.formats.base.writer import DECLARED_TYPES
from bale.formats.registry import format_named
from bale.io.file_objects import ArrowStream
from bale.io.paths import LocalPath, Path
from bale.io.resolve import resolve_path
from bale.io.sinks import FORKED_WRITER_MESSAGE, FileObjectSink, FileSink
from bale.runtime.locks import this_process
from bale.runtime.progress import Progress
from bale.schema.classes import get_class_names
from bale.views.declared_types import metadata_to_write
from bale.writer.append import AppendSession, check_appendable
from bale.writer.copy import copy_blocks
from bale.writer.file_object_output import FileObjectOutput
from bale.writer.output import Output
from bale.writer.part import PartWriter
from bale.writer.target import Target, target_of
from bale.writer.target_casts import TargetCasts

# How `write` passes on the metadata of a table. It is no name that a caller could give.
_INHERITED = "inherited metadata"


class Writer:
    """Writes a dataset, which appears under its name only when the writer closes without an error.

    `dest` is a path, whose suffixes give the format and compression, or a binary file object with `format=`.
    `shard_size` is a number of records, or of bytes before compression, as in `"256MB"`. A refused record leaves the
    writer usable, and no reference to a record is kept. One thread at a time may use a writer, and a forked process
    may not. After a Ctrl-C that is caught, it can go on or be closed.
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
        place = (
            dest
            if isinstance(dest, Path)
            else resolve_path(dest, storage_options)
            if isinstance(dest, str | os.PathLike)
            else None
        )
        if place is None and not hasattr(dest, "write"):
            raise TypeError(f"dest must be a path or a binary file, not {type(dest).__name__}")
        inherited = format_options.pop(_INHERITED, None)
        target = target_of(
            place.name if place else "",
            format=format,
            compression=compression,
            shard_size=shard_size,
            raw=raw,
            metadata=metadata,
            allow_pickle=allow_pickle,
            **format_options,
        )
        is_continued = append and place is not None and place.exists()
        if inherited and is_continued and metadata is None and target.format.holds_metadata:
            _refuse_other_classes(place, inherited)
        self._begin(
            dest, place, target.inheriting(inherited) if inherited and not is_continued else target, append, overwrite
        )

    def _begin(self, dest: Any, place: Path | None, target: Target, append: bool, overwrite: bool) -> None:
        self._output: Output | AppendSession | FileObjectOutput | None = None
        if append:
            check_appendable(place, target, overwrite)
        if place is None or (isinstance(place, LocalPath) and place.is_stream()):
            if target.is_sharded:
                raise ValueError("shards and directories need a path, not a file object or a pipe")
            sink = FileSink(place.path) if isinstance(place, LocalPath) else FileObjectSink(dest)
            self._output = FileObjectOutput(sink, target) if isinstance(target.format, HasSchemas) else None
            self._part = (
                self._output.part()
                if self._output
                else PartWriter(target, lambda name, schema: target.shard_writer(sink), may_block=sink.may_block)
            )
        else:
            is_continued = append and isinstance(place, LocalPath) and place.exists() and not target.is_directory
            self._output = (
                AppendSession(place, target) if is_continued else Output.begin(place, target, overwrite, append)
            )
            try:
                self._part = self._output.part()
            except BaseException:
                self._output.abandon()
                raise
        self._is_closed, self._owner, self._name = False, os.getpid(), str(place or dest)
        self._finalizer = weakref.finalize(self, _give_up_forgotten, self._part, self._output, self._name, os.getpid())

    def __enter__(self) -> Self:
        return self

    def __exit__(self, exception_type: object, *exception: object) -> None:
        if exception_type is None:
            self.close()
        elif self._shut():
            _give_up(self._part, self._output)

    def _open_part(self) -> PartWriter:
        if self._is_closed:
            raise ValueError("the writer is closed")
        if self._owner != this_process.id:
            raise ValueError(FORKED_WRITER_MESSAGE)
        return self._part

    def write(self, record: Any) -> None:
        self._open_part().write(record)

    def write_batch(self, columns: Any) -> None:
        """Write each row of a batch or of an Arrow table, or none of them if one is refused."""
        part, table = self._open_part(), _table_in(columns)
        if table is None:
            part.write_column(batch_to_column(columns))
        elif blocks := list(table.shards[0].scan()):
            part.write_column(_adjustments(table, part)(gather(blocks).deferred()))

    def flush(self) -> None:
        """Make the records so far survive a crash, after which `bale repair` finishes the dataset."""
        part = self._open_part()
        if isinstance(self._output, Output) and self._output.dest.is_remote:
            raise ValueError("an object store takes a dataset only when it is complete, so it cannot be flushed")
        if self._output is None and part.target.format.writes_whole_shards:
            return  # A file object gets one shard, and no crash could leave that readable.
        part.flush()
        if self._output:
            self._output.keep(part)

    def close(self) -> None:
        """Finish the dataset and give it its name."""
        if not self._shut():
            return
        try:
            if self._part.was_interrupted and isinstance(self._output, Output | AppendSession):
                self._output.keep(self._part)
                raise ValueError(
                    f"a write was interrupted part-way. `bale repair {self._name}` saves the whole records"
                )
            shards = self._part.finish()
            if self._output:
                self._output.commit(shards)
        except BaseException:
            _give_up(self._part, self._output)
            raise

    def _shut(self) -> bool:
        """Whether the output is still open, and this process's to finish."""
        self._is_closed = True
        if self._owner != os.getpid():
            self._part.abandon()
            return False
        return self._finalizer.detach() is not None


def _refuse_other_classes(existing: Any, appended: Mapping[str, Any]) -> None:
    if not (new := get_class_names(appended)):
        return
    with open_dataset(existing) as dataset:
        old = get_class_names(dataset.metadata)
    for path in old.keys() & new.keys():
        if old[path][: len(new[path])] != new[path]:
            raise ValueError(
                f"{existing} has other class names for {path!r} than the records to append, so their labels would "
                "mean other things. Convert both into a new dataset, which merges the lists"
            )


def _give_up(part: PartWriter, output: Output | AppendSession | FileObjectOutput | None) -> None:
    part.abandon()
    if output:
        output.abandon()


def _give_up_forgotten(
    part: PartWriter, output: Output | AppendSession | FileObjectOutput | None, name: str, owner: int
) -> None:
    if owner == os.getpid():
        _give_up(part, output)
        warnings.warn(f"{name} was not finished, because its Writer was never closed", RuntimeWarning, stacklevel=1)
    else:
        part.abandon()


def write_stream(dest: Any, place: Path | None, target: Target, fill: Callable[[PartWriter], object]) -> int:
    """To a file object or a pipe, for a caller that has worked out the target."""
    writer = object.__new__(Writer)
    writer._begin(dest, place, target, append=False, overwrite=False)
    with writer:
        fill(writer._part)
    return writer._part.count


def _table_in(value: Any) -> Contents | None:
    source = ArrowStream.of(value)
    return format_named("arrow").open([source], ReadOptions(arrays="stored")) if source else None


def _adjustments(table: Contents, part: PartWriter) -> TargetCasts:
    return TargetCasts.for_types(table.declared_types and table.declared_types(), part.target.format)


def write(dest: Any, records: Iterable[Any], *, progress: bool = False, **options: Any) -> int:
    """Write `records` with the options of `Writer`, and return how many there were.

    They may also be a table of pandas, polars, DuckDB or pyarrow, or anything else that has `__arrow_c_stream__`.
    """
    if isinstance(records, Mapping | str | bytes):
        raise TypeError(f"records must be an iterable of records, not one {type(records).__name__}")
    if table := _table_in(records):
        declared = table.declared_types and table.declared_types()
        options[_INHERITED] = table.metadata | ({DECLARED_TYPES: declared} if declared else {})
    elif isinstance(records, Dataset):
        options[_INHERITED] = metadata_to_write(view_of(records).info)
    declared = options.get(_INHERITED, {}).get(DECLARED_TYPES)
    with Writer(dest, **options) as writer, Progress("writing", is_shown=progress) as bar:
        part, adjusted = writer._part, TargetCasts.for_types(declared, writer._part.target.format)
        if table:
            part.progress = bar
            copy_blocks(table.shards[0].scan(), part, lambda block: adjusted(block.deferred()))
        for record in () if table else records:
            size = part.size
            part.write(adjusted.record(record))
            if progress:
                bar.advance(1, part.size - size)
    return part.count

"""Writes a dataset as a single part: chooses the transaction for a destination, and sees that it is ended."""

import os
import warnings
import weakref
from collections.abc import Callable, Mapping
from typing import Any

from bale.dataset.opening import open as open_dataset
from bale.formats.base.format import WritesPairs
from bale.io.paths import LocalPath, Path
from bale.io.resolve import resolve_path
from bale.io.sinks import FORKED_WRITER_MESSAGE, FileObjectSink, FileSink
from bale.runtime.locks import this_process
from bale.schema.classes import get_class_names
from bale.writer.append import AppendTransaction, check_appendable
from bale.writer.part import PartWriter
from bale.writer.staged import StagedTransaction
from bale.writer.stream import StreamTransaction
from bale.writer.target import Target, target_of
from bale.writer.transaction import Transaction


class WriteSession:
    """A transaction and its only part. A `with` block gets the part, and commits unless it raises.

    A session that is never closed is aborted, with a warning. A forked child neither commits nor aborts.
    """

    def __init__(self, transaction: Transaction) -> None:
        self._transaction = transaction
        try:
            self._part = transaction.part()
        except BaseException:
            transaction.abort()
            raise
        self._is_closed, self._owner_pid = False, os.getpid()
        self._finalizer = weakref.finalize(self, _abort_forgotten, transaction, self._part, self._owner_pid)

    def __enter__(self) -> PartWriter:
        return self._part

    def __exit__(self, exception_type: object, *exception: object) -> None:
        if exception_type is None:
            self.commit()
        else:
            self.abort()

    def part(self) -> PartWriter:
        """Return the part, or raise if the session is closed or belongs to another process."""
        if self._is_closed:
            raise ValueError("The writer is closed")
        if self._owner_pid != this_process.id:
            raise ValueError(FORKED_WRITER_MESSAGE)
        return self._part

    def checkpoint(self) -> None:
        self._transaction.checkpoint(self.part())

    def commit(self) -> None:
        """Finish the part and commit it. This does nothing if the session is already closed."""
        if not self._close():
            return
        transaction, part = self._transaction, self._part
        try:
            if part.was_interrupted and transaction.keep_for_repair(part):
                raise ValueError(
                    f"A write was interrupted part-way. `bale repair {transaction.name}` saves the complete records"
                )
            transaction.commit(part.finish())
        except BaseException:
            _abort(transaction, part)
            raise

    def abort(self) -> None:
        if self._close():
            _abort(self._transaction, self._part)

    def _close(self) -> bool:
        """Refuse further writes, and return whether the caller now has to commit or abort the transaction."""
        self._is_closed = True
        if self._owner_pid != os.getpid():
            self._part.abandon()
            return False
        return self._finalizer.detach() is not None


def _abort(transaction: Transaction, part: PartWriter) -> None:
    part.abandon()
    transaction.abort()


def _abort_forgotten(transaction: Transaction, part: PartWriter, owner_pid: int) -> None:
    if owner_pid != os.getpid():
        part.abandon()
        return
    _abort(transaction, part)
    message = f"{transaction.name} was not finished, because its Writer was never closed"
    warnings.warn(message, RuntimeWarning, stacklevel=1)


def open_session(
    dest: Any,
    source_metadata: dict[str, Any] | None = None,
    /,
    *,
    append: bool = False,
    overwrite: bool = False,
    storage_options: Mapping[str, Any] | None = None,
    **options: Any,
) -> WriteSession:
    """Start writing to `dest`. The keyword arguments are those of `Writer`.

    `source_metadata` is that of the dataset or table that the records come from, which a new dataset inherits.
    """
    path = _path_of(dest, storage_options)
    target = target_of(path.name if path else "", **options)
    if source_metadata:
        if not append or path is None or not path.exists():
            target = target.inheriting(source_metadata)
        elif options.get("metadata") is None and target.format.holds_metadata:
            _check_same_classes(path, source_metadata)
    return WriteSession(_begin_transaction(dest, path, target, append=append, overwrite=overwrite))


def write_stream(dest: Any, path: Path | None, target: Target, fill: Callable[[PartWriter], object]) -> int:
    """Let `fill` write to the pipe at `path`, or else to the file object `dest`. Return the number of records."""
    with WriteSession(_begin_transaction(dest, path, target)) as part:
        fill(part)
    return part.count


def _path_of(dest: Any, storage_options: Mapping[str, Any] | None) -> Path | None:
    """Return the path that `dest` names, or None if it is a file object."""
    if isinstance(dest, Path):
        return dest
    if isinstance(dest, str | os.PathLike):
        return resolve_path(dest, storage_options)
    if not hasattr(dest, "write"):
        raise TypeError(f"dest must be a path or a binary file, not {type(dest).__name__}")
    return None


def _begin_transaction(
    dest: Any, path: Path | None, target: Target, *, append: bool = False, overwrite: bool = False
) -> Transaction:
    if append:
        check_appendable(path, target, overwrite)
    if path is None or (isinstance(path, LocalPath) and path.is_stream()):
        if target.is_sharded:
            raise ValueError("Shards and directories need a path, not a file object or a pipe")
        if isinstance(target.format, WritesPairs):
            raise ValueError(f"{target.format.name} is two files, so it needs a path, not a file object or a pipe")
        sink = FileSink(path.path) if isinstance(path, LocalPath) else FileObjectSink(dest)
        return StreamTransaction(sink, str(path or dest), target)
    # Appending to a directory adds new shards, which are staged like any others.
    if append and path.exists() and not target.is_directory:
        return AppendTransaction(path, target)
    return StagedTransaction.begin(path, target, overwrite, append)


def _check_same_classes(existing: Path, source_metadata: Mapping[str, Any]) -> None:
    """Raise unless the labels of the records to append mean the same in the existing dataset."""
    new = get_class_names(source_metadata)
    if not new:
        return
    with open_dataset(existing) as dataset:
        old = get_class_names(dataset.metadata)
    for field in old.keys() & new.keys():
        if old[field][: len(new[field])] != new[field]:
            raise ValueError(
                f"{existing} has other class names for {field!r} than the records to append, so their labels would "
                "change meaning. Convert both into a new dataset, which merges the lists"
            )

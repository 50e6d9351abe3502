"""The transaction that adds records to the end of an existing file, in place."""

import contextlib
import os
import time

from bale.formats.base.format import Appendable, WritesDirectories
from bale.formats.base.writer import StagedShard
from bale.io.local import LocalFile
from bale.io.paths import LocalPath, Path
from bale.io.sinks import FileSink
from bale.io.staging import Staging, lock_exclusively, unlock_and_close
from bale.writer.destination import existing_files, follow_link, refuse_if_flushed
from bale.writer.part import PartWriter
from bale.writer.target import Target
from bale.writer.transaction import Transaction


def check_appendable(dest: Path | None, target: Target, overwrite: bool) -> None:
    """Raise `ValueError` unless `append=True` is possible. `dest` is None for a file object."""
    if overwrite:
        raise ValueError("Choose append or overwrite, not both")
    if not isinstance(target.format, Appendable | WritesDirectories):
        raise ValueError(f"{target.format.name} cannot be appended to. Write another shard, or use a .bale file")
    if not isinstance(dest, LocalPath) or dest.is_stream():
        raise ValueError("Only a local dataset can be appended to. Write a new dataset instead")
    if not target.is_directory and (target.is_sharded or (existing_files(dest) and not dest.exists())):
        raise ValueError("A set of shards cannot be appended to. Write the new records under another name")


class AppendTransaction(Transaction):
    """Has a single part. `abort` truncates the file to its old size, unless there has been a checkpoint."""

    def __init__(self, dest: Path, target: Target) -> None:
        self._dest, self.name, self.target = dest, str(dest), target
        # The staging lock keeps out other writers. The lock on the file itself tells readers that a writer is active.
        self._staging = Staging(follow_link(dest))
        refuse_if_flushed(self._staging)
        self._descriptor: int | None = None
        # The size and times that `abort` restores, or None if it must leave the file as it is.
        self._original: os.stat_result | None = None

    def part(self) -> PartWriter:
        assert isinstance(self.target.format, Appendable)
        path = self._dest.canonical
        self._descriptor = os.open(path, os.O_WRONLY)
        try:
            lock_exclusively(self._descriptor, self._dest)
        except FileExistsError:
            time.sleep(0.1)  # A reader takes the lock for an instant to see whether it is free.
            lock_exclusively(self._descriptor, self._dest)
        existing, sink = LocalFile(path, self.name), FileSink(path, "ab")
        try:
            writer = self.target.format.appender(sink, existing, self.target.options)
            part = PartWriter(self.target, lambda name, schema: writer)
            self._original = os.fstat(self._descriptor)
            part.begin()
        except BaseException:
            sink.abandon()
            raise
        return part

    def checkpoint(self, part: PartWriter) -> None:
        part.flush()
        self.keep_for_repair(part)

    def keep_for_repair(self, part: PartWriter) -> bool:
        self._original = None
        return True

    def commit(self, shards: list[StagedShard]) -> None:
        self._original = None
        self.abort()  # With nothing to restore, this only releases the locks.

    def abort(self) -> None:
        try:
            if self._descriptor is not None:
                descriptor, self._descriptor = self._descriptor, None
                if original := self._original:
                    os.ftruncate(descriptor, original.st_size)
                    # Readers would take a new modification time to mean that the file was rewritten.
                    with contextlib.suppress(PermissionError):
                        os.utime(descriptor, ns=(original.st_atime_ns, original.st_mtime_ns))
                unlock_and_close(descriptor)
        finally:
            self._staging.discard()

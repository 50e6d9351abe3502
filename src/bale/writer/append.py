"""Adding to the end of an existing file, in place."""

import contextlib
import os
import time

from bale.formats.base.format import Appendable, WritesDirectories
from bale.formats.base.writer import StagedShard
from bale.io.local import LocalFile
from bale.io.paths import LocalPath, Path
from bale.io.sinks import FileSink
from bale.io.staging import Staging, lock_exclusively, unlock_and_close
from bale.writer.output import files_under, followed, refuse_if_flushed
from bale.writer.part import PartWriter
from bale.writer.target import Target


def check_appendable(dest: Path | None, target: Target, overwrite: bool) -> None:
    if overwrite:
        raise ValueError("choose append or overwrite, not both")
    if not isinstance(target.format, Appendable | WritesDirectories):
        raise ValueError(f"{target.format.name} cannot be appended to. Write another shard, or use a .bale file")
    if not isinstance(dest, LocalPath) or dest.is_stream():
        raise ValueError("only a local dataset can be appended to")
    if not target.is_directory and (target.is_sharded or (files_under(dest) and not dest.exists())):
        raise ValueError("a set of shards cannot be appended to")


class AppendSession:
    """Like `Output`, for a file that grows. Giving up cuts the file back, unless records were flushed."""

    def __init__(self, dest: Path, target: Target) -> None:
        self._dest, self._target = dest, target
        # The staging lock keeps out all other writers. The lock on the file itself tells readers that one is at work.
        self._staging = Staging(followed(dest))
        refuse_if_flushed(self._staging)
        self._descriptor: int | None = None
        self._before: os.stat_result | None = None

    def part(self) -> PartWriter:
        assert isinstance(self._target.format, Appendable)
        path = self._dest.canonical
        self._descriptor = os.open(path, os.O_WRONLY)
        try:
            lock_exclusively(self._descriptor, self._dest)
        except FileExistsError:
            time.sleep(0.1)  # A reader takes the lock for an instant to see whether it is free.
            lock_exclusively(self._descriptor, self._dest)
        existing, sink = LocalFile(path, str(self._dest)), FileSink(path, "ab")
        try:
            writer = self._target.format.appender(sink, existing, self._target.options)
            part = PartWriter(self._target, lambda name, schema: writer)
            self._before = os.fstat(self._descriptor)
            part.begin()
        except BaseException:
            sink.abandon()
            raise
        return part

    def keep(self, part: PartWriter) -> None:
        self._before = None

    def commit(self, shards: list[StagedShard]) -> None:
        self._before = None
        self.abandon()

    def abandon(self) -> None:
        try:
            if self._descriptor is not None:
                descriptor, self._descriptor = self._descriptor, None
                if before := self._before:
                    os.ftruncate(descriptor, before.st_size)
                    with contextlib.suppress(PermissionError):  # Readers would take a new time for a rewrite.
                        os.utime(descriptor, ns=(before.st_atime_ns, before.st_mtime_ns))
                unlock_and_close(descriptor)
        finally:
            self._staging.discard()

"""The transaction for a pipe or a file object, which receives exactly one shard."""

import shutil

from bale.formats.base.format import HasSchemas
from bale.formats.base.writer import StagedShard
from bale.io.buffered import iter_chunks
from bale.io.paths import LocalPath
from bale.io.sinks import FileObjectSink
from bale.writer.compaction import compact
from bale.writer.part import PartWriter
from bale.writer.table_part import new_part
from bale.writer.target import Target
from bale.writer.transaction import Transaction


class StreamTransaction(Transaction):
    """Writes straight to the sink where possible, in which case `abort` cannot take anything back.

    In a format with schemas, a later record can force the earlier ones to be rewritten. Such a shard is made in a
    temporary folder, and the commit copies it to the sink.
    """

    def __init__(self, sink: FileObjectSink, name: str, target: Target) -> None:
        self._sink, self.name, self.target = sink, name, target
        self._folder: LocalPath | None = None
        if isinstance(target.format, HasSchemas):
            import tempfile  # Slow to import.

            # A TemporaryDirectory would be removed when a forked child exits.
            self._folder = LocalPath(tempfile.mkdtemp())

    def part(self) -> PartWriter:
        if self._folder is not None:
            return new_part(self._folder, self.target)
        target, sink = self.target, self._sink
        return PartWriter(target, lambda name, schema: target.shard_writer(sink), may_block=sink.may_block)

    def checkpoint(self, part: PartWriter) -> None:
        # Flushing a format that writes whole shards would end the only shard that the sink can take.
        if self._folder is not None or not self.target.format.writes_whole_shards:
            part.flush()

    def commit(self, shards: list[StagedShard]) -> None:
        if self._folder is None:
            return  # Finishing the part has closed the sink.
        [shard] = compact(shards, self._folder, self.target)
        for _, chunk in iter_chunks((self._folder / shard.name).open().stream()):
            self._sink.write(chunk)
        self._sink.close()
        shutil.rmtree(self._folder.path, ignore_errors=True)

    def abort(self) -> None:
        self._sink.abandon()
        if self._folder is not None:
            shutil.rmtree(self._folder.path, ignore_errors=True)

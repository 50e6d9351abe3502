"""Output to a file object, in a format that may have to rewrite what it wrote."""

import shutil

from bale.formats.base.writer import StagedShard
from bale.io.buffered import iter_chunks
from bale.io.paths import LocalPath
from bale.io.sinks import Sink
from bale.writer.compaction import pack
from bale.writer.part import PartWriter
from bale.writer.table_part import part_in
from bale.writer.target import Target


class FileObjectOutput:
    """Like `Output`. The shard is made in a temporary directory, and copied out at the end."""

    def __init__(self, sink: Sink, target: Target) -> None:
        import tempfile

        self._sink, self._target = sink, target
        # A TemporaryDirectory would be removed when a forked child exits.
        self._folder = LocalPath(tempfile.mkdtemp())

    def part(self) -> PartWriter:
        return part_in(self._folder, self._target)

    def keep(self, part: PartWriter) -> None:
        pass

    def commit(self, shards: list[StagedShard]) -> None:
        [shard] = pack(shards, self._folder, self._target)
        for _, piece in iter_chunks((self._folder / shard.name).open().stream()):
            self._sink.write(piece)
        self._sink.close()
        shutil.rmtree(self._folder.path, ignore_errors=True)

    def abandon(self) -> None:
        self._sink.abandon()
        shutil.rmtree(self._folder.path, ignore_errors=True)

"""Reading records from many local shards in one call to the core.

A shuffled batch touches nearly as many shards as it has records, and asking each shard in turn costs far more than the
reading. So a shard whose records have a frame each lends out its index instead, as `FrameTable`s. The core looks up all
rows in those tables, and then reads and checks the frames without the GIL. The tables are the shards' own arrays, and
each is added when one of its rows is first read, so gathering takes no memory for each record.

The core explains no fault. Rows that it cannot read go through `Shard.read`, which raises the proper error.
"""

import os
import resource
from abc import abstractmethod
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

import numpy as np

from bale import _core
from bale.aliases import Array, Int64s
from bale.formats.base.payloads import Decoder, PayloadBlock, takes_detached
from bale.formats.base.shard import Shard
from bale.io.local import LocalFile
from bale.runtime.locks import Lock

FrameCheck = Literal["bale", "tfrecord", "none"]

_MAX_KEPT_FILES = 4096
# `select` can wait only for descriptors below this, so the core puts the files that it keeps open above it if it can.
_SELECT_LIMIT = 1024


class FrameTable(NamedTuple):
    """Where consecutive records of a shard lie in its file, from row `first` on.

    `bounds` has either a start and an end for each record, or each one's start and then the end of the last. A frame
    also includes the `margins` before and after that.
    """

    first: int
    bounds: Int64s
    decoder: Decoder
    check: FrameCheck = "none"
    margins: tuple[int, int] = (0, 0)


class GatherableShard(Shard):
    """A shard whose records may be read straight from its file, if that is local and not compressed."""

    @property
    def is_gatherable(self) -> bool:
        """False if `frame_tables` would never return any."""
        return type(self.file) is LocalFile and not self.is_sequential

    @abstractmethod
    def frame_tables(self, rows: Int64s) -> list[FrameTable]:
        """Return the tables that hold the ascending `rows`. Rows without one must go through `read` this time."""


def _max_kept_files() -> int:
    """How many files all gatherers together may keep open. Most descriptors are left to the rest of the program."""
    limit = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
    if limit == resource.RLIM_INFINITY:
        return _MAX_KEPT_FILES
    return min(max(limit // 8, (limit - _SELECT_LIMIT) // 2), _MAX_KEPT_FILES)


class Gatherer:
    """Reads rows that count through all `shards`. Threads may share it. It is empty again after pickling."""

    def __init__(self, shards: Sequence[Shard]) -> None:
        self._shards, self._lock = shards, Lock()
        self._index, self._files = _core.FrameIndex(), _core.FileSet(len(shards), _max_kept_files())
        # The first table. A block has one decoder, so only tables with the same decoder and check are added.
        self._model: FrameTable | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return Gatherer, (self._shards,)

    def close(self) -> None:
        """Close the files that were kept open, as soon as no thread is reading them."""
        with self._lock:
            self._index, self._files = _core.FrameIndex(), _core.FileSet(len(self._shards), 0)

    def add(self, index: int, first_row: int, rows: Int64s) -> None:
        """Add the tables for ascending `rows` of the shard with this index, which begins at `first_row`."""
        shard = self._shards[index]
        if not isinstance(shard, GatherableShard) or not shard.is_gatherable:
            return
        tables = shard.frame_tables(rows)
        with self._lock:
            for table in tables:
                self._model = model = self._model or table
                if table.decoder is model.decoder and table.check == model.check:
                    self._add_file(index)
                    bounds = np.require(table.bounds, np.int64, ["CONTIGUOUS", "ALIGNED"])
                    self._index.add(first_row + table.first, index, table.first, bounds, *table.margins)

    def _add_file(self, index: int) -> None:
        """Tell the core the file's present version, or raise if that is not the one that was opened."""
        file = self._shards[index].file
        assert isinstance(file, LocalFile)
        handle = file.handle()
        file.check_unchanged(handle)
        self._files.add(index, os.fsencode(file.path), file.size, handle.accepted_stamp)

    def missing(self, rows: Int64s) -> Array:
        """Tell for each row whether no table holds it."""
        return self._index.locate(rows)[1] < 0

    def read(self, rows: Int64s) -> PayloadBlock | Array:
        """Return a block whose `numbers` are the `rows`, or else a mask of rows that cannot be gathered now."""
        has_all, files, places, numbers = self._index.locate(rows)
        if not has_all or self._model is None:
            return files < 0
        decoder, check, limit = self._model.decoder, self._model.check, self._shards[0].options.max_record_size
        found = self._files.gather(files, places, numbers, check, limit, takes_detached(decoder))
        if isinstance(found, list):
            # A file that has only grown can be gathered again next time.
            for index in found:
                self._add_file(index)
            return np.isin(files, found)
        data, extents, blobs = found
        block = PayloadBlock(decoder, data, extents, "", rows, None).with_blobs(blobs)
        block.is_scattered = True
        return block

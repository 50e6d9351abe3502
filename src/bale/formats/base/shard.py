"""What a format supplies to read one shard."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from bale.aliases import Int64s
from bale.columns.paths import Selection
from bale.damage import DamageLog
from bale.formats.base.block import StoredBlock
from bale.formats.base.scan_task import ScanTask
from bale.io.cached_file import CachedFile
from bale.io.file import File
from bale.io.paths import Path
from bale.io.prefetch import DEFAULT_BUDGET, Ranges
from bale.io.remote import RemoteFile
from bale.io.scratch import Scratch
from bale.limits import MAX_RECORD_SIZE
from bale.schema.field import Schema

DEFAULT_MEMORY = 512_000_000
_USUAL_COMPRESSION = 4


@dataclass(frozen=True)
class ReadOptions:
    fields: tuple[str, ...] | None = None
    # The schema, which a format may use to spare work. It is applied afterwards all the same.
    schema: Schema | None = None
    raw: bool = False
    arrays: str = "numpy"
    allow_pickle: bool = False
    max_record_size: int = MAX_RECORD_SIZE
    damage: DamageLog = field(default_factory=lambda: DamageLog(skips=False))
    scratch: Scratch = field(default_factory=Scratch)
    storage_options: Mapping[str, Any] | None = None
    # The memory budget of one run over the dataset, and the part of it that may be fetched ahead from a server.
    memory: int = DEFAULT_MEMORY
    read_ahead: int = DEFAULT_BUDGET
    # Set for commands that only inspect data. Without split= or config= they read all of a folder, and others refuse.
    reads_every_split: bool = False
    # The format's own options.
    extra: Mapping[str, Any] = field(default_factory=dict)

    @property
    def selection(self) -> Selection | None:
        return None if self.fields is None else Selection(self.fields)

    def open_file(self, place: Path) -> File:
        source, cache = place.open(), self.scratch.cache
        if not place.is_remote:
            return source
        if isinstance(source, RemoteFile):
            source.budget = self.read_ahead
        return CachedFile(source, cache) if cache and cache.claim(source) else source


class Shard(ABC):
    """The good records of one file. Threads share it, and it pickles. Making one reads nothing."""

    # If not, counting its records takes a pass.
    stores_count = True
    # Whether its source only lists other files, which hold the data.
    lists_files = False
    # Whether reading any record decodes all of its block, as with a row group. The engine caches such blocks.
    decodes_whole_blocks = False

    def __init__(self, source: File, options: ReadOptions) -> None:
        self.file, self.options = source, options

    @property
    def compression(self) -> str | None:
        return None

    @property
    def is_sequential(self) -> bool:
        """Whether reading one record costs about as much as reading many of its neighbours."""
        return self.file.is_slow_to_seek

    @property
    def is_stream(self) -> bool:
        """Whether it can only be read from its start, so that `read` needs a decompressed copy but `scan` does not."""
        return False

    def decoded_size(self) -> int:
        """A rough size of the records after decompression. Default shuffles depend on it, so it must not change."""
        return self.file.size * (_USUAL_COMPRESSION if self.compression else 1)

    def own_metadata(self) -> dict[str, Any] | None:
        """None unless each shard of the format stores its own."""
        return None

    def block_starts(self) -> list[int]:
        """The first record of each group that is stored as a whole, if those are large."""
        return []

    def split_by_block(self, rows: Int64s) -> list[Int64s]:
        """Divide ascending rows among the groups of `block_starts`."""
        return np.split(rows, np.flatnonzero(np.diff(np.searchsorted(self.block_starts(), rows, "right"))) + 1)

    def project(self, options: ReadOptions) -> "Shard":
        """The same records for `options` with fewer fields, if reading only those is cheaper. It may give more."""
        return self

    def scan_ranges(self) -> Ranges:
        """The bytes that reading all records takes. Of a remote file this is asked early, on another thread."""
        return [(0, self.file.size)]

    @abstractmethod
    def scan(self, start: int = 0) -> Iterator[StoredBlock]:
        """The records from `start` on, in order and in bounded memory."""

    def scan_tasks(self) -> Iterator[ScanTask]:
        """All records. A format that can read ranges of a file independently lets threads share the reading."""
        return map(ScanTask, self.scan())

    @abstractmethod
    def count(self, up_to: int | None = None) -> int:
        """How many records there are. Counting may stop early, once it has reached `up_to`."""

    @abstractmethod
    def read(self, rows: Int64s) -> list[StoredBlock]:
        """The records at `rows`, which ascend and exist."""

    def record(self, row: int) -> Any:
        """One record, or `IndexError`."""
        if row >= self.count(row + 1):
            raise IndexError("the dataset has no such record")
        [block] = self.read(np.array([row]))
        [record] = block.records()
        return record

    def close(self) -> None:
        self.file.close()


@dataclass
class Contents:
    """What a path turned out to hold."""

    shards: list[Shard]
    metadata: dict[str, Any] = field(default_factory=dict)
    # The options with which the same format writes a dataset like this one.
    write_hints: dict[str, Any] = field(default_factory=dict)
    # Set where the records have types although the format has none.
    is_typed: bool = False
    # Gives the types that the format declares.
    stored_schema: Callable[[], Schema] | None = None
    # Gives the Arrow schema of tables, in the form that `DECLARED_TYPES` holds.
    declared_types: Callable[[], bytes | None] | None = None
    # For each shard, the changes that its records need. Each has the methods `record` and `column`.
    edits: list[list[Any]] | None = None
    # Set where the files have checksums although the format need not.
    has_checksums: bool = False
    # The names of the splits that were read, if the source has any.
    splits: list[str] = field(default_factory=list)

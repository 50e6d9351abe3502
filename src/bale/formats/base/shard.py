"""What reading exchanges with a format: `ReadOptions` go in, and `Contents` with a `Shard` for each file come out."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from bale.aliases import Int64s
from bale.columns.model import Column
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
_TYPICAL_COMPRESSION_RATIO = 4


@dataclass(frozen=True)
class ReadOptions:
    """The validated options with which a dataset was opened."""

    fields: tuple[str, ...] | None = None
    # Fields that will be dropped. A format may skip them, but need not.
    dropped: tuple[str, ...] = ()
    # A format may use the schema to save work, but need not: the records are cast to it afterwards.
    schema: Schema | None = None
    raw: bool = False
    arrays: str = "numpy"
    allow_pickle: bool = False
    max_record_size: int = MAX_RECORD_SIZE
    damage: DamageLog = field(default_factory=lambda: DamageLog(skips=False))
    scratch: Scratch = field(default_factory=Scratch)
    storage_options: Mapping[str, Any] | None = None
    # The memory budget of one run over the dataset, and the part of it that may be used to prefetch remote files.
    memory: int = DEFAULT_MEMORY
    read_ahead: int = DEFAULT_BUDGET
    # Whether to read all splits and configs of a folder if none is chosen. Otherwise the caller must choose.
    reads_every_split: bool = False
    # Whether `raw` is ignored for formats whose records may be plain bytes, since those records are the payloads.
    prefers_byte_records: bool = False
    # The caller's argument that names the source's format, for error messages. In `convert` it is "source_format".
    format_argument: str = "format"
    # The folder that a manifest's names are relative to, if the user gave one.
    root: str | None = None
    # The values that were given for the format's own `Options`, and for the folder options.
    extra: Mapping[str, Any] = field(default_factory=dict)

    @property
    def selection(self) -> Selection | None:
        return None if self.fields is None else Selection(self.fields)

    def open_file(self, path: Path) -> File:
        """Open `path`. A remote file gets the prefetch budget and the cache."""
        file, cache = path.open(), self.scratch.cache
        if not path.is_remote:
            return file
        if isinstance(file, RemoteFile):
            file.budget = self.read_ahead
        return CachedFile(file, cache) if cache and cache.claim(file) else file


class Shard(ABC):
    """The intact records of one file. A shard can be shared by threads and pickled. Creating one reads nothing."""

    # Whether the file stores its number of records. If not, counting them reads the whole file.
    stores_count = True
    # Whether the file only lists other files, which hold the data.
    lists_files = False
    # Whether reading any record decodes all of its block, as with a row group. The engine caches such blocks.
    decodes_whole_blocks = False

    def __init__(self, file: File, options: ReadOptions) -> None:
        self.file = file
        self.options = options

    @property
    def compression(self) -> str | None:
        return None

    @property
    def is_sequential(self) -> bool:
        """Whether reading one record costs about as much as reading many of its neighbours."""
        return self.file.is_slow_to_seek

    @property
    def is_stream(self) -> bool:
        """Whether the file can only be read from its start. `read` then needs a decompressed copy; `scan` does not."""
        return False

    def decoded_size(self) -> int:
        """Estimate the size after decompression. Default shuffles depend on the result, so it must not change."""
        return self.file.size * (_TYPICAL_COMPRESSION_RATIO if self.compression else 1)

    def own_metadata(self) -> dict[str, Any] | None:
        """Return this shard's metadata, or None if the format does not store metadata in each shard."""
        return None

    def check_copyable(self) -> None:  # noqa: B027
        """Raise if the file holds more than its records show, so that a copy in the same format would lose that."""

    def block_starts(self) -> list[int]:
        """Return the first row of each block, if the format stores records in large blocks."""
        return []

    def split_by_block(self, rows: Int64s) -> list[Int64s]:
        """Divide ascending rows among the blocks of `block_starts`."""
        return np.split(rows, np.flatnonzero(np.diff(np.searchsorted(self.block_starts(), rows, "right"))) + 1)

    def project(self, options: ReadOptions) -> "Shard":
        """Return a shard that reads only `options.fields`, if that is cheaper. It may still return other fields."""
        return self

    def stored_lengths(self, path: str) -> tuple[Int64s, Column] | None:
        """Return the length of the field `path` in each record, and a record of that type, if an index has them."""
        return None

    def scan_ranges(self) -> Ranges:
        """Return the byte ranges that a full scan reads. For a remote file this is called early, on another thread."""
        return [(0, self.file.size)]

    @abstractmethod
    def scan(self, start: int = 0) -> Iterator[StoredBlock]:
        """Yield the records from `start` on, in order and in bounded memory."""

    def scan_tasks(self) -> Iterator[ScanTask]:
        """Yield tasks that read all records. A format that can read ranges independently lets threads share them."""
        return map(ScanTask, self.scan())

    @abstractmethod
    def count(self, up_to: int | None = None) -> int:
        """Return the number of records. Counting may stop once it has reached `up_to`."""

    @abstractmethod
    def read(self, rows: Int64s) -> list[StoredBlock]:
        """Return the records at `rows`, which are ascending and in range."""

    def record(self, row: int) -> Any:
        """Return one record, or raise `IndexError`."""
        if row >= self.count(row + 1):
            raise IndexError("the dataset has no such record")
        [block] = self.read(np.array([row]))
        [record] = block.records()
        return record

    @property
    def needs_scan(self) -> bool:
        """Whether `count` would have to read the whole file now."""
        return False

    def shared_facts(self) -> Any:
        """Return what `Format.shard_opener` needs to open this shard without its neighbours. A message can hold it."""
        return None

    def own_facts(self) -> dict[str, Any]:
        """Return what a scan of this shard has found out, besides its count. A manifest stores it for `adopt`."""
        return {}

    def adopt(self, count: int, load_facts: Callable[[], dict[str, Any]]) -> None:  # noqa: B027
        """Take the results of an earlier scan. Calling `load_facts` may cost a request."""

    def close(self) -> None:
        self.file.close()


@dataclass
class Contents:
    """The shards of a source, and what the format knows about them as a whole."""

    shards: Sequence[Shard]
    metadata: dict[str, Any] = field(default_factory=dict)
    # The options with which the same format writes a dataset like this one.
    write_hints: dict[str, Any] = field(default_factory=dict)
    # Whether the records have types although the format has none, as in a TFDS directory.
    is_typed: bool = False
    # Returns the types that the format declares.
    stored_schema: Callable[[], Schema] | None = None
    # Returns the Arrow schema of tables, in the form that `DECLARED_TYPES` holds.
    declared_types: Callable[[], bytes | None] | None = None
    # For each shard, the changes that its records need. Each has the methods `record` and `column`.
    edits: list[list[Any]] | None = None
    # Whether the files have checksums, in a format where they are optional.
    has_checksums: bool = False
    # The names of the splits that were read, if the source has any.
    splits: list[str] = field(default_factory=list)
    is_from_manifest: bool = False
    # The values of `fields=` and `schema=` that a manifest was made with.
    default_options: dict[str, Any] = field(default_factory=dict)

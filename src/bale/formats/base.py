"""What a format supplies. Everything else is written once, above it."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, ClassVar

import numpy as np

from bale.aliases import MAX_RECORD_SIZE, Int64s
from bale.batch.trees import rows_of
from bale.damage import DamageLog
from bale.errors import BaleError
from bale.formats.blocks import Block, Finish, Stretch
from bale.formats.probe import Probe
from bale.schema.field import Schema
from bale.storage.places import Place
from bale.storage.remote import CachedFile
from bale.storage.scratch import Scratch
from bale.storage.sinks import Sink
from bale.storage.source import Source

# Payloads go to a shard's writer in runs of about this many bytes.
RUN_SIZE = 256 << 10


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
    # The format's own options.
    extra: Mapping[str, Any] = field(default_factory=dict)

    def source_at(self, place: Place) -> Source:
        source = place.source()
        return CachedFile(source, self.scratch) if source.is_remote and self.scratch.can_keep(source) else source


@dataclass(frozen=True)
class WriteOptions:
    compression: str | None = None
    raw: bool = False
    metadata: Any = None
    allow_pickle: bool = False
    extra: Mapping[str, Any] = field(default_factory=dict)
    # Whether the name or an argument spoke of compression, be it to turn it off.
    is_compression_chosen: bool = False
    # See `Encoder.layout`. If `is_layout_fixed`, a record that does not fit it is refused.
    layout: Any = None
    is_layout_fixed: bool = False


class Shard(ABC):
    """The good records of one file. Threads share it, and it pickles. Making one reads nothing."""

    def __init__(self, source: Source, options: ReadOptions) -> None:
        self.source, self.options = source, options

    @property
    def compression(self) -> str | None:
        return None

    @property
    def is_sequential(self) -> bool:
        """Whether reading one record costs about as much as reading many of its neighbours."""
        return self.source.is_remote

    def group_starts(self) -> list[int]:
        """The first record of each group that is stored as a whole, if those are large."""
        return []

    @abstractmethod
    def blocks(self, start: int = 0) -> Iterator[Block]:
        """The records from `start` on, in order and in bounded memory."""

    def stretches(self) -> Iterator[Stretch]:
        """All records. A format that can read ranges of a file independently lets threads share the reading."""
        return map(Stretch, self.blocks())

    @abstractmethod
    def count(self, up_to: int | None = None) -> int:
        """How many records there are. Counting may stop early, once it has reached `up_to`."""

    @abstractmethod
    def take(self, rows: Int64s) -> list[Block]:
        """The records at `rows`, which ascend and exist."""

    def record(self, row: int, finish: Finish) -> Any:
        """One record, or `IndexError`."""
        if row >= self.count(row + 1):
            raise IndexError("the dataset has no such record")
        [block] = self.take(np.array([row]))
        [record] = block.records(finish)
        return record

    def close(self) -> None:
        self.source.close()


@dataclass
class Contents:
    """What a path turned out to hold."""

    shards: list[Shard]
    metadata: dict[str, Any] = field(default_factory=dict)
    # The options with which the same format writes a dataset like this one.
    write_hints: dict[str, Any] = field(default_factory=dict)
    # Set where the records have types although the format has none.
    is_typed: bool = False


@dataclass(frozen=True)
class StagedShard:
    """A finished shard that awaits the commit. It `is_full` if it was closed for its size."""

    name: str
    records: int
    is_full: bool = False
    layout: Any = None
    facts: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Arrangement:
    """How staged shards become a directory: the files to remove, each shard's name, and last of all the index."""

    removals: list[str]
    names: list[str]
    index_name: str
    index: bytes


class Encoder(ABC):
    """Records into payloads, or `SchemaError`. Apart from the writer, so that a refused record leaves no trace.

    A payload under `RUN_SIZE` may wait for others, so it must not share memory with the record.
    """

    @abstractmethod
    def record(self, record: Any) -> Any: ...

    size_of: Callable[[Any], int] = len
    # In a format whose records all have one structure, that structure, as JSON could hold it. The encoder widens it to
    # fit each record. Payloads of different layouts go to different shards, and the commit rewrites the narrower ones.
    layout: Any = None

    def batch(self, columns: Any, count: int) -> list[Any]:
        """The payload of every row. An error's `record` is the row."""
        records, before = rows_of(columns, count), self.layout
        while True:
            payloads, layout = [], self.layout
            try:
                for record in records:
                    payloads.append(self.record(record))
            except BaleError as error:
                self.layout = before
                raise error._at(record=len(payloads)) from None
            if self.layout is layout:
                return payloads


class RawEncoder(Encoder):
    def record(self, record: Any) -> Any:
        if not isinstance(record, bytes | bytearray | memoryview):
            raise TypeError(f"with raw=True a record is bytes, not {type(record).__name__}")
        return bytes(record)


class ShardWriter(ABC):
    """Payloads into one file."""

    def __init__(self, sink: Sink) -> None:
        self.sink = sink

    @abstractmethod
    def extend(self, payloads: list[Any]) -> None: ...

    def flush(self) -> None:
        self.sink.flush()

    def finish(self) -> None:
        self.sink.close()

    def abandon(self) -> None:
        self.sink.abandon()

    def facts(self) -> dict[str, Any]:
        """What the dataset's index needs to know of the finished shard."""
        return {}


class JoiningWriter(ShardWriter):
    """For payloads that need nothing between them."""

    def extend(self, payloads: list[bytes]) -> None:
        self.sink.write(b"".join(payloads))


class Format(ABC):
    name: ClassVar[str]
    # The parts of a file's name, between dots, that mean this format.
    suffixes: ClassVar[tuple[str, ...]] = ()
    read_options: ClassVar[tuple[str, ...]] = ()
    write_options: ClassVar[tuple[str, ...]] = ()
    compressions: ClassVar[tuple[str, ...]] = ()
    # Whether records keep their types and shapes. If not, a schema can tell more than the records do.
    is_typed: ClassVar[bool] = True
    float_dtype: ClassVar[str] = "float64"
    # Bytes that a record takes beyond its payload.
    frame_overhead: ClassVar[int] = 0
    has_checksums: ClassVar[bool] = False
    # Whether a shard is readable only once it is finished, so that flushing must finish it.
    writes_whole_shards: ClassVar[bool] = False
    # A format that is a directory is always sharded, and supplies `arrange`.
    default_shard_size: ClassVar[str | None] = None
    # Whether its encoder has a `layout`.
    has_layouts: ClassVar[bool] = False
    is_text: ClassVar[bool] = False
    can_append: ClassVar[bool] = False
    holds_metadata: ClassVar[bool] = False
    # Whether the decoder applies `fields=` itself.
    selects_fields: ClassVar[bool] = False
    # Whether a payload means the same in any file of the format, so that it can be copied undecoded.
    has_portable_payloads: ClassVar[bool] = False

    def __reduce__(self) -> tuple[type["Format"], tuple[()]]:
        return type(self), ()

    @abstractmethod
    def sniff(self, probe: Probe) -> bool:
        """Whether a file's first bytes are this format's."""

    def options_in_name(self, name: str) -> dict[str, Any]:
        """What the name of a file to write says of its options, if the usual suffixes of codecs do not apply."""
        return {}

    def sniff_damaged(self, probe: Probe) -> bool:
        """Whether a file that no format recognised is this one, damaged at its start."""
        return False

    def discover(self, directory: Place, options: ReadOptions) -> Contents | None:
        """The dataset in `directory`, if this format has laid it out."""
        return None

    @abstractmethod
    def open(self, sources: list[Source], options: ReadOptions) -> Contents: ...

    def encoder(self, options: WriteOptions) -> Encoder:
        raise ValueError(f"bale reads {self.name}, but does not write it")

    def unify(self, layouts: list[Any]) -> Any:
        """The narrowest layout that covers all of `layouts`, or `SchemaError`."""
        return None

    def open_staged(self, source: Source, shard: StagedShard, written: WriteOptions, options: ReadOptions) -> Shard:
        return self.open([source], options).shards[0]

    def arrange(self, directory: Place, shards: list[StagedShard], options: WriteOptions, appends: bool) -> Arrangement:
        raise NotImplementedError

    def continued(self, directory: Place, options: WriteOptions) -> WriteOptions:
        """The options under which shards can be added to the dataset in `directory`."""
        raise NotImplementedError

    def appender(self, sink: Sink, existing: Source, options: WriteOptions) -> ShardWriter:
        """A writer that continues the file `existing`, at whose end `sink` stands."""
        raise NotImplementedError

    def writer(self, sink: Sink, options: WriteOptions) -> ShardWriter:
        raise NotImplementedError

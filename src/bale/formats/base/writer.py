"""The interfaces that a format implements in order to be written.

An `Encoder` turns records into payloads, and a `ShardWriter` puts payloads into one file. `bale.writer` does the rest:
it buffers payloads, decides where shards end, and commits them.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping
from dataclasses import asdict, dataclass, field
from typing import Any, NamedTuple, Self

from bale.columns.model import Column
from bale.errors import BaleError
from bale.io.sinks import Sink
from bale.io.staging import is_staged_name

# Payloads are buffered, and passed to a `ShardWriter` about this many bytes at a time.
BUFFER_SIZE = 256 << 10
# The key in a dataset's metadata for the Arrow schema of the table that it came from. Users do not see it.
DECLARED_TYPES = "__bale_arrow__"


@dataclass(frozen=True)
class WriteOptions:
    compression: str | None = None
    raw: bool = False
    metadata: Any = None
    allow_pickle: bool = False
    # The options that only this format has.
    extra: Mapping[str, Any] = field(default_factory=dict)
    # Whether the file name or an argument chose the compression, even if the choice was to have none.
    is_compression_chosen: bool = False
    # See `Encoder.schema`. If `is_schema_fixed`, a record that does not fit it is refused.
    schema: Any = None
    is_schema_fixed: bool = False
    # Whether the source has one type of number, so that a field with both 1 and 2.5 is one of floats.
    merges_numbers: bool = False


@dataclass(frozen=True)
class StagedShard:
    """A finished shard that awaits the commit. `is_full` is set if it was closed for reaching the shard size."""

    name: str
    records: int
    is_full: bool = False
    schema: Any = None
    # See `ShardWriter.index_info`.
    index_info: dict[str, Any] = field(default_factory=dict)

    def as_note(self) -> dict[str, Any]:
        """Return the shard as JSON for the staging folder. The keys are fixed, since a later release may read them."""
        note = asdict(self)
        note["facts"] = note.pop("index_info")
        note["layout"] = note.pop("schema")
        return note

    @classmethod
    def from_note(cls, note: dict[str, Any]) -> Self:
        """Invert `as_note`. Raises `ValueError`, `TypeError` or `KeyError` for a note that bale did not write."""
        if not is_staged_name(note["name"]) or type(note["records"]) is not int:
            raise ValueError("This note does not describe a staged shard")
        return cls(note["name"], note["records"], note["is_full"], note["layout"], note["facts"])


@dataclass(frozen=True)
class DirectoryPlan:
    """Describes how staged shards become a directory. The commit moves the shards first, and the index last."""

    # Existing files that must be removed, because readers would mistake them for the new shards.
    stray_files: list[str]
    # The final name of each shard.
    names: list[str]
    index_name: str
    index: bytes


class Encoder(ABC):
    """Turns records into payloads, or raises `SchemaError`.

    It is separate from the `ShardWriter`, so that a refused record leaves no trace in the file. A payload smaller than
    `BUFFER_SIZE` may be buffered, so it must not share memory with the record.
    """

    @abstractmethod
    def record(self, record: Any) -> Any: ...

    # Returns the size of a payload in bytes.
    size_of: Callable[[Any], int] = len
    # The structure of the records as a JSON-compatible value, if the format requires all records to share one. The
    # encoder widens it to fit each record. Payloads of different schemas go to different shards, and the commit
    # rewrites the narrower ones.
    schema: Any = None

    def begin_at(self, part: int | None, number: int) -> None:  # noqa: B027
        """Set the number of the next record. It counts within `part`, or within the dataset if `part` is None."""

    def column(self, column: Column) -> list[Any]:
        """Return the payload of every row. An error's `record` is the row."""
        records, before = column.to_list(), self.schema
        while True:
            payloads: list[Any] = []
            schema = self.schema
            try:
                payloads.extend(map(self.record, records))
            except BaleError as error:
                self.schema = before
                raise error._with_location(record=len(payloads)) from None
            # If the schema widened along the way, the earlier rows have to be encoded again.
            if self.schema is schema:
                return payloads


class EncodedBatch(NamedTuple):
    """The payload of a table format: an Arrow batch, and the schema that it was encoded with."""

    rows: Any
    layout: Any

    @property
    def size(self) -> int:
        return int(self.rows.nbytes)

    def cut(self, start: int, stop: int) -> "EncodedBatch":
        return EncodedBatch(self.rows[start:stop], self.layout)


class TableEncoder(Encoder):
    """Encodes Arrow batches. `record` returns a message, which is buffered until there are enough for a batch."""

    @abstractmethod
    def batches_from_messages(self, payloads: list[bytes]) -> Iterable[EncodedBatch]:
        """Turn the messages that `record` returned into batches."""

    @abstractmethod
    def batches_from_column(self, column: Column) -> Iterable[EncodedBatch]:
        """Encode a column. The batches may share memory with it, and an error's `record` is the row."""

    @abstractmethod
    def copy_batch(self, batch: EncodedBatch, /) -> EncodedBatch:
        """Return a copy that shares no memory with `batch`."""


class RawEncoder(Encoder):
    """Passes bytes through unchanged, and serializes protobuf messages."""

    def record(self, record: Any) -> Any:
        if hasattr(record, "SerializeToString"):
            return record.SerializeToString(deterministic=True)
        if not isinstance(record, bytes | bytearray | memoryview):
            raise TypeError(f"With raw=True a record must be bytes, not {type(record).__name__}")
        return bytes(record)


class ShardWriter(ABC):
    """Writes payloads to one file."""

    def __init__(self, sink: Sink) -> None:
        self.sink = sink

    @abstractmethod
    def extend(self, payloads: list[Any]) -> None: ...

    def widen(self, schema: Any) -> bool:
        """Switch the whole shard to a wider schema if that is still possible, and return whether it was."""
        return False

    def flush(self) -> None:
        self.sink.flush()

    def finish(self) -> None:
        self.sink.close()

    def abandon(self) -> None:
        self.sink.abandon()

    def index_info(self) -> dict[str, Any]:
        """Return what the dataset's index needs to know about the finished shard."""
        return {}


class JoiningWriter(ShardWriter):
    """Writes payloads back to back, for formats that need no framing between them."""

    def extend(self, payloads: list[bytes]) -> None:
        self.sink.write(b"".join(payloads))

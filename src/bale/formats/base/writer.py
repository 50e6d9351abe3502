"""What a format supplies to write one shard."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping
from dataclasses import asdict, dataclass, field
from typing import Any, NamedTuple, Self

from bale.columns.model import Column
from bale.errors import BaleError
from bale.io.sinks import Sink
from bale.io.staging import is_staged_name

# Payloads go to a shard's writer in runs of about this many bytes.
RUN_SIZE = 256 << 10
# The key in a dataset's metadata for the Arrow schema of the table that it came from. Users do not see it.
DECLARED_TYPES = "__bale_arrow__"


@dataclass(frozen=True)
class WriteOptions:
    compression: str | None = None
    raw: bool = False
    metadata: Any = None
    allow_pickle: bool = False
    extra: Mapping[str, Any] = field(default_factory=dict)
    # Whether the name or an argument spoke of compression, be it to turn it off.
    is_compression_chosen: bool = False
    # See `Encoder.schema`. If `is_schema_fixed`, a record that does not fit it is refused.
    schema: Any = None
    is_schema_fixed: bool = False
    # Whether the source has one type of number, so that a field with both 1 and 2.5 is one of floats.
    merges_numbers: bool = False


@dataclass(frozen=True)
class StagedShard:
    """A finished shard that awaits the commit. It `is_full` if it was closed for its size."""

    name: str
    records: int
    is_full: bool = False
    schema: Any = None
    facts: dict[str, Any] = field(default_factory=dict)

    def as_note(self) -> dict[str, Any]:
        """For the staging directory. The keys are fixed, since a later release may have to finish the dataset."""
        note = asdict(self)
        note["layout"] = note.pop("schema")
        return note

    @classmethod
    def from_note(cls, note: dict[str, Any]) -> Self:
        """Raises `ValueError`, `TypeError` or `KeyError` for what bale did not write."""
        if not is_staged_name(note["name"]) or type(note["records"]) is not int:
            raise ValueError("this is not a staged shard")
        return cls(note["name"], note["records"], note["is_full"], note["layout"], note["facts"])


@dataclass(frozen=True)
class Arrangement:
    """How staged shards become a directory: each shard's name, and last of all the index."""

    # Stray files that would be taken for the new shards.
    in_the_way: list[str]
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
    # fit each record. Payloads of different schemas go to different shards, and the commit rewrites the narrower ones.
    schema: Any = None

    def begin_at(self, part: int | None, number: int) -> None:  # noqa: B027
        """The next record has this number in the dataset, or else, where that is unknown, in this part."""

    def column(self, column: Column) -> list[Any]:
        """The payload of every row. An error's `record` is the row."""
        records, before = column.to_list(), self.schema
        while True:
            payloads: list[Any] = []
            schema = self.schema
            try:
                payloads.extend(map(self.record, records))
            except BaleError as error:
                self.schema = before
                raise error._with_location(record=len(payloads)) from None
            if self.schema is schema:
                return payloads


class EncodedBatch(NamedTuple):
    """An Arrow batch, and the schema that it was encoded under. It is the payload of a table."""

    rows: Any
    layout: Any

    @property
    def size(self) -> int:
        return int(self.rows.nbytes)

    def cut(self, start: int, stop: int) -> "EncodedBatch":
        return EncodedBatch(self.rows[start:stop], self.layout)


class TableEncoder(Encoder):
    """Single records become messages, which wait until they are enough for a piece."""

    @abstractmethod
    def gathered(self, payloads: list[bytes]) -> Iterable[EncodedBatch]: ...

    @abstractmethod
    def pieces(self, column: Column) -> Iterable[EncodedBatch]:
        """They may share memory with `column`. An error's `record` is the row."""

    @abstractmethod
    def copied(self, piece: EncodedBatch) -> EncodedBatch: ...


class RawEncoder(Encoder):
    def record(self, record: Any) -> Any:
        if hasattr(record, "SerializeToString"):
            return record.SerializeToString(deterministic=True)
        if not isinstance(record, bytes | bytearray | memoryview):
            raise TypeError(f"with raw=True a record is bytes, not {type(record).__name__}")
        return bytes(record)


class ShardWriter(ABC):
    """Payloads into one file."""

    def __init__(self, sink: Sink) -> None:
        self.sink = sink

    @abstractmethod
    def extend(self, payloads: list[Any]) -> None: ...

    def widen(self, schema: Any) -> bool:
        """Take a wider schema for all payloads, if that is still possible."""
        return False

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

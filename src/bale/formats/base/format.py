"""The interfaces of a format. It derives from those that apply to it, and everything else is written once, above."""

from abc import ABC, abstractmethod
from typing import Any, ClassVar

from bale.formats.base.losses import Loss
from bale.formats.base.probe import Probe
from bale.formats.base.shard import Contents, ReadOptions, Shard
from bale.formats.base.writer import Arrangement, Encoder, ShardWriter, StagedShard, WriteOptions
from bale.io.file import File
from bale.io.paths import Path
from bale.io.sinks import Sink
from bale.io.split_names import SplitChoice, Splits


class Format(ABC):
    """A format that bale reads."""

    name: ClassVar[str]
    # The parts of a file's name, between dots, that mean this format.
    suffixes: ClassVar[tuple[str, ...]] = ()
    # Last suffixes that files of other formats have too. They count only if nothing else tells, and not for writing.
    weak_suffixes: ClassVar[tuple[str, ...]] = ()
    read_options: ClassVar[tuple[str, ...]] = ()
    # Whether records keep their types and shapes. If not, a schema can tell more than the records do.
    is_typed: ClassVar[bool] = True
    float_dtype: ClassVar[str] = "float64"
    has_checksums: ClassVar[bool] = False
    is_text: ClassVar[bool] = False
    # Whether 1 and 2.5 are of one type, so that a field which has both is one of floats.
    has_one_number_type: ClassVar[bool] = False
    # Whether the decoder applies `fields=` itself.
    selects_fields: ClassVar[bool] = False
    # Whether a whole record may be plain bytes.
    holds_bytes: ClassVar[bool] = False
    holds_decimals: ClassVar[bool] = False
    # Whether a file of its kind may as well be no dataset, so that in a folder any other format goes first.
    may_hold_other_things: ClassVar[bool] = False
    losses: ClassVar[frozenset[Loss]] = frozenset()
    # The fields that records get by being stored, and the dict that takes those for which the format has no place.
    added_fields: ClassVar[tuple[str, ...]] = ()
    spare_dict: ClassVar[str | None] = None

    def __reduce__(self) -> tuple[type["Format"], tuple[()]]:
        return type(self), ()

    @abstractmethod
    def sniff(self, probe: Probe) -> bool:
        """Whether a file's first bytes are this format's."""

    def sniff_damaged(self, probe: Probe) -> bool:
        """Whether a file that no format recognised is this one, damaged at its start."""
        return False

    @abstractmethod
    def open(self, sources: list[File], options: ReadOptions) -> Contents: ...


class ReadsDirectories(Format):
    """A format with its own way to arrange a directory."""

    @abstractmethod
    def discover(self, directory: Path, options: ReadOptions) -> Contents | None:
        """The dataset in `directory`, if it is one of this format's."""


class ReadsListings(Format):
    """A format whose records are the media files of a folder."""

    @abstractmethod
    def open_listing(
        self, directory: Path, paths: list[str], splits: Splits | None, choice: SplitChoice, options: ReadOptions
    ) -> Contents:
        """`paths` are relative, and those of empty folders end in a slash. `splits` is given if a README has them."""


class Writable(Format):
    write_options: ClassVar[tuple[str, ...]] = ()
    compressions: ClassVar[tuple[str, ...]] = ()
    # Bytes that a record takes beyond its payload.
    frame_overhead: ClassVar[int] = 0
    # Whether a shard is readable only once it is finished, so that flushing must finish it.
    writes_whole_shards: ClassVar[bool] = False
    holds_metadata: ClassVar[bool] = False
    # Whether a payload means the same in any file of the format, so that it can be copied undecoded.
    has_portable_payloads: ClassVar[bool] = False
    # Whether a field must be of integers in all records or in none.
    fixes_number_types: ClassVar[bool] = False
    writes_times_as_text: ClassVar[bool] = False

    def options_in_name(self, name: str) -> dict[str, Any]:
        """What the name of a file to write says of its options, if the usual suffixes of codecs do not apply."""
        return {}

    @abstractmethod
    def encoder(self, options: WriteOptions) -> Encoder: ...

    @abstractmethod
    def writer(self, sink: Sink, options: WriteOptions) -> ShardWriter: ...

    def open_staged(self, source: File, shard: StagedShard, written: WriteOptions, options: ReadOptions) -> Shard:
        """A finished shard that has not been committed yet."""
        return self.open([source], options).shards[0]


class HasSchemas(Writable):
    """A format in which all records of a dataset share one structure. See `Encoder.schema`."""

    @abstractmethod
    def unify(self, schemas: list[Any]) -> Any:
        """The narrowest schema that covers all of `schemas`, or `SchemaError`."""

    def are_alike(self, left: Any, right: Any) -> bool:
        """Whether the two schemas give the same file."""
        return bool(left == right)

    def remark_on(self, schema: Any) -> None:
        """Warn of what other programs will not understand in a dataset of this schema."""


class HoldsTables(HasSchemas):
    """A format of columns. Its encoder is a `TableEncoder`, and its writer takes `EncodedBatch`s."""

    write_options: ClassVar[tuple[str, ...]] = ("row_group_size",)
    losses = frozenset({Loss.WIDTHS, Loss.CONTAINERS, Loss.TIMES, Loss.NONES})
    holds_metadata = True
    writes_whole_shards = True


class Appendable(Writable):
    """A format whose files can grow."""

    @abstractmethod
    def appender(self, sink: Sink, existing: File, options: WriteOptions) -> ShardWriter:
        """A writer that continues the file `existing`, at whose end `sink` stands."""


class WritesDirectories(Writable):
    """A format whose dataset is a directory of shards with an index, to which shards can be added."""

    default_shard_size: ClassVar[str]

    @abstractmethod
    def files_in(self, directory: Path) -> list[str]:
        """The files of the dataset that overwriting `directory` would remove, the index first."""

    @abstractmethod
    def arrange(
        self, directory: Path, shards: list[StagedShard], options: WriteOptions, appends: bool
    ) -> Arrangement: ...

    @abstractmethod
    def continued(self, directory: Path, options: WriteOptions) -> WriteOptions:
        """The options under which shards can be added to the dataset in `directory`."""

"""The interfaces that a format implements.

Every format derives from `Format`, and also from each subclass here that describes it, such as `Writable`. A format
only recognizes, opens and writes single shards. The layers above provide everything else, once for all formats.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Annotated, Any, ClassVar

from bale.formats.base.losses import Loss, LossReporter
from bale.formats.base.options import FOLDER_OPTIONS, Option, declared_options
from bale.formats.base.probe import Probe
from bale.formats.base.shard import Contents, ReadOptions, Shard
from bale.formats.base.writer import DirectoryPlan, Encoder, ShardWriter, StagedShard, WriteOptions
from bale.io.file import File
from bale.io.paths import Path
from bale.io.sinks import Sink


@dataclass(frozen=True)
class NoOptions:
    pass


class Format(ABC):
    """A format that bale reads."""

    name: ClassVar[str]
    # A file name implies this format if one of these appears in it, after a dot.
    suffixes: ClassVar[tuple[str, ...]] = ()
    # Final suffixes that other formats use too. They are a last resort when reading, and are ignored when writing.
    weak_suffixes: ClassVar[tuple[str, ...]] = ()
    # The dataclass that declares the format's options for reading. Their values arrive in `ReadOptions.extra`.
    Options: ClassVar[type] = NoOptions
    # Whether records keep their types and shapes. If not, a schema can supply them.
    is_typed: ClassVar[bool] = True
    float_dtype: ClassVar[str] = "float64"
    has_checksums: ClassVar[bool] = False
    is_text: ClassVar[bool] = False
    # Whether 1 and 2.5 have the same type, as in JSON. A field that has both is then a field of floats.
    has_one_number_type: ClassVar[bool] = False
    # Whether the decoder applies `fields=` itself.
    selects_fields: ClassVar[bool] = False
    # Whether a whole record may be plain bytes.
    holds_bytes: ClassVar[bool] = False
    holds_decimals: ClassVar[bool] = False
    # Whether such files often are not datasets, as with tar archives. In a folder, other formats then have priority.
    may_hold_other_things: ClassVar[bool] = False
    # Whether such files often accompany other data, as arrays do. In a folder, any other records have priority.
    is_last_resort: ClassVar[bool] = False
    # The ways in which storing a record in this format can change it.
    losses: ClassVar[frozenset[Loss]] = frozenset()
    # The fields that the format adds to every record.
    added_fields: ClassVar[tuple[str, ...]] = ()
    # The fields whose values the format derives from the positions of the records, whatever they were before.
    numbered_fields: ClassVar[tuple[str, ...]] = ()
    # The name of the dict that receives fields for which the format has no place.
    spare_dict: ClassVar[str | None] = None

    def __reduce__(self) -> tuple[type["Format"], tuple[()]]:
        return type(self), ()

    @property
    def read_options(self) -> Mapping[str, Option]:
        return declared_options(self.Options)

    def applicable(self, options: ReadOptions) -> ReadOptions:
        """Return `options` as they apply to this format. They may have been given for sources of several formats."""
        extra = {name: value for name, value in options.extra.items() if name in (*self.read_options, *FOLDER_OPTIONS)}
        raw = options.raw and not (options.prefers_byte_records and self.holds_bytes)
        return replace(options, raw=raw, extra=extra)

    @abstractmethod
    def sniff(self, probe: Probe) -> bool:
        """Return whether the first bytes of a file are in this format."""

    def sniff_damaged(self, probe: Probe) -> bool:
        """Return whether a file that no format recognized is in this format, but has a damaged start."""
        return False

    def shard_opener(self, options: ReadOptions, shared_facts: Any = None) -> Callable[[File], Shard]:
        """Return a function that opens any one file of a dataset, and that can be pickled.

        `shared_facts` come from `Shard.shared_facts` through a manifest. A format whose files cannot be opened singly
        overrides `open` instead, and has no manifests.
        """
        raise ValueError(f"{self.name} has an index or a listing of its own, and takes no manifest. Open it directly")

    def open(self, files: list[File], options: ReadOptions) -> Contents:
        """Return the dataset that consists of `files`."""
        return Contents(list(map(self.shard_opener(options), files)))


class ReadsDirectories(Format):
    """A format that has its own directory layout."""

    @abstractmethod
    def discover(self, directory: Path, options: ReadOptions) -> Contents | None:
        """Return the dataset in `directory`, or None if the directory does not have this format's layout."""


class ReshapesRecords(Format):
    """A format whose records have one structure, into which its writer brings those of other formats."""

    @abstractmethod
    def stored_record(self, record: Any, report: LossReporter) -> Any:
        """Return `record` in that structure, and report each change. Raises `SchemaError` if it cannot be stored."""

    @abstractmethod
    def stored_path(self, path: str) -> str:
        """Return the path that a field has in the result of `stored_record`."""


class Writable(Format):
    """A format that bale also writes."""

    # The dataclass that declares the format's options for writing. Their values arrive in `WriteOptions.extra`.
    WriterOptions: ClassVar[type] = NoOptions
    compressions: ClassVar[tuple[str, ...]] = ()
    # The bytes that each record needs in addition to its payload.
    frame_overhead: ClassVar[int] = 0
    # Whether a shard is unreadable until it is finished. Flushing must then finish the shard.
    writes_whole_shards: ClassVar[bool] = False
    holds_metadata: ClassVar[bool] = False
    # Whether a payload means the same in every file of the format, so that it can be copied without decoding.
    has_portable_payloads: ClassVar[bool] = False
    # Whether a field must hold integers either in all records or in none.
    fixes_number_types: ClassVar[bool] = False
    writes_times_as_text: ClassVar[bool] = False

    @property
    def write_options(self) -> Mapping[str, Option]:
        return declared_options(self.WriterOptions)

    def options_in_name(self, name: str) -> dict[str, Any]:
        """Return the options that a destination's name implies. They override the usual compression suffixes."""
        return {}

    @abstractmethod
    def encoder(self, options: WriteOptions) -> Encoder:
        """Return an encoder of records. This also validates `options`, before any work is done."""

    @abstractmethod
    def writer(self, sink: Sink, options: WriteOptions) -> ShardWriter:
        """Return a writer of one shard."""

    def open_staged(self, file: File, shard: StagedShard, written: WriteOptions, options: ReadOptions) -> Shard:
        """Open a shard that is finished but not yet committed."""
        return self.open([file], options).shards[0]


class HasSchemas(Writable):
    """A format in which all records of a dataset share one structure. See `Encoder.schema`."""

    @abstractmethod
    def unify(self, schemas: list[Any]) -> Any:
        """Return the narrowest schema that covers all of `schemas`, or raise `SchemaError`."""

    def are_alike(self, left: Any, right: Any) -> bool:
        """Return whether the two schemas produce the same file."""
        return bool(left == right)

    def remark_on(self, schema: Any) -> None:
        """Warn about anything in `schema` that other programs cannot read."""


@dataclass(frozen=True)
class TableWriterOptions:
    row_group_size: Annotated[
        int | str | None, Option("Records or bytes in each row group of a table.", metavar="SIZE")
    ] = None


class HoldsTables(HasSchemas):
    """A columnar format. Its encoder is a `TableEncoder`, and its writer takes `EncodedBatch`s."""

    WriterOptions = TableWriterOptions
    losses = frozenset({Loss.WIDTHS, Loss.CONTAINERS, Loss.TIMES, Loss.NONES})
    holds_metadata = True
    writes_whole_shards = True


class Appendable(Writable):
    """A format whose files can be appended to."""

    @abstractmethod
    def appender(self, sink: Sink, existing: File, options: WriteOptions) -> ShardWriter:
        """Return a writer that continues the file `existing`. `sink` is positioned at that file's end."""


class WritesPairs(Writable):
    """A format whose shard is two files, NAME.idx and NAME.bin. It stages a private form, which the commit reads."""

    writes_whole_shards = True

    @abstractmethod
    def write_pairs(
        self, folder: Path, shards: list[StagedShard], options: WriteOptions, create: Callable[[], Sink]
    ) -> None:
        """Write at least one pair from the `shards` in `folder`. Call `create` for each `.bin` and then its `.idx`."""


class WritesDirectories(Writable):
    """A format whose dataset is a directory of shards with an index. Appending adds shards."""

    default_shard_size: ClassVar[str]

    @abstractmethod
    def files_in(self, directory: Path) -> list[str]:
        """Return the names of the files that overwriting `directory` would remove, starting with the index."""

    @abstractmethod
    def continued(self, directory: Path, options: WriteOptions) -> WriteOptions:
        """Return the options with which shards can be appended to the dataset in `directory`."""


class ArrangesShards(WritesDirectories):
    """A format whose staged shards only need their final names, and an index."""

    @abstractmethod
    def arrange(
        self, directory: Path, shards: list[StagedShard], options: WriteOptions, appends: bool
    ) -> DirectoryPlan:
        """Return the final names of `shards`, and the index that lists them."""


class AssemblesFiles(WritesDirectories):
    """A format whose files depend on all records. Its staged shards are a private form, which the commit reads."""

    @abstractmethod
    def assemble(
        self, folder: Path, shards: list[StagedShard], options: WriteOptions, create: Callable[[str], Sink]
    ) -> list[str]:
        """Write the dataset from the `shards` in `folder`, of which there is at least one.

        `create` starts the file with a path relative to the dataset. Return those paths in the order in which they are
        to appear, so the last must be the file without which the dataset does not open.
        """

"""What the formats of Examples have in common."""

from abc import abstractmethod
from typing import ClassVar

from bale.errors import UnknownOptionError
from bale.formats.base.format import ReadsDirectories, Writable
from bale.formats.base.losses import Loss
from bale.formats.base.payloads import Decoder, RawDecoder
from bale.formats.base.shard import Contents, ReadOptions, Shard
from bale.formats.base.writer import Encoder, RawEncoder, WriteOptions
from bale.formats.example.decoding import ExampleDecoder
from bale.formats.example.encoding import ExampleEncoder
from bale.formats.example.tfds import directory as tfds
from bale.io.file import File
from bale.io.paths import Path


class ExampleFormat(ReadsDirectories, Writable):
    title: ClassVar[str]
    # As in the `fileFormat` of a TFDS directory.
    name_in_tfds: ClassVar[str]
    read_options = ("split",)
    is_typed = False
    float_dtype = "float32"
    has_checksums = True
    selects_fields = True
    has_portable_payloads = True
    fixes_number_types = True
    writes_times_as_text = True
    losses = frozenset(Loss) - {Loss.INTEGERS, Loss.MOVED_FIELDS, Loss.ADDED_FIELDS}

    @abstractmethod
    def shard(self, source: File, options: ReadOptions, decoder: Decoder) -> Shard: ...

    def discover(self, directory: Path, options: ReadOptions) -> Contents | None:
        return tfds.discover(directory, options, self.name_in_tfds, self.shard)

    def open(self, sources: list[File], options: ReadOptions) -> Contents:
        if options.extra.get("split"):
            raise UnknownOptionError("split= is for folders, such as those of TFDS", "split")
        decoder: Decoder = RawDecoder() if options.raw else ExampleDecoder(options.fields)
        return Contents([self.shard(source, options, decoder) for source in sources])

    def encoder(self, options: WriteOptions) -> Encoder:
        return RawEncoder() if options.raw else ExampleEncoder(self.title)

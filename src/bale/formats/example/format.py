"""The base class of TFRecord and ArrayRecord. Both hold `tf.train.Example`s, and both occur in TFDS directories."""

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Annotated, Any, ClassVar

from bale.formats.base.format import ReadsDirectories, Writable
from bale.formats.base.losses import Loss
from bale.formats.base.options import Option
from bale.formats.base.payloads import Decoder, RawDecoder
from bale.formats.base.shard import Contents, ReadOptions, Shard
from bale.formats.base.writer import Encoder, RawEncoder, WriteOptions
from bale.formats.example.decoding import ExampleDecoder
from bale.formats.example.encoding import ExampleEncoder
from bale.formats.example.tfds import directory as tfds
from bale.io.file import File
from bale.io.paths import Path


@dataclass(frozen=True)
class ExampleOptions:
    split: Annotated[str | None, Option("The split of a TFDS directory, or a slice such as train[:95%].")] = None


class ExampleFormat(ReadsDirectories, Writable):
    title: ClassVar[str]
    # The value of `fileFormat` in a TFDS directory.
    name_in_tfds: ClassVar[str]
    Options = ExampleOptions
    is_typed = False
    float_dtype = "float32"
    has_checksums = True
    selects_fields = True
    has_portable_payloads = True
    fixes_number_types = True
    writes_times_as_text = True
    losses = frozenset(Loss) - {Loss.INTEGERS, Loss.MOVED_FIELDS, Loss.ADDED_FIELDS}

    @abstractmethod
    def shard(self, file: File, options: ReadOptions, decoder: Decoder) -> Shard: ...

    def discover(self, directory: Path, options: ReadOptions) -> Contents | None:
        return tfds.discover(directory, options, self.name_in_tfds, self.shard)

    def shard_opener(self, options: ReadOptions, shared_facts: Any = None) -> Callable[[File], Shard]:
        if shared_facts is not None:
            return tfds.slice_opener(shared_facts, options, self.shard)
        decoder: Decoder = RawDecoder() if options.raw else ExampleDecoder(options.fields)
        return partial(self.shard, options=options, decoder=decoder)

    def encoder(self, options: WriteOptions) -> Encoder:
        return RawEncoder() if options.raw else ExampleEncoder(self.title)

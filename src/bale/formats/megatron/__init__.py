"""Megatron's token files: a `.bin` of bare tokens, and an `.idx` that says where each document lies in it.

`index` has the byte layout, and `shard` reads a pair. A shard's `file` is its `.bin`, whichever file was named.
`writer` stages documents in a form of its own, because the dtype of a pair depends on all of them.
"""

from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from typing import Annotated, Any

from bale.errors import FormatError
from bale.formats.base.format import WritesPairs
from bale.formats.base.losses import Loss
from bale.formats.base.options import Option
from bale.formats.base.probe import Probe
from bale.formats.base.shard import Contents, ReadOptions, Shard
from bale.formats.base.writer import Encoder, ShardWriter, StagedShard, WriteOptions
from bale.formats.megatron.index import MAGIC
from bale.formats.megatron.shard import MegatronShard
from bale.formats.megatron.writer import StagedDocuments, StagingWriter, TokenEncoder, write_pairs
from bale.io.file import File
from bale.io.local import LocalFile
from bale.io.paths import LocalPath, Path
from bale.io.remote import MAX_REQUESTS, map_concurrently
from bale.io.shard_names import pair_names
from bale.io.sinks import Sink


@dataclass(frozen=True)
class MegatronOptions:
    sequences: Annotated[bool, Option("Read a record for each sequence of Megatron's files, not each document.")] = (
        False
    )


@dataclass(frozen=True)
class MegatronWriterOptions:
    dtype: Annotated[str | None, Option("The type of Megatron's tokens, such as uint16 or int32.")] = None


def _path_of(file: File) -> Path | None:
    if not isinstance(file, LocalFile):
        return file.remote_path  # type: ignore[no-any-return]
    named = LocalPath(file.name)
    return named if named.canonical == LocalPath(file.path).canonical else LocalPath(file.path)


def _open_pair(file: File, options: ReadOptions) -> Shard:
    path = _path_of(file)
    if path is None or path.name not in pair_names(path.name):
        raise FormatError("Megatron's files are opened by their path, as NAME.idx beside NAME.bin", path=file.name)
    index_name, data_name = pair_names(path.name)
    other_path = path.sibling(data_name if path.name == index_name else index_name)
    try:
        other = options.open_file(other_path)
    except FileNotFoundError:
        raise FileNotFoundError(f"{other_path} does not exist, and {path.name} cannot be read without it") from None
    return MegatronShard(other, file, options) if path.name == index_name else MegatronShard(file, other, options)


class Megatron(WritesPairs):
    name = "megatron"
    suffixes = ("idx",)
    Options = MegatronOptions
    WriterOptions = MegatronWriterOptions
    losses = frozenset({Loss.WIDTHS, Loss.CONTAINERS})
    is_last_resort = True

    def sniff(self, probe: Probe) -> bool:
        """Tokens can look like anything, so a `.bin` is recognized by the index beside it."""
        if probe.start.startswith(MAGIC):
            return True
        path = _path_of(probe.file) if probe.suffix == "bin" else None
        if path is None or not path.name.endswith(".bin"):
            return False
        try:
            with closing(path.sibling(pair_names(path.name)[0]).open()) as index:
                return index.peek(len(MAGIC)) == MAGIC
        except (FileNotFoundError, PermissionError, IsADirectoryError):
            return False

    def shard_opener(self, options: ReadOptions, shared_facts: Any = None) -> Callable[[File], Shard]:
        return partial(_open_pair, options=options)

    def open(self, files: list[File], options: ReadOptions) -> Contents:
        names = {file.name for file in files}
        # A glob may match both files of a pair.
        files = [file for file in files if not (file.name.endswith(".bin") and pair_names(file.name)[0] in names)]
        return Contents(map_concurrently(self.shard_opener(options), files, MAX_REQUESTS if files[0].is_remote else 0))

    def encoder(self, options: WriteOptions) -> Encoder:
        if options.raw:
            raise ValueError("Megatron's files hold typed tokens, so they cannot be written with raw=True")
        return TokenEncoder(options.extra.get("dtype"))

    def writer(self, sink: Sink, options: WriteOptions) -> ShardWriter:
        return StagingWriter(sink)

    def open_staged(self, file: File, shard: StagedShard, written: WriteOptions, options: ReadOptions) -> Shard:
        return StagedDocuments(file, shard.records, options)

    def write_pairs(
        self, folder: Path, shards: list[StagedShard], options: WriteOptions, create: Callable[[], Sink]
    ) -> None:
        def staged() -> Iterator[StagedDocuments]:
            for shard in shards:
                with closing((folder / shard.name).open()) as file:
                    yield StagedDocuments(file, shard.records, ReadOptions())

        codes = {code for shard in shards for code in shard.index_info["codes"]}
        write_pairs(staged(), codes, options, create)


FORMAT = Megatron()

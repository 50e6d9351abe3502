"""LitData's optimized datasets, which are a directory of chunks and an `index.json`.

bale reads the output of litdata 0.2.2 to 0.2.76. It writes the format of 0.2.64, which later releases read too. `index`
parses the index, and `schemas` describes the tree that all samples share. `chunks` and `chunk_writer` read and write
one chunk. `decoder` and `encoder` convert between items and samples, using the leaf types in `serializers`.
"""

import functools
import json
import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Annotated, Any

from bale.damage import Damage
from bale.errors import BaleError, CorruptError, FormatError
from bale.formats.base.format import ArrangesShards, HasSchemas, ReadsDirectories
from bale.formats.base.losses import Loss
from bale.formats.base.options import Option
from bale.formats.base.payloads import Decoder, RawDecoder
from bale.formats.base.probe import Probe
from bale.formats.base.shard import Contents, ReadOptions, Shard
from bale.formats.base.writer import DirectoryPlan, Encoder, ShardWriter, StagedShard, WriteOptions
from bale.formats.litdata.chunk_writer import ChunkWriter
from bale.formats.litdata.chunks import Chunk, ChunkEntry
from bale.formats.litdata.decoder import SampleDecoder
from bale.formats.litdata.encoder import SampleEncoder, TokenEncoder
from bale.formats.litdata.index import INDEX_NAME, Index, new_index
from bale.formats.litdata.schemas import unify
from bale.io.confinement import Confinement
from bale.io.file import File
from bale.io.listings import may_hold, names_if_listable, open_alternatives
from bale.io.paths import Path
from bale.io.sinks import Sink

_CHUNK_NAME = re.compile(r"chunk-\d+-\d+(\.zstd(:\d+)?)?\.bin")
_Serializers = Annotated[Mapping[str, Any] | None, Option("Custom LitData serializers, by name.", is_shared=True)]


def _decompressed_name(name: str) -> str:
    """Return a chunk's name after litdata has decompressed it in place, which it does without updating the index."""
    return re.sub(r"\.zstd(:\d+)?", "", name)


class LitData(ReadsDirectories, ArrangesShards, HasSchemas):
    name = "litdata"
    fixes_number_types = True
    suffixes = ("litdata",)
    compressions = ("zstd", *(f"zstd:{level}" for level in range(1, 23)))
    writes_whole_shards = True
    holds_bytes = True
    losses = frozenset({Loss.MEDIA, Loss.TIMES})
    default_shard_size = "64MB"

    @dataclass(frozen=True)
    class Options:
        block_size: Annotated[
            int | None, Option("Read LitData tokens in blocks of this many.", metavar="N", minimum=1)
        ] = None
        serializers: _Serializers = None

    @dataclass(frozen=True)
    class WriterOptions:
        tokens: Annotated[bool | None, Option("Write a LitData token dataset.")] = None
        serializers: _Serializers = None

    def sniff(self, probe: Probe) -> bool:
        name = probe.file.name.rpartition("/")[2]
        return bool(_CHUNK_NAME.fullmatch(name)) or (name == INDEX_NAME and b'"chunks"' in probe.head)

    def open(self, files: list[File], options: ReadOptions) -> Contents:
        raise FormatError(f"LitData is opened by its directory, which must hold {INDEX_NAME}", path=files[0].name)

    def discover(self, directory: Path, options: ReadOptions) -> Contents | None:
        names = names_if_listable(directory)
        try:
            index = Index.read(directory) if may_hold(directory, names, INDEX_NAME) else None
        except FileNotFoundError:
            index = None
        if index is None:
            if any(map(_CHUNK_NAME.fullmatch, names)):
                cause = "the index is missing, so the writer did not finish. If bale wrote it, try `bale repair`"
                raise CorruptError(cause, path=str(directory / INDEX_NAME))
            return None
        options = self.applicable(options)
        block_size = options.extra.get("block_size")
        if block_size is not None and not (index.is_tokens and isinstance(block_size, int) and block_size > 0):
            raise ValueError("block_size is a positive number of tokens, and only for token sets")
        try:
            decoder, token_size = self._decoder(index.schema, index.is_tokens, index.has_old_dtypes, options)
        except BaleError as error:
            raise error._with_location(str(directory / INDEX_NAME)) from None
        shards: list[Shard] = []
        folder = Confinement(directory / INDEX_NAME)
        spellings = (dict.fromkeys([chunk.name, _decompressed_name(chunk.name)]) for chunk in index.chunks)
        opened = open_alternatives([[folder / name for name in each] for each in spellings], options.open_file)
        for chunk, result in zip(index.chunks, opened, strict=True):
            if result is None:
                options.damage.report(
                    Damage(str(directory / chunk.name), None, None, None, "this chunk is missing", chunk.items)
                )
                continue
            token_bytes = (chunk.tokens or 0) * token_size if index.is_tokens else None
            entry = ChunkEntry(
                chunk.items, chunk.size, token_bytes, block_size and block_size * token_size, index.has_compressed_items
            )
            shards.append(Chunk(result[1], options, decoder, entry))
        return Contents(shards, write_hints={"tokens": index.is_tokens})

    @staticmethod
    def _decoder(schema: Any, is_tokens: bool, has_old_dtypes: bool, options: ReadOptions) -> tuple[Decoder, int]:
        if not is_tokens and (options.raw or schema is None):
            return RawDecoder(), 0
        decoder = SampleDecoder(schema, options, has_old_dtypes, is_tokens)
        return RawDecoder() if options.raw else decoder, decoder.token_size

    def open_staged(self, file: File, shard: StagedShard, written: WriteOptions, options: ReadOptions) -> Shard:
        options = replace(options, extra=written.extra)
        decoder, _ = self._decoder(shard.schema, bool(written.extra.get("tokens")), False, options)
        return Chunk(file, options, decoder, ChunkEntry(shard.records, None))

    def encoder(self, options: WriteOptions) -> Encoder:
        if options.raw:
            raise ValueError("LitData items cannot be written raw, since the index must describe them")
        return TokenEncoder(options) if options.extra.get("tokens") else SampleEncoder(options)

    def writer(self, sink: Sink, options: WriteOptions) -> ShardWriter:
        return ChunkWriter(sink, options.compression)

    def unify(self, schemas: list[Any]) -> Any:
        return functools.reduce(unify, schemas, None)

    def continued(self, directory: Path, options: WriteOptions) -> WriteOptions:
        contents = self.discover(directory, ReadOptions(extra={"serializers": options.extra.get("serializers")}))
        index = Index.read(directory) if contents else None
        if contents is None or index is None:
            raise FormatError("this is not a LitData dataset, so it cannot be appended to", path=str(directory))
        config = index.document["config"] or {}
        is_arrow = any(isinstance(chunk, Chunk) and chunk.is_arrow for chunk in contents.shards[:1])
        if index.has_old_dtypes or config.get("compression_level") not in (None, "chunk") or is_arrow:
            raise FormatError(
                "bale does not write this dataset's encoding. Convert it to a new one first", path=str(directory)
            )
        if options.is_compression_chosen and options.compression != config.get("compression"):
            raise ValueError(
                f"{directory} has the compression {config.get('compression')}, which appending cannot change"
            )
        extra = {**options.extra, "tokens": index.is_tokens} if index.chunks else options.extra
        return replace(
            options, compression=config.get("compression"), schema=index.schema, is_schema_fixed=True, extra=extra
        )

    def files_in(self, directory: Path) -> list[str]:
        names = directory.names()
        chunks = sorted(filter(_CHUNK_NAME.fullmatch, names))
        if INDEX_NAME not in names:
            return chunks
        try:
            index = Index.read(directory)
        except BaleError:  # With a damaged index, the chunks are recognized by their names.
            index = None
        if index is None and not chunks:
            raise FileExistsError(f"{directory / INDEX_NAME} is not LitData's, so bale will not replace it")
        listed = {_decompressed_name(name) for name in ([chunk.name for chunk in index.chunks] if index else chunks)}
        return [INDEX_NAME, *(name for name in chunks if _decompressed_name(name) in listed)]

    def arrange(
        self, directory: Path, shards: list[StagedShard], options: WriteOptions, appends: bool
    ) -> DirectoryPlan:
        present = [name for name in directory.names() if _CHUNK_NAME.fullmatch(name)]
        first = 1 + max((int(re.findall(r"\d+", name)[1]) for name in present), default=-1) if appends else 0
        suffix = f".{options.compression}.bin" if options.compression else ".bin"
        names = [f"chunk-0-{number}{suffix}" for number in range(first, first + len(shards))]
        document = new_index(Index.read(directory) if appends else None, names, shards, options)
        decompressed = set(map(_decompressed_name, names))
        conflicting = [name for name in present if _decompressed_name(name) in decompressed]
        return DirectoryPlan(conflicting, names, INDEX_NAME, json.dumps(document, sort_keys=True).encode())


FORMAT = LitData()

"""Mosaic's MDS format, version 2, as in mosaicml-streaming 0.13: a directory of shards and an `index.json`.

`index` parses the index, which lists each shard's columns and hashes. `shard` and `writer` read and write one shard.
`decoder` and `encoder` convert between samples and records, using the column encodings that `encodings` defines.
"""

import functools
import json
import re
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Annotated, Any

from bale.damage import Damage
from bale.errors import BaleError, CorruptError, DataWarning, FormatError
from bale.formats.base.format import ArrangesShards, HasSchemas, ReadsDirectories
from bale.formats.base.losses import Loss
from bale.formats.base.options import Option
from bale.formats.base.payloads import Decoder, RawDecoder
from bale.formats.base.probe import Probe
from bale.formats.base.shard import Contents, ReadOptions, Shard
from bale.formats.base.writer import DirectoryPlan, Encoder, ShardWriter, StagedShard, WriteOptions
from bale.formats.mds.decoder import SampleDecoder
from bale.formats.mds.encoder import SampleEncoder, unify
from bale.formats.mds.index import CODECS, INDEX_NAME, ShardEntry, read_index
from bale.formats.mds.shard import MdsShard, looks_like_shard, read_shard_entry
from bale.formats.mds.stored_types import stored_schema
from bale.formats.mds.writer import MdsWriter, compression_for, hashes_for
from bale.io.confinement import Confinement
from bale.io.file import File
from bale.io.listings import may_hold, names_if_listable, open_alternatives
from bale.io.paths import Path
from bale.io.shard_names import plain_suffix
from bale.io.sinks import Sink

_SHARD_NAME = re.compile(rf"shard\.(\d+)\.mds(\.({'|'.join(CODECS)}))?")


def _contents(found: list[tuple[File, ShardEntry]], options: ReadOptions) -> Contents:
    # Shards that share a decoder are decoded together.
    decoders: dict[str, Decoder] = {}
    for _, entry in found:
        if (key := repr(entry.columns)) not in decoders:
            decoders[key] = RawDecoder() if options.raw else SampleDecoder(entry.columns, options)
    shards: list[Shard] = [MdsShard(file, options, decoders[repr(entry.columns)], entry) for file, entry in found]
    is_hashed = all(entry.plain and entry.plain.hashes for _, entry in found)
    schema = functools.partial(stored_schema, shards.copy(), [entry.columns for _, entry in found])
    return Contents(shards, stored_schema=schema, has_checksums=is_hashed)


class Mds(ReadsDirectories, ArrangesShards, HasSchemas):
    name = "mds"
    suffixes = ("mds",)
    compressions = (*dict.fromkeys([*CODECS.values(), *CODECS]), *(f"zstd:{level}" for level in range(1, 23)))
    frame_overhead = 4
    holds_decimals = True
    fixes_number_types = True
    writes_times_as_text = True
    losses = frozenset({Loss.MEDIA, Loss.TIMES})
    writes_whole_shards = True
    default_shard_size = "64MiB"

    @dataclass(frozen=True)
    class WriterOptions:
        columns: Annotated[Mapping[str, str] | None, Option("The MDS encodings of some columns, by name.")] = None
        hashes: Annotated[Sequence[str] | None, Option("The hashes to store for each MDS shard.", metavar="A,B")] = None

    def sniff(self, probe: Probe) -> bool:
        return looks_like_shard(probe.head) or (probe.codec is not None and looks_like_shard(probe.content))

    def open(self, files: list[File], options: ReadOptions) -> Contents:
        return _contents([(file, read_shard_entry(file)) for file in map(options.scratch.seekable, files)], options)

    def discover(self, directory: Path, options: ReadOptions) -> Contents | None:
        names = names_if_listable(directory)
        try:
            index = read_index(directory) if may_hold(directory, names, INDEX_NAME) else None
        except FileNotFoundError:
            index = None
        if index is None:
            if any(map(_SHARD_NAME.fullmatch, names)):
                state = "damaged" if INDEX_NAME in names else "missing, so the writer may not have finished"
                cause = f"the index is {state}. The shards open without it, as {directory / 'shard.*'}"
                raise CorruptError(cause, path=str(directory / INDEX_NAME))
            return None
        folder = Confinement(directory / INDEX_NAME)
        entries = [entry for entry in index.shards if entry.records]
        # mosaicml-streaming decompresses a shard into the same folder, and may then delete the compressed file.
        alternatives = [[folder / file.name for file in (entry.plain, entry.packed) if file] for entry in entries]
        opened = open_alternatives(alternatives, options.open_file)
        found = []
        for entry, paths, result in zip(entries, alternatives, opened, strict=True):
            if result is None:
                options.damage.report(Damage(str(paths[-1]), None, None, None, "this shard is missing", entry.records))
                continue
            is_packed, file = result
            found.append((file, entry if is_packed else entry._replace(compression=None)))
        return _contents(found, options)

    def open_staged(self, file: File, shard: StagedShard, written: WriteOptions, options: ReadOptions) -> Shard:
        entry = ShardEntry(shard.records, shard.schema or [], compression_for(written), None, None)
        return MdsShard(file, options, SampleDecoder(entry.columns, options, has_python_floats=True), entry)

    def options_in_name(self, name: str) -> dict[str, Any]:
        return {"compression": plain_suffix(name)} if plain_suffix(name) in ("br", "snappy") else {}

    def encoder(self, options: WriteOptions) -> Encoder:
        if options.raw:
            raise ValueError("MDS records cannot be written raw, since the index must describe them")
        hashes_for(options)
        return SampleEncoder(options)

    def writer(self, sink: Sink, options: WriteOptions) -> ShardWriter:
        return MdsWriter(sink, options)

    def unify(self, schemas: list[Any]) -> Any:
        return functools.reduce(unify, schemas, None)

    def remark_on(self, schema: Any) -> None:
        if names := [name for name, kind in schema or () if kind == "pkl"]:
            cause = "stored as pickles, which mosaicml-streaming reads only with allow_unsafe_types=True"
            warnings.warn(f"{', '.join(names):.200}: {cause}", DataWarning, stacklevel=2)

    def continued(self, directory: Path, options: WriteOptions) -> WriteOptions:
        index = read_index(directory) if INDEX_NAME in directory.names() else None
        if index is None:
            raise FormatError("this is not an MDS dataset, so it cannot be appended to", path=str(directory))
        if not index.shards:
            return options
        last = index.shards[-1]
        compression = options.compression if options.is_compression_chosen else last.compression
        return replace(options, compression=compression, schema=last.columns, is_schema_fixed=True)

    def files_in(self, directory: Path) -> list[str]:
        names = directory.names()
        shards = sorted(filter(_SHARD_NAME.fullmatch, names))
        if INDEX_NAME not in names:
            return shards
        try:
            index = read_index(directory)
        except BaleError:  # With a damaged index, the shards are recognized by their names.
            index = None
        if index is None and not shards:
            raise FileExistsError(f"{directory / INDEX_NAME} is not that of MDS, so bale will not replace it")
        if index is None:
            return [INDEX_NAME, *shards]
        listed = [file.name for entry in index.shards for file in (entry.plain, entry.packed) if file]
        if any("/" in name for name in listed):
            raise FileExistsError(f"{directory} is merged from other datasets, so bale will not replace it")
        return [INDEX_NAME, *sorted(set(listed).intersection(shards))]

    def arrange(
        self, directory: Path, shards: list[StagedShard], options: WriteOptions, appends: bool
    ) -> DirectoryPlan:
        present = {name: int(found[1]) for name in directory.names() if (found := _SHARD_NAME.fullmatch(name))}
        earlier = read_index(directory) if appends else None
        first = 1 + max([*present.values(), len(earlier.shards) - 1]) if earlier else 0
        entries, names = list(earlier.entries) if earlier else [], []
        for number, shard in enumerate(shards, first):
            entry, name = dict(shard.index_info), f"shard.{number:05}.mds"
            entry["raw_data"] = {**entry["raw_data"], "basename": name}
            if entry["zip_data"]:
                name += "." + entry["compression"].partition(":")[0]
                entry["zip_data"] = {**entry["zip_data"], "basename": name}
            entries.append(entry)
            names.append(name)
        conflicting = [name for name, number in present.items() if first <= number < first + len(shards)]
        index = json.dumps({"version": 2, "shards": entries}, sort_keys=True).encode()
        return DirectoryPlan(conflicting, names, INDEX_NAME, index)


FORMAT = Mds()

"""`index.json`."""

import json
import operator
from dataclasses import dataclass
from typing import Any, NamedTuple

from bale import _core
from bale.errors import BaleError, CorruptError, FormatError
from bale.formats.base.writer import StagedShard, WriteOptions
from bale.formats.litdata.schemas import SampleSchema, data_spec_of, leaves_of, schema_from_config
from bale.formats.litdata.serializers import NUMPY_DTYPES, TORCH_DTYPES, dtype_at
from bale.io.paths import Path

INDEX_NAME = "index.json"
_OTHER_LOADERS = {"ParquetLoader": "an index of Parquet files. Open those", "TemporalArrayLoader": "a temporal dataset"}


class ListedChunk(NamedTuple):
    name: str
    items: int
    size: int
    tokens: int | None


def _count(value: Any) -> int:
    if not 0 <= operator.index(value) < 2**40:
        raise ValueError(f"{value} is not a count")
    return int(value)


@dataclass(frozen=True)
class Index:
    document: dict[str, Any]
    chunks: list[ListedChunk]
    schema: SampleSchema
    is_tokens: bool
    has_old_dtypes: bool
    has_packed_items: bool

    @classmethod
    def read(cls, directory: Path) -> "Index | None":
        """None if the file is some other program's."""
        place = directory / INDEX_NAME
        text = place.read_bytes()
        try:
            document = json.loads(text)
            return (
                cls._parse(document) if isinstance(document, dict) and {"chunks", "config"} & document.keys() else None
            )
        except BaleError as error:
            raise error._with_location(str(place)) from None
        except (ValueError, TypeError, LookupError, AttributeError, StopIteration, RecursionError) as error:
            raise CorruptError(f"the index is malformed ({type(error).__name__}: {error})", path=str(place)) from None

    @classmethod
    def _parse(cls, document: dict[str, Any]) -> "Index":
        config = document["config"] or {}
        loader = config.get("item_loader")
        if config.get("encryption"):
            raise FormatError("the dataset is encrypted, which bale does not read")
        if loader not in (None, "PyTreeLoader", "TokensLoader"):
            raise FormatError(
                f"bale does not read LitData's {loader!s:.80}: this is {_OTHER_LOADERS.get(loader, 'a custom loader')}"
            )
        chunks = [
            ListedChunk(
                "" + chunk["filename"],
                _count(chunk["chunk_size"]),
                _count(chunk["chunk_bytes"]),
                chunk.get("dim") and _count(chunk["dim"]),
            )
            for chunk in document["chunks"]
        ]
        is_tokens = bool(chunks) and (loader == "TokensLoader" or (loader is None and chunks[0].tokens is not None))
        schema = None
        if is_tokens:
            [schema] = map(str, config["data_format"])
        elif chunks:
            schema = schema_from_config(config["data_spec"], config["data_format"])
        has_packed_items = config.get("compression_level") == "sample" and bool(config.get("compression"))
        return cls(document, chunks, schema, is_tokens, bool(chunks) and "encryption" not in config, has_packed_items)


def new_index(
    earlier: Index | None, names: list[str], shards: list[StagedShard], options: WriteOptions
) -> dict[str, Any]:
    schema, is_tokens = shards[0].schema if shards else None, bool(options.extra.get("tokens"))
    token_size = (
        dtype_at(TORCH_DTYPES if "tensor" in schema else NUMPY_DTYPES, schema.partition(":")[2]).itemsize
        if is_tokens and schema
        else 0
    )
    chunks = [
        {
            "filename": name,
            "chunk_size": shard.records,
            "chunk_bytes": shard.facts["size"],
            "dim": shard.facts["item_bytes"] // token_size if token_size else None,
        }
        for name, shard in zip(names, shards, strict=True)
    ]
    max_records, max_bytes = options.extra["limits"]
    if is_tokens and max_records:  # In a token set, litdata's chunk_size would count tokens.
        max_records, max_bytes = None, max((chunk["chunk_bytes"] for chunk in chunks), default=1)
    config = {
        "chunk_bytes": max_bytes,
        "chunk_size": max_records,
        "compression": options.compression,
        "data_format": None if schema is None else list(leaves_of(schema)),
        "data_spec": None if schema is None else data_spec_of(schema),
        "encryption": None,
        "item_loader": "TokensLoader" if is_tokens else "PyTreeLoader",
    }
    document: dict[str, Any] = earlier.document if earlier and earlier.chunks else {"chunks": [], "config": config}
    # litdata keys its cache on this. A digest changes with the data as a time would, and keeps the bytes reproducible.
    digest = _core.crc32c(repr([document.get("updated_at"), config, [shard.facts["crc"] for shard in shards]]).encode())
    return {**document, "chunks": document["chunks"] + chunks, "updated_at": f"{digest}.0"}

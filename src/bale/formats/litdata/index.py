"""The `index.json` of a LitData dataset.

The index lists the `chunks`, each with its `filename`, number of items (`chunk_size`), size (`chunk_bytes`) and number
of tokens (`dim`). Its `config` gives the compression and the structure that all samples share.
"""

import json
import operator
from dataclasses import dataclass
from typing import Any, NamedTuple

from bale import _core
from bale.errors import BaleError, CorruptError, FormatError
from bale.formats.base.writer import StagedShard, WriteOptions
from bale.formats.litdata.schemas import SampleSchema, iter_leaves, schema_from_config, to_data_spec
from bale.formats.litdata.serializers import NUMPY_DTYPES, TORCH_DTYPES, dtype_from_index
from bale.io.paths import Path

INDEX_NAME = "index.json"
_UNSUPPORTED_LOADERS = {
    "ParquetLoader": "an index of Parquet files. Open those files directly",
    "TemporalArrayLoader": "a temporal dataset",
}


class IndexedChunk(NamedTuple):
    """What the index says about one chunk."""

    name: str
    items: int
    size: int
    tokens: int | None


def _parse_count(value: Any) -> int:
    if not 0 <= operator.index(value) < 2**40:
        raise ValueError(f"{value} is not a valid count")
    return int(value)


@dataclass(frozen=True)
class Index:
    """A parsed index. `document` is the original JSON, which is kept for appending."""

    document: dict[str, Any]
    chunks: list[IndexedChunk]
    schema: SampleSchema
    is_tokens: bool
    # Whether the dataset is from an early litdata release, which numbered NumPy dtypes differently.
    has_old_dtypes: bool
    has_compressed_items: bool

    @classmethod
    def read(cls, directory: Path) -> "Index | None":
        """Read the index in `directory`. Return None if the file is not a LitData index."""
        path = directory / INDEX_NAME
        text = path.read_bytes()
        try:
            document = json.loads(text)
            is_litdata = isinstance(document, dict) and ("chunks" in document or "config" in document)
            return cls._parse(document) if is_litdata else None
        except BaleError as error:
            raise error._with_location(str(path)) from None
        except (ValueError, TypeError, LookupError, AttributeError, StopIteration, RecursionError) as error:
            raise CorruptError(f"the index is malformed ({type(error).__name__}: {error})", path=str(path)) from None

    @classmethod
    def _parse(cls, document: dict[str, Any]) -> "Index":
        config = document["config"] or {}
        loader = config.get("item_loader")
        if config.get("encryption"):
            raise FormatError("the dataset is encrypted, which bale does not read")
        if loader not in (None, "PyTreeLoader", "TokensLoader"):
            description = _UNSUPPORTED_LOADERS.get(loader, "a custom loader")
            raise FormatError(f"bale does not read LitData's {loader!s:.80}: this is {description}")
        chunks = [
            IndexedChunk(
                "" + chunk["filename"],  # Raises TypeError unless the name is a string.
                _parse_count(chunk["chunk_size"]),
                _parse_count(chunk["chunk_bytes"]),
                chunk.get("dim") and _parse_count(chunk["dim"]),
            )
            for chunk in document["chunks"]
        ]
        is_tokens = bool(chunks) and (loader == "TokensLoader" or (loader is None and chunks[0].tokens is not None))
        schema = None
        if is_tokens:
            [schema] = map(str, config["data_format"])
        elif chunks:
            schema = schema_from_config(config["data_spec"], config["data_format"])
        has_compressed_items = config.get("compression_level") == "sample" and bool(config.get("compression"))
        has_old_dtypes = bool(chunks) and "encryption" not in config
        return cls(document, chunks, schema, is_tokens, has_old_dtypes, has_compressed_items)


def new_index(
    earlier: Index | None, names: list[str], shards: list[StagedShard], options: WriteOptions
) -> dict[str, Any]:
    """Return the JSON of an index that lists the chunks of `earlier`, if any, and then `shards` under `names`."""
    schema, is_tokens = shards[0].schema if shards else None, bool(options.extra.get("tokens"))
    token_size = (
        dtype_from_index(TORCH_DTYPES if "tensor" in schema else NUMPY_DTYPES, schema.partition(":")[2]).itemsize
        if is_tokens and schema
        else 0
    )
    chunks = [
        {
            "filename": name,
            "chunk_size": shard.records,
            "chunk_bytes": shard.index_info["size"],
            "dim": shard.index_info["item_bytes"] // token_size if token_size else None,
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
        "data_format": None if schema is None else list(iter_leaves(schema)),
        "data_spec": None if schema is None else to_data_spec(schema),
        "encryption": None,
        "item_loader": "TokensLoader" if is_tokens else "PyTreeLoader",
    }
    document: dict[str, Any] = earlier.document if earlier and earlier.chunks else {"chunks": [], "config": config}
    # litdata uses `updated_at` as its cache key. A digest changes with the data, as a timestamp would, but keeps the
    # output reproducible.
    digest = _core.crc32c(
        repr([document.get("updated_at"), config, [shard.index_info["crc"] for shard in shards]]).encode()
    )
    return {**document, "chunks": document["chunks"] + chunks, "updated_at": f"{digest}.0"}

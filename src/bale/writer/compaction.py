"""Turns the shards that the parts wrote into the final shards of a dataset.

Each part usually ends with a short shard, and an early shard may have a narrower schema than a later one. Compaction
merges neighbouring short shards, and rewrites narrow ones with the common schema. Full shards are kept as they are.
"""

import contextlib
import os
import sys
from collections.abc import Callable
from dataclasses import replace
from itertools import groupby

from bale.columns.model import Column
from bale.formats.base.block import Block
from bale.formats.base.format import HasSchemas
from bale.formats.base.shard import ReadOptions
from bale.formats.base.writer import StagedShard
from bale.io.paths import Path
from bale.writer.copy import copy_blocks, deferred, payloads_of
from bale.writer.part import PartWriter
from bale.writer.table_part import direct_key, new_part
from bale.writer.target import Target


def compact(shards: list[StagedShard], folder: Path, target: Target) -> list[StagedShard]:
    """Return the final shards, of which there is at least one. New shards are written into `folder`."""
    shards = [shard for shard in shards if shard.records] or shards[:1]
    schema = None
    if isinstance(target.format, HasSchemas):
        schema = target.format.unify([shard.schema for shard in shards])
        target.format.remark_on(schema)
        are_alike = target.format.are_alike
        shards = [replace(shard, schema=schema) if are_alike(shard.schema, schema) else shard for shard in shards]
    is_raw = target.format.has_portable_payloads
    merged_target = replace(target, options=replace(target.options, schema=schema, raw=is_raw))
    final: list[StagedShard] = []
    for is_final, neighbours in groupby(shards, lambda shard: shard.is_full and shard.schema == schema):
        group = list(neighbours)
        if is_final or (len(group) == 1 and group[0].schema == schema):
            final += group
            continue
        prefix = direct_key(folder, target, is_schema_final=True)
        part = new_part(folder, merged_target, f"{prefix}packed{os.urandom(4).hex()}")
        try:
            for shard in group:
                copy_staged(shard, folder, target, part, payloads_of if is_raw else deferred)
            final += part.finish()
        finally:
            part.abandon()
    return final or new_part(folder, target, f"empty{os.urandom(4).hex()}").finish()


def copy_staged(
    shard: StagedShard, folder: Path, target: Target, part: PartWriter, column_of: Callable[[Block], Column]
) -> None:
    """Copy a shard that was staged in `folder` for `target` into `part`. See `copy_blocks` for `column_of`."""
    options = ReadOptions(arrays="stored", allow_pickle=target.options.allow_pickle, max_record_size=sys.maxsize // 8)
    with contextlib.closing((folder / shard.name).open()) as file:
        copy_blocks(target.format.open_staged(file, shard, target.options, options).scan(), part, column_of)

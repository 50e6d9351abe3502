"""From the shards that parts wrote to those of the dataset.

Full shards are kept as they are. Runs of short ones are joined, and those of a narrower schema are rewritten.
"""

import os
import sys
from dataclasses import replace
from itertools import groupby

from bale.formats.base.format import HasSchemas
from bale.formats.base.shard import ReadOptions
from bale.formats.base.writer import StagedShard
from bale.io.paths import Path
from bale.writer.copy import copy_blocks, deferred, payloads_of
from bale.writer.part import PartWriter
from bale.writer.table_part import part_in
from bale.writer.target import Target


def pack(shards: list[StagedShard], folder: Path, target: Target) -> list[StagedShard]:
    shards = [shard for shard in shards if shard.records] or shards[:1]
    schemas = [shard.schema for shard in shards]
    schema = target.format.unify(schemas) if isinstance(target.format, HasSchemas) else None
    if isinstance(target.format, HasSchemas):
        target.format.remark_on(schema)
        are_alike = target.format.are_alike
        shards = [replace(shard, schema=schema) if are_alike(shard.schema, schema) else shard for shard in shards]
    is_raw = target.format.has_portable_payloads
    rewritten = replace(target, options=replace(target.options, schema=schema, raw=is_raw))
    packed: list[StagedShard] = []
    for is_final, group in groupby(shards, lambda shard: shard.is_full and shard.schema == schema):
        run = list(group)
        if is_final or (len(run) == 1 and run[0].schema == schema):
            packed += run
            continue
        part = part_in(folder, rewritten, f"packed{os.urandom(4).hex()}")
        try:
            for shard in run:
                copy_staged(shard, folder, target, part, is_raw=is_raw)
            packed += part.finish()
        finally:
            part.abandon()
    return packed or part_in(folder, target, f"empty{os.urandom(4).hex()}").finish()


def copy_staged(shard: StagedShard, folder: Path, target: Target, part: PartWriter, *, is_raw: bool) -> None:
    options = ReadOptions(arrays="stored", allow_pickle=target.options.allow_pickle, max_record_size=sys.maxsize // 8)
    source = (folder / shard.name).open()
    blocks = target.format.open_staged(source, shard, target.options, options).scan()
    copy_blocks(blocks, part, payloads_of if is_raw else deferred)
    source.close()

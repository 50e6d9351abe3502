"""From the shards that parts wrote to those of the dataset.

Full shards are kept as they are. Runs of short ones are joined, and those of a narrower layout are rewritten.
"""

import os
import sys
from dataclasses import replace
from itertools import groupby

from bale.formats.base import ReadOptions, StagedShard
from bale.formats.blocks import ByteBlock
from bale.storage.places import Place
from bale.writer.part import PartWriter
from bale.writer.target import Target


def pack(shards: list[StagedShard], folder: Place, target: Target) -> list[StagedShard]:
    shards = [shard for shard in shards if shard.records] or shards[:1]
    layouts = [shard.layout for shard in shards]
    layout = layouts[0] if layouts and layouts.count(layouts[0]) == len(layouts) else target.format.unify(layouts)
    is_raw = target.format.has_portable_payloads
    rewritten = replace(target, options=replace(target.options, layout=layout, raw=is_raw))
    packed: list[StagedShard] = []
    for is_final, group in groupby(shards, lambda shard: shard.is_full and shard.layout == layout):
        run = list(group)
        if is_final or (len(run) == 1 and run[0].layout == layout):
            packed += run
            continue
        part = PartWriter.into(folder, rewritten, f"packed{os.urandom(4).hex()}")
        try:
            for shard in run:
                copy_records(shard, folder, target, part, is_raw=is_raw)
            packed += part.finish()
        finally:
            part.abandon()
    return packed or PartWriter.into(folder, target, "empty").finish()


def copy_records(shard: StagedShard, folder: Place, target: Target, part: PartWriter, *, is_raw: bool) -> None:
    options = ReadOptions(arrays="stored", allow_pickle=target.options.allow_pickle, max_record_size=sys.maxsize // 8)
    source = (folder / shard.name).source()
    for block in target.format.open_staged(source, shard, target.options, options).blocks():
        for record in block.payloads() if is_raw and isinstance(block, ByteBlock) else block.records():
            part.write(record)
    source.close()

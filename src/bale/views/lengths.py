"""The scan for the length of each record's sequences, which `pack` and `windows` plan from."""

import json
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from bale.aliases import Int64s
from bale.columns.model import Column
from bale.errors import BaleError
from bale.formats.base.blocks import Block
from bale.schema.field import schema_to_json
from bale.views.pipeline import Pipeline
from bale.views.reordering import Shuffled
from bale.views.view import View

# Gives the lengths in a column of records, and what JSON can hold of their types.
Measure = Callable[[Column], tuple[Int64s, Any]]


def explained(pipeline: Pipeline, blocks: Sequence[Block], order: Int64s | None, read: Callable[[Column], Any]) -> Any:
    """What `read` makes of the records. If it fails, the error names the first record that fails alone."""
    try:
        return read(pipeline.decoded_columns(blocks, order))
    except BaleError as error:
        for block in blocks if error.path is None else ():
            for row in range(len(block)):
                try:
                    read(pipeline.decoded_columns([block.take(slice(row, row + 1))], None))
                except BaleError as placed:
                    block.locate(placed, row)
                    raise placed from None
        raise


def _cache_kind(view: View, purpose: str) -> str | None:
    """None unless the files and the options tell all that the lengths depend on."""
    import hashlib  # Slow to import.

    if view.options.scratch.cache is None or view.is_mapped or not view.backing.shards:
        return None
    facts: list[Any] = [purpose, view.description(), view.pipeline.schema and schema_to_json(view.pipeline.schema)]
    for shard in view.backing.shards:
        options = shard.options
        if shard.file.identity is None or options.damage.skips:
            return None
        facts += [shard.file.identity, shard.count(), options.fields, options.schema, options.raw, options.extra]
    return f"lengths-{hashlib.sha256(ascii(facts).encode()).hexdigest()[:32]}"


def scan_lengths(view: View, paths: Sequence[str], measure: Measure, purpose: str) -> tuple[Int64s, list[Any]]:
    """The lengths, and the distinct types. `measure` reads only `paths`, and `purpose` tells it from others."""
    if isinstance(shuffled := view.backing, Shuffled) and view.is_whole:
        # Reading in the stored order is faster, and serves every seed.
        lengths, types = scan_lengths(replace(shuffled.parents[0], pipeline=view.pipeline), paths, measure, purpose)
        return lengths[shuffled.positions_of(np.arange(len(lengths)))], types
    kind, scratch = _cache_kind(view, purpose), view.options.scratch
    if kind and (stored := scratch.load(view.backing.shards[0].file, kind)):
        head, _, rest = stored.partition(b"\n")
        return np.frombuffer(rest, np.int64), json.loads(head)
    narrow = view.narrowed(paths)
    parts, types = [np.empty(0, np.int64)], []
    for own, found in narrow.built(lambda blocks: explained(narrow.pipeline, blocks, None, measure)):
        parts.append(own)
        types += [] if found in types else [found]
    lengths = np.concatenate(parts)
    if kind:
        scratch.store(view.backing.shards[0].file, kind, json.dumps(types).encode() + b"\n" + lengths.tobytes())
    return lengths, types

"""The scan for the length of each record's sequences, which `pack` and `windows` plan from."""

import json
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from bale.aliases import Int64s
from bale.columns.model import Column
from bale.formats.base.block import decode
from bale.schema.field import schema_to_json
from bale.views.files import Files, leaves_of
from bale.views.shuffle import Shuffle
from bale.views.view import Context, View, beneath_rowwise, without_rowwise

# Gives the lengths in a column of records, and their types in a form that JSON can hold.
Measure = Callable[[Column], tuple[Int64s, Any]]

_ROWS_AT_ONCE = 1 << 20


def _cache_key(view: View, purpose: str) -> str | None:
    """None unless the files and the options decide the lengths."""
    import hashlib  # Slow to import.

    leaves = leaves_of(view)
    if view.info.options.scratch.note_cache is None or view.info.is_mapped or not (leaves and leaves[0].shards):
        return None
    # Data in memory has no identity that would show a change.
    if any(not own.parents and own not in leaves for own in view.walk()):
        return None
    schemas = [own.info.schema and schema_to_json(own.info.schema) for own in view.walk()]
    facts: list[Any] = [purpose, view.describe(), schemas]
    for files in leaves:
        identity = files.shards.identity()
        if identity is None:
            return None
        facts += identity
    return f"lengths-{hashlib.sha256(ascii(facts).encode()).hexdigest()[:32]}"


def _from_index(view: View, path: str, examples: list[Column]) -> Int64s | None:
    """The lengths of a field, if the files' indexes have them. `examples` gets a record of each shard's type."""
    if not view.keeps_fields([path]):
        return None
    if isinstance(view, Files):
        parts = [np.empty(0, np.int64)]
        for shard in view.shards:
            if (stored := shard.stored_lengths(path)) is None:
                return None
            parts.append(stored[0])
            examples.append(stored[1])
        return np.concatenate(parts)
    of_parent = {}
    for parent in view.parents:
        if (found := _from_index(parent, path, examples)) is None:
            return None
        of_parent[id(parent)] = found
    if not of_parent:
        return None
    lengths = np.empty(view.count(), np.int64)
    for start in range(0, len(lengths), _ROWS_AT_ONCE):
        part = lengths[start : start + _ROWS_AT_ONCE]
        for parent, rows, places in view.inputs(np.arange(start, start + len(part))):
            part[slice(None) if places is None else places] = of_parent[id(parent)][rows]
    return lengths


def scan_lengths(
    view: View, context: Context, paths: Sequence[str], measure: Measure, purpose: str
) -> tuple[Int64s, list[Any]]:
    """The lengths, and the distinct types. `measure` reads only `paths`, and `purpose` names it in the cache."""
    examples: list[Column] = []
    if len(paths) == 1 and (indexed := _from_index(view, paths[0], examples)) is not None:
        measured = [measure(example)[1] for example in examples]
        return indexed, [found for index, found in enumerate(measured) if found not in measured[:index]]
    if isinstance(shuffle := without_rowwise(view), Shuffle):
        # Reading in the stored order is faster, and serves every seed.
        unshuffled = beneath_rowwise(view, lambda own: own.parents[0])
        lengths, types = scan_lengths(unshuffled, context, paths, measure, purpose)
        return lengths[shuffle.parent_rows(np.arange(len(lengths)))], types
    key, scratch = _cache_key(view, purpose), view.info.options.scratch
    if key and (stored := scratch.load(leaves_of(view)[0].shards[0].file, key)):
        head, _, rest = stored.partition(b"\n")
        return np.frombuffer(rest, np.int64), json.loads(head)
    parts, types = [np.empty(0, np.int64)], []
    for own, found in context.map_blocks(view.project(paths), lambda block: decode(block, measure)):
        parts.append(own)
        types += [] if found in types else [found]
    lengths = np.concatenate(parts)
    if key:
        scratch.store(leaves_of(view)[0].shards[0].file, key, json.dumps(types).encode() + b"\n" + lengths.tobytes())
    return lengths, types

"""Scans that show their progress."""

from collections.abc import Iterator, Sequence
from functools import partial

from bale.columns.typed_columns import to_typed_column
from bale.engine.engine import blocks, map_blocks
from bale.formats.base.block import Block, decode
from bale.formats.base.shard import Shard
from bale.runtime.progress import Progress
from bale.schema.inference import SchemaInference
from bale.views.cast import cast
from bale.views.files import files_of
from bale.views.slice import Slice
from bale.views.view import View, without_rowwise


def announce(view: View, progress: Progress, label: str) -> Progress:
    """Restart the progress bar for a scan of the view, with a total if that is known without reading."""
    files, ordered = files_of(view), without_rowwise(view)
    if not progress.is_shown:
        progress.restart(label)
    elif view.knows_length:
        progress.restart(label, total_records=len(view))
    elif files is None or files.pipe:
        progress.restart(label, total_records=ordered.max_length if isinstance(ordered, Slice) else None)
    elif not files.shards or not files.shards[0].compression:
        progress.restart(label, total_size=files.known_size)
    elif files.shards[0].stores_count:
        progress.restart(label)
    else:
        # Only the stored size is known, and how far each stream has been read.
        for shard in files.shards:
            shard.file.stream_position = 0
        total = None if files.is_remote else files.known_size
        progress.restart(label, total_size=total, position=partial(_streamed, files.shards))
    return progress


def _streamed(shards: Sequence[Shard]) -> int:
    return sum(shard.file.stream_position for shard in shards)


def tracked_blocks(view: View, progress: Progress, label: str) -> Iterator[Block]:
    announce(view, progress, label)
    for block in blocks(view):
        yield block
        progress.advance(len(block), block.size)


def with_inferred_schema(view: View, progress: Progress) -> View:
    """Scan all records, and cast them to the narrowest schema that they fit."""
    inference = SchemaInference(is_typed=view.info.is_typed)
    announce(view, progress, "inferring the schema")
    for column in map_blocks(view, lambda block: decode(block, to_typed_column), progress=progress):
        inference.add(column)
    return cast(view, inference.schema())

"""Copies blocks of records into a `PartWriter`. Conversion, repair and compaction all use this."""

import contextlib
from collections import deque
from collections.abc import Callable, Iterable, Iterator

from bale.columns.model import Column, Objects
from bale.errors import BaleError
from bale.formats.base.block import Block, gather
from bale.runtime.executor import ordered_map
from bale.writer.part import Encoded, PartWriter

# Blocks arrive in bursts, such as a row group. This many bytes are queued so that the encoder stays busy in between.
_MAX_QUEUED_BYTES = 4 << 20


def payloads_of(block: Block) -> Column:
    """Return the block's records undecoded, which suits a format with portable payloads."""
    return Objects(list(block.payloads()))


def deferred(block: Block) -> Column:
    """Return the block's records in whichever form the encoder finds cheapest."""
    return block.deferred()


def copy_blocks(
    blocks: Iterable[Block], writer: PartWriter, column_of: Callable[[Block], Column], *, uses_thread: bool = True
) -> None:
    """Write the column that `column_of` returns for each block. An error names the record in the source."""

    def encode(block: Block) -> tuple[Block, Encoded]:
        try:
            return block, writer.encode(column_of(block))
        except BaleError as error:
            if error.path is None:
                _locate(error, block)
            raise

    merged = _merge_small_blocks(filter(len, blocks), writer.column_size)
    # Another thread decodes and encodes while this one reads and writes.
    results = ordered_map(encode, merged, int(uses_thread), weigh=_estimate_size, budget=_MAX_QUEUED_BYTES)
    with contextlib.closing(results):
        for block, encoded in results:
            writer.extend(encoded)
            if writer.progress:
                writer.progress.advance(len(block), block.size)


def _estimate_size(block: Block) -> int:
    """Return the block's size plus an allowance per record, since even an empty record takes room once encoded."""
    return block.size + 64 * len(block)


def _merge_small_blocks(blocks: Iterable[Block], min_size: int) -> Iterator[Block]:
    group: list[Block] = []
    size = 0
    for block in blocks:
        group.append(block)
        size += _estimate_size(block)
        if size >= min_size:
            yield gather(group)
            group, size = [], 0
    if group:
        yield gather(group)


def _locate(error: BaleError, block: Block) -> None:
    """Add the source file and record to an error.

    An encoder's error has the row within the column. A decoder's error has no row, so the records are decoded one by
    one, which raises it again with its location.
    """
    row, error.record = error.record, None
    if row is None:
        deque(block.records(), maxlen=0)
    block.locate(error, row or 0)

"""Blocks into a writer. Converting, repairing and joining shards all copy this way."""

import contextlib
from collections import deque
from collections.abc import Callable, Iterable, Iterator

from bale.columns.model import Column, Objects
from bale.errors import BaleError
from bale.formats.base.block import Block, gather
from bale.runtime.executor import ordered_map
from bale.writer.part import Encoded, PartWriter

# Reading comes in bursts, such as a row group, during which the encoder should not run dry.
_READ_AHEAD = 4 << 20


def payloads_of(block: Block) -> Column:
    """For a format with portable payloads, which can be copied undecoded."""
    return Objects(list(block.payloads()))


def deferred(block: Block) -> Column:
    return block.deferred()


def copy_blocks(
    blocks: Iterable[Block], writer: PartWriter, column_of: Callable[[Block], Column], *, uses_thread: bool = True
) -> None:
    """Write what `column_of` makes of the blocks. An error names the source's record."""

    def encode(block: Block) -> tuple[Block, Encoded]:
        try:
            return block, writer.encode(column_of(block))
        except BaleError as error:
            if error.path is None:
                _locate(error, block)
            raise

    joined = _joined(filter(len, blocks), writer.column_size)
    # Another thread decodes and encodes while this one reads and writes.
    results = ordered_map(encode, joined, int(uses_thread), weigh=_size_of, budget=_READ_AHEAD)
    with contextlib.closing(results):
        for block, encoded in results:
            writer.extend(encoded)
            if writer.progress:
                writer.progress.advance(len(block), block.size)


def _size_of(block: Block) -> int:
    """Even an empty record takes room once it is encoded."""
    return block.size + 64 * len(block)


def _joined(blocks: Iterable[Block], min_size: int) -> Iterator[Block]:
    group: list[Block] = []
    size = 0
    for block in blocks:
        group.append(block)
        size += _size_of(block)
        if size >= min_size:
            yield gather(group)
            group, size = [], 0
    if group:
        yield gather(group)


def _locate(error: BaleError, block: Block) -> None:
    """An encoder's error has the row in the column. A decoder's has none, and shows when records are decoded singly."""
    row, error.record = error.record, None
    if row is None:
        deque(block.records(), maxlen=0)
    block.locate(error, row or 0)

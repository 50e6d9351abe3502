"""Blocks into a writer. Converting, repairing and joining shards all copy this way."""

import contextlib
from collections import deque
from collections.abc import Callable, Iterable
from functools import partial

from bale.columns.model import Column, Deferred, Objects
from bale.errors import BaleError
from bale.runtime.executor import ordered_map
from bale.shards.blocks import Block, ByteBlock, RecordTransform, columns_of
from bale.writer.part import Encoded, PartWriter


def payloads_of(block: Block) -> Column:
    """For a format with portable payloads, which can be copied undecoded."""
    assert isinstance(block, ByteBlock)
    return Objects(list(block.payloads()))


def records_of(block: Block) -> Column:
    return Deferred(len(block), block.records, partial(columns_of, [block]))


def copy_blocks(
    blocks: Iterable[Block],
    writer: PartWriter,
    column_of: Callable[[Block], Column],
    finish: RecordTransform = None,
    *,
    reads_ahead: bool = True,
) -> None:
    """`finish` does for one record what `column_of` does for all, and finds the record that an error is about."""

    def encode(block: Block) -> tuple[Block, Encoded]:
        try:
            return block, writer.encode(column_of(block))
        except BaleError as error:
            if error.path is None:
                row, error.record = error.record, None
                if row is None:
                    deque(block.records(finish), maxlen=0)
                block.place(error, row or 0)
            raise

    # Another thread decodes and encodes while this one reads and writes.
    with contextlib.closing(ordered_map(encode, filter(len, blocks), int(reads_ahead))) as encoded_blocks:
        for block, encoded in encoded_blocks:
            writer.extend(encoded)
            if writer.progress:
                writer.progress.advance(len(block), abs(block.size))

"""Blocks into a writer. Converting, repairing and joining shards all copy this way."""

import contextlib
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import cast

from bale.columns.model import Column, Objects
from bale.errors import BaleError
from bale.formats.base.blocks import Block, PayloadBlock, RecordTransform
from bale.runtime.executor import ordered_map
from bale.writer.part import Encoded, PartWriter

# Reading comes in bursts, such as a row group, during which the encoder should not run dry.
_READ_AHEAD = 4 << 20


def payloads_of(blocks: Sequence[Block]) -> Column:
    """For a format with portable payloads, which can be copied undecoded."""
    return Objects([payload for block in blocks for payload in cast(PayloadBlock, block).payloads()])


def copy_blocks(
    blocks: Iterable[Block],
    writer: PartWriter,
    column_of: Callable[[Sequence[Block]], Column],
    finish: RecordTransform = None,
    *,
    reads_ahead: bool = True,
) -> None:
    """`finish` does for one record what `column_of` does for all, and finds the record that an error is about."""

    def encode(run: list[Block]) -> tuple[list[Block], Encoded]:
        try:
            return run, writer.encode(column_of(run))
        except BaleError as error:
            if error.path is None:
                _place(error, run, finish)
            raise

    runs = _runs(filter(len, blocks), writer.column_size)
    # Another thread decodes and encodes while this one reads and writes.
    encoded_runs = ordered_map(encode, runs, int(reads_ahead), weigh=_size_of, budget=_READ_AHEAD)
    with contextlib.closing(encoded_runs):
        for run, encoded in encoded_runs:
            writer.extend(encoded)
            if writer.progress:
                writer.progress.advance(sum(map(len, run)), sum(abs(block.size) for block in run))


def _size_of(run: list[Block]) -> int:
    """Even an empty record takes room once it is encoded."""
    return sum(abs(block.size) + 64 * len(block) for block in run)


def _runs(blocks: Iterable[Block], least_size: int) -> Iterator[list[Block]]:
    run: list[Block] = []
    size = 0
    for block in blocks:
        run.append(block)
        if (size := size + _size_of([block])) >= least_size:
            yield run
            run, size = [], 0
    if run:
        yield run


def _place(error: BaleError, run: list[Block], finish: RecordTransform) -> None:
    row, error.record = error.record, None
    for block in run if row is None else ():
        deque(block.records(finish), maxlen=0)
    row = row or 0
    for block in run:
        if row < len(block):
            block.locate(error, row)
            return
        row -= len(block)

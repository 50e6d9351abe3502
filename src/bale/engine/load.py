"""Loads, which hold the rows that a read plan has read, and the memory budget that they share.

A load reads its rows in ascending order and in parts of a few megabytes, only as far as someone has asked. Each part is
dropped after the last step that uses it. So a huge block that is used in order streams through memory. A part that does
not fit the budget goes to a temporary file.
"""

import heapq
from bisect import bisect_right
from collections.abc import Iterator
from functools import partial
from itertools import count

import numpy as np

from bale.aliases import Int64s
from bale.engine.spill import SpilledBlock, compact, spill
from bale.errors import BaleError
from bale.formats.base.block import Block, gather, joinable_groups
from bale.formats.base.cursor import ScanCursor
from bale.io.remote import map_concurrently
from bale.io.scratch import Scratch
from bale.runtime.executor import stop_if_unwanted
from bale.runtime.locks import Lock
from bale.views.files import Files, ShardRows
from bale.views.view import Context, View

_PART_SIZE = 2 << 20
# What a block keeps for each record besides its bytes.
_RECORD_OVERHEAD = 32
# About how much the buffers of a scan take that has stopped in the middle of a large block.
_PAUSED_SCAN_SIZE = 32 << 20
# The rest of the budget is for the batches that are being made.
_SHARE_FOR_LOADS = 0.8
# A new spill file is begun after this many bytes, so that the old ones can be deleted.
_SPILL_FILE_SIZE = 256 << 20


class _Part:
    def __init__(self, block: Block | SpilledBlock, size: int) -> None:
        self.block: Block | SpilledBlock | None = block
        self.size = size


class MemoryBudget:
    """Counts the bytes that the loads of one run hold, and drops their parts when they are no longer needed."""

    def __init__(self, memory: int) -> None:
        self._limit = _SHARE_FOR_LOADS * memory
        self.scratch = Scratch(file_size=_SPILL_FILE_SIZE)
        self._lock = Lock()
        # All the bytes that are held, and those among them that are the buffers of paused scans.
        self._held = self._paused = 0
        # The estimated sizes of the loads that were handed to the background and have not been read yet.
        self._expected: dict[Load, float] = {}
        self._expected_size = 0.0
        self._by_last_step: list[tuple[int, int, _Part]] = []
        self._numbers = count()
        self.is_closed = False

    def has_room(self, size: float) -> bool:
        return self._held + size <= self._limit

    def can_prefetch(self, load: "Load") -> bool:
        return self.has_room(self._expected_size + load.size)

    def expect(self, load: "Load") -> None:
        with self._lock:
            self._expected[load] = load.size
            self._expected_size += load.size

    def stop_expecting(self, load: "Load", size: float = np.inf) -> None:
        with self._lock:
            left = self._expected.pop(load, 0)
            self._expected_size -= min(size, left)
            if left > size:
                self._expected[load] = left - size

    def can_pause(self, size: int) -> bool:
        """One scan may always pause, since finishing it would need the same buffers and a temporary file as well."""
        return not self._paused or self.has_room(size)

    def add_paused(self, size: int) -> None:
        with self._lock:
            self._held += size
            self._paused += size

    def keep(self, part: _Part, last_step: int) -> None:
        with self._lock:
            self._held += part.size
            heapq.heappush(self._by_last_step, (last_step, next(self._numbers), part))

    def release(self, done: float) -> None:
        with self._lock:
            while self._by_last_step and self._by_last_step[0][0] < done:
                part = heapq.heappop(self._by_last_step)[2]
                part.block = None
                self._held -= part.size

    def close(self) -> None:
        self.is_closed = True
        self.release(np.inf)
        self.scratch.close()


class Load:
    """Rows of a leaf view that are read together, each with a step that uses it. A row may occur several times."""

    def __init__(self, view: View, rows: Int64s, steps: Int64s, budget: MemoryBudget, is_in_order: bool) -> None:
        self.view, self._budget, self._is_in_order = view, budget, is_in_order
        self._rows, self._steps = rows, steps
        self.first_step, self.size = int(steps.min()), len(rows) * view.record_size(decoded=True)
        self.is_complete = self.is_busy = False
        self._lock = Lock()
        self._pieces: Iterator[tuple[Block, int]] | None = None
        self._is_shared = False
        self._failure: Exception | None = None
        self._parts: list[_Part] = []
        # Where each part begins among the rows, and where the last one ends.
        self._bounds = [0]
        self._paused_size = 0
        # An earlier load whose scan this one continues, and this load's own scan, with the index of its shard.
        self._previous: Load | None = None
        self._cursor: tuple[int, ScanCursor] | None = None
        self._keeps_cursor = is_in_order

    def follow(self, previous: "Load | None") -> None:
        """Continue the scan of the load before this one, if that stops in the same stream or block."""
        if previous and isinstance(self.view, Files) and self.view.is_one_scan(previous._rows.max(), self._rows.min()):
            self._previous = previous
        elif previous:
            previous._keeps_cursor, previous._cursor = False, None

    def _sort(self) -> None:
        """Make the rows ascending and distinct, each with its last step."""
        if not (self._rows[1:] > self._rows[:-1]).all():
            order = self._rows.argsort()
            rows, steps = self._rows[order], self._steps[order]
            starts = np.flatnonzero(np.append(True, rows[1:] != rows[:-1]))
            self._is_shared = len(starts) < len(rows)
            self._rows, self._steps = (
                (rows[starts], np.maximum.reduceat(steps, starts)) if self._is_shared else (rows, steps)
            )

    def _read(self, context: Context) -> Iterator[tuple[Block, int]]:
        """The rows in pieces, each with the number of bytes that it keeps alive."""
        files = self.view
        if not isinstance(files, Files):
            block = files.read(self._rows, context)
            yield block, block.size
            return
        wanted = files.by_shard(self._rows)
        if len(wanted) > 1 and files.is_remote:
            for pieces in map_concurrently(lambda own: list(self._read_shard(files, own, context)), wanted):
                yield from pieces
        else:
            for own in wanted:
                yield from self._read_shard(files, own, context)

    def _read_shard(self, files: Files, wanted: ShardRows, context: Context) -> Iterator[tuple[Block, int]]:
        shard = files.shards[wanted.shard]
        if not shard.decodes_whole_blocks and not (self._is_in_order and shard.is_stream):
            yield from ((block, block.size) for block in files.read_shard(wanted))
            return
        for rows in shard.split_by_block(wanted.rows):
            cursor = self._take_over_cursor(wanted.shard, int(rows[0]), context) or ScanCursor(shard, int(rows[0]))
            for block, size in cursor.pieces(rows):
                self._cursor = (wanted.shard, cursor) if self._keeps_cursor else None
                yield files.edited(wanted.shard, block), size

    def _take_over_cursor(self, shard: int, row: int, context: Context) -> ScanCursor | None:
        previous, self._previous = self._previous, None
        if previous is None:
            return None
        previous.read_up_to(np.iinfo(np.int64).max, context)
        found, previous._cursor = previous._cursor, None
        return found[1] if found and previous._failure is None and found[0] == shard and found[1].start <= row else None

    def _read_part(self, context: Context) -> None:
        if self._pieces is None:
            self._sort()
            self._pieces = self._read(context)
        blocks, size, left = [], 0, len(self._rows) - self._bounds[-1]
        while left and size < _PART_SIZE:
            block, kept_alive = next(self._pieces)
            blocks.append(block)
            size, left = size + kept_alive, left - len(block)
        is_sparse = 2 * sum(block.size for block in blocks) < size
        for group in joinable_groups(blocks):
            self._keep(group, is_sparse)
        if not left:
            self._pieces, self.is_complete = iter(()), True
            self._budget.stop_expecting(self)

    def _keep(self, blocks: list[Block], is_sparse: bool) -> None:
        own = slice(self._bounds[-1], self._bounds[-1] + sum(map(len, blocks)))
        rows, steps, block = self._rows[own], self._steps[own], gather(blocks)
        size = block.size + _RECORD_OVERHEAD * len(block)
        kept: Block | SpilledBlock | None = None
        if isinstance(self.view, Files):
            locator = partial(_locate, self.view, rows)
            # A part that is used up by its first step is gone before spilling it could save anything.
            if not self._budget.has_room(size) and steps.min() < steps.max():
                kept = spill(blocks, locator, self._budget.scratch, steps.argsort(kind="stable"))
            elif is_sparse or (len(blocks) > 1 and not self._is_in_order):
                kept = compact(blocks, locator)
        part = _Part(
            block if kept is None else kept, size if kept is None else kept.size + _RECORD_OVERHEAD * len(kept)
        )
        self._budget.keep(part, int(steps.max()))
        self._budget.stop_expecting(self, size)
        self._parts.append(part)
        self._bounds.append(own.stop)

    def _has_row(self, row: int) -> bool:
        return self.is_complete or (self._bounds[-1] > 0 and self._rows[self._bounds[-1] - 1] >= row)

    def read_up_to(self, row: int, context: Context) -> None:
        with self._lock:
            self.is_busy = True
            self._budget.add_paused(-self._paused_size)
            try:
                pause = int(min(self.size, _PAUSED_SCAN_SIZE))
                # If the budget has no room for another paused scan, it is better to finish this one.
                while not (self.is_complete or self._failure or self._budget.is_closed) and not (
                    self._has_row(row) and self._budget.can_pause(pause)
                ):
                    self._read_part(context)
            except Exception as error:
                self._failure = error
                self._budget.stop_expecting(self)
            finally:
                self._paused_size = 0 if self.is_complete or self._failure else pause
                self._budget.add_paused(self._paused_size)
                self.is_busy = False

    def prefetch(self, context: Context) -> None:
        """Read as much as fits the budget."""
        while not (self.is_complete or self._failure or self._budget.is_closed) and self._budget.has_room(_PART_SIZE):
            stop_if_unwanted()
            self.read_up_to(int(self._rows[self._bounds[-1] - 1]) + 1 if self._bounds[-1] else 0, context)
        self._budget.stop_expecting(self)

    def take(self, rows: Int64s, context: Context) -> list[Block] | None:
        """Blocks of the ascending `rows`. None if they must be read directly, which finds the record at fault."""
        if not self._has_row(int(rows[-1])):
            self.read_up_to(int(rows[-1]), context)
        if not self._has_row(int(rows[-1])):
            if self._budget.is_closed:
                raise InterruptedError("No one is waiting for these records")
            if isinstance(self._failure, BaleError) or self._failure is None:
                return None
            raise self._failure
        places, blocks = self._rows.searchsorted(rows), []
        while len(places):
            index = bisect_right(self._bounds, places[0]) - 1
            start, stop = self._bounds[index : index + 2]
            cut = len(places) if places[-1] < stop else int(places.searchsorted(stop))
            block = self._parts[index].block
            if block is None:
                return None
            own, places = places[:cut] - start, places[cut:]
            is_contiguous = not self._is_shared and own[-1] - own[0] + 1 == cut
            if is_contiguous and not isinstance(block, SpilledBlock):
                blocks.append(block.take(slice(int(own[0]), int(own[-1]) + 1)))
            else:
                blocks.append(block.take(own))
        return [block.shared() for block in blocks] if self._is_shared else blocks


def _locate(files: Files, rows: Int64s, error: BaleError, index: int) -> None:
    files.locate(error, int(rows[index]))

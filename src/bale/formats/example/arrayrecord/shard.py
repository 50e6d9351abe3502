"""Reads one ArrayRecord file, in groups of chunks that separate threads can read and decode."""

import contextlib
from collections.abc import Iterator
from itertools import chain, pairwise
from typing import Any, cast

import numpy as np

from bale.aliases import Int64s
from bale.damage import Damage
from bale.errors import BaleError, CorruptError
from bale.formats.base.block import StoredBlock, skipping
from bale.formats.base.numbered import NumberedShard
from bale.formats.base.payloads import Decoder, PayloadBlock, spans_at
from bale.formats.base.scan_task import ScanTask
from bale.formats.base.shard import ReadOptions
from bale.formats.example.arrayrecord.chunks import Records, decode_chunks
from bale.formats.example.arrayrecord.layout import Layout, read_layout
from bale.io.file import File
from bale.runtime.cores import reading_threads
from bale.runtime.executor import ordered_map
from bale.runtime.locks import cached_property

# The stored bytes that are read and decoded together. Remote groups are larger, to request many ranges at once.
_GROUP_SIZE, _REMOTE_GROUP_SIZE = 512 << 10, 32 << 20
# If chunks of several records are larger than this, random access wastes so much that the shard counts as sequential.
_LARGE_CHUNK_SIZE = 32 << 10


class ArrayRecordShard(NumberedShard):
    """One ArrayRecord file. Damage inside a chunk loses only that chunk's records."""

    def __init__(self, file: File, options: ReadOptions, decoder: Decoder) -> None:
        super().__init__(file, options)
        self._decoder = decoder
        # The most recently decoded chunk, because records that are requested one at a time are often neighbors.
        self._last_chunk: tuple[int, Records] | None = None

    def __getstate__(self) -> dict[str, Any]:
        state = {**super().__getstate__(), "_last_chunk": None}
        # The layout takes 24 bytes for each chunk, which usually means each record. The footer is quick to read again.
        state.pop("_layout", None)
        return state

    def close(self) -> None:
        super().close()
        self._last_chunk = None

    @cached_property
    def _layout(self) -> Layout:
        try:
            return read_layout(self.file)
        except BaleError as error:
            raise error._with_location(self.file.name) from None

    @property
    def compression(self) -> str | None:
        with contextlib.suppress(BaleError):
            for start, _ in self._layout.ranges[:1].tolist():
                # The codec is the first byte after the chunk's header.
                codec = self.file.read(start + 40, start + 41).tobytes()
                return {b"z": "zstd", b"b": "brotli", b"s": "snappy"}.get(codec)
        return None

    def _mean_chunk_size(self) -> float:
        """Return the mean stored size of a chunk in bytes, or 0 if each chunk holds a single record."""
        ranges, firsts = self._layout.ranges, self._layout.firsts
        return (ranges[-1, 1] - ranges[0, 0]) / len(ranges) if firsts[-1] > len(ranges) else 0

    @property
    def is_sequential(self) -> bool:
        return super().is_sequential or self._mean_chunk_size() > _LARGE_CHUNK_SIZE

    def block_starts(self) -> list[int]:
        has_large_chunks = self._mean_chunk_size() > 2 * _GROUP_SIZE
        firsts = self._layout.firsts[: -1 if has_large_chunks else 0]
        return list(self._good_numbers().searchsorted(firsts) if self.options.damage.skips else firsts)

    def _stated_count(self, up_to: int | None) -> int:
        total = int(self._layout.firsts[-1])
        for damage in self._layout.damage:
            if up_to is None or up_to > (damage.record or 0):
                raise damage._as_error()
        return total

    def _group_chunks(self, chunks: Int64s, size: int) -> list[Int64s]:
        """Split the chunk numbers `chunks` into groups of about `size` stored bytes."""
        ranges = self._layout.ranges[chunks]
        boundaries = np.flatnonzero(np.diff((ranges[:, 1] - ranges[:, 0]).cumsum() // size)) + 1
        return [chunks[start:stop] for start, stop in pairwise([0, *boundaries.tolist(), len(chunks)]) if start < stop]

    def _read_chunks(self, chunks: Int64s) -> Records:
        firsts, ranges = self._layout.firsts, self._layout.ranges[chunks]
        counts = firsts[chunks + 1] - firsts[chunks]
        return decode_chunks(self.file.read_extents(ranges), ranges, counts, self.options.max_record_size)

    def _read_intact_chunks(self, chunks: Int64s) -> Iterator[tuple[Int64s, Records]]:
        """Yield `(chunks, records)` for the intact chunks of a group that failed to decode, and report the others.

        The group is halved repeatedly until each damaged chunk is isolated.
        """
        for half in np.array_split(chunks, min(len(chunks), 2)):
            try:
                records = self._read_chunks(half)
            except BaleError as error:
                if len(half) > 1:
                    yield from self._read_intact_chunks(half)
                    continue
                start, end = self._layout.ranges[half[0]]
                first, stop = self._layout.firsts[half[0] : half[0] + 2]
                if not isinstance(error, CorruptError) or error.path:
                    raise error._with_location(self.file.name, int(first), int(start)) from None
                damage = Damage(self.file.name, int(start), int(end), int(first), error.cause, int(stop - first))
                self.options.damage.report(damage)
            else:
                yield half, records

    def _block(self, records: Records, numbers: Int64s, record_chunks: Int64s) -> PayloadBlock:
        """Make a block of `records`. `record_chunks` holds the chunk that each record is in."""
        return PayloadBlock(self._decoder, *records, self.file.name, numbers, self._layout.ranges[record_chunks, 0])

    def _blocks_of(self, chunks: Int64s, loaded: Records | None) -> Iterator[StoredBlock]:
        """Yield the records of consecutive `chunks`. `loaded` is None if reading the chunks together failed."""
        firsts, damage_list = self._layout.firsts, self._layout.damage
        for group, records in [(chunks, loaded)] if loaded else self._read_intact_chunks(chunks):
            numbers = np.arange(firsts[group[0]], firsts[group[-1] + 1])
            block = self._block(records, numbers, np.repeat(group, firsts[group + 1] - firsts[group]))
            start = self._layout.ranges[group[0], 0]
            # After damage that lost an unknown number of records, the record numbers are only estimates.
            block.is_verified = not any(damage.lost is None and (damage.offset or 0) < start for damage in damage_list)
            # A chunk may be huge, and a consumer decodes a whole block at once, so split large blocks.
            step = max(1, 2 * _GROUP_SIZE * len(block) // max(block.size, 1))
            yield from (block.take(slice(row, row + step)) for row in range(0, len(block), step))

    def _tasks_from(self, chunk: int) -> Iterator[ScanTask]:
        """Yield tasks that read the file from `chunk` on, and that report the layout's damage in file order."""
        ranges = self._layout.ranges
        for damage in [*self._layout.damage, None]:
            stop = int(ranges[:, 0].searchsorted(damage.offset or 0)) if damage else len(ranges)
            for group in self._group_chunks(np.arange(chunk, stop), _GROUP_SIZE):
                yield _ReadChunksTask(self, group)
            if damage:
                yield _ReportDamageTask(self.options, damage)
            chunk = max(chunk, stop)

    def scan_tasks(self) -> Iterator[ScanTask]:
        # Prefetched bytes must be consumed in order, so threads cannot share a file that is slow to seek.
        return super().scan_tasks() if self.file.is_slow_to_seek else self._tasks_from(0)

    def _blocks_from(self, number: int) -> Iterator[StoredBlock]:
        firsts = self._layout.firsts
        chunk = int(firsts.searchsorted(number, "right")) - 1 if number else 0
        blocks = chain.from_iterable(task.blocks() for task in self._tasks_from(chunk))
        yield from skipping(cast(Iterator[StoredBlock], blocks), number - int(firsts[chunk]))

    def _take_numbers(self, numbers: Int64s) -> list[StoredBlock]:
        record_chunks = self._layout.firsts.searchsorted(numbers, "right") - 1
        if record_chunks[0] == record_chunks[-1]:
            return self._take_group(numbers, record_chunks)
        size = _REMOTE_GROUP_SIZE if self.file.is_slow_to_seek else _GROUP_SIZE
        first_chunks = [group[0] for group in self._group_chunks(np.unique(record_chunks), size)]
        boundaries = record_chunks.searchsorted(first_chunks).tolist()
        groups = [slice(*bounds) for bounds in pairwise([*boundaries, len(numbers)])]
        threads = reading_threads() if len(groups) > 1 and not self.file.is_slow_to_seek else 0
        blocks = ordered_map(
            lambda group: self._take_group(numbers[group], record_chunks[group]), groups, threads, caller_works=True
        )
        return list(chain.from_iterable(blocks))

    def _take_group(self, numbers: Int64s, record_chunks: Int64s) -> list[StoredBlock]:
        """Read the records `numbers` from one group of chunks. `record_chunks` holds the chunk of each record."""
        chunks = record_chunks[:1] if record_chunks[0] == record_chunks[-1] else np.unique(record_chunks)
        last = self._last_chunk
        if last and len(chunks) == 1 and last[0] == chunks[0]:
            return [self._select_records(chunks, last[1], numbers, record_chunks)]
        try:
            records = self._read_chunks(chunks)
        except BaleError:
            intact = [
                (group, records, np.isin(record_chunks, group)) for group, records in self._read_intact_chunks(chunks)
            ]
            return [
                self._select_records(group, records, numbers[rows], record_chunks[rows])
                for group, records, rows in intact
            ]
        if len(chunks) == 1 and len(records.extents) > 1:
            self._last_chunk = int(chunks[0]), records
        return [self._select_records(chunks, records, numbers, record_chunks)]

    def _select_records(self, chunks: Int64s, records: Records, numbers: Int64s, record_chunks: Int64s) -> StoredBlock:
        """Make a block of the records `numbers` out of `records`, which holds every record of `chunks`."""
        if len(records.extents) == len(chunks) == len(numbers) == 1:
            return self._block(records, numbers, record_chunks)
        firsts = self._layout.firsts
        counts = firsts[chunks + 1] - firsts[chunks]
        first_positions = counts.cumsum() - counts
        positions = first_positions[chunks.searchsorted(record_chunks)] + numbers - firsts[record_chunks]
        extents = records.extents[positions]
        if len(records.extents) == len(chunks):
            return self._block(Records(records.data, extents), numbers, record_chunks)
        # Copy the selected records, so that the block does not keep the rest of each chunk in memory.
        data, offsets = spans_at(records.data, extents).joined()
        return self._block(Records(data, np.stack([offsets[:-1], offsets[1:]], 1)), numbers, record_chunks)


class _ReadChunksTask(ScanTask):
    """Reads and decodes one group of consecutive chunks."""

    def __init__(self, shard: ArrayRecordShard, chunks: Int64s) -> None:
        self._shard, self._chunks = shard, chunks
        self._loaded: Records | None = None
        self.size = int(shard._layout.ranges[chunks[-1], 1] - shard._layout.ranges[chunks[0], 0])

    def load(self) -> None:
        self._loaded = self._shard._read_chunks(self._chunks)

    def blocks(self) -> Iterator[StoredBlock]:
        if self._loaded is None:
            # After an error, `_blocks_of` reads the chunks separately to locate the damage.
            with contextlib.suppress(BaleError):
                self.load()
        loaded, self._loaded = self._loaded, None
        return self._shard._blocks_of(self._chunks, loaded)


class _ReportDamageTask(ScanTask):
    """Reports damage when the scan reaches it, so that all earlier records are delivered first."""

    def __init__(self, options: ReadOptions, damage: Damage) -> None:
        self._log, self._damage, self.size = options.damage, damage, 0

    def blocks(self) -> Iterator[StoredBlock]:
        self._log.report(self._damage)
        return iter(())

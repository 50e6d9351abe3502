"""Reading one file, in runs of chunks that threads can share."""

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
from bale.formats.example.arrayrecord.chunks import Records, records_in
from bale.formats.example.arrayrecord.layout import Layout, layout_of
from bale.io.file import File
from bale.runtime.cores import reading_threads
from bale.runtime.executor import ordered_map
from bale.runtime.locks import cached_property

# Stored bytes that are read and unpacked in one go. A remote file should be asked for many ranges at once.
_RUN_SIZE, _REMOTE_RUN_SIZE = 512 << 10, 32 << 20
# A chunk of several records that is larger than this is worth reading only as a whole.
_LARGE_CHUNK = 32 << 10


class ArrayRecordShard(NumberedShard):
    def __init__(self, source: File, options: ReadOptions, decoder: Decoder) -> None:
        super().__init__(source, options)
        self._decoder = decoder
        # Records that are asked for one by one tend to be neighbours.
        self._last_chunk: tuple[int, Records] | None = None

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "_last_chunk": None}

    def close(self) -> None:
        super().close()
        self._last_chunk = None

    @cached_property
    def _layout(self) -> Layout:
        try:
            return layout_of(self.file)
        except BaleError as error:
            raise error._with_location(self.file.name) from None

    @property
    def compression(self) -> str | None:
        with contextlib.suppress(BaleError):
            for start, _ in self._layout.ranges[:1].tolist():
                codec = self.file.read(start + 40, start + 41).tobytes()
                return {b"z": "zstd", b"b": "brotli", b"s": "snappy"}.get(codec)
        return None

    def _chunk_size(self) -> float:
        """The usual one, in bytes, if chunks hold several records."""
        ranges, firsts = self._layout.ranges, self._layout.firsts
        return (ranges[-1, 1] - ranges[0, 0]) / len(ranges) if firsts[-1] > len(ranges) else 0

    @property
    def is_sequential(self) -> bool:
        return super().is_sequential or self._chunk_size() > _LARGE_CHUNK

    def block_starts(self) -> list[int]:
        firsts = self._layout.firsts[: -1 if self._chunk_size() > 2 * _RUN_SIZE else 0]
        return list(self._good_numbers().searchsorted(firsts) if self.options.damage.skips else firsts)

    def _stated_count(self, up_to: int | None) -> int:
        total = int(self._layout.firsts[-1])
        for fault in self._layout.faults:
            if up_to is None or up_to > (fault.record or 0):
                raise fault._as_error()
        return total

    def _runs_of(self, chunks: Int64s, size: int) -> list[Int64s]:
        ranges = self._layout.ranges[chunks]
        cuts = np.flatnonzero(np.diff((ranges[:, 1] - ranges[:, 0]).cumsum() // size)) + 1
        return [chunks[start:stop] for start, stop in pairwise([0, *cuts.tolist(), len(chunks)]) if start < stop]

    def _records_of(self, chunks: Int64s) -> Records:
        firsts, ranges = self._layout.firsts, self._layout.ranges[chunks]
        counts = firsts[chunks + 1] - firsts[chunks]
        return records_in(self.file.read_extents(ranges), ranges, counts, self.options.max_record_size)

    def _read_apart(self, chunks: Int64s) -> Iterator[tuple[Int64s, Records]]:
        """The good ones among chunks that could not be read together."""
        for half in np.array_split(chunks, min(len(chunks), 2)):
            try:
                records = self._records_of(half)
            except BaleError as error:
                if len(half) > 1:
                    yield from self._read_apart(half)
                    continue
                (start, end), (first, stop) = self._layout.ranges[half[0]], self._layout.firsts[half[0] :][:2]
                if not isinstance(error, CorruptError) or error.path:
                    raise error._with_location(self.file.name, int(first), int(start)) from None
                damage = Damage(self.file.name, int(start), int(end), int(first), error.cause, int(stop - first))
                self.options.damage.report(damage)
            else:
                yield half, records

    def _block(self, records: Records, numbers: Int64s, chunks: Int64s) -> PayloadBlock:
        """`chunks` has that of each record."""
        return PayloadBlock(self._decoder, *records, self.file.name, numbers, self._layout.ranges[chunks, 0])

    def _blocks_of(self, chunks: Int64s, loaded: Records | None) -> Iterator[StoredBlock]:
        firsts, faults = self._layout.firsts, self._layout.faults
        for run, records in [(chunks, loaded)] if loaded else self._read_apart(chunks):
            numbers = np.arange(firsts[run[0]], firsts[run[-1] + 1])
            block = self._block(records, numbers, np.repeat(run, firsts[run + 1] - firsts[run]))
            start = self._layout.ranges[run[0], 0]
            block.is_verified = not any(fault.lost is None and (fault.offset or 0) < start for fault in faults)
            # A chunk may be huge, and whoever takes a block decodes all of it at once.
            step = max(1, 2 * _RUN_SIZE * len(block) // max(block.size, 1))
            yield from (block.take(slice(at, at + step)) for at in range(0, len(block), step))

    def _pending_from(self, chunk: int) -> Iterator[ScanTask]:
        ranges = self._layout.ranges
        for fault in [*self._layout.faults, None]:
            stop = int(ranges[:, 0].searchsorted(fault.offset or 0)) if fault else len(ranges)
            for run in self._runs_of(np.arange(chunk, stop), _RUN_SIZE):
                yield _Run(self, run)
            if fault:
                yield _Fault(self.options, fault)
            chunk = max(chunk, stop)

    def scan_tasks(self) -> Iterator[ScanTask]:
        # What is fetched ahead must be read in order.
        return super().scan_tasks() if self.file.is_slow_to_seek else self._pending_from(0)

    def _blocks_from(self, number: int) -> Iterator[StoredBlock]:
        firsts = self._layout.firsts
        chunk = int(firsts.searchsorted(number, "right")) - 1 if number else 0
        blocks = chain.from_iterable(read.blocks() for read in self._pending_from(chunk))
        yield from skipping(cast(Iterator[StoredBlock], blocks), number - int(firsts[chunk]))

    def _take_numbers(self, numbers: Int64s) -> list[StoredBlock]:
        owners = self._layout.firsts.searchsorted(numbers, "right") - 1
        if owners[0] == owners[-1]:
            return self._take_run(numbers, owners)
        size = _REMOTE_RUN_SIZE if self.file.is_slow_to_seek else _RUN_SIZE
        cuts = owners.searchsorted([run[0] for run in self._runs_of(np.unique(owners), size)]).tolist()
        runs = [slice(*bounds) for bounds in pairwise([*cuts, len(numbers)])]
        threads = reading_threads() if len(runs) > 1 and not self.file.is_slow_to_seek else 0
        taken = ordered_map(lambda run: self._take_run(numbers[run], owners[run]), runs, threads, caller_works=True)
        return list(chain.from_iterable(taken))

    def _take_run(self, numbers: Int64s, owners: Int64s) -> list[StoredBlock]:
        chunks = owners[:1] if owners[0] == owners[-1] else np.unique(owners)
        last = self._last_chunk
        if last and len(chunks) == 1 and last[0] == chunks[0]:
            return [self._picked(chunks, last[1], numbers, owners)]
        try:
            records = self._records_of(chunks)
        except BaleError:
            good = [(run, records, np.isin(owners, run)) for run, records in self._read_apart(chunks)]
            return [self._picked(run, records, numbers[rows], owners[rows]) for run, records, rows in good]
        if len(chunks) == 1 and len(records.extents) > 1:
            self._last_chunk = int(chunks[0]), records
        return [self._picked(chunks, records, numbers, owners)]

    def _picked(self, chunks: Int64s, records: Records, numbers: Int64s, owners: Int64s) -> StoredBlock:
        if len(records.extents) == len(chunks) == len(numbers) == 1:
            return self._block(records, numbers, owners)
        firsts = self._layout.firsts
        counts = firsts[chunks + 1] - firsts[chunks]
        extents = records.extents[(counts.cumsum() - counts)[chunks.searchsorted(owners)] + numbers - firsts[owners]]
        if len(records.extents) == len(chunks):
            return self._block(Records(records.data, extents), numbers, owners)
        # A copy lets go of the records that were not asked for.
        data, offsets = spans_at(records.data, extents).joined()
        return self._block(Records(data, np.stack([offsets[:-1], offsets[1:]], 1)), numbers, owners)


class _Run(ScanTask):
    def __init__(self, shard: ArrayRecordShard, chunks: Int64s) -> None:
        self._shard, self._chunks = shard, chunks
        self._loaded: Records | None = None
        self.size = int(shard._layout.ranges[chunks[-1], 1] - shard._layout.ranges[chunks[0], 0])

    def load(self) -> None:
        self._loaded = self._shard._records_of(self._chunks)

    def blocks(self) -> Iterator[StoredBlock]:
        if self._loaded is None:
            with contextlib.suppress(BaleError):  # Reading the chunks apart finds the place.
                self.load()
        loaded, self._loaded = self._loaded, None
        return self._shard._blocks_of(self._chunks, loaded)


class _Fault(ScanTask):
    """Reports damage in its turn."""

    def __init__(self, options: ReadOptions, damage: Damage) -> None:
        self._log, self._damage, self.size = options.damage, damage, 0

    def blocks(self) -> Iterator[StoredBlock]:
        self._log.report(self._damage)
        return iter(())

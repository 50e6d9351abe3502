"""Finding the records of one archive, and finding them again after damage."""

import warnings
from collections.abc import Generator, Iterator

import numpy as np

from bale import _core
from bale.aliases import Extents
from bale.errors import BaleError, DataWarning, FormatError, LimitError
from bale.formats.base.payloads import PayloadBlock
from bale.formats.base.probe import Probe, guess_file_type
from bale.formats.base.scanned import ScannedShard
from bale.io.buffered import CHUNK_SIZE, BufferedStream
from bale.runtime.locks import cached_property

BLOCK_SIZE = 512
# Most writers fill an archive up to a multiple of this.
PADDED_SIZE = 20 * BLOCK_SIZE
# No usual blocking factor leaves more.
_MOST_PADDING = 1 << 20
# As in the core's `Found`.
_TOO_LITTLE, _ZEROS, _DAMAGED = 1, 2, 3


def begins_with_header(data: bytes) -> bool:
    scanner = _core.TarScanner(0)
    try:
        _, found = scanner.scan(data[:BLOCK_SIZE])
    except FormatError:
        return True
    return found == _TOO_LITTLE and (scanner.position > 0 or scanner.wanted > BLOCK_SIZE)


class TarShard(ScannedShard):
    """A record is known to be whole only once the next key, or the end of the archive, has been seen."""

    @cached_property
    def stream_codec(self) -> str | None:
        # A plain archive's first name can spell a codec's magic.
        probe = Probe(self.file)
        return None if probe.codec is None or begins_with_header(probe.head) else probe.codec

    def _scan(self, window: BufferedStream, number: int = 0) -> Iterator[PayloadBlock]:
        scan = _Scan(self, window, number)
        try:
            for block in scan.blocks():
                yield from self._without_damage(block)
        except BaleError as error:
            raise error._with_location(self.file.name) from None

    def _find_extents(self) -> Extents | None:
        scanner, found, size = _core.TarScanner(0), [np.empty((0, 2), np.int64)], self.file.size
        step, stop = CHUNK_SIZE, _TOO_LITTLE
        while stop == _TOO_LITTLE and (start := scanner.position) + scanner.wanted <= size:
            try:
                records, stop = scanner.scan(self.file.read(start, min(size, start + max(step, scanner.wanted))))
            except FormatError:
                return None
            self.refuse_stray_member(scanner)
            found.append(records)
            # Hopping from header to header beats reading large members.
            step = 16 * BLOCK_SIZE if scanner.position - start > (32 << 10) * max(len(records), 1) else CHUNK_SIZE
        rest = size - scanner.position
        if stop != _ZEROS or rest % BLOCK_SIZE or rest > 2 * PADDED_SIZE or self.file.read(size - rest, size).any():
            return None
        extents = np.concatenate([*found, *([np.array([scanner.open_record])] if scanner.open_record else [])])
        self.warn_of_passed_over(scanner)
        return extents if np.diff(extents).max(initial=0) <= self.options.max_record_size else None

    def refuse_stray_member(self, scanner: _core.TarScanner) -> None:
        if scanner.stray:
            raise FormatError(
                f"the member {scanner.stray!r:.200} lies apart from the others of its key, so records would be "
                "incomplete. Unpack the archive, and pack its files again sorted by name",
                path=self.file.name,
            )

    def warn_of_passed_over(self, scanner: _core.TarScanner) -> None:
        for name, what in ((scanner.link, "links"), (scanner.without_extension, "files without an extension")):
            if name:
                self.warn(f"left out {what}, such as {name!r:.200}, as WebDataset does")

    def warn(self, cause: str) -> None:
        if cause not in self._warnings:
            self._warnings.add(cause)
            warnings.warn(f"{self.file.name}: {cause}", DataWarning, stacklevel=2)

    @cached_property
    def _warnings(self) -> set[str]:
        return set()


class _Scan:
    """One pass. The window holds the record that is still open, and all that follows it."""

    def __init__(self, shard: TarShard, window: BufferedStream, number: int) -> None:
        self._shard, self._window, self._number = shard, window, number
        self._scanner = _core.TarScanner(window.offset)
        self._archive_start = window.offset
        # After damage, the first record may have lost members.
        self._drops_next, self._is_verified = False, True

    def blocks(self) -> Iterator[PayloadBlock]:
        window, goes_on = self._window, True
        while goes_on:
            scanner = self._scanner
            if not self._read_next_header():
                goes_on = self._pass_damage(window.breakage or "the archive is cut off")
                continue
            records, found = scanner.scan(window.data[scanner.position - window.offset :])
            self._shard.refuse_stray_member(scanner)
            self._shard.warn_of_passed_over(scanner)
            yield from self._blocks_of(records)
            if found == _DAMAGED:
                goes_on = self._pass_damage("a tar header is damaged")
            elif found == _ZEROS:
                goes_on = yield from self._pass_zeros()

    def _blocks_of(self, records: Extents) -> Iterator[PayloadBlock]:
        if self._drops_next and len(records):
            records, self._drops_next = records[1:], False
        window, sizes = self._window, np.diff(records).ravel()
        fitting = int(np.append(sizes > self._shard.options.max_record_size, True).argmax())
        if fitting:
            block = self._shard._block(window.data, window.offset, records[:fitting] - window.offset, self._number)
            block.is_verified = self._is_verified
            self._number += fitting
            yield block
        if fitting < len(records):
            self._check_size(*records[fitting].tolist())

    def _check_size(self, start: int, end: int) -> None:
        if end - start > (limit := self._shard.options.max_record_size):
            cause = f"the record has {end - start} bytes, which is more than max_record_size={limit}"
            raise LimitError(cause, record=self._number, offset=start)

    def _read_next_header(self) -> bool:
        window, scanner = self._window, self._scanner
        start = scanner.open_record[0] if scanner.open_record else scanner.position
        while window.offset < start and window.fill(1):
            window.advance(min(len(window), start - window.offset))
        size = scanner.position + scanner.wanted - window.offset
        if not window.may_hold(size):
            return False
        self._check_size(start, scanner.position)
        return window.fill(size)

    def _pass_zeros(self) -> Generator[PayloadBlock, None, bool]:
        """They end the archive, or one of several that were joined, or else are where data was lost."""
        window, scanner = self._window, self._scanner
        last = list(
            self._blocks_of(np.array([scanner.open_record] if scanner.open_record else [], np.int64).reshape(-1, 2))
        )
        window.advance(scanner.position - window.offset)
        while window.fill(1) and not window.data.any():
            window.advance(len(window))
        if has_more := len(window) > 0:
            window.advance(int((window.data != 0).argmax()))
        zeros, size = window.offset - scanner.position, window.offset - self._archive_start
        window.fill(BLOCK_SIZE)
        is_padding = zeros == 2 * BLOCK_SIZE or (
            BLOCK_SIZE < zeros <= PADDED_SIZE + BLOCK_SIZE and size % PADDED_SIZE == 0
        )
        if has_more and not (is_padding and begins_with_header(window.data[:BLOCK_SIZE].tobytes())):
            self._number -= len(last)
            return self._pass_damage("there are zeros where a tar header should be, or other bytes after the archive")
        if not has_more and zeros > _MOST_PADDING:
            self._number -= len(last)
            return self._pass_damage("the archive ends in more zeros than a writer leaves, as an unfinished copy does")
        yield from last
        if has_more:
            self._shard.warn("another archive follows the end of the first. bale reads on, but webdataset does not")
        scanner.continue_at(window.offset)
        self._archive_start = window.offset
        if not has_more and (window.breakage or size % BLOCK_SIZE):
            return self._pass_damage(window.breakage or "the archive is cut off after its last record")
        return has_more

    def _pass_damage(self, cause: str) -> bool:
        """Report it, move to the next header, and return whether there is one."""
        shard, window, scanner = self._shard, self._window, self._scanner
        start = scanner.open_record[0] if scanner.open_record else scanner.position
        if window.offset == scanner.position == 0:
            window.fill(BLOCK_SIZE)
            if (looks := guess_file_type(window.data[:4096].tobytes())) not in (None, "a tar archive"):
                cause = f"this is not a tar archive. It looks like {looks}"
                if not shard.options.damage.skips:
                    raise FormatError(cause)
        if not shard.options.damage.skips:
            shard._report(cause, start, None, self._number, None)
        if not window.may_hold(scanner.position + scanner.wanted - window.offset):
            window.skip_to_end()
        window.advance(min(len(window), max(0, scanner.position + 1 - window.offset)))
        goes_on = self._find_header()
        shard._report(cause, start, window.offset, self._number, None)
        self._scanner = _core.TarScanner(window.offset)
        self._drops_next, self._is_verified, self._number = True, False, self._number + 1
        return goes_on

    def _find_header(self) -> bool:
        window = self._window
        while window.fill(BLOCK_SIZE) or window.breakage:
            if len(window) < BLOCK_SIZE:
                window.advance(len(window))
                window.resume()
            elif (at := _core.tar_find_header(window.data)) is None:
                window.advance(len(window) - BLOCK_SIZE + 1)
            else:
                window.advance(at)
                return True
        window.advance(len(window))
        return False

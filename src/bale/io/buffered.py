"""A sliding view of a stream, for parsers that take buffers."""

from collections.abc import Iterator

from bale import _core
from bale.aliases import ByteArray
from bale.io.file import File, Stream

# Small enough to stay in a core's cache between reading, checking and parsing.
CHUNK_SIZE = 512 << 10


class StreamBreakError(Exception):
    """A stream lost bytes here, or cannot vouch for those before. It may go on afterwards."""


class PieceStream:
    """A stream of what an iterator yields."""

    def __init__(self, pieces: Iterator[bytes | StreamBreakError]) -> None:
        self._pieces = pieces
        self._rest = memoryview(b"")

    def read_into(self, buffer: memoryview) -> int:
        while not self._rest:
            piece = next(self._pieces, None)
            if piece is None:
                return 0
            if isinstance(piece, StreamBreakError):
                raise piece
            self._rest = memoryview(piece)
        count = min(len(buffer), len(self._rest))
        buffer[:count], self._rest = self._rest[:count], self._rest[count:]
        return count


class BufferedStream:
    """`data` holds the unconsumed bytes read so far, and begins at `offset` in the stream.

    Bytes are never overwritten, so slices of `data` stay valid. At a `StreamBreakError` the stream seems to end, with
    the cause in `breakage`, until `resume` is called.
    """

    def __init__(self, stream: Stream, offset: int = 0, size: int | None = None) -> None:
        self._size = size
        self.restart(stream, offset)

    def restart(self, stream: Stream, offset: int) -> None:
        self._stream = stream
        self._buffer = _core.new_buffer(0)
        self._start = self._end = 0
        self.offset = offset
        self.breakage: str | None = None

    @classmethod
    def over(cls, source: File, offset: int = 0, end: int | None = None) -> "BufferedStream":
        return cls(source.stream(offset), offset, end or source.known_size)

    @property
    def data(self) -> ByteArray:
        return self._buffer[self._start : self._end]

    def __len__(self) -> int:
        return self._end - self._start

    def may_hold(self, count: int) -> bool:
        """False if the stream is known to end within `count` bytes."""
        return self._size is None or self.offset + count <= self._size

    def advance(self, count: int) -> None:
        self._start += count
        self.offset += count

    def fill(self, wanted: int) -> bool:
        """Read until `data` has `wanted` bytes, and return whether it does."""
        while len(self) < wanted:
            if self.breakage is not None or not self.may_hold(len(self) + 1):
                return False
            if self._end == len(self._buffer):
                self._grow(wanted)
            try:
                count = self._stream.read_into(self._buffer.data[self._end :])
            except StreamBreakError as breakage:
                self.breakage = str(breakage)
                return False
            if count == 0:
                return False
            self._end += count
        return True

    def take(self, count: int) -> bytes:
        """Consume `count` bytes, or as many as there are."""
        self.fill(count)
        taken = self.data[:count].tobytes()
        self.advance(len(taken))
        return taken

    def find(self, marker: bytes) -> bool:
        """Move to the next `marker`, or to the end if there is none."""
        while self.fill(len(marker)):
            data = self.data[: 16 << 10].tobytes()
            at = data.find(marker)
            self.advance(len(data) - len(marker) + 1 if at < 0 else at)
            if at >= 0:
                return True
        self.advance(len(self))
        return False

    def skip_to_end(self) -> None:
        while self.fill(1):
            self.advance(len(self))

    def resume(self) -> None:
        self.breakage = None

    def _grow(self, wanted: int) -> None:
        kept = self.data
        if self._size is None:
            # `wanted` comes from the data, so room is granted only in step with what has really arrived.
            size = max(min(wanted, 4 * len(kept)), len(kept) + CHUNK_SIZE)
        else:
            size = min(max(wanted, len(kept) + CHUNK_SIZE), self._size - self.offset)
        self._buffer = _core.new_buffer(size)
        self._buffer[: len(kept)] = kept
        self._start, self._end = 0, len(kept)


def pieces_of(stream: Stream) -> Iterator[tuple[int, ByteArray]]:
    window = BufferedStream(stream)
    while window.fill(1):
        yield window.offset, window.data
        window.advance(len(window))

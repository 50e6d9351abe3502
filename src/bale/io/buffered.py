"""A sliding buffer over a stream, for parsers that work on arrays of bytes."""

from collections.abc import Iterator

from bale import _core
from bale.aliases import ByteArray
from bale.io.file import File, Stream

# Small enough to stay in the CPU's cache between reading, checking and parsing.
CHUNK_SIZE = 512 << 10


class StreamBreakError(Exception):
    """A stream has lost bytes here, or the bytes before failed a checksum. Reading may continue afterwards."""


class ChunkStream:
    """A stream of the chunks that an iterator yields. A yielded error is raised, without ending the iterator."""

    def __init__(self, chunks: Iterator[bytes | StreamBreakError]) -> None:
        self._chunks = chunks
        self._rest = memoryview(b"")

    def read_into(self, buffer: memoryview) -> int:
        while not self._rest:
            chunk = next(self._chunks, None)
            if chunk is None:
                return 0
            if isinstance(chunk, StreamBreakError):
                raise chunk
            self._rest = memoryview(chunk)
        count = min(len(buffer), len(self._rest))
        buffer[:count] = self._rest[:count]
        self._rest = self._rest[count:]
        return count


class BufferedStream:
    """Buffers a stream. `data` holds the bytes that are read but not consumed, and begins at `offset` in the stream.

    Bytes are never overwritten, so slices of `data` stay valid. At a `StreamBreakError` the stream seems to end, with
    the cause in `breakage`, until `resume` is called.
    """

    def __init__(self, stream: Stream, offset: int = 0, size: int | None = None) -> None:
        self._size = size
        self.restart(stream, offset)

    def restart(self, stream: Stream, offset: int) -> None:
        """Discard the buffer, and continue with another stream, which begins at `offset`."""
        self._stream = stream
        self._buffer = _core.new_buffer(0)
        self._start = self._end = 0
        self.offset = offset
        self.breakage: str | None = None

    @classmethod
    def over(cls, file: File, offset: int = 0, end: int | None = None) -> "BufferedStream":
        """Stream a file from `offset` to `end`, or to its end."""
        return cls(file.stream(offset), offset, end or file.known_size)

    @property
    def data(self) -> ByteArray:
        return self._buffer[self._start : self._end]

    def __len__(self) -> int:
        return self._end - self._start

    def may_hold(self, count: int) -> bool:
        """Return False if the stream is known to end less than `count` bytes after `offset`."""
        return self._size is None or self.offset + count <= self._size

    def advance(self, count: int) -> None:
        """Consume `count` bytes of `data`."""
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
        """Consume and return `count` bytes, or as many as are left."""
        self.fill(count)
        taken = self.data[:count].tobytes()
        self.advance(len(taken))
        return taken

    def find(self, marker: bytes) -> bool:
        """Advance to the next `marker` and return True, or advance to the end and return False."""
        while self.fill(len(marker)):
            data = self.data[: 16 << 10].tobytes()
            position = data.find(marker)
            self.advance(len(data) - len(marker) + 1 if position < 0 else position)
            if position >= 0:
                return True
        self.advance(len(self))
        return False

    def skip_to_end(self) -> None:
        while self.fill(1):
            self.advance(len(self))

    def resume(self) -> None:
        """Allow reading to continue after a break."""
        self.breakage = None

    def _grow(self, wanted: int) -> None:
        unconsumed = self.data
        if self._size is None:
            # `wanted` may be a damaged length, so the buffer grows only in proportion to the bytes that have arrived.
            size = max(min(wanted, 4 * len(unconsumed)), len(unconsumed) + CHUNK_SIZE)
        else:
            size = min(max(wanted, len(unconsumed) + CHUNK_SIZE), self._size - self.offset)
        self._buffer = _core.new_buffer(size)
        self._buffer[: len(unconsumed)] = unconsumed
        self._start, self._end = 0, len(unconsumed)


def iter_chunks(stream: Stream) -> Iterator[tuple[int, ByteArray]]:
    """Yield the rest of a stream as (offset, chunk) pairs."""
    buffered = BufferedStream(stream)
    while buffered.fill(1):
        yield buffered.offset, buffered.data
        buffered.advance(len(buffered))

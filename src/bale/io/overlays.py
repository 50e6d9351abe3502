"""Wrappers that spare a remote file the many small, consecutive requests which some parsers would make."""

from bisect import bisect_right
from collections.abc import Callable

import numpy as np

from bale.aliases import ByteArray
from bale.io.buffered import BufferedStream
from bale.io.file import File
from bale.io.prefetch import Ranges, merge_ranges


class _Overlay(File):
    """Reads from memory where `look_up(offset, size)` has the bytes, and from `file` where it returns None."""

    def __init__(self, file: File, look_up: Callable[[int, int], ByteArray | None]) -> None:
        self.name, self._file, self._look_up = file.name, file, look_up

    @property
    def size(self) -> int:
        return self._file.size

    def read_into(self, buffer: memoryview, offset: int) -> int:
        data = self._look_up(offset, len(buffer))
        if data is None:
            return self._file.read_into(buffer, offset)
        np.frombuffer(buffer, np.uint8, len(data))[:] = data
        return len(data)


def preload(file: File, ranges: Ranges) -> File:
    """Fetch `ranges` now, all at once, and return a file that reads them from memory."""
    extents = np.array(merge_ranges(ranges), np.int64).reshape(-1, 2)
    starts, ends = extents.T.tolist()
    parts = np.split(file.read_extents(extents), np.diff(extents).cumsum()[:-1])

    def look_up(offset: int, size: int) -> ByteArray | None:
        index = bisect_right(starts, offset) - 1
        if index < 0 or offset >= ends[index]:
            return None
        return parts[index][offset - starts[index] :][:size]

    return _Overlay(file, look_up)


def read_forward(file: File, start: int) -> File:
    """Return a file that fetches every byte from `start` on, for one thread that mostly reads forward."""
    stream = BufferedStream.over(file, start)

    def look_up(offset: int, size: int) -> ByteArray | None:
        if offset < stream.offset:
            return None
        while stream.offset < offset and stream.fill(1):
            stream.advance(min(len(stream), offset - stream.offset))
        stream.fill(size)
        return stream.data[:size]

    return _Overlay(file, look_up)

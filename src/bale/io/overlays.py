"""Remote files for readers that would make many small requests, one after another."""

from bisect import bisect_right

import numpy as np

from bale.io.buffered import BufferedStream
from bale.io.file import File
from bale.io.prefetch import Ranges, merged


class _Overlay(File):
    def __init__(self, source: File) -> None:
        self.name, self._source = source.name, source

    @property
    def size(self) -> int:
        return self._source.size


class Preloaded(_Overlay):
    """Some ranges are fetched now, and all at once."""

    def __init__(self, source: File, ranges: Ranges) -> None:
        super().__init__(source)
        extents = np.array(merged(ranges), np.int64).reshape(-1, 2)
        self._starts = extents[:, 0].tolist()
        self._parts = np.split(source.read_extents(extents), np.diff(extents).cumsum()[:-1])

    def read_into(self, buffer: memoryview, offset: int) -> int:
        at = bisect_right(self._starts, offset) - 1
        part = self._parts[at][offset - self._starts[at] :][: len(buffer)] if at >= 0 else ()
        if not len(part):
            return self._source.read_into(buffer, offset)
        np.frombuffer(buffer, np.uint8, len(part))[:] = part
        return len(part)


class ReadInOrder(_Overlay):
    """For one thread that mostly moves forward from `start`. What it passes over is downloaded too."""

    def __init__(self, source: File, start: int) -> None:
        super().__init__(source)
        self._window = BufferedStream.over(source, start)

    def read_into(self, buffer: memoryview, offset: int) -> int:
        window = self._window
        if offset < window.offset:
            return self._source.read_into(buffer, offset)
        while window.offset < offset and window.fill(1):
            window.advance(min(len(window), offset - window.offset))
        window.fill(len(buffer))
        part = window.data[: len(buffer)]
        np.frombuffer(buffer, np.uint8, len(part))[:] = part
        return len(part)

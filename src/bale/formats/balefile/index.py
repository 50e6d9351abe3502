"""Which frame holds a record: from the file's own pages, read on demand, or from a scan."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from bale.aliases import Int64s
from bale.errors import BaleError, CorruptError
from bale.formats.balefile import encoding
from bale.formats.balefile.encoding import Trailer
from bale.io.file import File
from bale.io.remote import map_concurrently


@dataclass(slots=True)
class Page:
    """Frame i lies from `starts[i]` to `ends[i]`. Its first row is `rows[i]`, or the page's first row plus i."""

    starts: Int64s
    ends: Int64s
    rows: Int64s | None


class Index:
    """Page i covers the rows from `firsts[i]` to `firsts[i + 1]`. A scanned index stops short at a `failure`."""

    def __init__(self, source: File, firsts: list[int], places: list[tuple[int, int]]) -> None:
        self._source, self.firsts, self._places = source, firsts, places
        self.pages: list[Page | None] = [None] * (len(firsts) - 1)
        self.bounds = np.array(firsts)
        # The loaded pages whose records have a frame each, as the core takes them.
        self.offsets: list[Int64s | None] = [None] * len(self.pages)
        self.is_stored = bool(places)
        self.failure: BaleError | None = None

    @classmethod
    def stored(cls, source: File, trailer: Trailer) -> "Index":
        """Follow the chain of directories, one for each time that the file was written to."""
        tables, offset, bound = [], trailer.directory, trailer.end
        while offset:
            frame = encoding.read_frame(source, offset) if offset < bound else None
            if frame is None or frame.kind != encoding.DIRECTORY or len(frame.payload) % 24 != 8:
                raise _damaged(source, offset)
            numbers = frame.payload.view("<i8")
            tables.append(numbers[1:].reshape(-1, 3))
            offset, bound = int(numbers[0]), offset
        table = np.concatenate([np.empty((0, 3), np.int64), *tables[::-1]])
        firsts = [*table[:, 2].tolist(), trailer.records]
        if firsts[0] or (np.diff(firsts) <= 0).any():
            raise _damaged(source, trailer.directory)
        return cls(source, firsts, table[:, :2].tolist())

    def page(self, position: int) -> Page:
        return self.pages[position] or self._load(position)

    def load_pages(self, rows: Int64s) -> bool:
        """Returns whether any was not loaded yet."""
        positions = set((self.bounds.searchsorted(rows, "right") - 1).tolist())
        missing = [position for position in sorted(positions) if self.pages[position] is None]
        return bool(map_concurrently(self._load, missing) if self._source.is_remote else list(map(self._load, missing)))

    def _load(self, position: int) -> Page:
        (offset, size), (first, stop) = self._places[position], self.firsts[position : position + 2]
        frame = encoding.read_frame(self._source, offset, size)
        if frame is None or (frame.first, frame.records) != (first, stop - first) or len(frame.payload) % 8:
            raise _damaged(self._source, offset)
        offsets, rows = frame.payload.view("<i8"), None
        is_sound = frame.kind == encoding.PAGE and len(offsets) == stop - first + 1
        if frame.kind == encoding.GROUP_PAGE and len(offsets) % 2 == 0 and len(offsets) > 2:
            offsets, rows = offsets.reshape(2, -1)
            is_sound = rows[0] == first and rows[-1] == stop and (rows[1:] > rows[:-1]).all()
        if not (is_sound and offsets[0] > 0 and offsets[-1] <= offset and (offsets[1:] > offsets[:-1]).all()):
            raise _damaged(self._source, offset)
        self.offsets[position] = offsets if rows is None else None
        page = self.pages[position] = Page(offsets[:-1], offsets[1:], rows)
        return page

    def locate(self, rows: Int64s) -> Int64s:
        """For each of ascending `rows`: the start and end of its frame, and its position within the frame."""
        if self._source.is_remote:
            self.load_pages(rows)
        found = np.zeros((len(rows), 3), np.int64)
        positions = self.bounds.searchsorted(rows, "right") - 1
        cuts = [0, *(np.flatnonzero(positions[1:] != positions[:-1]) + 1).tolist(), len(rows)]
        for start, stop in pairwise(cuts):
            position = int(positions[start])
            page, wanted = self.page(position), rows[start:stop]
            if page.rows is None:
                frames = wanted - self.firsts[position]
            else:
                frames = page.rows.searchsorted(wanted, "right") - 1
                found[start:stop, 2] = wanted - page.rows[frames]
            found[start:stop, 0], found[start:stop, 1] = page.starts[frames], page.ends[frames]
        return found


def _damaged(source: File, offset: int) -> CorruptError:
    return CorruptError("the index is damaged. `bale repair` can save the records", path=source.name, offset=offset)

"""Finds the frame that holds a record.

Normally the index is the file's own pages, which are read on demand. For a damaged or unfinished file, the shard builds
the same structure by scanning.
"""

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
    """The locations of consecutive frames. Frame i occupies the bytes from `starts[i]` to `ends[i]`.

    The first row in frame i is `rows[i]`. If `rows` is None, each frame holds one record, and its row is the page's
    first row plus i.
    """

    starts: Int64s
    ends: Int64s
    rows: Int64s | None


class Index:
    """The pages of one file. Page i covers the rows from `firsts[i]` up to `firsts[i + 1]`.

    `page_locations` holds the offset and size of each stored page, and is empty for an index built by scanning. If that
    scan hit an error, the index covers only the records before it, and `failure` is the error.
    """

    def __init__(self, file: File, firsts: list[int], page_locations: list[tuple[int, int]]) -> None:
        self._file, self.firsts, self._page_locations = file, firsts, page_locations
        self.pages: list[Page | None] = [None] * (len(firsts) - 1)
        self.bounds = np.array(firsts)
        # The frame offsets of each loaded page that has one record per frame. The core reads records through this list.
        self.offsets: list[Int64s | None] = [None] * len(self.pages)
        self.is_stored = bool(page_locations)
        self.failure: BaleError | None = None

    @classmethod
    def stored(cls, file: File, trailer: Trailer) -> "Index":
        """Read the file's own index by following its chain of directories, one for each write or append."""
        tables, offset, limit = [], trailer.directory, trailer.end
        while offset:
            # Each directory must point backwards, so that a damaged file cannot cause an endless loop.
            frame = encoding.read_frame(file, offset) if offset < limit else None
            if frame is None or frame.kind != encoding.DIRECTORY or len(frame.payload) % 24 != 8:
                raise _damaged_index_error(file, offset)
            numbers = frame.payload.view("<i8")
            tables.append(numbers[1:].reshape(-1, 3))
            offset, limit = int(numbers[0]), offset
        table = np.concatenate([np.empty((0, 3), np.int64), *tables[::-1]])
        firsts = [*table[:, 2].tolist(), trailer.records]
        if firsts[0] or (np.diff(firsts) <= 0).any():
            raise _damaged_index_error(file, trailer.directory)
        return cls(file, firsts, table[:, :2].tolist())

    def page(self, page_number: int) -> Page:
        """Return a page, reading it from the file if necessary."""
        return self.pages[page_number] or self._load_page(page_number)

    def load_pages(self, rows: Int64s) -> bool:
        """Load the pages that cover `rows`, and return whether any of them had to be read."""
        page_numbers = set((self.bounds.searchsorted(rows, "right") - 1).tolist())
        missing = [page_number for page_number in sorted(page_numbers) if self.pages[page_number] is None]
        if self._file.is_remote:
            map_concurrently(self._load_page, missing)
        else:
            for page_number in missing:
                self._load_page(page_number)
        return bool(missing)

    def _load_page(self, page_number: int) -> Page:
        offset, size = self._page_locations[page_number]
        first, stop = self.firsts[page_number : page_number + 2]
        frame = encoding.read_frame(self._file, offset, size)
        if frame is None or (frame.first, frame.records) != (first, stop - first) or len(frame.payload) % 8:
            raise _damaged_index_error(self._file, offset)
        offsets, rows = frame.payload.view("<i8"), None
        is_valid = frame.kind == encoding.PAGE and len(offsets) == stop - first + 1
        if frame.kind == encoding.GROUP_PAGE and len(offsets) % 2 == 0 and len(offsets) > 2:
            offsets, rows = offsets.reshape(2, -1)
            is_valid = rows[0] == first and rows[-1] == stop and (rows[1:] > rows[:-1]).all()
        if not (is_valid and offsets[0] > 0 and offsets[-1] <= offset and (offsets[1:] > offsets[:-1]).all()):
            raise _damaged_index_error(self._file, offset)
        self.offsets[page_number] = offsets if rows is None else None
        page = self.pages[page_number] = Page(offsets[:-1], offsets[1:], rows)
        return page

    def locate(self, rows: Int64s) -> Int64s:
        """Return `(frame start, frame end, position within the frame)` for each of the ascending `rows`."""
        if self._file.is_remote:
            self.load_pages(rows)
        locations = np.zeros((len(rows), 3), np.int64)
        page_numbers = self.bounds.searchsorted(rows, "right") - 1
        boundaries = [0, *(np.flatnonzero(page_numbers[1:] != page_numbers[:-1]) + 1).tolist(), len(rows)]
        for start, stop in pairwise(boundaries):
            page_number = int(page_numbers[start])
            page, wanted = self.page(page_number), rows[start:stop]
            if page.rows is None:
                frames = wanted - self.firsts[page_number]
            else:
                frames = page.rows.searchsorted(wanted, "right") - 1
                locations[start:stop, 2] = wanted - page.rows[frames]
            locations[start:stop, 0], locations[start:stop, 1] = page.starts[frames], page.ends[frames]
        return locations


def _damaged_index_error(file: File, offset: int) -> CorruptError:
    return CorruptError("the index is damaged. `bale repair` can save the records", path=file.name, offset=offset)

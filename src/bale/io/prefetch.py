"""Fetches byte ranges of remote files in the background, before a reader asks for them.

The reader lists the files that it will read, in order. The `Prefetcher` finds the ranges of the next few files, cuts
them into requests, and keeps a window of those requests ahead of the reader. Prefetching only saves time: the reader
fetches any bytes that the prefetcher lacks.
"""

from collections import deque
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from itertools import chain
from typing import NamedTuple, Protocol

import numpy as np

from bale.aliases import ByteArray
from bale.runtime.executor import Background
from bale.runtime.locks import Lock, Once

# (start, end) pairs in ascending order.
Ranges = list[tuple[int, int]]

DEFAULT_BUDGET = 256_000_000
# Fetching an unwanted gap of this size costs less than another request.
MAX_MERGED_GAP = 256 << 10
MAX_REQUEST_SIZE = 4 << 20
# Slow start: prefetch 128 KiB, then as many bytes as were consumed; after 1 MiB, 32 times that, up to the budget.
_FIRST_WINDOW, _SLOW_START_SIZE, _WINDOW_GROWTH = 128 << 10, 1 << 20, 32
_MAX_FILES_AHEAD = 64

# The ids of the open prefetchers, which divide the budget equally.
_open_prefetchers: set[int] = set()


class Fetchable(Protocol):
    """A file that can be prefetched. It looks in its `prefetchers` before it makes a request itself."""

    prefetchers: tuple["Prefetcher", ...]

    def fetch(self, start: int, end: int) -> ByteArray: ...


class FileRequest(NamedTuple):
    """A file of which about `size` bytes will be read.

    `find` returns the file and the ranges to fetch, or None for the file if there is nothing to fetch. It may make
    requests of its own, so it is called in the background.
    """

    size: int
    find: Callable[[], tuple[Fetchable | None, Ranges]]


def merge_ranges(ranges: Iterable[tuple[int, int]]) -> Ranges:
    """Sort ranges, and join those that touch or overlap."""
    merged: Ranges = []
    for start, end in sorted(ranges):
        if merged and start <= merged[-1][1]:
            merged[-1] = merged[-1][0], max(merged[-1][1], end)
        else:
            merged.append((start, end))
    return merged


def _subtract(ranges: Ranges, start: int, end: int) -> Ranges:
    """Return `ranges` without the bytes from `start` to `end`."""
    parts = chain.from_iterable(((first, min(last, start)), (max(first, end), last)) for first, last in ranges)
    return [(first, last) for first, last in parts if first < last]


class _RangeRequest:
    """One request, which spans `ranges` and the gaps between them. Calling `data` makes it or waits for it."""

    def __init__(self, file: Fetchable, ranges: Ranges) -> None:
        self.file, self.unread = file, ranges
        self.start, self.end = ranges[0][0], ranges[-1][1]
        self.size = self.end - self.start
        self.data = Once(partial(file.fetch, self.start, self.end))


class _QueuedFile:
    """A file that the reader is at, or will soon reach."""

    def __init__(self, request: FileRequest, number: int) -> None:
        self.size, self.find, self.number = request.size, Once(request.find), number
        self.file: Fetchable | None = None
        # The ranges that have not been requested yet, or None until `find` has returned.
        self.ranges: Ranges | None = None

    def next_request(self, max_size: int) -> _RangeRequest:
        """Take nearby ranges that span up to `max_size` bytes off the front of `ranges`, and return their request."""
        assert self.file
        assert self.ranges
        taken, limit = self.ranges[:1], self.ranges[0][0] + max_size
        for start, end in self.ranges[1:]:
            if start >= limit or start > taken[-1][1] + MAX_MERGED_GAP:
                break
            taken.append((start, end))
        self.ranges = self.ranges[len(taken) :]
        start, end = taken[-1]
        if end > limit:
            taken[-1] = start, limit
            self.ranges.insert(0, (limit, end))
        return _RangeRequest(self.file, taken)


class Prefetcher:
    """Prefetches the files in `needs`, which will be read in about that order, within `budget` bytes.

    With `is_shared`, it attaches itself to the files and serves everyone who reads them, so it must be closed.
    `is_eager` skips the slow start, for a reader that is unlikely to stop early.
    """

    def __init__(
        self, needs: Sequence[FileRequest], budget: int, threads: int, *, is_shared: bool, is_eager: bool = False
    ) -> None:
        self._needs, self._budget, self._is_shared = needs, budget, is_shared
        self._background = Background(threads)
        self._lock = Lock()
        self._attached_files: list[Fetchable] = []
        self._queue: deque[_QueuedFile] = deque()
        # The index in `needs` of the next file to queue.
        self._next_number = 0
        # The requests that have been started and still have unread bytes.
        self._active: list[_RangeRequest] = []
        # Used requests are kept a little longer, because formats read some bytes twice and threads may lag behind.
        self._retired: deque[_RangeRequest] = deque()
        # Two measures of the reader's progress: the bytes that it has read, and the sizes of the files it has left.
        self._consumed_size = budget if is_eager else 0
        self._finished_size = 0
        _open_prefetchers.add(id(self))

    def __del__(self) -> None:
        self.close()

    def close(self) -> None:
        _open_prefetchers.discard(id(self))
        self._background.cancel()
        with self._lock:
            self._queue.clear()
            self._active.clear()
            self._retired.clear()
            while self._attached_files:
                file = self._attached_files.pop()
                file.prefetchers = tuple(other for other in file.prefetchers if other is not self)

    def advance_to(self, number: int) -> None:
        """Record that the reader has moved on to `needs[number]`, and drop the files before it."""
        with self._lock:
            while self._queue and self._queue[0].number < number:
                finished = self._queue.popleft()
                self._finished_size += finished.size
                self._retire([request for request in self._active if request.file is finished.file])
            if not self._queue:
                self._queue.append(_QueuedFile(self._needs[number], number))
                self._next_number = number + 1
            current = self._queue[0]
            self._fill_window()
        self._find_ranges(current)

    def _find_ranges(self, queued: _QueuedFile) -> None:
        try:
            file, ranges = queued.find()
        except Exception:  # The reader will meet the same error when it reaches this file, and report it then.
            file, ranges = None, []
        with self._lock:
            if queued.ranges is None and not self._background.is_cancelled:
                queued.file, queued.ranges = file, [(start, end) for start, end in ranges if start < end]
                if file and self._is_shared:
                    file.prefetchers = (self, *file.prefetchers)
                    self._attached_files.append(file)
                self._fill_window()

    def _own_budget(self) -> int:
        return self._budget // max(len(_open_prefetchers), 1)

    def _fill_window(self) -> None:
        """Start requests, and queue more files, until a whole window of bytes is ahead of the reader."""
        progress = max(self._consumed_size, self._finished_size)
        window = progress if progress < _SLOW_START_SIZE else _WINDOW_GROWTH * progress
        # The other half of the budget is for retired requests, and for a reader that gathers many before decoding them.
        window = min(max(window, _FIRST_WINDOW), self._own_budget() // 2)
        request_size = min(max(window // 8, _FIRST_WINDOW), MAX_REQUEST_SIZE)
        ahead = sum(request.size for request in self._active)
        # Requests start in reading order, so none starts behind a file whose ranges are still unknown.
        may_request = True
        for position, queued in enumerate(self._queue):
            while may_request and queued.ranges and (ahead + request_size <= window or not ahead):
                request = queued.next_request(request_size)
                self._active.append(request)
                self._background.add(request.data)
                ahead += request.size
            if queued.ranges:
                if may_request:
                    return  # The window is full.
                ahead += queued.size
            elif queued.file is None and (position or queued.ranges is None):
                ahead += queued.size  # Files with nothing to request yet count too, which bounds the look ahead.
            may_request &= queued.ranges is not None
        while progress and ahead < window and len(self._queue) < _MAX_FILES_AHEAD:
            if self._next_number >= len(self._needs):
                break
            queued = _QueuedFile(self._needs[self._next_number], self._next_number)
            self._queue.append(queued)
            self._background.add(partial(self._find_ranges, queued))
            self._next_number += 1
            ahead += queued.size

    def read_into(self, file: Fetchable, buffer: memoryview, offset: int) -> int:
        """Copy prefetched bytes into `buffer` and return their count, or 0 if no request covers `offset`."""
        with self._lock:
            if self._background.is_cancelled:
                return 0
            self._fill_window()
            for request in chain(self._active, self._retired):
                if request.file is file and request.start <= offset < request.end:
                    break
            else:
                return 0
        data = request.data()[offset - request.start :][: len(buffer)]
        np.frombuffer(buffer, np.uint8, len(data))[:] = data
        self.mark_consumed(file, offset, offset + len(data))
        return len(data)

    def mark_consumed(self, file: Fetchable, start: int, end: int) -> None:
        """Record that the reader has these bytes, whether it got them from this prefetcher or not."""
        with self._lock:
            overlapping = [
                request
                for request in self._active
                if request.file is file and request.start < end and start < request.end
            ]
            for request in overlapping:
                request.unread = _subtract(request.unread, start, end)
            self._retire([request for request in overlapping if not request.unread])
            if overlapping:
                self._consumed_size += end - start
            for queued in self._queue:
                if queued.file is file and queued.ranges and end > queued.ranges[0][0]:
                    queued.ranges = _subtract(queued.ranges, start, end)
                    self._consumed_size += end - start

    def _retire(self, requests: list[_RangeRequest]) -> None:
        if not requests:
            return
        for request in requests:
            self._active.remove(request)
            self._retired.append(request)
        retired_size = sum(request.size for request in self._retired)
        while retired_size > self._own_budget() // 16:
            retired_size -= self._retired.popleft().size

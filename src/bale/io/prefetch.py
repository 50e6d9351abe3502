"""Fetching the ranges that a pass will read, before it asks for them."""

from collections import deque
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from itertools import chain
from typing import NamedTuple, Protocol

import numpy as np

from bale.aliases import ByteArray
from bale.runtime.executor import Background
from bale.runtime.locks import Lock, Once

# Starts and ends, which ascend.
Ranges = list[tuple[int, int]]

DEFAULT_BUDGET = 256_000_000
# Fetching a gap of this size costs less than another request.
MERGED_GAP = 256 << 10
LONGEST_REQUEST = 4 << 20
# A pass begins with this much, and runs ahead by as much as it has used. Once it is more than a glance, by a multiple.
_FIRST_CREDIT, _GLANCE, _GROWTH = 128 << 10, 1 << 20, 32
_MOST_FILES_AHEAD = 64

# The plans that share the budget.
_live: set[int] = set()


class Fetchable(Protocol):
    plans: tuple["Prefetcher", ...]

    def fetch(self, start: int, end: int) -> ByteArray: ...


class FileRequest(NamedTuple):
    """A file of about `size` bytes. Finding what to fetch of it may take requests too."""

    size: int
    find: Callable[[], tuple[Fetchable | None, Ranges]]


def merged(ranges: Iterable[tuple[int, int]]) -> Ranges:
    """In order, and with those that touch or overlap as one."""
    joined: Ranges = []
    for start, end in sorted(ranges):
        if joined and start <= joined[-1][1]:
            joined[-1] = joined[-1][0], max(joined[-1][1], end)
        else:
            joined.append((start, end))
    return joined


def _without(ranges: Ranges, start: int, end: int) -> Ranges:
    parts = chain.from_iterable(((first, min(last, start)), (max(first, end), last)) for first, last in ranges)
    return [(first, last) for first, last in parts if first < last]


class _RangeRequest:
    """What one request brings."""

    def __init__(self, file: Fetchable, ranges: Ranges) -> None:
        self.file, self.unread = file, ranges
        self.start, self.end = ranges[0][0], ranges[-1][1]
        self.size = self.end - self.start
        self.data = Once(partial(file.fetch, self.start, self.end))


class _Step:
    """One need, and the ranges of it that no parcel has yet."""

    def __init__(self, need: FileRequest, number: int) -> None:
        self.size, self.find, self.number = need.size, Once(need.find), number
        self.file: Fetchable | None = None
        self.ranges: Ranges | None = None

    def next_parcel(self, size: int) -> _RangeRequest:
        assert self.file
        assert self.ranges
        taken, limit = self.ranges[:1], self.ranges[0][0] + size
        for start, end in self.ranges[1:]:
            if start >= limit or start > taken[-1][1] + MERGED_GAP:
                break
            taken.append((start, end))
        (start, end), self.ranges = taken.pop(), self.ranges[len(taken) + 1 :]
        self.ranges[:0] = [(limit, end)] if end > limit else []
        return _RangeRequest(self.file, [*taken, (start, min(end, limit))])


class Prefetcher:
    """Needs that will be read in about this order. It only saves time: what it lacks, the reader fetches itself."""

    def __init__(
        self, needs: Sequence[FileRequest], budget: int, threads: int, *, is_shared: bool, is_eager: bool = False
    ) -> None:
        """One that `is_shared` serves whoever reads its files, and must be closed. One that `is_eager` is unlikely
        to stop early, and begins at full speed.
        """
        self._is_shared = is_shared
        self._joined: list[Fetchable] = []
        self._needs, self._budget, self._background = needs, budget, Background(threads)
        self._lock = Lock()
        self._steps: deque[_Step] = deque()
        self._parcels: list[_RangeRequest] = []
        # Kept a little longer, since formats look at some bytes twice, and threads take their turns late.
        self._spent: deque[_RangeRequest] = deque()
        self._next, self._used, self._passed = 0, budget if is_eager else 0, 0
        _live.add(id(self))

    def __del__(self) -> None:
        self.close()

    def close(self) -> None:
        _live.discard(id(self))
        self._background.cancel()
        with self._lock:
            self._steps.clear()
            self._parcels.clear()
            self._spent.clear()
            while self._joined:
                file = self._joined.pop()
                file.plans = tuple(plan for plan in file.plans if plan is not self)

    def advance_to(self, number: int) -> None:
        """The reader goes on to this need."""
        with self._lock:
            while self._steps and self._steps[0].number < number:
                step = self._steps.popleft()
                self._passed += step.size
                self._retire([parcel for parcel in self._parcels if parcel.file is step.file])
            if not self._steps:
                self._steps.append(_Step(self._needs[number], number))
                self._next = number + 1
            step = self._steps[0]
            self._top_up()
        self._open(step)

    def _open(self, step: _Step) -> None:
        try:
            file, ranges = step.find()
        except Exception:  # The reader meets it again, and reports it in its turn.
            file, ranges = None, []
        with self._lock:
            if step.ranges is None and not self._background.is_cancelled:
                step.file, step.ranges = file, [(start, end) for start, end in ranges if start < end]
                if file and self._is_shared:
                    file.plans = (self, *file.plans)
                    self._joined.append(file)
                self._top_up()

    def _top_up(self) -> None:
        # The rest is for spent parcels, and for a reader that gathers many before it decodes them.
        share = self._budget // 2 // max(len(_live), 1)
        used = max(self._used, self._passed)
        credit = min(share, max(_FIRST_CREDIT, used if used < _GLANCE else _GROWTH * used))
        size = min(max(credit // 8, _FIRST_CREDIT), LONGEST_REQUEST)
        ahead = sum(parcel.size for parcel in self._parcels)
        is_in_turn = True
        for position, step in enumerate(self._steps):
            while is_in_turn and step.ranges and (ahead + size <= credit or not ahead):
                self._parcels.append(parcel := step.next_parcel(size))
                self._background.add(parcel.data)
                ahead += parcel.size
            if step.ranges:
                if is_in_turn:
                    return
                ahead += step.size
            elif step.file is None and (position or step.ranges is None):
                ahead += step.size
            is_in_turn &= step.ranges is not None
        while used and ahead < credit and self._next < len(self._needs) and len(self._steps) < _MOST_FILES_AHEAD:
            self._steps.append(step := _Step(self._needs[self._next], self._next))
            self._background.add(partial(self._open, step))
            self._next, ahead = self._next + 1, ahead + step.size

    def read_into(self, file: Fetchable, buffer: memoryview, offset: int) -> int:
        """Returns 0 if no parcel has the byte at `offset`."""
        with self._lock:
            if self._background.is_cancelled:
                return 0
            self._top_up()
            parcels = chain(self._parcels, self._spent)
            parcel = next((one for one in parcels if one.file is file and one.start <= offset < one.end), None)
        if parcel is None:
            return 0
        data = parcel.data()[offset - parcel.start :][: len(buffer)]
        np.frombuffer(buffer, np.uint8, len(data))[:] = data
        self.mark_consumed(file, offset, offset + len(data))
        return len(data)

    def mark_consumed(self, file: Fetchable, start: int, end: int) -> None:
        """These bytes have been read, from here or elsewhere."""
        with self._lock:
            touched = [one for one in self._parcels if one.file is file and one.start < end and start < one.end]
            for parcel in touched:
                parcel.unread = _without(parcel.unread, start, end)
            self._retire([parcel for parcel in touched if not parcel.unread])
            self._used += end - start if touched else 0
            for step in self._steps:
                if step.file is file and step.ranges and end > step.ranges[0][0]:
                    step.ranges = _without(step.ranges, start, end)
                    self._used += end - start

    def _retire(self, parcels: list[_RangeRequest]) -> None:
        for parcel in parcels:
            self._parcels.remove(parcel)
            self._spent.append(parcel)
        kept = sum(parcel.size for parcel in self._spent) if parcels else 0
        while kept > self._budget // 16 // max(len(_live), 1):
            kept -= self._spent.popleft().size

"""What object stores and web servers share: many requests at once, for ranges that are merged and read ahead."""

import contextlib
import os
import threading
from abc import abstractmethod
from collections.abc import Callable, Generator, Iterable, Iterator
from typing import Any, TypeVar

import numpy as np

from bale import _core
from bale.aliases import ByteArray, Extents
from bale.errors import CorruptError
from bale.io.file import File, Stream
from bale.io.prefetch import DEFAULT_BUDGET, LONGEST_REQUEST, MERGED_GAP, FileRequest, Prefetcher
from bale.io.retry import Backoff
from bale.runtime.executor import ordered_map

Item = TypeVar("Item")
Result = TypeVar("Result")

# So much of each end of a file is kept, since formats look there again and again.
END_SIZE = 4096
_LONGEST_HEAD = 64 << 10
# For the whole process. It is more than a plan takes, so that a read which is needed now need not queue.
MOST_REQUESTS = 2 * File.requests_at_once

_slots = threading.Semaphore(MOST_REQUESTS)


def _renew_slots() -> None:
    global _slots
    _slots = threading.Semaphore(MOST_REQUESTS)


os.register_at_fork(after_in_child=_renew_slots)


def concurrently(
    function: Callable[[Item], Result], items: Iterable[Item], threads: int = MOST_REQUESTS
) -> list[Result]:
    """Like `map`, for calls that mostly wait."""
    items = list(items)
    return list(ordered_map(function, items, threads if items[1:] else 0, caller_works=True))


def warm_up(function: Callable[[Item], object], items: Iterable[Item], threads: int = MOST_REQUESTS) -> None:
    """For calls that remember their results. Whoever repeats them one by one meets any errors, in order."""

    def quietly(item: Item) -> None:
        with contextlib.suppress(Exception):
            function(item)

    concurrently(quietly, items, threads)


def changed_error(name: str) -> CorruptError:
    return CorruptError("the object changed while it was being read. Open it again", path=name)


# Where some bytes begin in the file, and the room for them.
_Wanted = tuple[int, ByteArray]


class RemoteFile(File):
    """A subclass makes one attempt at one range."""

    is_remote = True
    budget = DEFAULT_BUDGET
    plans: tuple[Prefetcher, ...] = ()
    _head = _tail = b""

    def __init__(self, name: str, size: int, identity: str | None) -> None:
        self.name, self._size, self._identity = name, size, identity

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "plans": ()}

    @property
    def size(self) -> int:
        return self._size

    @property
    def identity(self) -> str | None:
        return self._identity

    @abstractmethod
    def _request(self, start: int, end: int) -> Generator[bytes, None, None]:
        """The bytes from `start` on, which are surely of this version of the file. They may stop short of `end`."""

    def transfer(self, start: int, end: int, put: Callable[[int, bytes], object]) -> None:
        """Give `put` each piece and its offset. After a break, go on from where it came."""
        patience = Backoff(self.name)
        while (before := start) < end:
            with _slots, contextlib.closing(self._request(start, end)) as pieces:
                while not isinstance(piece := _next_or_error(pieces), Exception | None):
                    put(start, piece[: end - start])
                    start, patience.failures = min(end, start + len(piece)), 0
            if piece is not None:
                patience.wait_after(piece)
            elif start == before:
                raise changed_error(self.name)

    def fetch(self, start: int, end: int, room: ByteArray | None = None) -> ByteArray:
        data = _core.new_buffer(end - start) if room is None else room
        view = data.data

        def put(offset: int, piece: bytes) -> None:
            view[offset - start : offset - start + len(piece)] = piece

        self.transfer(start, end, put)
        return data

    def peek(self, size: int) -> bytes:
        if size > _LONGEST_HEAD:
            return super().peek(size)
        head = self._head
        if len(head) < min(size, self._size):
            more = _core.new_buffer(min(max(size, END_SIZE), self._size) - len(head))
            planned = self.read_planned(more.data, len(head))
            self.fetch(len(head) + planned, len(head) + len(more), more[planned:])
            head = self._head = head + more.tobytes()
        return head[:size]

    def expect_ends(self) -> None:
        if self._size > END_SIZE and not (self._head or self._tail):
            concurrently(lambda start: self._at_an_end(start, start + 1), (0, self._size - 1))

    def _at_an_end(self, start: int, end: int) -> bytes | None:
        if end <= max(len(self._head), END_SIZE):
            return self.peek(end)[start:]
        if start < (first := max(0, self._size - END_SIZE)):
            return None
        self._tail = self._tail or self.fetch(first, self._size).tobytes()
        return self._tail[start - first : end - first]

    @property
    def is_at_hand(self) -> bool:
        return len(self._head) >= self._size

    def read_planned(self, buffer: memoryview, offset: int) -> int:
        """Returns 0 if no plan has the byte at `offset`."""
        return next(filter(None, (plan.read_into(self, buffer, offset) for plan in self.plans)), 0)

    def read_into(self, buffer: memoryview, offset: int) -> int:
        count = max(0, min(len(buffer), self._size - offset))
        self.read_extents_into(buffer, np.array([[offset, offset + count]]))
        return count

    def read_extents_into(self, rest: memoryview, extents: Extents) -> None:
        room, missing = np.frombuffer(rest, np.uint8), list[_Wanted]()
        for start, end in _joined(extents):
            if end > self._size:
                raise self._shrank(self._size)
            own, room = room[: end - start], room[end - start :]
            if (known := self._at_an_end(start, end)) is not None:
                own[:] = np.frombuffer(known, np.uint8)
            else:
                while len(own) and (count := self.read_planned(own.data, start)):
                    start, own = start + count, own[count:]
                missing += [(start, own)] if len(own) else []
            for plan in self.plans if len(own) else ():
                plan.mark_consumed(self, start, end)
        concurrently(self._fetch_together, _requests(missing), self.requests_at_once)

    def _fetch_together(self, wanted: list[_Wanted]) -> None:
        first, end = wanted[0][0], max(start + len(room) for start, room in wanted)
        data = self.fetch(first, end, None if wanted[1:] else wanted[0][1])
        for start, room in wanted if wanted[1:] else ():
            room[:] = data[start - first : start - first + len(room)]

    def stream(self, offset: int = 0) -> Stream:
        return super().stream(offset) if self.is_at_hand else _PlannedStream(self, offset)


def _next_or_error(pieces: Iterator[bytes]) -> bytes | Exception | None:
    """Keeps the errors of the connection apart from those of whoever takes the pieces."""
    try:
        return next(filter(None, pieces), None)
    except Exception as error:
        return error


def _joined(extents: Extents) -> list[list[int]]:
    """Those that follow one another become one."""
    extents = extents[extents[:, 1] > extents[:, 0]]
    is_break = np.append(True, extents[1:, 0] != extents[:-1, 1])[: len(extents)]
    return np.stack([extents[is_break, 0], extents[np.roll(is_break, -1), 1]], 1).tolist()  # type: ignore[no-any-return]


def _requests(wanted: list[_Wanted]) -> list[list[_Wanted]]:
    """Neighbours share a request, and what is long is shared among connections."""
    longest = min(max(sum(len(room) for _, room in wanted) // 8, LONGEST_REQUEST // 2), LONGEST_REQUEST)
    requests: list[list[_Wanted]] = []
    first = last = -MERGED_GAP - 1
    for whole_start, whole in sorted(wanted, key=lambda item: item[0]):
        for done in range(0, len(whole), longest):
            start, room = whole_start + done, whole[done : done + longest]
            if start > last + MERGED_GAP or start + len(room) > first + longest:
                requests.append([])
                first = last = start
            requests[-1].append((start, room))
            last = max(last, start + len(room))
    return requests


class _PlannedStream:
    """It follows the plan of a pass while there is one, and otherwise makes its own."""

    def __init__(self, file: RemoteFile, offset: int) -> None:
        self._file, self._offset = file, offset
        self._plan: Prefetcher | None = None

    def read_into(self, buffer: memoryview) -> int:
        file, offset = self._file, self._offset
        if offset >= file.size:
            return 0
        count = self._plan.read_into(file, buffer, offset) if self._plan else file.read_planned(buffer, offset)
        if not count:
            need = FileRequest(file.size - offset, lambda: (file, [(offset, file.size)]))
            self._plan = Prefetcher([need], file.budget, file.requests_at_once, is_shared=False)
            self._plan.advance_to(0)
            count = self._plan.read_into(file, buffer, offset)
        self._offset += count
        return count

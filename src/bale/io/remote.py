"""A file that is read by range requests, whether from a web server or an object store.

The server-specific part is one function that makes one attempt at one range. `RemoteFile` adds the rest. It takes what
it can from prefetchers, merges nearby ranges, splits long ones, sends requests in parallel, and resumes broken ones.
"""

import contextlib
import os
import threading
from collections.abc import Callable, Generator, Iterable
from typing import Any, TypeVar

import numpy as np

from bale import _core
from bale.aliases import ByteArray, Extents
from bale.errors import CorruptError
from bale.io.file import File, Stream
from bale.io.prefetch import DEFAULT_BUDGET, MAX_MERGED_GAP, MAX_REQUEST_SIZE, FileRequest, Prefetcher
from bale.io.retry import Backoff
from bale.runtime.executor import ordered_map

Item = TypeVar("Item")
Result = TypeVar("Result")

# Makes one attempt at the bytes from `start` to `end`, and yields them in chunks. It may stop short of `end`, but must
# raise rather than yield bytes from another version of the file.
RangeReader = Callable[[int, int], Generator[bytes, None, None]]
# An offset in the file, and the array to fill from there.
_Target = tuple[int, ByteArray]

# This many bytes at each end of a file stay in memory, because formats read headers and footers repeatedly.
END_SIZE = 4096
_MAX_HEAD_SIZE = 64 << 10
# The limit for the whole process. It exceeds what one prefetcher uses, so that an urgent read need not queue.
MAX_REQUESTS = 2 * File.requests_at_once

_request_slots = threading.Semaphore(MAX_REQUESTS)


def _reset_request_slots() -> None:
    global _request_slots
    _request_slots = threading.Semaphore(MAX_REQUESTS)


os.register_at_fork(after_in_child=_reset_request_slots)


def map_concurrently(
    function: Callable[[Item], Result], items: Iterable[Item], threads: int = MAX_REQUESTS
) -> list[Result]:
    """Like `map`, but on many threads, for calls that mostly wait for the network."""
    items = list(items)
    return list(ordered_map(function, items, threads if len(items) > 1 else 0, caller_works=True))


def warm_up(function: Callable[[Item], object], items: Iterable[Item], threads: int = MAX_REQUESTS) -> None:
    """Concurrently call a function that caches its results.

    Errors are ignored. The caller meets them, in a fixed order, when it repeats the calls one by one.
    """

    def call_quietly(item: Item) -> None:
        with contextlib.suppress(Exception):
            function(item)

    map_concurrently(call_quietly, items, threads)


def changed_error(name: str) -> CorruptError:
    return CorruptError("the object changed while it was being read. Open it again", path=name)


class RemoteFile(File):
    """A file that is read through `read_range`, which must pickle. `head` is its first bytes, if those are known."""

    is_remote = True
    # The memory that a stream of this file may use for prefetching.
    budget = DEFAULT_BUDGET
    prefetchers: tuple[Prefetcher, ...] = ()

    def __init__(self, name: str, size: int, identity: str | None, read_range: RangeReader, head: bytes = b"") -> None:
        self.name, self._size, self._identity = name, size, identity
        self._read_range = read_range
        self._head, self._tail = head, b""

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "prefetchers": ()}

    @property
    def size(self) -> int:
        return self._size

    @property
    def identity(self) -> str | None:
        return self._identity

    @property
    def is_in_memory(self) -> bool:
        """Whether the file is so small that all of it has been fetched as its head."""
        return len(self._head) >= self._size

    def download(self, start: int, end: int) -> Generator[tuple[int, bytes], None, None]:
        """Yield a range as (offset, chunk) pairs. After a transient error, resume at the first missing byte."""
        backoff, offset = Backoff(self.name), start
        while offset < end:
            attempt_start = offset
            try:
                with _request_slots, contextlib.closing(self._read_range(offset, end)) as chunks:
                    for chunk in filter(None, chunks):
                        yield offset, chunk[: end - offset]
                        offset = min(end, offset + len(chunk))
                        backoff.failures = 0
            except Exception as error:
                backoff.wait_after(error)
            else:
                if offset == attempt_start:
                    raise changed_error(self.name)

    def fetch(self, start: int, end: int, out: ByteArray | None = None) -> ByteArray:
        """Download a range into `out` or a new array, without consulting any prefetcher."""
        data = _core.new_buffer(end - start) if out is None else out
        view = data.data
        with contextlib.closing(self.download(start, end)) as chunks:
            for offset, chunk in chunks:
                view[offset - start : offset - start + len(chunk)] = chunk
        return data

    def peek(self, size: int) -> bytes:
        if size > _MAX_HEAD_SIZE:
            return super().peek(size)
        head = self._head
        if len(head) < min(size, self._size):
            more = _core.new_buffer(min(max(size, END_SIZE), self._size) - len(head))
            prefetched = self.read_prefetched(more.data, len(head))
            self.fetch(len(head) + prefetched, len(head) + len(more), more[prefetched:])
            head = self._head = head + more.tobytes()
        return head[:size]

    def prefetch_ends(self) -> None:
        if self._size > END_SIZE and not (self._head or self._tail):
            map_concurrently(lambda start: self._read_head_or_tail(start, start + 1), (0, self._size - 1))

    def _read_head_or_tail(self, start: int, end: int) -> bytes | None:
        """Return a range that lies within either end of the file, fetching that end if need be. Otherwise None."""
        if end <= max(len(self._head), END_SIZE):
            return self.peek(end)[start:]
        tail_start = max(0, self._size - END_SIZE)
        if start < tail_start:
            return None
        self._tail = self._tail or self.fetch(tail_start, self._size).tobytes()
        return self._tail[start - tail_start : end - tail_start]

    def read_prefetched(self, buffer: memoryview, offset: int) -> int:
        """Like `read_into`, but return 0 if no prefetcher has the byte at `offset`."""
        for prefetcher in self.prefetchers:
            if count := prefetcher.read_into(self, buffer, offset):
                return count
        return 0

    def read_into(self, buffer: memoryview, offset: int) -> int:
        count = max(0, min(len(buffer), self._size - offset))
        self.read_extents_into(buffer, np.array([[offset, offset + count]]))
        return count

    def read_extents_into(self, buffer: memoryview, extents: Extents) -> None:
        rest = np.frombuffer(buffer, np.uint8)
        missing: list[_Target] = []
        for start, end in _join_adjacent(extents):
            if end > self._size:
                raise self._truncated_error(self._size)
            out, rest = rest[: end - start], rest[end - start :]
            known = self._read_head_or_tail(start, end)
            if known is not None:
                out[:] = np.frombuffer(known, np.uint8)
            else:
                while len(out) and (count := self.read_prefetched(out.data, start)):
                    start, out = start + count, out[count:]
                if not len(out):
                    continue
                missing.append((start, out))
            # These bytes do not come from a prefetcher, so none should fetch them again.
            for prefetcher in self.prefetchers:
                prefetcher.mark_consumed(self, start, end)
        groups = _group_into_requests(missing)
        if len(groups) == 1:
            self._fetch_group(groups[0])
        elif groups:
            map_concurrently(self._fetch_group, groups, self.requests_at_once)

    def _fetch_group(self, targets: list[_Target]) -> None:
        """Fill all `targets` from one request."""
        first, out = targets[0]
        if len(targets) == 1:
            self.fetch(first, first + len(out), out)
            return
        data = self.fetch(first, max(start + len(out) for start, out in targets))
        for start, out in targets:
            out[:] = data[start - first : start - first + len(out)]

    def stream(self, offset: int = 0) -> Stream:
        return super().stream(offset) if self.is_in_memory else _PrefetchingStream(self, offset)


def _join_adjacent(extents: Extents) -> list[list[int]]:
    """Drop empty extents, and join each that starts where the previous one ends."""
    extents = extents[extents[:, 1] > extents[:, 0]]
    is_first = np.append(True, extents[1:, 0] != extents[:-1, 1])[: len(extents)]
    is_last = np.roll(is_first, -1)
    return np.stack([extents[is_first, 0], extents[is_last, 1]], 1).tolist()  # type: ignore[no-any-return]


def _group_into_requests(targets: list[_Target]) -> list[list[_Target]]:
    """Let nearby targets share a request, and split long ones so that several connections share the work."""
    total = sum(len(out) for _, out in targets)
    max_size = min(max(total // 8, MAX_REQUEST_SIZE // 2), MAX_REQUEST_SIZE)
    groups: list[list[_Target]] = []
    group_start = group_end = -MAX_MERGED_GAP - 1
    for offset, whole in sorted(targets, key=lambda target: target[0]):
        for done in range(0, len(whole), max_size):
            start, out = offset + done, whole[done : done + max_size]
            if start > group_end + MAX_MERGED_GAP or start + len(out) > group_start + max_size:
                groups.append([])
                group_start = group_end = start
            groups[-1].append((start, out))
            group_end = max(group_end, start + len(out))
    return groups


class _PrefetchingStream:
    """Reads from the file's shared prefetchers for as long as they have the bytes, and then starts one of its own."""

    def __init__(self, file: RemoteFile, offset: int) -> None:
        self._file, self._offset = file, offset
        self._prefetcher: Prefetcher | None = None

    def read_into(self, buffer: memoryview) -> int:
        file, offset = self._file, self._offset
        if offset >= file.size:
            return 0
        if self._prefetcher:
            count = self._prefetcher.read_into(file, buffer, offset)
        else:
            count = file.read_prefetched(buffer, offset)
        if not count:
            rest = FileRequest(file.size - offset, lambda: (file, [(offset, file.size)]))
            self._prefetcher = Prefetcher([rest], file.budget, file.requests_at_once, is_shared=False)
            self._prefetcher.advance_to(0)
            count = self._prefetcher.read_into(file, buffer, offset)
        self._offset += count
        return count

"""A sink that lets the kernel copy bytes on another thread while the caller encodes the next."""

import contextlib
import os
import threading
from collections import deque
from collections.abc import Callable
from functools import partial

from bale.aliases import Buffer
from bale.runtime.executor import InTurn
from bale.storage.sinks import INHERITED, FileSink

# The thread needs the GIL once for each run, so runs are long, and the next one waits while one is written.
_RUN_SIZE = 2 << 20
_MOST_RUNS = 2
_MOST_PIECES = os.sysconf("SC_IOV_MAX")


class NewFileSink(FileSink):
    """A file that does not exist yet. A failure may show at a later call, and nothing is written after it."""

    def __init__(self, path: str) -> None:
        super().__init__(path, "xb")
        self._thread = InTurn()
        self._run: list[bytes] = []
        self._run_size = 0
        self._on_the_way: deque[Callable[[], None]] = deque()
        self._is_stopped = False
        # Held during a write, so that the descriptor is not closed under it. The collector may abandon on any thread.
        self._writing = threading.RLock()

    def _put(self, data: Buffer) -> None:
        # The caller may change any other buffer once this returns.
        if type(data) is not bytes or len(data) > 2 * _RUN_SIZE:
            self._catch_up()
            super()._put(data)
            return
        self._run.append(data)
        self._run_size += len(data)
        if self._run_size >= _RUN_SIZE or len(self._run) == _MOST_PIECES:
            self._on_the_way.append(self._thread.begin(partial(self._write_run, self._take_run())))
            self._wait(leaving=_MOST_RUNS)

    def _take_run(self) -> list[bytes]:
        run, self._run, self._run_size = self._run, [], 0
        return run

    def _write_run(self, run: list[bytes]) -> None:
        with self._writing:
            if self._is_stopped:
                raise ValueError("an earlier write failed part-way")
            try:
                count = os.writev(self._file.fileno(), run)
                if count < sum(map(len, run)):
                    super()._put(b"".join(run)[count:])
            except BaseException:
                self._is_stopped = True
                raise

    def _wait(self, leaving: int = 0) -> None:
        if self.is_inherited:
            raise ValueError(INHERITED)
        while len(self._on_the_way) > leaving:
            self._on_the_way.popleft()()

    def _catch_up(self) -> None:
        self._wait()
        if self._run:
            self._write_run(self._take_run())

    def patch(self, offset: int, data: bytes) -> None:
        self._drain()
        self._catch_up()
        super().patch(offset, data)

    def _sync(self) -> None:
        self._catch_up()
        super()._sync()

    def abandon(self) -> None:
        self._is_stopped = True
        with contextlib.nullcontext() if self.is_inherited else self._writing:
            super().abandon()

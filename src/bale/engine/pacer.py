"""Choosing between threads and the caller's thread alone, by measuring both.

Threads make a job slower if it holds the GIL all the time, as a small Python transform does. No rule can tell that in
advance. So when a run keeps just one core busy, the pacer tries it without threads, and keeps whichever is faster.
"""

import time
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import TypeVar

from bale.engine.run import Run, Task

Result = TypeVar("Result")

_TRIAL_SECONDS, _LONGEST_SECONDS = 0.02, 60
# With fewer busy cores something waits, and with more something runs in parallel. Threads help in both cases.
_MIN_BUSY_CORES, _MAX_BUSY_CORES = 0.8, 1.4


def _is_before(deadline: float) -> bool:
    return time.perf_counter() < deadline


class Pacer:
    """It remembers its choice from one run to the next."""

    def __init__(self) -> None:
        self._uses_threads = True
        # How long the next phase lasts. Trials are short, and the phases between them grow.
        self._seconds, self._settled_seconds = _TRIAL_SECONDS, _TRIAL_SECONDS
        # During a trial, the steps per second of the other choice.
        self._rate_to_beat: float | None = None

    def map(
        self, run: Run, stage: Callable[[Task], Iterable[Result]], threads: int, *, caller_works: bool
    ) -> Iterator[Result]:
        """Like `run.map`."""
        while not run.is_finished:
            first, start, cpu_start = run.done, time.perf_counter(), time.process_time()
            goes_on = partial(_is_before, start + self._seconds)
            yield from run.map(stage, threads if self._uses_threads else 0, goes_on, caller_works=caller_works)
            seconds = time.perf_counter() - start
            if seconds < self._seconds:
                self._seconds = max(self._seconds - seconds, _TRIAL_SECONDS)
            elif run.done > first:
                self._choose((run.done - first) / seconds, (time.process_time() - cpu_start) / seconds, seconds)

    def _choose(self, rate: float, busy_cores: float, seconds: float) -> None:
        """`rate` includes the time of the training loop, which threads can overlap with their work."""
        threads_clearly_help = self._uses_threads and not _MIN_BUSY_CORES < busy_cores < _MAX_BUSY_CORES
        if self._rate_to_beat is None and not threads_clearly_help:
            self._uses_threads, self._rate_to_beat, self._seconds = not self._uses_threads, rate, _TRIAL_SECONDS
            return
        if self._rate_to_beat is not None and rate < self._rate_to_beat:
            self._uses_threads = not self._uses_threads
        self._rate_to_beat = None
        self._seconds = self._settled_seconds = min(8 * max(self._settled_seconds, seconds), _LONGEST_SECONDS)

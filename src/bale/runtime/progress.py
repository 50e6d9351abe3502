"""A progress bar on stderr."""

import time
from collections.abc import Callable
from datetime import timedelta
from typing import Any, Self

from bale.sizes import describe_size


class Progress:
    """Counts records and bytes. It draws nothing unless `is_shown`, and nothing until `delay` seconds have passed."""

    def __init__(self, label: str = "", *, is_shown: bool = False, delay: float = 0) -> None:
        self.is_shown, self._delay = is_shown, delay
        self._bar: Any = None
        self.restart(label)

    def restart(
        self,
        label: str,
        *,
        total_size: int | None = None,
        total_records: int | None = None,
        position: Callable[[], int] | None = None,
    ) -> None:
        """`position` tells how much of `total_size` is done, where the records' own sizes do not."""
        self._label, self._total_size, self._total_records, self._position = label, total_size, total_records, position
        self._records = self._size = 0
        self._start = time.monotonic()
        self._next_drawing = self._start + self._delay

    def advance(self, records: int, size: int) -> None:
        self._records += records
        self._size += size
        if self.is_shown and time.monotonic() >= self._next_drawing:
            self._draw()

    def _share(self) -> float | None:
        if self._total_records:
            return min(self._records / self._total_records, 1)
        done = self._position() if self._position else self._size
        return min(done / self._total_size, 1) if self._total_size else None

    def _text(self, share: float | None) -> str:
        seconds = max(time.monotonic() - self._start, 1e-3)
        facts = [f"{self._records:,} records", describe_size(self._size), *([] if share is None else [f"{share:.0%}"])]
        facts += [f"{describe_size(int(self._size / seconds))}/s"]
        left = seconds * (1 - share) / share if share else None
        facts += [f"{timedelta(seconds=round(seconds))}" if left is None else f"{timedelta(seconds=round(left))} left"]
        return f"{self._label}: {', '.join(facts)}"

    def _draw(self, is_done: bool = False) -> None:
        if self._bar is None:
            from rich import console, progress

            self._bar = progress.Progress(
                *(progress.BarColumn(), progress.TextColumn("{task.fields[text]}", markup=False)),
                console=console.Console(stderr=True),
                auto_refresh=False,  # A drawing thread would not mix with forked workers.
                transient=self._delay > 0,
                redirect_stdout=False,
            )
            self._task = self._bar.add_task("", total=None, text="")
            self._bar.start()
        share = self._share()
        total = None if share is None else 1
        share = total if is_done else share
        self._bar.update(self._task, completed=share or 0, total=total, text=self._text(share), refresh=True)
        self._next_drawing = time.monotonic() + 0.1

    def __enter__(self) -> Self:
        return self

    def __exit__(self, failure: object, *rest: object) -> None:
        if self._bar is not None or (self.is_shown and not self._delay):
            self._draw(is_done=failure is None)
            self._bar.stop()

"""A progress bar on stderr."""

import time
from typing import Any, Self

from bale.sizes import describe_size


class Progress:
    """Counts records and bytes. It draws nothing unless `is_shown`, and nothing until `delay` seconds have passed."""

    def __init__(self, label: str = "", *, is_shown: bool = False, delay: float = 0) -> None:
        self._label, self._is_shown, self._delay = label, is_shown, delay
        self._bar: Any = None
        self.restart(label)

    def restart(self, label: str, *, total_size: int | None = None, total_records: int | None = None) -> None:
        self._label, self._total_size, self._total_records = label, total_size, total_records
        self._records = self._size = 0
        self._next_drawing = time.monotonic() + self._delay

    def advance(self, records: int, size: int) -> None:
        self._records += records
        self._size += size
        if self._is_shown and time.monotonic() >= self._next_drawing:
            self._draw()

    def _draw(self) -> None:
        if self._bar is None:
            from rich import console, progress

            words = progress.TextColumn("{task.fields[text]}", markup=False)
            self._bar = progress.Progress(
                *(progress.BarColumn(), words, progress.TimeElapsedColumn()),
                console=console.Console(stderr=True),
                auto_refresh=False,  # A drawing thread would not mix with forked workers.
                transient=self._delay > 0,
                redirect_stdout=False,
            )
            self._task = self._bar.add_task("", total=None, text="")
            self._bar.start()
        done, total = (self._records, self._total_records) if self._total_records else (self._size, self._total_size)
        text = f"{self._label}: {self._records:,} records, {describe_size(self._size)}"
        self._bar.update(self._task, completed=done, total=total, text=text, refresh=True)
        self._next_drawing = time.monotonic() + 0.1

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        if self._bar is not None or (self._is_shown and not self._delay):
            self._draw()
            self._bar.stop()

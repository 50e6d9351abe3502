"""A progress bar on stderr."""

import time
from collections.abc import Callable
from datetime import timedelta
from typing import Any, Self

from bale.sizes import format_size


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
        """Start counting a new phase from zero.

        `position` returns how many bytes of `total_size` are done. Pass it if the sizes of the records do not add up
        to that total, as with compressed files.
        """
        self._label, self._total_size, self._total_records, self._position = label, total_size, total_records, position
        self._records = self._size = 0
        self._start = time.monotonic()
        self._next_draw_time = self._start + self._delay

    def advance(self, records: int, size: int) -> None:
        self._records += records
        self._size += size
        if self.is_shown and time.monotonic() >= self._next_draw_time:
            self._draw()

    def _fraction_done(self) -> float | None:
        """Return the fraction that is done, or None if the total is unknown."""
        if self._total_records:
            return min(self._records / self._total_records, 1)
        done = self._position() if self._position else self._size
        return min(done / self._total_size, 1) if self._total_size else None

    def _text(self, fraction: float | None) -> str:
        seconds = max(time.monotonic() - self._start, 1e-3)
        parts = [f"{self._records:,} records", format_size(self._size)]
        if fraction is not None:
            parts.append(f"{fraction:.0%}")
        parts.append(f"{format_size(int(self._size / seconds))}/s")
        if fraction:
            remaining = seconds * (1 - fraction) / fraction
            parts.append(f"{timedelta(seconds=round(remaining))} left")
        else:
            parts.append(str(timedelta(seconds=round(seconds))))
        return f"{self._label}: {', '.join(parts)}"

    def _draw(self, is_done: bool = False) -> None:
        if self._bar is None:
            from rich import console, progress

            self._bar = progress.Progress(
                progress.BarColumn(),
                progress.TextColumn("{task.fields[text]}", markup=False),
                console=console.Console(stderr=True),
                auto_refresh=False,  # rich would start a thread, which is unsafe when workers are forked.
                transient=self._delay > 0,
                redirect_stdout=False,
            )
            self._task = self._bar.add_task("", total=None, text="")
            self._bar.start()
        fraction = self._fraction_done()
        total = None if fraction is None else 1
        fraction = total if is_done else fraction
        self._bar.update(self._task, completed=fraction or 0, total=total, text=self._text(fraction), refresh=True)
        self._next_draw_time = time.monotonic() + 0.1

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error_type: object, *rest: object) -> None:
        if self._bar is not None or (self.is_shown and not self._delay):
            self._draw(is_done=error_type is None)
            self._bar.stop()

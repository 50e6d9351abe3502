"""Names that the caller gave, and that no record has had."""

import contextlib
import warnings
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from bale.columns.model import Column
from bale.columns.paths import find, paths_in
from bale.columns.sorting import typed
from bale.errors import BaleError, DataWarning


class UnseenFields:
    """Threads share it. Each name is warned of once."""

    def __init__(self, paths: Iterable[str]) -> None:
        self.paths = dict.fromkeys(paths)
        self._real_paths: Callable[[], Iterable[str]] | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return UnseenFields, (list(self.paths),)

    def see(self, records: Any, real_paths: Callable[[], Iterable[str]] | None = None) -> None:
        """Take in a record or a column. If fields were left out of it, `real_paths` gives all."""
        records = typed(records) if isinstance(records, Column) else records
        for path in list(self.paths):
            if any(True for _ in find(records, path)):
                self.paths.pop(path, None)
        if not self.paths:
            self._real_paths = None
        elif self._real_paths is None:
            self._real_paths = real_paths or list(paths_in(records)).__iter__

    def nearest(self) -> dict[str, str | None]:
        """Each unseen path, with the real one that is most like it. Nothing if no record was read."""
        if self._real_paths is None:
            return {}
        from difflib import get_close_matches  # Slow to import.

        real: dict[str, str] = {}
        with contextlib.suppress(BaleError):  # The fields that were left out may be unreadable.
            real.update((path.lower(), path) for path in self._real_paths() if path not in self.paths)
        matches = {path: get_close_matches(path.lower(), real, 1, cutoff=0) for path in list(self.paths)}
        return {path: real[found[0]] if found else None for path, found in matches.items()}

    def warn(self) -> None:
        if nearest := self.nearest():
            self.paths, self._real_paths = {}, None
            warn_of_unseen(nearest)


def warn_of_unseen(nearest: Mapping[str, str | None]) -> None:
    for path, real in nearest.items():
        advice = "" if real is None else f". The nearest name is {real!r:.200}"
        warnings.warn(f"no record that was read has the field {path!r}{advice}", DataWarning, stacklevel=3)

"""The global random generators of Python, NumPy and torch, from which transforms such as torchvision's draw.

Threads that share a generator race with each other and with the training loop. So the Loader makes its first batch in
the caller's thread, with the generators seeded for each record, and notices whether they were used. If they were, it
makes all batches that way. If not, threads take over, and check that the generators stay untouched during each batch.
"""

import contextlib
import random
import sys
from collections.abc import Iterator
from typing import Any

import numpy as np

from bale.aliases import Array
from bale.runtime.locks import Lock

# Two Loaders in different threads must not seed the generators at the same time.
_seeding = Lock()


def seed_global_generators(words: Array) -> None:
    first, second, third, _ = words.tolist()
    random.seed(first)
    np.random.seed(second % 2**32)
    if torch := sys.modules.get("torch"):
        torch.default_generator.manual_seed(third)


def _fingerprints() -> dict[str, Any]:
    state: Any = np.random.get_state(legacy=False)
    found = {"random": random.getstate(), "numpy": [np.asarray(value).tobytes() for value in state["state"].values()]}
    if torch := sys.modules.get("torch"):
        found["torch"] = torch.default_generator.get_state().numpy().tobytes()
    return found


def _changed_since(before: dict[str, Any]) -> set[str]:
    return {name for name, state in _fingerprints().items() if state != before.get(name)}


class GeneratorRaceError(Exception):
    """These generators were used while a thread made a batch, by the caller's functions or by the training loop."""

    def __init__(self, names: set[str]) -> None:
        self.names = names


class GlobalGenerators:
    """What one Loader knows about the use of the global generators by the caller's functions."""

    def __init__(self) -> None:
        self._are_used = False
        self._batches_to_probe = 1
        # The generators from which the training loop itself draws, so that a change proves nothing.
        self._ignored: set[str] = set()
        self._last_seeded: dict[str, Any] | None = None
        # One for each batch that a thread is making.
        self._busy: set[Lock] = set()

    @property
    def need_seeding(self) -> bool:
        """Whether the next batch must be made in the caller's thread, inside `seeded`."""
        return self._are_used or self._batches_to_probe > 0

    @contextlib.contextmanager
    def seeded(self) -> Iterator[None]:
        """Make one batch, with calls of `seed`. The training loop's own random numbers are not affected."""
        with _seeding:
            torch = sys.modules.get("torch")
            saved = random.getstate(), np.random.get_state(legacy=False), torch and torch.default_generator.get_state()
            try:
                yield
                self._notice_use()
                self._batches_to_probe -= 1
            finally:
                self._last_seeded = None
                random.setstate(saved[0])
                np.random.set_state(saved[1])
                if torch:
                    torch.default_generator.set_state(saved[2])

    def seed(self, words: Array) -> None:
        self._notice_use()
        seed_global_generators(words)
        self._last_seeded = None if self._are_used else _fingerprints()

    def _notice_use(self) -> None:
        # A function that only imports torch has not used its generator.
        if self._last_seeded and _changed_since(self._last_seeded) & self._last_seeded.keys():
            self._are_used = True

    @contextlib.contextmanager
    def watched(self) -> Iterator[None]:
        """Make one batch on any thread. Raises `GeneratorRaceError` if it cannot be trusted."""
        with (busy := Lock()):
            self._busy.add(busy)
            try:
                before = _fingerprints()
                yield
            finally:
                self._busy.discard(busy)
        if changed := _changed_since(before) - self._ignored:
            raise GeneratorRaceError(changed)

    def probe_again(self, race: GeneratorRaceError, batches: int) -> None:
        """Find out who drew, by making the `batches` that were under way again in the caller's thread."""
        for busy in list(self._busy):
            with busy:  # An abandoned batch may still be drawing.
                pass
        self._ignored |= race.names
        self._batches_to_probe = batches

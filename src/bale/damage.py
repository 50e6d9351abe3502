"""Damage as a value, and the choice between stopping at it and reading on."""

import warnings
from dataclasses import dataclass

from bale.errors import CorruptError, DamageWarning, describe_place


@dataclass(frozen=True)
class Damage:
    """A stretch of a file that could not be read.

    `offset` and `end` count bytes, after decompression if the file is one compressed stream. `record` is the number,
    within the file, of the first record affected. `lost` is how many records are gone, or None if nothing tells.
    """

    __module__ = "bale"

    path: str
    offset: int | None
    end: int | None
    record: int | None
    cause: str
    lost: int | None = None

    def __str__(self) -> str:
        return f"{describe_place(self.path, self.record, self.offset)}: {self.cause}"

    def _as_error(self) -> CorruptError:
        advice = "`bale repair` can save the intact records"
        return CorruptError(f"{self.cause}. {advice}", path=self.path, record=self.record, offset=self.offset)


class DamageLog:
    """Where the shards of one dataset report damage."""

    def __init__(self, *, skips: bool, warns: bool = True) -> None:
        self.skips = skips
        self._warns = warns
        # A dict as an ordered set: each pass over a dataset meets the same damage again.
        self._found: dict[Damage, None] = {}

    @property
    def found(self) -> list[Damage]:
        return list(self._found)

    def report(self, damage: Damage) -> None:
        """Raise `CorruptError`, unless damage is being skipped."""
        if not self.skips:
            raise damage._as_error()
        if damage not in self._found:
            self._found[damage] = None
            if self._warns:
                warnings.warn(f"skipped damage in {damage}", DamageWarning, stacklevel=2)

"""Reporting of damaged data.

A shard that finds unreadable bytes describes them as a `Damage` and passes that to its dataset's `DamageLog`. The log
either raises `CorruptError` or records the damage and lets reading continue, depending on `on_damage=`.
"""

import warnings
from dataclasses import dataclass

from bale.errors import CorruptError, DamageWarning, format_location


@dataclass(frozen=True)
class Damage:
    """A region of a file that could not be read, as listed in `Report.damage` and `Dataset.damage`.

    If the file is one compressed stream, byte positions are counted after decompression.

    Attributes:
        path: The damaged file.
        offset: The position of the region's first byte, or None if it is unknown.
        end: The position at which the region ends, or None if it is unknown.
        record: The index within the file of the first affected record, or None if it is unknown.
        cause: A description of the fault.
        lost: The number of lost records, or None if it is unknown.

    Examples:
        >>> [damage] = bale.verify("truncated.tfrecord").damage
        >>> damage.path, damage.record
        ('truncated.tfrecord', 99)
    """

    __module__ = "bale"

    path: str
    offset: int | None
    end: int | None
    record: int | None
    cause: str
    lost: int | None = None

    def __str__(self) -> str:
        return f"{format_location(self.path, self.record, self.offset)}: {self.cause}"

    def _as_error(self) -> CorruptError:
        advice = "`bale repair` can save the intact records"
        return CorruptError(f"{self.cause}. {advice}", path=self.path, record=self.record, offset=self.offset)


class DamageLog:
    """Collects the damage that the shards of one dataset report.

    If `skips` is false, the first report raises. Otherwise each distinct damage is recorded once, with a
    `DamageWarning` if `warns` is true.
    """

    def __init__(self, *, skips: bool, warns: bool = True) -> None:
        self.skips = skips
        self._warns = warns
        # Used as an ordered set, because every pass over a dataset reports the same damage again.
        self._found: dict[Damage, None] = {}

    @property
    def found(self) -> list[Damage]:
        return list(self._found)

    def report(self, damage: Damage) -> None:
        """Record `damage` if skipping is enabled, and raise `CorruptError` otherwise."""
        if not self.skips:
            raise damage._as_error()
        if damage not in self._found:
            self._found[damage] = None
            if self._warns:
                warnings.warn(f"Skipped damage in {damage}", DamageWarning, stacklevel=2)

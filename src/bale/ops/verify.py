"""`bale.verify`, and the `Report` that `bale.repair` also returns."""

import collections
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from bale.damage import Damage, DamageLog
from bale.dataset.opening import open_view
from bale.engine.processes import Runner
from bale.engine.tracking import tracked_blocks
from bale.formats.base.block import Block
from bale.runtime.progress import Progress
from bale.views.slice import limited
from bale.views.view import View


@dataclass
class Report:
    """The result of `bale.verify` or `bale.repair`.

    Attributes:
        records: The number of intact records.
        damage: The regions that could not be read.
        unverified: How many of the intact records were found by scanning past damage, in a format where bytes inside a
            lost record could also look like a record.
        notes: Remarks about the dataset that do not count as damage.

    Examples:
        >>> report = bale.verify("truncated.tfrecord")
        >>> report.ok, report.records
        (False, 99)
    """

    __module__ = "bale"

    records: int = 0
    damage: list[Damage] = field(default_factory=list)
    unverified: int = 0
    notes: list[str] = field(default_factory=list)

    @property
    def ok(self) -> bool:
        """Whether no damage was found."""
        return not self.damage


def verify(source: Any, **options: Any) -> Report:
    """Read a whole dataset, check its checksums, and report any damage.

    Args:
        source: Anything that `bale.open` accepts.
        **options: The options of `bale.open`.

    Examples:
        >>> report = bale.verify("train.bale")
        >>> report.ok, report.records
        (True, 100)
    """
    return check(source, options, Progress())


def open_tolerantly(source: Any, **options: Any) -> View:
    """Open a view that skips damage without warning about it, for callers that report the damage themselves."""
    return open_view(source, _skipping_damage(options))


def open_to_inspect(source: Any, **options: Any) -> View:
    """Like `open_tolerantly`, but if no split is given, read every split of a folder instead of refusing."""
    return open_view(source, _skipping_damage(options), reads_every_split=True)


def _skipping_damage(options: dict[str, Any]) -> dict[str, Any]:
    return {**options, "on_damage": DamageLog(skips=True, warns=False)}


def splits_note(view: View) -> list[str]:
    """Return a note that names the splits, if `view` has several."""
    return [f"read the splits {', '.join(view.info.splits)}"] if len(view.info.splits) > 1 else []


def good_blocks(view: View, report: Report, progress: Progress, label: str) -> Iterator[Block]:
    """Yield the intact blocks of `view`. `report` is complete once all have been consumed."""
    for block in tracked_blocks(view, progress, label):
        report.records += len(block)
        report.unverified += 0 if block.is_verified else len(block)
        yield block
    report.damage = view.damage
    report.notes += splits_note(view)
    if not view.info.has_checksums:
        report.notes.append(
            f"{view.info.format_name} has no checksums, so a changed value inside a record goes unnoticed"
        )


def _verify_view(view: View, progress: Progress) -> Report:
    report = Report()
    collections.deque(good_blocks(view, report, progress, "verifying"), maxlen=0)
    return report


def check(source: Any, options: dict[str, Any], progress: Progress, runner: Runner | None = None) -> Report:
    """Verify `source`. With a `runner`, each shard is a separate task."""
    with open_to_inspect(source, **options) as view:
        if runner is None:
            return _verify_view(view, progress)
        tasks: list[Any] = [partial(_verify_view, part, Progress()) for part in view.per_shard() or ()]
        # This reads no records. It collects the damage that opening found, such as a missing shard.
        reports = [_verify_view(limited(view, 0, 0), progress)]
        reports += [report for _, report in sorted(runner(tasks), key=lambda pair: pair[0])]
    damage = list(dict.fromkeys(item for report in reports for item in report.damage))
    return Report(
        sum(report.records for report in reports),
        damage,
        sum(report.unverified for report in reports),
        reports[0].notes,
    )

"""`bale.verify`, and the report that `repair` also gives."""

import collections
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from bale.damage import Damage, DamageLog
from bale.dataset.dataset import view_of
from bale.dataset.opening import READS_EVERY_SPLIT
from bale.dataset.opening import open as open_dataset
from bale.engine.processes import Runner
from bale.engine.tracking import tracked_blocks
from bale.formats.base.block import Block
from bale.runtime.progress import Progress
from bale.views.slice import limited
from bale.views.view import View


@dataclass
class Report:
    """`records` counts the good records. `unverified` counts those among them that were found by scanning past damage,
    in a format that cannot tell them from look-alikes inside a lost record.
    """

    __module__ = "bale"

    records: int = 0
    damage: list[Damage] = field(default_factory=list)
    unverified: int = 0
    notes: list[str] = field(default_factory=list)

    @property
    def ok(self) -> bool:
        return not self.damage


def verify(source: Any, **options: Any) -> Report:
    """Read all of a dataset and report its damage. `options` are those of `bale.open`."""
    return check(source, options, Progress())


def open_tolerantly(source: Any, **options: Any) -> View:
    """A dataset that skips damage without warnings, for callers that report it themselves."""
    return view_of(open_dataset(source, **{**options, "on_damage": DamageLog(skips=True, warns=False)}))


def open_to_inspect(source: Any, **options: Any) -> View:
    """Like `open_tolerantly`. Without `split=`, it reads every split of a folder instead of refusing."""
    return open_tolerantly(source, **options, **{READS_EVERY_SPLIT: True})


def splits_note(view: View) -> list[str]:
    return [f"read the splits {', '.join(view.info.splits)}"] if len(view.info.splits) > 1 else []


def good_blocks(view: View, report: Report, progress: Progress, label: str) -> Iterator[Block]:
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


def _checked(view: View, progress: Progress) -> Report:
    report = Report()
    collections.deque(good_blocks(view, report, progress, "verifying"), maxlen=0)
    return report


def check(source: Any, options: dict[str, Any], progress: Progress, runner: Runner | None = None) -> Report:
    with open_to_inspect(source, **options) as view:
        if runner is None:
            return _checked(view, progress)
        tasks: list[Any] = [partial(_checked, part, Progress()) for part in view.per_shard() or ()]
        # Opening may have found damage already, such as a missing shard.
        reports = [_checked(limited(view, 0, 0), progress)]
        reports += [report for _, report in sorted(runner(tasks), key=lambda pair: pair[0])]
    damage = list(dict.fromkeys(item for report in reports for item in report.damage))
    return Report(
        sum(report.records for report in reports),
        damage,
        sum(report.unverified for report in reports),
        reports[0].notes,
    )

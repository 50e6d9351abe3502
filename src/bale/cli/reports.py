"""The report of `verify` and `repair`."""

import dataclasses

from bale.cli.terminal import CLEAN, DAMAGED, emit, emit_json, remark
from bale.display.rendering import counted
from bale.ops.verify import Report


def print_report(report: Report, outcome: str, as_json: bool) -> int:
    if as_json:
        emit_json({"ok": report.ok, **dataclasses.asdict(report)})
        return CLEAN if report.ok else DAMAGED
    for damage in report.damage:
        skipped = (damage.end or 0) - (damage.offset or 0) if damage.end is not None else 0
        losses = [f"{counted(damage.lost, 'record')} lost"] if damage.lost else []
        losses += [f"{counted(skipped, 'byte')} skipped"] if skipped else []
        emit(f"{damage} ({', '.join(losses)})" if losses else str(damage))
    verdict = "ok" if report.ok else f"damaged in {counted(len(report.damage), 'place')}"
    emit(f"{verdict}: {counted(report.records, 'record')} {outcome}")
    if report.unverified:
        remark(f"{report.unverified:,} of them are unverified: they were found by scanning past the damage")
    for note in report.notes:
        remark(note)
    return CLEAN if report.ok else DAMAGED

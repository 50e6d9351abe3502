"""Prints the report of `verify` and `repair`."""

import dataclasses

from bale.cli.terminal import CLEAN, DAMAGED, emit, emit_json, remark
from bale.display.value_text import format_count
from bale.ops.verify import Report


def print_report(report: Report, outcome: str, as_json: bool) -> int:
    """Print `report` and return the exit status. `outcome` says what became of the records, such as "intact"."""
    if as_json:
        emit_json({"ok": report.ok, **dataclasses.asdict(report)})
        return CLEAN if report.ok else DAMAGED
    for damage in report.damage:
        skipped = (damage.end or 0) - (damage.offset or 0) if damage.end is not None else 0
        losses = [f"{format_count(damage.lost, 'record')} lost"] if damage.lost else []
        losses += [f"{format_count(skipped, 'byte')} skipped"] if skipped else []
        emit(f"{damage} ({', '.join(losses)})" if losses else str(damage))
    verdict = "ok" if report.ok else f"damaged in {format_count(len(report.damage), 'place')}"
    emit(f"{verdict}: {format_count(report.records, 'record')} {outcome}")
    if report.unverified:
        remark(f"{report.unverified:,} of them are unverified: they were found by scanning past the damage")
    for note in report.notes:
        remark(note)
    return CLEAN if report.ok else DAMAGED

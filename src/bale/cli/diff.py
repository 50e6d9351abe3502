"""`bale diff`."""

import dataclasses
from typing import Annotated, Any

import typer

from bale.cli import arguments as common
from bale.cli.reading_options import Reading
from bale.cli.terminal import CLEAN, DAMAGED, emit, emit_json, emit_table, progress_bar
from bale.display.value_text import format_count
from bale.io.urls import redact
from bale.ops.diff import compare_sources
from bale.ops.diff.report import Diff

_MOST_NAMES = 12


def diff(
    reading: Reading,
    a: Annotated[str, typer.Argument(metavar="A", help="A dataset. - reads standard input.")],
    b: Annotated[str, typer.Argument(metavar="B", help="Another, in any format.")],
    tolerance: Annotated[float, typer.Option(min=0, metavar="NUMBER", help="How far numbers may differ.")] = 0,
    fields: common.Fields = None,
    schema: common.SchemaText = None,
    format: Annotated[
        str, typer.Option(metavar="NAME[,NAME]", help="The format of both or of each, if their bytes do not tell.")
    ] = "",
    as_json: common.AsJson = False,
) -> int:
    """Tell whether two datasets hold the same records."""
    if a == b == "-":
        raise ValueError("only one of the two can be standard input")
    options = reading | ({"schema": common.schema_from(schema)} if schema else {})
    first, is_each, second = format.partition(",")
    options["format"] = (first or None, (second if is_each else first) or None)
    with progress_bar() as progress:
        found = compare_sources(
            common.source_of(a), common.source_of(b), common.names_in(fields), tolerance, options, progress
        )
    emit_json(diff_as_json(found)) if as_json else print_diff(found, redact(a), redact(b))
    return CLEAN if found.same else DAMAGED


def diff_as_json(found: Diff) -> dict[str, Any]:
    return {"same": found.same, **dataclasses.asdict(found)}


def _listed(names: list[str]) -> str:
    more = f" and {len(names) - _MOST_NAMES:,} more" * (len(names) > _MOST_NAMES)
    return ", ".join(name or "(the record)" for name in names[:_MOST_NAMES]) + more


def print_diff(found: Diff, a: str, b: str) -> None:
    by_cause: dict[str, list[str]] = {}
    for name, causes in found.forced.items():
        for cause in causes:
            by_cause.setdefault(cause, []).append(name)
    for cause, names in by_cause.items():
        emit(f"forced by a format: {cause} ({_listed(names)})")
    for side, names in ((a, found.only_in_a), (b, found.only_in_b)):
        if names:
            emit(f"only in {side}: {_listed(names)}")
    for name, (before, after) in found.changed_types.items():
        emit(f"changed type: {name or '(the record)'}, from {before} to {after}")
    for name, sides in found.changed_classes.items():
        emit(f"changed class names: {name}")
        emit_table(
            zip((a, b), (_listed(list(map(str, names))) if names else "none" for names in sides), strict=True), "  "
        )
    for example in found.examples:
        emit(f"record {example['record']}" + (f", field {example['field']}" if example["field"] else ""))
        emit_table([(a, example["a"]), (b, example["b"])], "  ")
    first, second = found.records
    if found.same:
        emit(f"the same: {format_count(first, 'record')}" + ", but for what a format forces" * bool(found.forced))
        return
    causes = [f"{a} has {format_count(first, 'record')} and {b} has {second:,}"] if first != second else []
    causes += [f"values differ in {found.differing:,} of {format_count(min(found.records), 'record')}"] * bool(
        found.differing
    )
    causes += [f"types differ in {format_count(len(found.changed_types), 'field')}"] * bool(found.changed_types)
    causes += [f"class names differ in {format_count(len(found.changed_classes), 'field')}"] * bool(
        found.changed_classes
    )
    emit(f"different: {'; '.join(causes)}")

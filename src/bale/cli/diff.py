"""`bale diff`."""

import dataclasses
from typing import Annotated, Any

import typer

from bale.cli import arguments as common
from bale.cli.flags import Options
from bale.cli.terminal import CLEAN, DAMAGED, emit, emit_json, emit_table, progress_bar
from bale.display.value_text import format_count
from bale.io.urls import redact
from bale.ops.diff import compare_sources
from bale.ops.diff.report import Diff

_MAX_LISTED_NAMES = 12


def diff(
    reading: Options,
    a: Annotated[str, typer.Argument(metavar="A", help="A dataset. - reads standard input.")],
    b: Annotated[str, typer.Argument(metavar="B", help="Another dataset, in any format.")],
    tolerance: Annotated[float, typer.Option(min=0, metavar="NUMBER", help="How far numbers may differ.")] = 0,
    fields: common.Fields = None,
    schema: common.SchemaText = None,
    format: Annotated[
        str, typer.Option(metavar="NAME[,NAME]", help="The format of both, or of each. Default: detected.")
    ] = "",
    as_json: common.AsJson = False,
) -> int:
    """Tell whether two datasets hold the same records."""
    if a == b == "-":
        raise ValueError("Only one of the two can be standard input")
    options = reading | ({"schema": common.load_schema(schema)} if schema else {})
    first, has_two_formats, second = format.partition(",")
    options["format"] = (first or None, (second if has_two_formats else first) or None)
    with progress_bar() as progress:
        result = compare_sources(
            common.source_of(a), common.source_of(b), common.split_names(fields), tolerance, options, progress
        )
    if as_json:
        emit_json(diff_as_json(result))
    else:
        print_diff(result, redact(a), redact(b))
    return CLEAN if result.same else DAMAGED


def diff_as_json(result: Diff) -> dict[str, Any]:
    return {"same": result.same, **dataclasses.asdict(result)}


def _format_names(names: list[str]) -> str:
    more = f" and {len(names) - _MAX_LISTED_NAMES:,} more" * (len(names) > _MAX_LISTED_NAMES)
    return ", ".join(name or "(the record)" for name in names[:_MAX_LISTED_NAMES]) + more


def print_diff(result: Diff, a: str, b: str) -> None:
    by_cause: dict[str, list[str]] = {}
    for name, causes in result.forced.items():
        for cause in causes:
            by_cause.setdefault(cause, []).append(name)
    for cause, names in by_cause.items():
        emit(f"forced by a format: {cause} ({_format_names(names)})")
    for side, names in ((a, result.only_in_a), (b, result.only_in_b)):
        if names:
            emit(f"only in {side}: {_format_names(names)}")
    for name, (before, after) in result.changed_types.items():
        emit(f"changed type: {name or '(the record)'}, from {before} to {after}")
    for name, sides in result.changed_classes.items():
        emit(f"changed class names: {name}")
        emit_table(
            zip((a, b), (_format_names(list(map(str, names))) if names else "none" for names in sides), strict=True),
            "  ",
        )
    for example in result.examples:
        emit(f"record {example['record']}" + (f", field {example['field']}" if example["field"] else ""))
        emit_table([(a, example["a"]), (b, example["b"])], "  ")
    first, second = result.records
    if result.same:
        emit(
            f"the same: {format_count(first, 'record')}"
            + ", apart from changes that a format requires" * bool(result.forced)
        )
        return
    causes = []
    if first != second:
        causes.append(f"{a} has {format_count(first, 'record')} and {b} has {second:,}")
    if result.differing:
        causes.append(f"values differ in {result.differing:,} of {format_count(min(result.records), 'record')}")
    if result.changed_types:
        causes.append(f"types differ in {format_count(len(result.changed_types), 'field')}")
    if result.changed_classes:
        causes.append(f"class names differ in {format_count(len(result.changed_classes), 'field')}")
    emit(f"different: {'; '.join(causes)}")

"""`bale show`."""

from collections.abc import Iterator
from typing import Annotated, Any

import typer

from bale.cli import arguments as common
from bale.cli.rendering import jsonable, summary
from bale.cli.terminal import emit, emit_json, emit_table, remark_on
from bale.jobs.integrity import open_tolerantly


def show(
    sources: common.Sources,
    limit: Annotated[int, typer.Option("--limit", "-n", min=0, help="How many records to print; 0 for all.")] = 5,
    start: Annotated[int, typer.Option(min=0, help="The number of the first record to print.")] = 0,
    fields: common.Fields = None,
    schema: common.SchemaText = None,
    raw: Annotated[bool, typer.Option("--raw", help="Print the payloads undecoded.")] = False,
    format: common.FormatName = None,
    max_record_size: common.MaxRecordSize = "2GiB",
    as_json: Annotated[bool, typer.Option("--json", help="Print each record whole, as a line of JSON.")] = False,
) -> int:
    """Print records."""
    with open_tolerantly(
        common.source_of(sources),
        format=format,
        fields=common.names_in(fields),
        schema=common.schema_from(schema),
        raw=raw,
        max_record_size=common.size_of(max_record_size),
    ) as dataset:
        guesses_text = not dataset._format.is_typed and not raw
        for number, record in enumerate(dataset._limited(start, limit or None), start):
            if as_json:
                is_read = emit_json(jsonable(record, guesses_text), indent=None)
            else:
                is_read = emit(f"record {number}") and emit_table(_rows(record, ""), "  ")
            if not is_read:
                break
        return remark_on(dataset.damage)


def _rows(value: Any, path: str) -> Iterator[tuple[str, str]]:
    if isinstance(value, dict) and value:
        for name, item in value.items():
            yield from _rows(item, f"{path}/{name}" if path else str(name))
    else:
        yield path, summary(value)

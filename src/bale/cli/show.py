"""`bale show`."""

from typing import Annotated, Any

import typer

from bale.cli import arguments as common
from bale.cli.reading_options import Reading
from bale.cli.terminal import emit, emit_json, emit_table, progress_bar, remark, remark_on
from bale.columns.model import Objects
from bale.display.charts import render_charts
from bale.display.page import render_page
from bale.display.value_text import flatten_fields, format_count, summarize_value, to_jsonable
from bale.engine import engine
from bale.engine.tracking import with_inferred_schema
from bale.io.paths import Path
from bale.io.resolve import resolve_path
from bale.io.urls import redact
from bale.ops.stats import Statistics
from bale.ops.verify import open_to_inspect, splits_note
from bale.runtime.progress import Progress
from bale.views.fields import warn_of_unseen_fields
from bale.views.slice import limited
from bale.views.view import View

# The charts describe no more than this, so that a page of a huge dataset comes soon too.
_MOST_DESCRIBED = 1 << 30


def show(
    reading: Reading,
    sources: common.Sources,
    limit: Annotated[
        int | None, typer.Option("--limit", "-n", metavar="N", min=0, help="How many: 5, or 48 on a page; 0 for all.")
    ] = None,
    start: Annotated[int, typer.Option(metavar="N", min=0, help="The number of the first record to print.")] = 0,
    fields: common.Fields = None,
    schema: common.SchemaText = None,
    format: common.FormatName = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print each record whole, as a line of JSON.")] = False,
    html: Annotated[
        str | None, typer.Option(metavar="FILE", help="Write a page with charts and media instead.")
    ] = None,
) -> int:
    """Print records."""
    with open_to_inspect(
        common.source_of(sources),
        format=format,
        fields=common.names_in(fields),
        schema=common.schema_from(schema),
        **reading,
    ) as view:
        for note in splits_note(view):
            remark(note)
        guesses_text, chosen = (
            not view.info.is_typed and "raw" not in reading,
            limited(view, start, (limit if limit is not None else 48 if html else 5) or None),
        )
        if html:
            place = _place_for_page(html)
            if guesses_text and schema is None and not view.pipe:
                chosen = with_inferred_schema(chosen, Progress())
            place.write_bytes(_page(" ".join(map(redact, sources)), view, list(engine.records(chosen)), start).encode())
            emit(str(place))
            return remark_on(view.damage)
        for number, record in enumerate(engine.records(chosen), start):
            if as_json:
                is_read = emit_json(to_jsonable(record, guesses_text), indent=None)
            else:
                is_read = emit(f"record {number}") and emit_table(
                    ((path, summarize_value(value)) for path, value in flatten_fields(record)), "  "
                )
            if not is_read:
                break
        warn_of_unseen_fields(chosen)
        return remark_on(view.damage)


def _place_for_page(name: str) -> Path:
    place = resolve_path(name)
    # With a glob after the flag, the shell would make a shard the page's name.
    if place.exists() and not place.open().peek(15).lower().startswith(b"<!doctype html"):
        raise FileExistsError(f"{place} exists and is not a page. Choose another name")
    return place


def _page(title: str, view: View, records: list[Any], start: int) -> str:
    if view.pipe:
        (found := Statistics(is_typed=view.info.is_typed)).add(Objects(records))
        warn_of_unseen_fields(view)
        count, scope = f"{len(records):,} from a pipe", "Of the records below."
    else:
        with progress_bar() as progress:
            found = Statistics.of(view, progress, _MOST_DESCRIBED)
        count = f"{len(records):,} of {'' if found.is_complete else 'more than '}{found.records:,}"
        scope = f"Of {'all' if found.is_complete else 'the first'} {format_count(found.records, 'record')}."
    return render_page(title, enumerate(records, start), count, render_charts(found.figures(), scope))

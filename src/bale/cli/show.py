"""`bale show`."""

from typing import Annotated, Any

import typer

from bale.cli import arguments as common
from bale.cli.flags import Options
from bale.cli.terminal import emit, emit_json, emit_table, progress_bar, remark, report_damage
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

# The charts cover at most this many bytes, so that the page of a huge dataset is ready quickly.
_MAX_CHARTED_BYTES = 1 << 30


def show(
    reading: Options,
    sources: common.Sources,
    limit: Annotated[
        int | None,
        typer.Option(
            "--limit", "-n", metavar="N", min=0, help="How many records; 0 for all. Default: 5, or 48 on a page."
        ),
    ] = None,
    start: Annotated[int, typer.Option(metavar="N", min=0, help="The number of the first record to print.")] = 0,
    fields: common.Fields = None,
    schema: common.SchemaText = None,
    format: common.FormatName = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print each record in full, as a line of JSON.")] = False,
    html: Annotated[
        str | None, typer.Option(metavar="FILE", help="Write a page with charts and media instead.")
    ] = None,
) -> int:
    """Print records."""
    with open_to_inspect(
        common.source_of(sources),
        format=format,
        fields=common.split_names(fields),
        schema=common.load_schema(schema),
        **reading,
    ) as view:
        for note in splits_note(view):
            remark(note)
        guesses_text = not view.info.is_typed and "raw" not in reading
        if limit is None:
            limit = 48 if html else 5
        chosen = limited(view, start, limit or None)
        if html:
            path = _page_path(html)
            if guesses_text and schema is None and not view.pipe:
                chosen = with_inferred_schema(chosen, Progress())
            path.write_bytes(_page(" ".join(map(redact, sources)), view, list(engine.records(chosen)), start).encode())
            emit(str(path))
            return report_damage(view.damage)
        for number, record in enumerate(engine.records(chosen), start):
            if as_json:
                has_reader = emit_json(to_jsonable(record, guesses_text), indent=None)
            else:
                has_reader = emit(f"record {number}") and emit_table(
                    ((field, summarize_value(value)) for field, value in flatten_fields(record)), "  "
                )
            if not has_reader:
                break
        warn_of_unseen_fields(chosen)
        return report_damage(view.damage)


def _page_path(name: str) -> Path:
    path = resolve_path(name)
    # After `--html *.bale`, the shell has made a shard the page's name, and it must not be overwritten.
    if path.exists() and not path.open().peek(15).lower().startswith(b"<!doctype html"):
        raise FileExistsError(f"{path} exists and is not a page. Choose another name")
    return path


def _page(title: str, view: View, records: list[Any], start: int) -> str:
    if view.pipe:
        statistics = Statistics(is_typed=view.info.is_typed)
        statistics.add(Objects(records))
        warn_of_unseen_fields(view)
        count, scope = f"{len(records):,} from a pipe", "Of the records below."
    else:
        with progress_bar() as progress:
            statistics = Statistics.of(view, progress, _MAX_CHARTED_BYTES)
        count = f"{len(records):,} of {'' if statistics.is_complete else 'more than '}{statistics.records:,}"
        scope = f"Of {'all' if statistics.is_complete else 'the first'} {format_count(statistics.records, 'record')}."
    return render_page(title, enumerate(records, start), count, render_charts(statistics.figures(), scope))

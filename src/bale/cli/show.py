"""`bale show`."""

from typing import Annotated

import typer

from bale.cli import arguments as common
from bale.cli.page import page_of
from bale.cli.reading_options import Reading
from bale.cli.rendering import fields_in, jsonable, summary
from bale.cli.terminal import emit, emit_json, emit_table, remark_on
from bale.jobs.verifying import open_tolerantly
from bale.runtime.progress import Progress
from bale.storage.locating import place_of
from bale.storage.places import Place


def show(
    reading: Reading,
    sources: common.Sources,
    limit: Annotated[
        int | None, typer.Option("--limit", "-n", min=0, help="How many: 5, or 48 on a page; 0 for all.")
    ] = None,
    start: Annotated[int, typer.Option(min=0, help="The number of the first record to print.")] = 0,
    fields: common.Fields = None,
    schema: common.SchemaText = None,
    format: common.FormatName = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print each record whole, as a line of JSON.")] = False,
    html: Annotated[str | None, typer.Option(metavar="FILE", help="Write a page with thumbnails instead.")] = None,
) -> int:
    """Print records."""
    with open_tolerantly(
        common.source_of(sources),
        format=format,
        fields=common.names_in(fields),
        schema=common.schema_from(schema),
        **reading,
    ) as view:
        guesses_text, chosen = (
            not view.is_typed and "raw" not in reading,
            view.limited(start, (limit if limit is not None else 48 if html else 5) or None),
        )
        if html:
            if guesses_text and schema is None and not view.backing.pipe:
                chosen = chosen.with_schema(chosen.inferred_schema(Progress()))
            _write_page(place_of(html), page_of(" ".join(sources), enumerate(chosen.records(), start)))
            return remark_on(view.damage)
        for number, record in enumerate(chosen.records(), start):
            if as_json:
                is_read = emit_json(jsonable(record, guesses_text), indent=None)
            else:
                is_read = emit(f"record {number}") and emit_table(
                    ((path, summary(value)) for path, value in fields_in(record)), "  "
                )
            if not is_read:
                break
        return remark_on(view.damage)


def _write_page(place: Place, page: bytes) -> None:
    # With a glob after the flag, the shell would make a shard the page's name.
    if place.exists() and not place.source().peek(15).lower().startswith(b"<!doctype html"):
        raise FileExistsError(f"{place} exists and is not a page. Choose another name")
    place.write_bytes(page)
    emit(str(place))

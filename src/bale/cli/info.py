"""`bale info`."""

from typing import Annotated, Any

import typer

from bale.cli import arguments as common
from bale.cli.reading_options import Reading
from bale.cli.terminal import damage_as_json, emit, emit_json, emit_table, explain, progress_bar, remark, remark_on
from bale.display.value_text import format_shape, summarize_value, to_jsonable
from bale.ops.summary import Summary, summarize
from bale.ops.verify import open_to_inspect
from bale.schema.field import schema_to_json
from bale.schema.inference import is_text
from bale.sizes import format_size
from bale.views.slice import limited
from bale.views.view import View


def info(
    reading: Reading,
    sources: common.Sources,
    schema: Annotated[bool, typer.Option("--schema", help="Print only the inferred schema, as JSON.")] = False,
    count: Annotated[
        list[str] | None, typer.Option(metavar="FIELD", help="Tally a field's values. Repeatable.")
    ] = None,
    limit: Annotated[int | None, typer.Option(metavar="N", min=1, help="Look only at this many records.")] = None,
    format: common.FormatName = None,
    as_json: common.AsJson = False,
) -> int:
    """Describe a dataset: its format, size and fields."""
    options = {"format": format, **reading}
    with open_to_inspect(common.source_of(sources), **options) as view:
        with progress_bar() as progress:
            found = summarize(limited(view, 0, limit), count or [], progress)
        if found.undecodable and schema:
            raise found.undecodable
        facts = _facts(view, found)
    if schema:
        emit_json(schema_to_json(found.survey.schema()))
    elif as_json:
        emit_json(facts)
    else:
        _print(facts, found, is_partial=found.records == limit)
    if found.undecodable:
        remark(f"the fields are unknown: {explain(found.undecodable)}")
    return remark_on(view.damage)


def _facts(view: View, found: Summary) -> dict[str, Any]:
    shards = view.shards
    # A survey of some records says nothing of the shards after them, and opening those could take long.
    codecs = dict.fromkeys(shard.compression for shard in shards[:100])
    total = found.survey.total
    fields = {
        "/".join(map(str, path)): {
            "type": " or ".join(sorted(field.types)) or "None",
            "shape": field.shape(total),
            "absent": total - field.present,
        }
        for path, field in found.survey.fields.items()
    }
    return {
        "format": view.info.format_name,
        "compression": " and ".join(codec or "none" for codec in codecs) if any(codecs) else None,
        "splits": list(view.info.splits),
        "shards": len(shards),
        "bytes": None if view.pipe else sum(shard.file.size for shard in shards),
        "records": found.records,
        "fields": None if found.undecodable else fields,
        "metadata": to_jsonable(view.info.metadata, False),
        "counts": {
            path: [{"value": to_jsonable(value, True), "count": count} for value, count in tally.most_common()]
            for path, tally in found.tallies.items()
        },
        "damage": damage_as_json(view.damage),
    }


def _print(facts: dict[str, Any], found: Summary, is_partial: bool) -> None:
    rows = [("format", facts["format"]), ("compression", facts["compression"] or "none")]
    rows += [("splits", ", ".join(facts["splits"]))] if facts["splits"] else []
    rows += [("shards", f"{facts['shards']:,}")]
    rows += [] if facts["bytes"] is None else [("size", format_size(facts["bytes"]))]
    rows += [("records", f"{found.records:,}{' or more' * is_partial}")]
    rows += [("metadata", summarize_value(facts["metadata"]))] if facts["metadata"] else []
    emit_table(rows)
    if facts["fields"]:
        emit()
        emit_table([("field", "type", "shape", ""), *(_field_row(*item) for item in facts["fields"].items())])
    for path, tally in found.tallies.items():
        emit()
        emit_table([(path, "count"), *((_label(value), f"{count:,}") for value, count in tally.most_common())])


def _field_row(name: str, field: dict[str, Any]) -> tuple[str, ...]:
    absence = f"absent from {field['absent']:,}" if field["absent"] else ""
    return name or "(the record)", field["type"], format_shape(field["shape"]), absence


def _label(value: Any) -> str:
    value = value.decode() if isinstance(value, bytes) and is_text(value) else value
    return value if isinstance(value, str) and 0 < len(value) <= 100 else summarize_value(value)

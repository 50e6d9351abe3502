"""`bale info`."""

from typing import Annotated, Any

import typer

from bale.cli import arguments as common
from bale.cli.advice import describe
from bale.cli.flags import Options
from bale.cli.terminal import damage_as_json, emit, emit_json, emit_table, progress_bar, remark, report_damage
from bale.display.value_text import format_shape, summarize_value, to_jsonable
from bale.ops.summary import Summary, summarize
from bale.ops.verify import open_to_inspect
from bale.schema.field import schema_to_json
from bale.schema.inference import is_text
from bale.sizes import format_size
from bale.views.slice import limited
from bale.views.view import View


def info(
    reading: Options,
    sources: common.Sources,
    schema: Annotated[bool, typer.Option("--schema", help="Print only the inferred schema, as JSON.")] = False,
    count: Annotated[
        list[str] | None, typer.Option(metavar="FIELD", help="Count a field's values. Repeatable.")
    ] = None,
    limit: Annotated[int | None, typer.Option(metavar="N", min=1, help="Read only the first N records.")] = None,
    format: common.FormatName = None,
    as_json: common.AsJson = False,
) -> int:
    """Describe a dataset: its format, size and fields."""
    options = {"format": format, **reading}
    with open_to_inspect(common.source_of(sources), **options) as view:
        with progress_bar() as progress:
            summary = summarize(limited(view, 0, limit), count or [], progress)
        if summary.undecodable and schema:
            raise summary.undecodable
        description = _summary_as_json(view, summary)
    if schema:
        emit_json(schema_to_json(summary.inference.schema()))
    elif as_json:
        emit_json(description)
    else:
        _print(description, summary, is_partial=summary.records == limit)
    if summary.undecodable:
        remark(f"the fields are unknown: {describe(summary.undecodable)}")
    return report_damage(view.damage)


def _summary_as_json(view: View, summary: Summary) -> dict[str, Any]:
    shards = view.shards
    # With --limit, most shards have not been opened, and opening all of them could take long.
    codecs = dict.fromkeys(shard.compression for shard in shards[:100])
    total = summary.inference.total
    fields = {
        "/".join(map(str, path)): {
            "type": " or ".join(sorted(field.types)) or "None",
            "shape": field.shape(total),
            "absent": total - field.present,
        }
        for path, field in summary.inference.fields.items()
    }
    return {
        "format": view.info.format_name,
        "compression": " and ".join(codec or "none" for codec in codecs) if any(codecs) else None,
        "splits": list(view.info.splits),
        "shards": len(shards),
        "bytes": None if view.pipe else sum(shard.file.size for shard in shards),
        "records": summary.records,
        "fields": None if summary.undecodable else fields,
        "metadata": to_jsonable(view.info.metadata, False),
        "counts": {
            path: [{"value": to_jsonable(value, True), "count": count} for value, count in tally.most_common()]
            for path, tally in summary.tallies.items()
        },
        "damage": damage_as_json(view.damage),
    }


def _print(description: dict[str, Any], summary: Summary, is_partial: bool) -> None:
    rows = [("format", description["format"]), ("compression", description["compression"] or "none")]
    rows += [("splits", ", ".join(description["splits"]))] if description["splits"] else []
    rows += [("shards", f"{description['shards']:,}")]
    rows += [] if description["bytes"] is None else [("size", format_size(description["bytes"]))]
    rows += [("records", f"{summary.records:,}{' or more' * is_partial}")]
    rows += [("metadata", summarize_value(description["metadata"]))] if description["metadata"] else []
    emit_table(rows)
    if description["fields"]:
        emit()
        emit_table([("field", "type", "shape", ""), *(_field_row(*item) for item in description["fields"].items())])
    for path, tally in summary.tallies.items():
        emit()
        emit_table([(path, "count"), *((_label(value), f"{count:,}") for value, count in tally.most_common())])


def _field_row(name: str, field: dict[str, Any]) -> tuple[str, ...]:
    absence = f"absent from {field['absent']:,}" if field["absent"] else ""
    return name or "(the record)", field["type"], format_shape(field["shape"]), absence


def _label(value: Any) -> str:
    value = value.decode() if isinstance(value, bytes) and is_text(value) else value
    return value if isinstance(value, str) and 0 < len(value) <= 100 else summarize_value(value)

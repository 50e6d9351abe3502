"""`bale stats`."""

import math
import sys

from bale.cli import arguments as common
from bale.cli.flags import Options
from bale.cli.terminal import emit, emit_json, emit_table, progress_bar, report_damage
from bale.display import stats_text
from bale.display.value_text import format_count
from bale.ops.stats import Statistics
from bale.ops.verify import open_tolerantly
from bale.views.slice import limited


def stats(
    reading: Options,
    sources: common.Sources,
    fields: common.Fields = None,
    schema: common.SchemaText = None,
    limit: common.Limit = None,
    format: common.FormatName = None,
    as_json: common.AsJson = False,
) -> int:
    """Describe the values of each field."""
    options = {"format": format, "fields": common.split_names(fields), "schema": common.load_schema(schema), **reading}
    with open_tolerantly(common.source_of(sources), **options) as view, progress_bar() as progress:
        figures = Statistics.of(limited(view, 0, limit), progress).figures()
    if as_json:
        emit_json(figures)
    else:
        _print(figures)
    return report_damage(view.damage)


def _bars(counts: list[int]) -> str:
    levels = " ▁▂▃▄▅▆▇█" if (sys.stdout.encoding or "").lower().startswith("utf") else " .:-=+*%#"
    return "".join(levels[math.ceil(8 * count / max(counts))] for count in counts)


def _print(figures: stats_text.StatsDict) -> None:
    emit(format_count(figures["records"], "record") + ". A ~ marks an estimate" * stats_text.has_estimates(figures))
    for path, field in figures["fields"].items():
        emit()
        emit(f"{path or '(the record)'}: {stats_text.field_heading(field)}")
        for label, text, histogram in stats_text.field_lines(field):
            emit(f"  {label:<12}{text}" + (f"  {_bars(histogram['counts'])}" if histogram else ""))
        if commonest := stats_text.most_common_values(field)[:5]:
            emit(f"  {'commonest':<12}" + ", ".join(f"{label} ({count})" for label, _, count in commonest))
        emit_table(stats_text.element_rows(field), "  ")

"""The statistics section of the HTML page, with one card of charts for each field."""

from typing import Any

from bale.display import stats_text
from bale.display.markup import escape_html

_MAX_CARDS = 200
_MAX_COMMON_VALUES = 6
_CHART_HEIGHT = 40


def _histogram_svg(histogram: dict[str, Any]) -> str:
    counts = histogram["counts"]
    edges = list(map(stats_text.format_number, histogram["edges"]))
    bars = []
    for index, count in enumerate(counts):
        if count:
            height = max(_CHART_HEIGHT * count / max(counts), 1)
            bars.append(
                f'<rect x="{index + 0.06}" y="{_CHART_HEIGHT - height:.1f}" width=".88" height="{height:.1f}">'
                f"<title>from {edges[index]} up to {edges[index + 1]}: {count:,}</title></rect>"
            )
    view_box = f"0 0 {len(counts)} {_CHART_HEIGHT}"
    return f'<svg role="img" viewBox="{view_box}" preserveAspectRatio="none">{"".join(bars)}</svg>'


def _field_card(path: str, field: stats_text.StatsDict) -> str:
    title = escape_html(path or "(the record)")
    parts = [f"<h3>{title} <small>{escape_html(stats_text.field_heading(field))}</small></h3>"]
    for line in stats_text.field_lines(field):
        if line.histogram:
            parts.append(_histogram_svg(line.histogram))
        parts.append(f"<p><b>{line.label}</b> {escape_html(line.text)}</p>")
    if common := stats_text.most_common_values(field)[:_MAX_COMMON_VALUES]:
        max_count = common[0][1]
        rows = (
            f'<tr><td>{escape_html(label)}<td class="bar"><i style="width:{count / max_count:.0%}"></i><td>{count_text}'
            for label, count, count_text in common
        )
        parts.append(f'<table class="common">{"".join(rows)}</table>')
    if elements := stats_text.element_rows(field):
        table = "".join("<tr><td>" + "<td>".join(row) for row in elements)
        parts.append(f"<details><summary>Each element</summary><table>{table}</table></details>")
    return f"<article>{''.join(parts)}</article>"


def render_charts(statistics: stats_text.StatsDict, remark: str) -> str:
    """Return the HTML for the result of `bale.stats`. `remark` is shown next to the heading."""
    fields = list(statistics["fields"].items())
    remarks = [remark]
    if stats_text.has_estimates(statistics):
        remarks.append("A ~ marks an estimate.")
    if len(fields) > _MAX_CARDS:
        remarks.append(f"`bale stats` has all {len(fields):,} fields.")
    cards = "".join(_field_card(path, field) for path, field in fields[:_MAX_CARDS])
    heading = f"<summary><h2>Statistics</h2> <small>{escape_html(' '.join(remarks))}</small></summary>"
    return f'<details id="statistics" open>{heading}<div class="cards">{cards}</div></details>'

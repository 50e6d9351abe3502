"""A card of charts for each field."""

from typing import Any

from bale.display import figures
from bale.display.markup import text

_MOST_CARDS = 200


def _histogram(histogram: dict[str, Any]) -> str:
    counts, edges = histogram["counts"], list(map(figures.number, histogram["edges"]))
    bars = (
        f'<rect x="{at + 0.06}" y="{40 - (height := max(40 * count / max(counts), 1)):.1f}" width=".88" '
        f'height="{height:.1f}"><title>from {edges[at]} up to {edges[at + 1]}: {count:,}</title></rect>'
        for at, count in enumerate(counts)
        if count
    )
    return f'<svg role="img" viewBox="0 0 {len(counts)} 40" preserveAspectRatio="none">{"".join(bars)}</svg>'


def _card(path: str, field: figures.Figures) -> str:
    parts = [f"<h3>{text(path or '(the record)')} <small>{text(figures.heading(field))}</small></h3>"]
    for label, words, histogram in figures.lines_of(field):
        parts += [_histogram(histogram) if histogram else "", f"<p><b>{label}</b> {text(words)}</p>"]
    if common := figures.commonest_of(field)[:6]:
        rows = (
            f'<tr><td>{text(label)}<td class="bar"><i style="width:{count / common[0][1]:.0%}"></i><td>{shown}'
            for label, count, shown in common
        )
        parts.append(f'<table class="common">{"".join(rows)}</table>')
    if elements := figures.element_rows(field):
        table = "".join("<tr><td>" + "<td>".join(row) for row in elements)
        parts.append(f"<details><summary>Each element</summary><table>{table}</table></details>")
    return f"<article>{''.join(parts)}</article>"


def charts_of(statistics: figures.Figures, remark: str) -> str:
    fields = list(statistics["fields"].items())
    remarks = [remark, "A ~ marks an estimate." * figures.has_estimates(statistics)]
    remarks += [f"`bale stats` has all {len(fields):,} fields." * (len(fields) > _MOST_CARDS)]
    cards = "".join(_card(*pair) for pair in fields[:_MOST_CARDS])
    heading = f"<summary><h2>Statistics</h2> <small>{text(' '.join(remarks))}</small></summary>"
    return f'<details id="statistics" open>{heading}<div class="cards">{cards}</div></details>'

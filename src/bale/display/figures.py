"""The result of `stats` in words, for the terminal and the page alike. A `~` marks an estimate."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from bale.display.rendering import shape_text, summary

Figures = dict[str, Any]

_MEASURES = ("length", "characters", "bytes", "width", "height", "channels")


class Line(NamedTuple):
    label: str
    text: str
    histogram: dict[str, Any] | None = None


def number(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:,.0f}" if 1e4 <= abs(value) < 1e15 else f"{value:.4g}"
    return f"{value:,}" if type(value) is int else "-" if value is None else str(value)


def mark(figures: Figures, name: str) -> str:
    return "~" * (name in figures["estimated"])


def has_estimates(figures: Any) -> bool:
    return isinstance(figures, dict) and (
        bool(isinstance(own := figures.get("estimated"), list) and own) or any(map(has_estimates, figures.values()))
    )


def heading(field: Figures) -> str:
    shape = "" if field["shape"] == [] or field["type"] == "None" else f" {shape_text(field['shape'])}"
    return f"{field['type']}{shape}" + (f", absent from {field['absent']:,}" if field["absent"] else "")


def _spread(label: str, figures: Figures, *, has_quantiles: bool) -> Iterator[Line]:
    if figures["min"] is None:
        return
    if figures["min"] == figures["max"]:
        yield Line(label, f"always {number(figures['min'])}")
        return
    text = f"{number(figures['min'])} to {number(figures['max'])}"
    if quantiles := figures.get("quantiles"):
        text += f", mean {number(figures['mean'])}"
        median = f", median {mark(figures, 'quantiles')}{number(quantiles['50%'])}"
        text += f", deviation {number(figures['std'])}" if has_quantiles else median
    yield Line(label, text, figures.get("histogram"))
    if quantiles and has_quantiles:
        each = (f"{name}: {mark(figures, 'quantiles')}{number(value)}" for name, value in quantiles.items())
        yield Line("quantiles", "  ".join(each))


def lines_of(field: Figures) -> Iterator[Line]:
    yield from _spread("values", field, has_quantiles=True) if "min" in field else ()
    if odd := [
        f"{field[name]:,} {word}" for name, word in (("nan", "NaN"), ("infinite", "infinite")) if field.get(name)
    ]:
        yield Line("not finite", ", ".join(odd))
    for name in (name for name in _MEASURES if name in field):
        if name != "length" or not field["shape"] or field["shape"][0] is None:
            yield from _spread(name, field[name], has_quantiles=False)
    if "formats" in field:
        formats = field["formats"] | {"unreadable": field.get("unreadable")}
        yield Line("formats", ", ".join(f"{name} {count:,}" for name, count in formats.items() if count))
    if field.get("distinct") and "min" not in field:
        yield Line("distinct", f"{field['distinct']:,}")


def commonest_of(field: Figures) -> list[tuple[str, int, str]]:
    """Each value, its count, and that as text. Values that occur once say nothing, unless they are all there is."""
    items = field.get("commonest", [])
    is_all = field.get("distinct") == len(items)
    return [
        (_label(item["value"]), item["count"], f"{mark(field, 'commonest')}{item['count']:,}")
        for item in items
        if is_all or item["count"] > 1
    ]


def _label(value: Any) -> str:
    if isinstance(value, dict):
        return f"base64 {value['$bytes']:.32}"
    return summary(value[:40]) + "..." * (len(value) > 40) if isinstance(value, str) else number(value)


def element_rows(field: Figures) -> list[list[str]]:
    """A table with its heading, or nothing."""
    if not (elements := field.get("elements")):
        return []
    columns = {name: (elements[name], "") for name in ("min", "max", "mean", "std")}
    columns |= {name: (elements["quantiles"][name], mark(elements, "quantiles")) for name in ("1%", "50%", "99%")}
    cells = [[prefix + number(value) for value in np.array(own, object).flat] for own, prefix in columns.values()]
    places = [str(list(index)) for index in np.ndindex(*elements["shape"])]
    return [["element", *columns], *map(list, zip(places, *cells, strict=True))]

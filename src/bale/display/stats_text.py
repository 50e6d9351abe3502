"""Text that describes the result of `bale.stats`, for both the terminal and the HTML page. `~` marks an estimate."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from bale.display.value_text import format_shape, summarize_value

# The result of `bale.stats`, or a dict inside it.
StatsDict = dict[str, Any]

_MEASURES = ("length", "characters", "bytes", "duration", "fps", "frames", "width", "height", "sample_rate", "channels")
_MAX_LABEL_LENGTH = 40


class Line(NamedTuple):
    """One labelled line in the description of a field, with a histogram to draw beside it if there is one."""

    label: str
    text: str
    histogram: dict[str, Any] | None = None


def format_number(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:,.0f}" if 1e4 <= abs(value) < 1e15 else f"{value:.4g}"
    if type(value) is int:
        return f"{value:,}"
    return "-" if value is None else str(value)


def estimate_mark(stats: StatsDict, name: str) -> str:
    """Return "~" if the statistic `name` is an estimate, and "" otherwise."""
    return "~" if name in stats["estimated"] else ""


def has_estimates(stats: Any) -> bool:
    """Return whether any statistic, at any level, is an estimate."""
    if not isinstance(stats, dict):
        return False
    estimated = stats.get("estimated")
    if isinstance(estimated, list) and estimated:
        return True
    return any(map(has_estimates, stats.values()))


def field_heading(field: StatsDict) -> str:
    """Return a field's type and shape, and the number of records that lack it."""
    text = str(field["type"])
    if field["shape"] != [] and field["type"] != "None":
        text += f" {format_shape(field['shape'])}"
    if field["absent"]:
        text += f", absent from {field['absent']:,}"
    return text


def _distribution_lines(label: str, stats: StatsDict, *, detailed: bool) -> Iterator[Line]:
    """Describe a distribution. `detailed` adds the deviation and all quantiles, instead of only the median."""
    if stats["min"] is None:
        return
    if stats["min"] == stats["max"]:
        yield Line(label, f"always {format_number(stats['min'])}")
        return
    text = f"{format_number(stats['min'])} to {format_number(stats['max'])}"
    if quantiles := stats.get("quantiles"):
        text += f", mean {format_number(stats['mean'])}"
        if detailed:
            text += f", deviation {format_number(stats['std'])}"
        else:
            text += f", median {estimate_mark(stats, 'quantiles')}{format_number(quantiles['50%'])}"
    yield Line(label, text, stats.get("histogram"))
    if quantiles and detailed:
        mark = estimate_mark(stats, "quantiles")
        parts = (f"{name}: {mark}{format_number(value)}" for name, value in quantiles.items())
        yield Line("quantiles", "  ".join(parts))


def field_lines(field: StatsDict) -> Iterator[Line]:
    """Yield the lines that describe one field's statistics."""
    if "min" in field:
        yield from _distribution_lines("values", field, detailed=True)
    labels = {"nan": "NaN", "infinite": "infinite"}
    not_finite = [f"{field[name]:,} {label}" for name, label in labels.items() if field.get(name)]
    if not_finite:
        yield Line("not finite", ", ".join(not_finite))
    for name in _MEASURES:
        if name not in field:
            continue
        # The heading already shows a fixed length, as part of the shape.
        is_fixed_length = name == "length" and field["shape"] and field["shape"][0] is not None
        if not is_fixed_length:
            yield from _distribution_lines(name, field[name], detailed=False)
    if "formats" in field:
        formats = field["formats"] | {"unreadable": field.get("unreadable")}
        yield Line("formats", ", ".join(f"{name} {count:,}" for name, count in formats.items() if count))
    if field.get("distinct") and "min" not in field:
        yield Line("distinct", f"{field['distinct']:,}")


def most_common_values(field: StatsDict) -> list[tuple[str, int, str]]:
    """Return `(label, count, count as text)` for each of the field's most common values.

    Values that occur only once are left out, unless the list covers every distinct value.
    """
    items = field.get("commonest", [])
    is_complete = field.get("distinct") == len(items)
    return [
        (_value_label(item["value"]), item["count"], f"{estimate_mark(field, 'commonest')}{item['count']:,}")
        for item in items
        if is_complete or item["count"] > 1
    ]


def _value_label(value: Any) -> str:
    if isinstance(value, dict):
        return f"base64 {value['$bytes']:.32}"
    if isinstance(value, str):
        return summarize_value(value[:_MAX_LABEL_LENGTH]) + ("..." if len(value) > _MAX_LABEL_LENGTH else "")
    return format_number(value)


def element_rows(field: StatsDict) -> list[list[str]]:
    """Return a table with a header and a row for each array element, or [] if the field has no such statistics."""
    elements = field.get("elements")
    if not elements:
        return []
    # Each column has its nested values, and the prefix that marks them as estimates.
    columns = {name: (elements[name], "") for name in ("min", "max", "mean", "std")}
    columns |= {
        name: (elements["quantiles"][name], estimate_mark(elements, "quantiles")) for name in ("1%", "50%", "99%")
    }
    cells = [
        [prefix + format_number(value) for value in np.array(values, object).flat]
        for values, prefix in columns.values()
    ]
    indices = [str(list(index)) for index in np.ndindex(*elements["shape"])]
    return [["element", *columns], *map(list, zip(indices, *cells, strict=True))]

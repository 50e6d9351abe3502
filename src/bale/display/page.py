"""Records as one HTML page, which asks for nothing outside itself. Everything that comes from the data is escaped."""

import base64
import hashlib
import html
from collections.abc import Iterable
from importlib.resources import files
from typing import Any

import numpy as np

from bale.display.markup import text
from bale.display.rendering import fields_in, summary
from bale.schema.inference import is_text
from bale.values.image import Image
from bale.values.media import Media
from bale.values.recordings import Audio, Video

_MOST_MEDIA, _MOST_ITEMS, _DEEPEST = 12, 100, 6
_PREVIEW, _PREVIEW_LINES, _LONGEST_TEXT = 280, 6, 200_000
# Sound and video are held whole.
_RECORDINGS_ON_A_PAGE = 128 << 20
# The keys of a chat's turns, as OpenAI and ShareGPT name them.
_TURNS = (("role", "content"), ("from", "value"))


def _prose(value: str) -> str:
    preview = "\n".join(value[:_PREVIEW].split("\n")[:_PREVIEW_LINES])
    if preview == value:
        return f'<div class="text" dir="auto">{text(value) or "<small>empty</small>"}</div>'
    rest = f"<small>and {len(value) - _LONGEST_TEXT:,} more characters</small>" * (len(value) > _LONGEST_TEXT)
    return (
        f'<details class="long"><summary><span class="text" dir="auto">{text(preview)}…</span> '
        f'<small>{len(value):,} characters</small></summary><div class="text" dir="auto">'
        f"{text(value[:_LONGEST_TEXT])}{rest}</div></details>"
    )


def _revealed(value: Any) -> Any:
    """Bytes as the text or the media that they are."""
    if type(value) is not bytes:
        return value
    if is_text(value):
        return value.decode()
    return next((cls(value) for cls in (Image, Video, Audio) if cls._format_of(value)), value)


def _turn_keys(item: Any) -> tuple[str, str] | None:
    is_turn = isinstance(item, dict)
    return next((keys for keys in _TURNS if is_turn and isinstance(item.get(keys[0]), str)), None)


class _Cells:
    def __init__(self) -> None:
        self._room = _RECORDINGS_ON_A_PAGE

    def fields(self, record: Any, depth: int = 0) -> str:
        rows = []
        for path, value in fields_in(record):
            cell = self._cell(value, depth)
            is_wide = cell.startswith('<div class="chat">') or len(path) > 24
            rows.append(f"<dt{' class=wide' * is_wide}>{text(path)}</dt><dd{' class=wide' * is_wide}>{cell}</dd>")
        return f"<dl>{''.join(rows)}</dl>"

    def _cell(self, value: Any, depth: int) -> str:
        value = _revealed(value)
        if isinstance(value, str):
            return _prose(value)
        if isinstance(value, Image | Audio | Video):
            self._room -= 0 if isinstance(value, Image) else len(value.data)
            return value._repr_html_() if isinstance(value, Image) or self._room >= 0 else text(repr(value))
        if isinstance(value, list | tuple) and value and depth < _DEEPEST and (items := self._items(value, depth + 1)):
            return items
        shown = f"<code>{text(summary(value))}</code>"
        if isinstance(value, np.ndarray) and value.size > 8 and value.dtype.kind in "iuf":
            with np.errstate(all="ignore"):
                mean = value.mean(dtype=np.float64)
                return f"{shown}<br><small>min {value.min():.4g}, mean {mean:.4g}, max {value.max():.4g}</small>"
        return shown

    def _items(self, values: list[Any] | tuple[Any, ...], depth: int) -> str | None:
        """None for a list that a line shows well."""
        items = list(map(_revealed, values[:_MOST_ITEMS]))
        if all(map(_turn_keys, items)) and any(keys[1] in item for item in items for keys in _TURNS):
            content = f'<div class="chat">{"".join(self._turn(item, depth) for item in items)}</div>'
        elif any(isinstance(item, Media) for item in items):
            del items[_MOST_MEDIA:]
            content = "".join(self._cell(item, depth) for item in items)
        elif len(items) == 1 and isinstance(items[0], str):
            content = _prose(items[0])
        elif all(isinstance(item, str) and len(item) < 40 for item in items):
            content = " ".join(f'<span class="word" dir="auto">{text(item)}</span>' for item in items)
        elif any(isinstance(item, str | dict) for item in items):
            cells = (self.fields(item, depth) if isinstance(item, dict) else self._cell(item, depth) for item in items)
            content = f'<ol start="0"><li>{"<li>".join(cells)}</ol>'
            content = f"<details><summary>{len(values):,} items</summary>{content}</details>" if items[5:] else content
        else:
            return None
        return content + f" <small>and {len(values) - len(items):,} more</small>" * (len(values) > len(items))

    def _turn(self, turn: dict[Any, Any], depth: int) -> str:
        who, what = _turn_keys(turn) or ("", "")
        rest = {key: value for key, value in turn.items() if key not in (who, what) and value is not None}
        content = "" if turn.get(what) is None else self._cell(turn[what], depth)
        side = " user" * (turn[who].lower() in ("user", "human"))
        return (
            f'<div class="turn{side}"><b>{text(turn[who])}</b>{content}{self.fields(rest, depth) if rest else ""}</div>'
        )


def page_of(title: str, records: Iterable[tuple[int, Any]], count: str, charts: str = "") -> str:
    """`count` says how many of all records these are."""
    style, script = (files(__package__).joinpath(name).read_text("utf-8") for name in ("page.css", "page.js"))
    digest, cells = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(), _Cells()
    policy = (
        f"default-src 'none'; img-src data:; media-src data:; style-src 'unsafe-inline'; script-src 'sha256-{digest}'"
    )
    sections = "\n".join(
        f"<section><h3>Record {number:,}</h3>{cells.fields(record)}</section>" for number, record in records
    )
    return f"""<!doctype html>
<html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="{policy}"><link rel="icon" href="data:,">
<title>{text(title)}</title><style>{style}</style>
<h1>{text(title)}</h1>
{charts}
<header><h2>Records</h2> <small>{text(count)}</small>
<input type="search" placeholder="Search these records" aria-label="Search these records"><output></output></header>
<main>{sections}</main>
<script>{script}</script></html>
"""


def framed(page: str) -> str:
    """For a notebook, whose own styles and scripts must stay apart from the page's."""
    style = "width: 100%; height: 32rem; border: 0; resize: vertical"
    return f'<iframe sandbox="allow-scripts" style="{style}" srcdoc="{html.escape(page)}"></iframe>'

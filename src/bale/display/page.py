"""Rendering of records as one self-contained HTML page.

The page loads nothing from outside: media is embedded, and a Content Security Policy allows only bale's own script.
Everything that comes from the dataset is escaped.
"""

import base64
import hashlib
import html
from collections.abc import Iterable
from importlib.resources import files
from typing import Any

import numpy as np

from bale.display.markup import escape_html
from bale.display.value_text import flatten_fields, summarize_value
from bale.schema.inference import is_text
from bale.values.audio import Audio
from bale.values.image import Image
from bale.values.media import Media
from bale.values.video import Video

_MAX_MEDIA_PER_LIST = 12
_MAX_ITEMS_PER_LIST = 100
_MAX_NESTING = 6
_PREVIEW_LENGTH = 280
_PREVIEW_LINES = 6
_MAX_TEXT_LENGTH = 200_000
# Audio and video are embedded whole, so their total size on one page is limited.
_MAX_AUDIO_VIDEO_BYTES = 128 << 20
# The keys for the speaker and the content of a chat turn, in OpenAI's and ShareGPT's conventions.
_CHAT_KEYS = (("role", "content"), ("from", "value"))


def _render_text(value: str) -> str:
    """Render text. Long text shows a preview, and expands on a click."""
    preview = "\n".join(value[:_PREVIEW_LENGTH].split("\n")[:_PREVIEW_LINES])
    if preview == value:
        return f'<div class="text" dir="auto">{escape_html(value) or "<small>empty</small>"}</div>'
    omitted = len(value) - _MAX_TEXT_LENGTH
    rest = f"<small>and {omitted:,} more characters</small>" if omitted > 0 else ""
    return (
        f'<details class="long"><summary><span class="text" dir="auto">{escape_html(preview)}…</span> '
        f'<small>{len(value):,} characters</small></summary><div class="text" dir="auto">'
        f"{escape_html(value[:_MAX_TEXT_LENGTH])}{rest}</div></details>"
    )


def _interpret_bytes(value: Any) -> Any:
    """Return bytes as text or media if they look like one of those, and any other value unchanged."""
    if type(value) is not bytes:
        return value
    if is_text(value):
        return value.decode()
    return next((cls(value) for cls in (Image, Video, Audio) if cls._detect_format(value)), value)


def _turn_keys(item: Any) -> tuple[str, str] | None:
    """Return the keys of the speaker and the content if `item` is a chat turn, and None otherwise."""
    if not isinstance(item, dict):
        return None
    return next((keys for keys in _CHAT_KEYS if isinstance(item.get(keys[0]), str)), None)


class _RecordRenderer:
    """Renders the records of one page, and counts their audio and video against the page's limit."""

    def __init__(self) -> None:
        self._remaining_bytes = _MAX_AUDIO_VIDEO_BYTES

    def render_fields(self, record: Any, depth: int = 0) -> str:
        rows = []
        for path, value in flatten_fields(record):
            cell = self._render_value(value, depth)
            is_wide = cell.startswith('<div class="chat">') or len(path) > 24
            attribute = " class=wide" if is_wide else ""
            rows.append(f"<dt{attribute}>{escape_html(path)}</dt><dd{attribute}>{cell}</dd>")
        return f"<dl>{''.join(rows)}</dl>"

    def _render_value(self, value: Any, depth: int) -> str:
        value = _interpret_bytes(value)
        if isinstance(value, str):
            return _render_text(value)
        if isinstance(value, Image):
            return value._repr_html_()
        if isinstance(value, Audio | Video):
            self._remaining_bytes -= value._size
            return value._repr_html_() if self._remaining_bytes >= 0 else escape_html(repr(value))
        if isinstance(value, list | tuple) and value and depth < _MAX_NESTING:
            rendered = self._render_list(value, depth + 1)
            if rendered:
                return rendered
        code = f"<code>{escape_html(summarize_value(value))}</code>"
        if isinstance(value, np.ndarray) and value.size > 8 and value.dtype.kind in "iuf":
            with np.errstate(all="ignore"):
                mean = value.mean(dtype=np.float64)
                return f"{code}<br><small>min {value.min():.4g}, mean {mean:.4g}, max {value.max():.4g}</small>"
        return code

    def _render_list(self, values: list[Any] | tuple[Any, ...], depth: int) -> str | None:
        """Render a list of chat turns, media, text or dicts. Returns None if a one-line summary is enough."""
        items = list(map(_interpret_bytes, values[:_MAX_ITEMS_PER_LIST]))
        if all(map(_turn_keys, items)) and any(keys[1] in item for item in items for keys in _CHAT_KEYS):
            content = f'<div class="chat">{"".join(self._render_turn(item, depth) for item in items)}</div>'
        elif any(isinstance(item, Media) for item in items):
            del items[_MAX_MEDIA_PER_LIST:]
            content = "".join(self._render_value(item, depth) for item in items)
        elif len(items) == 1 and isinstance(items[0], str):
            content = _render_text(items[0])
        elif all(isinstance(item, str) and len(item) < 40 for item in items):
            content = " ".join(f'<span class="word" dir="auto">{escape_html(item)}</span>' for item in items)
        elif any(isinstance(item, str | dict) for item in items):
            cells = (
                self.render_fields(item, depth) if isinstance(item, dict) else self._render_value(item, depth)
                for item in items
            )
            content = f'<ol start="0"><li>{"<li>".join(cells)}</ol>'
            if len(items) > 5:
                content = f"<details><summary>{len(values):,} items</summary>{content}</details>"
        else:
            return None
        if len(values) > len(items):
            content += f" <small>and {len(values) - len(items):,} more</small>"
        return content

    def _render_turn(self, turn: dict[Any, Any], depth: int) -> str:
        speaker_key, content_key = _turn_keys(turn) or ("", "")
        rest = {
            key: value for key, value in turn.items() if key not in (speaker_key, content_key) and value is not None
        }
        content = "" if turn.get(content_key) is None else self._render_value(turn[content_key], depth)
        css_class = "turn user" if turn[speaker_key].lower() in ("user", "human") else "turn"
        other_fields = self.render_fields(rest, depth) if rest else ""
        return f'<div class="{css_class}"><b>{escape_html(turn[speaker_key])}</b>{content}{other_fields}</div>'


def render_page(title: str, records: Iterable[tuple[int, Any]], count: str, charts: str = "") -> str:
    """Return the HTML page for `(index, record)` pairs.

    `count` is a caption that says how many of the dataset's records these are. `charts` is HTML from `render_charts`.
    """
    style, script = (files(__package__).joinpath(name).read_text("utf-8") for name in ("page.css", "page.js"))
    digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    renderer = _RecordRenderer()
    policy = (
        f"default-src 'none'; img-src data:; media-src data:; style-src 'unsafe-inline'; script-src 'sha256-{digest}'"
    )
    sections = "\n".join(
        f"<section><h3>Record {index:,}</h3>{renderer.render_fields(record)}</section>" for index, record in records
    )
    return f"""<!doctype html>
<html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="{policy}"><link rel="icon" href="data:,">
<title>{escape_html(title)}</title><style>{style}</style>
<h1>{escape_html(title)}</h1>
{charts}
<header><h2>Records</h2> <small>{escape_html(count)}</small>
<input type="search" placeholder="Search these records" aria-label="Search these records"><output></output></header>
<main>{sections}</main>
<script>{script}</script></html>
"""


def wrap_in_iframe(page: str) -> str:
    """Wrap a page in a sandboxed iframe, which keeps its styles and scripts apart from a notebook's."""
    style = "width: 100%; height: 32rem; border: 0; resize: vertical"
    return f'<iframe sandbox="allow-scripts" style="{style}" srcdoc="{html.escape(page)}"></iframe>'

"""Records as one self-contained HTML page. Everything that comes from the data is escaped."""

import base64
import html
import io
from collections.abc import Iterable
from typing import Any

import numpy as np

from bale.cli.rendering import fields_in, summary
from bale.cli.terminal import escaped
from bale.errors import BaleError
from bale.values.image import Image

_MAX_THUMBNAILS = 12
_HEAD = """<!doctype html>
<html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; img-src data:; style-src 'unsafe-inline'">
<style>
:root { color-scheme: light dark; font: 15px/1.4 system-ui, sans-serif }
body { margin: 1.5rem } h1 { font-size: 1.3rem; overflow-wrap: anywhere } h2 { font-size: 1rem; margin: 0 0 .5rem }
main { display: grid; gap: 1rem; grid-template-columns: repeat(auto-fill, minmax(min(24rem, 100%), 1fr)) }
section { border: 1px solid #8886; border-radius: .5rem; padding: 1rem }
dl { display: grid; gap: .3rem 1rem; grid-template-columns: fit-content(40%) 1fr; margin: 0 }
dt { opacity: .7 } dd { margin: 0; font: 13px/1.6 ui-monospace, monospace } dt, dd { overflow-wrap: anywhere }
img { max-width: 100%; min-width: 48px; image-rendering: pixelated; margin: 0 .25rem .25rem 0; vertical-align: top }
</style>
"""


def _text(value: str) -> str:
    return html.escape(escaped(value))


def _thumbnail(image: Image) -> str:
    """Encoded anew, so that the browser never sees the data's own bytes."""
    import PIL.Image

    try:
        picture = PIL.Image.fromarray(image.decode("RGB"))
    except BaleError as error:
        return _text(str(error))
    size, file = f"{picture.width} by {picture.height}", io.BytesIO()
    picture.thumbnail((160, 160))
    picture.save(file, "JPEG", quality=85)
    return (
        f'<img alt="{size}" title="{size}" src="data:image/jpeg;base64,{base64.b64encode(file.getvalue()).decode()}">'
    )


def _cell(value: Any) -> str:
    images = [item for item in (value if isinstance(value, list) else [value]) if isinstance(item, Image)]
    lines = ["".join(map(_thumbnail, images[:_MAX_THUMBNAILS]))] if images else []
    lines.append(_text(f"{len(images)} pictures" if images[1:] else summary(value)))
    if isinstance(value, np.ndarray) and value.size > 8 and value.dtype.kind in "iuf":
        with np.errstate(all="ignore"):
            lines.append(f"min {value.min():.4g}, mean {value.mean(dtype=np.float64):.4g}, max {value.max():.4g}")
    return "<br>".join(lines)


def page_of(title: str, records: Iterable[tuple[int, Any]]) -> bytes:
    parts = [_HEAD, f"<title>{_text(title)}</title><h1>{_text(title)}</h1><main>\n"]
    for number, record in records:
        rows = "".join(f"<dt>{_text(path)}</dt><dd>{_cell(value)}</dd>" for path, value in fields_in(record))
        parts.append(f"<section><h2>Record {number}</h2><dl>{rows}</dl></section>\n")
    return "".join([*parts, "</main></html>\n"]).encode()

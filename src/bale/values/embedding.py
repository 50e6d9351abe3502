"""Media as HTML that holds its own data, for pages and notebooks."""

import base64
import io

from bale.aliases import Array
from bale.sizes import describe_size

_THUMBNAIL = 256
_LARGEST_RECORDING = 16 << 20
_MEDIA_TYPES = {"mp3": "mpeg", "m4a": "mp4", "mov": "mp4", "mkv": "webm", "ogv": "ogg"}


def figure(content: str, facts: list[str], format: str, size: int) -> str:
    import html  # Slow to import.

    caption = html.escape(", ".join([*facts, format, describe_size(size)]))
    return f"<figure>{content}<figcaption>{caption}</figcaption></figure>"


def thumbnail(pixels: Array) -> str:
    """Encoded anew, so that the browser never sees the data's own bytes."""
    import PIL.Image

    picture, file = PIL.Image.fromarray(pixels), io.BytesIO()
    is_tiny = max(picture.size) < 96
    picture.thumbnail((_THUMBNAIL, _THUMBNAIL))
    picture.save(file, format := "png" if is_tiny else "jpeg", quality=85)
    width = picture.width * (96 // max(picture.size) if is_tiny else 1)
    source = f"data:image/{format};base64,{base64.b64encode(file.getvalue()).decode()}"
    style = f"image-rendering: {'pixelated' if is_tiny else 'auto'}"
    return f'<img alt="picture" width="{width}" style="{style}" src="{source}">'


def player(tag: str, format: str, data: bytes) -> str:
    if len(data) > _LARGEST_RECORDING:
        return "too large to play here"
    source = f"data:{tag}/{_MEDIA_TYPES.get(format, format)};base64,{base64.b64encode(data).decode()}"
    return f'<{tag} controls preload="metadata" src="{source}"></{tag}>'

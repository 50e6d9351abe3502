"""HTML previews of media, for pages and notebooks. The media is embedded as a data URL."""

import base64
import io

from bale.aliases import Array
from bale.sizes import format_size
from bale.values.media import Media

_THUMBNAIL_SIZE = 256
# Smaller images, such as MNIST's digits, are enlarged towards this size without smoothing.
_TINY_IMAGE_SIZE = 96
_MAX_PLAYER_BYTES = 16 << 20
_MIME_SUBTYPES = {"mp3": "mpeg", "m4a": "mp4", "mov": "mp4", "mkv": "webm", "ogv": "ogg"}


def figure_html(content: str, details: list[str], format: str, size: int) -> str:
    """Wrap the HTML `content` in a figure whose caption lists the details, the format and the size in bytes."""
    import html  # Imported late, to keep `import bale` fast.

    caption = html.escape(", ".join([*details, format, format_size(size)]))
    return f"<figure>{content}<figcaption>{caption}</figcaption></figure>"


def thumbnail_html(pixels: Array) -> str:
    """Return an `<img>` tag. The pixels are re-encoded, so the browser never parses the dataset's own bytes."""
    import PIL.Image

    image = PIL.Image.fromarray(pixels)
    is_tiny = max(image.size) < _TINY_IMAGE_SIZE
    format = "png" if is_tiny else "jpeg"
    image.thumbnail((_THUMBNAIL_SIZE, _THUMBNAIL_SIZE))
    file = io.BytesIO()
    image.save(file, format, quality=85)
    zoom = _TINY_IMAGE_SIZE // max(image.size) if is_tiny else 1
    url = f"data:image/{format};base64,{base64.b64encode(file.getvalue()).decode()}"
    style = f"image-rendering: {'pixelated' if is_tiny else 'auto'}"
    return f'<img alt="image" width="{image.width * zoom}" style="{style}" src="{url}">'


def player_figure_html(tag: str, media: Media) -> str:
    """Return a figure with an `<audio>` or `<video>` element, as `tag` says, or with a notice if the file is large."""
    player = "too large to play here"
    if media._size <= _MAX_PLAYER_BYTES:
        subtype = _MIME_SUBTYPES.get(media.format, media.format)
        url = f"data:{tag}/{subtype};base64,{base64.b64encode(media.data).decode()}"
        player = f'<{tag} controls preload="metadata" src="{url}"></{tag}>'
    return figure_html(player, [], media.format, media._size)

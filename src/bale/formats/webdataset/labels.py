"""What a member's name says of its field.

A field that has no fitting extension of its own gets one added. A remark in the member's header, where the user's name
would be, tells bale to take it off again. The remark is `+` for that, and then the name of a type if the extension
alone would give another.
"""

import functools
import re
from typing import NamedTuple
from urllib.parse import quote, unquote

from bale.io.shard_names import AUDIO_SUFFIXES, IMAGE_SUFFIXES

KEY = "__key__"
ADDED = "+"

_EXTENSIONS = {
    "text": "txt text transcript",
    "integer": "cls cls2 index inx id",
    "json": "json jsn",
    "msgpack": "mp msg",
    "cbor": "cbor",
    "npy": "npy",
    "npz": "npz",
    "ten": "ten tb",
    "pickle": "pkl pickle pyd",
    "torch": "pth",
    "picture": " ".join(IMAGE_SUFFIXES) + " apng dds dib ico j2k jpf jpx pcx psd sgi tga xbm xpm",
    "sound": " ".join(AUDIO_SUFFIXES) + " sox wma",
    "video": "mp4 ogv mjpeg avi mov h264 mpg mpeg webm wmv mkv video",
}
_KINDS = {extension: kind for kind, extensions in _EXTENSIONS.items() for extension in extensions.split()}
# What a name cannot hold, and a start that WebDataset would keep from being decoded.
_ESCAPED = re.compile(r"[/%\\\x00-\x1f\x7f\ud800-\udfff]|^_(?=_)")


class Label(NamedTuple):
    field: str
    kind: str
    is_gzipped: bool = False
    # The NumPy type of a single number.
    dtype: str = ""


@functools.lru_cache(4096)
def label_of(text: str) -> Label:
    """From the member's extensions, a slash, and its remark."""
    extensions, _, remark = text.partition("/")
    field, type_name = extensions.lower(), remark.removeprefix(ADDED)
    if remark.startswith(ADDED):
        field = unquote(extensions.rpartition(".")[0], errors="surrogateescape")
    if type_name == "bytes":
        return Label(field, "bytes")
    plain = extensions.lower().removesuffix(".gz")
    return Label(field, _KINDS.get(plain.rpartition(".")[2], "bytes"), len(plain) < len(extensions.lower()), type_name)


def escaped(field: str) -> str:
    return _ESCAPED.sub(lambda found: quote(found[0], "", errors="surrogateescape").replace("_", "%5F"), field)

"""The mapping from a tar member's name to a field name and a kind of value.

WebDataset names a member `KEY.FIELD`, and the last extension of FIELD says how to decode it. If a field's name lacks a
suitable extension, bale adds one, so `label` becomes `KEY.label.cls`. To get the original field back, bale leaves a
"remark" in the user name of the tar header, which other readers ignore. The remark starts with `+` if an extension was
added. The rest is a type name (`bytes` or a NumPy dtype) if the extension alone would give a different type.
"""

import functools
import re
from typing import NamedTuple
from urllib.parse import quote, unquote

from bale.io.shard_names import AUDIO_SUFFIXES, IMAGE_SUFFIXES

KEY = "__key__"
ADDED_EXTENSION = "+"

_EXTENSIONS_BY_KIND = {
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
    "image": " ".join(IMAGE_SUFFIXES) + " apng dds dib ico j2k jpf jpx pcx psd sgi tga xbm xpm",
    "audio": "wav flac ogg oga opus m4a aiff aif aac mp3 audio sox wma",
    "video": "mp4 ogv mjpeg avi mov h264 mpg mpeg webm wmv mkv video",
}
_KINDS_BY_EXTENSION = {
    extension: kind for kind, extensions in _EXTENSIONS_BY_KIND.items() for extension in extensions.split()
}
# Characters that a member name cannot contain, and a leading `__`, because webdataset does not decode such fields.
_NEEDS_ESCAPE = re.compile(r"[/%\\\x00-\x1f\x7f\ud800-\udfff]|^_(?=_)")
# These kinds are zip files, whose contents may be compressed.
ZIP_KINDS = ("npz", "torch")


class Label(NamedTuple):
    """The field that a member belongs to, and how to decode the member."""

    field: str
    kind: str
    is_gzipped: bool = False
    # The NumPy dtype to restore if the value is a scalar.
    dtype: str = ""
    # Whether the member can be larger after decompression than it is in the archive.
    can_expand: bool = False


@functools.lru_cache(4096)
def parse_label(text: str) -> Label:
    """Parse `EXTENSIONS/REMARK`, the form in which the core describes a member."""
    extensions, _, remark = text.partition("/")
    field, type_name = extensions.lower(), remark.removeprefix(ADDED_EXTENSION)
    if remark.startswith(ADDED_EXTENSION):
        field = unquote(extensions.rpartition(".")[0], errors="surrogateescape")
    if type_name == "bytes":
        return Label(field, "bytes")
    without_gz = extensions.lower().removesuffix(".gz")
    is_gzipped = len(without_gz) < len(extensions.lower())
    extension = without_gz.rpartition(".")[2]
    # An extension such as `au` may well be the name of a field of bytes, so it means audio only if bale added it.
    is_added_audio = remark.startswith(ADDED_EXTENSION) and extension in AUDIO_SUFFIXES
    kind = "audio" if is_added_audio else _KINDS_BY_EXTENSION.get(extension, "bytes")
    return Label(field, kind, is_gzipped, type_name, can_expand=is_gzipped or kind in ZIP_KINDS)


def escape_field_name(field: str) -> str:
    """Percent-encode the parts of a field name that a member name cannot contain."""
    return _NEEDS_ESCAPE.sub(lambda found: quote(found[0], "", errors="surrogateescape").replace("_", "%5F"), field)

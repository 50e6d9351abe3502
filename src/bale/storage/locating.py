"""The place that a path or a URL names."""

import os
import re
from collections.abc import Mapping
from typing import Any

from bale.storage.places import LocalPlace, Place


def place_of(path: Any, storage_options: Mapping[str, Any] | None = None) -> Place:
    text = os.fsdecode(path).removeprefix("file://")
    if not text:
        raise ValueError("the path is empty")
    if not re.match(r"[a-z][a-z0-9+]+://", text):
        return LocalPlace(os.path.expanduser(text))
    # These are slow to import.
    from bale.storage.object_stores import ObjectPlace
    from bale.storage.web import WebPlace

    return (WebPlace if text.startswith(("http://", "https://")) else ObjectPlace)(text, storage_options or {})

"""The place that a path or a URL names."""

import os
import re
from collections.abc import Mapping
from typing import Any

from bale.io.file import File
from bale.io.paths import LocalPath, Path


def resolve_path(
    path: Any, storage_options: Mapping[str, Any] | None = None, stores: dict[str, Any] | None = None
) -> Path:
    """Places for reading come with `stores`, in which they share connections and what listings have told."""
    text = os.fsdecode(path)
    if text.startswith("file://"):
        text = _path_in(text)
    if not text:
        raise ValueError("the path is empty")
    if not re.match(r"([a-z]+::)*[a-z][a-z0-9+]+://", text):
        return LocalPath(os.path.expanduser(text))
    # These are slow to import.
    if text.startswith(("http://", "https://")):
        from bale.io.web import WebPath

        return WebPath(text, storage_options or {})
    from bale.io.stores.paths import StorePath

    return StorePath.at(text, storage_options or {}, stores)


def _path_in(url: str) -> str:
    """Some programs quote such URLs and others do not, so a name that exists as it is written stands."""
    from urllib.parse import unquote

    path = re.sub(r"^file://(localhost(?=/))?", "", url)
    is_literal = os.path.exists(path) or ("%" in os.path.dirname(path) and os.path.isdir(os.path.dirname(path)))
    return path if is_literal else unquote(path, errors="surrogateescape")


def path_of_file(source: File) -> Path:
    return source.place or LocalPath(source.name)

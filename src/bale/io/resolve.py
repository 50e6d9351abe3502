"""Turns a local path or a URL into the right kind of `Path`."""

import os
import re
from collections.abc import Mapping
from typing import Any

from bale.io.file import File
from bale.io.paths import LocalPath, Path


def resolve_path(
    path: Any, storage_options: Mapping[str, Any] | None = None, stores: dict[str, Any] | None = None
) -> Path:
    """Return the `Path` for a string or a path-like object.

    A reader passes the same `stores` dict for all its paths, so that they share connections and cached listings.
    """
    text = os.fsdecode(path)
    if text.startswith("file://"):
        text = _parse_file_url(text)
    if not text:
        raise ValueError("The path is empty")
    if not re.match(r"([a-z]+::)*[a-z][a-z0-9+]+://", text):
        return LocalPath(os.path.expanduser(text))
    # The modules for remote paths are slow to import.
    if text.startswith(("http://", "https://")):
        from bale.io.web import WebPath

        return WebPath(text, storage_options or {})
    from bale.io.stores.paths import StorePath

    return StorePath.from_url(text, storage_options or {}, stores)


def _parse_file_url(url: str) -> str:
    """Return the path in a file:// URL. Not all programs escape these, so a path that exists as written is kept."""
    from urllib.parse import unquote

    path = re.sub(r"^file://(localhost(?=/))?", "", url)
    folder = os.path.dirname(path)
    is_literal = os.path.exists(path) or ("%" in folder and os.path.isdir(folder))
    return path if is_literal else unquote(path, errors="surrogateescape")


def path_of_file(file: File) -> Path:
    return file.remote_path or LocalPath(file.name)

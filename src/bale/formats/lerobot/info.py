"""Reads `meta/info.json`, which marks a LeRobot dataset, and fills in its templates of paths."""

import json
import math
import re
import string
from typing import Any

from bale.errors import FormatError
from bale.io.paths import Path

INFO_PATH = "meta/info.json"
TASKS_PATH = "meta/tasks.parquet"
# The key in info.json for the metadata for which LeRobot has no place of its own.
OTHER_METADATA = "bale_metadata"


def read_info(directory: Path) -> dict[str, Any] | None:
    """Return the content of `meta/info.json`, or None if it is not LeRobot's."""
    try:
        info = json.loads((directory / INFO_PATH).read_bytes())
    except (ValueError, RecursionError):
        return None
    return info if isinstance(info, dict) and "codebase_version" in info else None


def is_rate(value: Any) -> bool:
    return type(value) in (int, float) and 0 < value < math.inf


class PathTemplate:
    """A path in Python's format syntax. It comes from the data, so only plain `fields` with a width are filled in."""

    def __init__(self, info: dict[str, Any], key: str, fields: tuple[str, ...]) -> None:
        self._text = text = info.get(key)
        try:
            parts = list(string.Formatter().parse(text)) if isinstance(text, str) else None
        except ValueError:
            parts = None
        if parts is None or not all(self._is_plain(fields, *part[1:]) for part in parts):
            raise FormatError(f"{key} must be a path whose only fields are {', '.join(fields)}, not {text!r:.200}")

    @staticmethod
    def _is_plain(fields: tuple[str, ...], name: str | None, spec: str | None, conversion: str | None) -> bool:
        pattern = "s?" if name == "video_key" else r"(0\d\d?)?d?"
        return name is None or (name in fields and not conversion and bool(re.fullmatch(pattern, spec or "")))

    def __call__(self, **values: Any) -> str:
        return str(self._text).format(**values)

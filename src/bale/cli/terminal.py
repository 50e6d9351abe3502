"""Prints results and remarks. Control characters are escaped, so that data cannot send commands to the terminal."""

import dataclasses
import json
import os
import sys
from collections.abc import Iterable, Sequence
from typing import Any, TextIO

from bale.damage import Damage
from bale.errors import escape_controls
from bale.runtime.progress import Progress

CLEAN, DAMAGED, FAILED = 0, 1, 2


def stop_printing(stream: TextIO) -> None:
    """Redirect a closed pipe to /dev/null. Otherwise Python would fail to flush it on exit."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


def _print(text: str, stream: TextIO) -> bool:
    encoding = stream.encoding or "utf-8"
    try:
        print(escape_controls(text).encode(encoding, "backslashreplace").decode(encoding), file=stream, flush=True)
    except BrokenPipeError:
        stop_printing(stream)
        return False
    return True


def emit(line: str = "") -> bool:
    """Print one line of results. Return False if the reader has closed the pipe."""
    return _print(line, sys.stdout)


def emit_json(value: Any, indent: int | None = 2) -> bool:
    return all(emit(line) for line in json.dumps(value, indent=indent, allow_nan=False).split("\n"))


def emit_table(rows: Iterable[Sequence[str]], indent: str = "") -> bool:
    cells = [[escape_controls(cell) for cell in row] for row in rows]
    widths = [min(max(map(len, column)), 48) for column in zip(*cells, strict=True)]
    return all(emit(indent + "  ".join(map(str.ljust, row, widths)).rstrip()) for row in cells)


def remark(line: str) -> None:
    _print(f"bale: {line}", sys.stderr)


def report_damage(damage: list[Damage]) -> int:
    """Print the damage that was skipped, and return the exit status for it."""
    for item in damage:
        remark(f"damage: {item}")
    return DAMAGED if damage else CLEAN


def damage_as_json(damage: list[Damage]) -> list[dict[str, Any]]:
    return [dataclasses.asdict(item) for item in damage]


def progress_bar() -> Progress:
    return Progress(is_shown=sys.stderr.isatty(), delay=0.5)

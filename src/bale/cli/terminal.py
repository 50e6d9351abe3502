"""Printing. Whatever comes from data is escaped, so that it cannot steer the terminal."""

import dataclasses
import json
import os
import re
import sys
from collections.abc import Iterable, Sequence
from typing import Any, TextIO

from bale.damage import Damage
from bale.errors import escape_controls
from bale.runtime.progress import Progress

CLEAN, DAMAGED, FAILED = 0, 1, 2

_ARGUMENT = re.compile(
    r"(?<!\w)'(?:[^'\\]|\\.)*'(?!\w)|(?<!\w)\"(?:[^\"\\]|\\.)*\"|"  # Quoted data stays as it is.
    r"(?<= )(raw|overwrite|resume|allow_pickle|format|source_format|fields|rename|schema|split|max_record_size"
    r"|shard_size|protocol|version|path_column|config|classes|encoding|quote|header|keep_empty_rows|delimiter|row_group_size"
    r"|split_into|check|skip_lines)"
    r"(?:(=\d+)|=True|=)"
)
# Advice whose flag has another name than the argument.
_RENAMED = {"header=True": "--has-header", "header=False": "--no-header", "keep_empty_rows=False": "--drop-empty-rows"}


def stop_printing(stream: TextIO) -> None:
    """Or else Python would try to flush it when it exits."""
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
    """Print one line of results. Returns False if the reader has gone."""
    return _print(line, sys.stdout)


def emit_json(value: Any, indent: int | None = 2) -> bool:
    return all(emit(line) for line in json.dumps(value, indent=indent, allow_nan=False).split("\n"))


def emit_table(rows: Iterable[Sequence[str]], indent: str = "") -> bool:
    cells = [[escape_controls(cell) for cell in row] for row in rows]
    widths = [min(max(map(len, column)), 48) for column in zip(*cells, strict=True)]
    return all(emit(indent + "  ".join(map(str.ljust, row, widths)).rstrip()) for row in cells)


def remark(line: str) -> None:
    _print(f"bale: {line}", sys.stderr)


def explain(error: object) -> str:
    """An error's text, with the library's advice about arguments reworded for flags."""
    if isinstance(error, OSError) and error.strerror:
        return f"{error.filename}: {error.strerror}" if error.filename else error.strerror
    text = str(error) or type(error).__name__
    for argument, flag in _RENAMED.items():
        text = text.replace(f" {argument}", f" {flag}")
    return _ARGUMENT.sub(
        lambda found: "--" + found[1].replace("_", "-") + (found[2] or "") if found[1] else found[0], text
    )


def remark_on(damage: list[Damage]) -> int:
    """Mention skipped damage, and return the exit status that it calls for."""
    for item in damage:
        remark(f"damage: {item}")
    return DAMAGED if damage else CLEAN


def damage_as_json(damage: list[Damage]) -> list[dict[str, Any]]:
    return [dataclasses.asdict(item) for item in damage]


def progress_bar() -> Progress:
    return Progress(is_shown=sys.stderr.isatty(), delay=0.5)

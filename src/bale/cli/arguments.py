"""The arguments that several commands share, and functions that convert their text to values."""

import json
import re
import sys
from pathlib import Path
from typing import Annotated, Any

import typer

from bale.engine.processes import Runner
from bale.engine.ray_cluster import on_ray

Sources = Annotated[
    list[str], typer.Argument(metavar="SOURCE...", help="Files, directories, globs or name@N. - reads standard input.")
]
SourceArgument = Annotated[
    str, typer.Argument(help="A file, a directory, a quoted glob or name@N. - reads standard input.")
]
FormatName = Annotated[str | None, typer.Option("--format", help="The source's format. Default: detected.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON, for scripts.")]
Overwrite = Annotated[bool, typer.Option("--overwrite", help="Replace the destination if it exists.")]
Limit = Annotated[int | None, typer.Option(metavar="N", min=0, help="Read only the first N records.")]
Ray = Annotated[
    str | None, typer.Option("--ray", metavar="[ADDRESS]", help="Run on Ray, optionally on the cluster at ADDRESS.")
]
Fields = Annotated[list[str] | None, typer.Option(metavar="A,B/C", help="Read only these fields.")]
SchemaText = Annotated[
    str | None, typer.Option("--schema", metavar="SCHEMA", help='A JSON file, JSON text, "infer" or "stored".')
]


def source_of(sources: list[str] | str) -> Any:
    if isinstance(sources, str):
        return sys.stdin.buffer if sources == "-" else sources
    return [source_of(source) for source in sources]


def dest_of(dest: str | None, as_json: bool) -> Any:
    if dest == "-" and as_json:
        raise ValueError("--json needs standard output, so the records cannot go there too")
    return sys.stdout.buffer if dest == "-" else dest


def runner_of(address: str | None) -> Runner | None:
    return None if address is None else on_ray(address or None)


def with_ray_address(arguments: list[str]) -> list[str]:
    """Give a bare `--ray` an empty value, since Typer does not support options with an optional value."""
    following = [*arguments[1:], ""]
    is_address = re.compile(r"auto|local|ray://.+|[\w.-]+:\d+").fullmatch
    return [
        "--ray=" if word == "--ray" and not is_address(after) else word
        for word, after in zip(arguments, following, strict=False)
    ]


def split_names(lists: list[str] | None) -> list[str] | None:
    """Return the names in a repeatable flag whose values are separated by commas."""
    return [name for names in lists for name in names.split(",") if name] if lists else None


def load_schema(text: str | None) -> Any:
    """Return the value of `schema=` for the text of `--schema`."""
    if text is None or text in ("infer", "stored"):
        return text
    is_inline = text.lstrip().startswith("{")
    try:
        return json.loads(text if is_inline else Path(text).expanduser().read_bytes())
    except ValueError as error:
        raise ValueError(f"{'--schema' if is_inline else text} is not valid JSON: {error}") from None

"""The arguments that several commands share, and functions that convert their text to values."""

import json
import re
import sys
from pathlib import Path
from typing import Annotated, Any

import typer

from bale.engine.processes import Runner
from bale.engine.ray_cluster import on_ray
from bale.io.urls import is_secret_option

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
StorageOptions = Annotated[
    list[str] | None,
    typer.Option(
        "--storage-option",
        metavar="KEY=VALUE",
        help="An option for remote storage, such as anon=true or endpoint_url=URL. Repeat it for several.",
    ),
]


def parse_storage_options(texts: list[str] | None) -> dict[str, Any]:
    """Return `storage_options=` for the flags. Dots in a key nest it. Errors quote no flag, as it may be secret."""
    options: dict[str, Any] = {}
    for position, text in enumerate(texts or (), 1):
        key, equals, value = text.partition("=")
        if not equals or not re.fullmatch(r"[\w-]+(\.[\w-]+)*", key):
            raise ValueError(f"--storage-option takes KEY=VALUE, but number {position} has another form")
        *parents, name = key.split(".")
        group = options
        for parent in parents:
            group = group.setdefault(parent, {})
            if not isinstance(group, dict):
                raise ValueError(f"--storage-option gives {parent} both a value and options of its own")
        group[name] = _storage_value(key, value)
    return options


def _storage_value(key: str, text: str) -> Any:
    """Read `text` as JSON if it is JSON. A login or a header stays text even if it looks like a number."""
    if text in ("True", "False"):
        return text == "True"
    try:
        value = json.loads(text)
    except ValueError:
        return text
    is_text_option = is_secret_option(key) or re.search(r"user|name|project|profile|headers\.|_id$", key)
    return text if is_text_option and type(value) in (int, float) else value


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

"""The flags that say how to read a source. Every command that reads one takes all of them."""

import functools
import inspect
from collections.abc import Callable
from typing import Annotated, Any

import typer

from bale.sizes import parse_size

Reading = dict[str, Any]


def _reading(
    split: Annotated[
        str | None, typer.Option(help="Of a folder: train, test or all; for TFDS also train[:95%].")
    ] = None,
    config: Annotated[str | None, typer.Option(help="One of the configurations of a Hub repository.")] = None,
    raw: Annotated[bool, typer.Option("--raw", help="Take the payloads undecoded.")] = False,
    allow_pickle: Annotated[bool, typer.Option("--allow-pickle", help="Run and write pickles of any object.")] = False,
    delimiter: Annotated[
        str | None, typer.Option(metavar="CHAR", help="Of a CSV file, if it is not the one that bale finds.")
    ] = None,
    quote: Annotated[
        str | None, typer.Option(metavar="CHAR", help="Of a CSV file. An empty one makes quotes plain text.")
    ] = None,
    header: Annotated[str | None, typer.Option(metavar="A,B", help="The names of a CSV file that has none.")] = None,
    no_header: Annotated[bool, typer.Option("--no-header", help="A CSV file's first row is a record.")] = False,
    has_header: Annotated[
        bool, typer.Option("--has-header", help="A CSV file's first row is the header, whatever it holds.")
    ] = False,
    skip_lines: Annotated[
        int | None, typer.Option(metavar="N", min=0, help="The lines above a CSV file's table, such as a title.")
    ] = None,
    keep_empty_rows: Annotated[
        bool, typer.Option("--keep-empty-rows", help="Keep a CSV file's empty rows, even at its end.")
    ] = False,
    drop_empty_rows: Annotated[
        bool, typer.Option("--drop-empty-rows", help="Drop all of a CSV file's empty rows.")
    ] = False,
    encoding: Annotated[str | None, typer.Option(help="Of text that is not UTF-8 or UTF-16, such as cp1252.")] = None,
    classes: Annotated[str | None, typer.Option(metavar="A,B", help="A media folder's classes, in order.")] = None,
    on_damage: Annotated[str | None, typer.Option(metavar="skip", help="Skip damage, instead of stopping.")] = None,
    cache_dir: Annotated[str | None, typer.Option(metavar="DIR", help="Keep indexes and downloads here.")] = None,
    cache_size: Annotated[str | None, typer.Option(metavar="SIZE", help="The most that the cache holds.")] = None,
    read_ahead: Annotated[str | None, typer.Option(metavar="SIZE", help="Memory for remote reads: 256MB.")] = None,
    path_column: Annotated[str | None, typer.Option(help="The column of a manifest that names the files.")] = None,
    block_size: Annotated[
        int | None, typer.Option(metavar="N", min=1, help="Read LitData's tokens in blocks of so many.")
    ] = None,
    max_record_size: Annotated[
        str, typer.Option(metavar="SIZE", help="Refuse records larger than this: 2GiB.")
    ] = "2GiB",
) -> Reading:
    options = {
        "split": split,
        "config": config,
        "header": header.split(",") if header else has_header,
        "keep_empty_rows": keep_empty_rows,
        "encoding": encoding,
        "classes": classes and classes.split(","),
        "on_damage": on_damage,
        "cache_dir": cache_dir,
        "cache_size": cache_size,
        "read_ahead": read_ahead,
        "raw": raw,
        "allow_pickle": allow_pickle,
        "delimiter": "\t" if delimiter == r"\t" else delimiter,
        "path_column": path_column,
        "block_size": block_size,
    }
    size = int(max_record_size) if max_record_size.isdecimal() else parse_size(max_record_size)
    if sum([bool(header), has_header, no_header]) > 1:
        raise ValueError("choose one of --header, --has-header and --no-header")
    if keep_empty_rows and drop_empty_rows:
        raise ValueError("choose one of --keep-empty-rows and --drop-empty-rows")
    given = {name: value for name, value in options.items() if value} | {"max_record_size": size}
    # For these options, a false value is not the default.
    explicit = {
        "header": False if no_header else None,
        "keep_empty_rows": False if drop_empty_rows else None,
        "quote": quote,
        "skip_lines": skip_lines,
    }
    return given | {name: value for name, value in explicit.items() if value is not None}


READING_FLAGS = inspect.signature(_reading).parameters


def with_reading_flags(command: Callable[..., int]) -> Callable[..., int]:
    """Put the flags in place of the command's parameter `reading`, which gets them as options of `bale.open`."""
    own, flags = dict(inspect.signature(command).parameters), READING_FLAGS
    if own.pop("reading", None) is None:
        return command

    @functools.wraps(command)
    def run(**arguments: Any) -> int:
        reading = _reading(**{name: arguments.pop(name) for name in flags})
        return command(reading=reading, **arguments)

    run.__signature__ = inspect.Signature([*own.values(), *flags.values()])  # type: ignore[attr-defined]
    run.__annotations__ = {name: parameter.annotation for name, parameter in (own | dict(flags)).items()}
    return run

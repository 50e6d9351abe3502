"""`bale convert`."""

import contextlib
import re
import shlex
import sys
from collections.abc import Iterator
from typing import Annotated, Any

import typer

from bale.cli import arguments as common
from bale.cli.diff import diff_as_json, print_diff
from bale.cli.reading_options import Reading
from bale.cli.terminal import CLEAN, DAMAGED, emit, emit_json, progress_bar, remark, remark_on
from bale.display.value_text import format_count
from bale.io.urls import redact
from bale.ops.convert import Conversion, Result
from bale.ops.sampling import Choice


def convert(
    reading: Reading,
    sources: common.Sources,
    dest: Annotated[
        str, typer.Argument(help="Its suffixes give the format and the compression. - is standard output.")
    ],
    format: Annotated[str | None, typer.Option(help="The format of DEST, if its name does not tell.")] = None,
    source_format: Annotated[str | None, typer.Option(help="The format of SOURCE, if its bytes do not tell.")] = None,
    fields: common.Fields = None,
    rename: Annotated[list[str] | None, typer.Option(metavar="OLD=NEW,...", help="Rename fields.")] = None,
    schema: common.SchemaText = None,
    limit: common.Limit = None,
    shuffle: Annotated[bool, typer.Option("--shuffle", help="Write the records in a random order.")] = False,
    sample: Annotated[
        int | None, typer.Option(metavar="N", min=0, help="Only so many records, chosen at random.")
    ] = None,
    split_into: Annotated[
        str | None, typer.Option(metavar="NAME=SHARE,...", help="Write a dataset for each: train=0.9,test=0.1.")
    ] = None,
    seed: Annotated[int, typer.Option(metavar="N", help="Of --shuffle, --sample and --split-into.")] = 0,
    check: Annotated[bool, typer.Option("--check", help="Read the result back, and compare it.")] = False,
    compression: Annotated[str | None, typer.Option(help="A codec, or none.")] = None,
    shard_size: Annotated[
        str | None, typer.Option(metavar="SIZE", help="Records (10000) or bytes (256MB) in each shard.")
    ] = None,
    row_group_size: Annotated[
        str | None, typer.Option(metavar="SIZE", help="Records or bytes in each row group of a table.")
    ] = None,
    workers: Annotated[
        int | None, typer.Option(metavar="N", min=1, help="Processes. Default: one for each core.")
    ] = None,
    overwrite: common.Overwrite = False,
    resume: Annotated[bool, typer.Option("--resume", help="Continue an interrupted run.")] = False,
    layout: Annotated[str | None, typer.Option(help="imagenet: give pictures the keys of TensorFlow's models.")] = None,
    protocol: Annotated[str | None, typer.Option(help="DocArray's protocol.")] = None,
    version: Annotated[int | None, typer.Option(metavar="N", help="DocArray's version, 1 or 2.")] = None,
    ray: common.Ray = None,
    as_json: common.AsJson = False,
) -> int:
    """Convert, join, shuffle, sample or split datasets."""
    pairs = [pair.split("=") for pair in common.names_in(rename) or []]
    if any(len(pair) != 2 or not all(pair) for pair in pairs):
        raise ValueError("--rename takes OLD=NEW")
    options = {
        "fields": common.names_in(fields),
        "schema": common.schema_from(schema),
        "layout": layout,
        "format": format,
        "compression": compression,
        "shard_size": shard_size,
        "row_group_size": row_group_size,
        "protocol": protocol,
        "version": version,
        **reading,
    }
    renames = {old: new for old, new in pairs}  # noqa: C416
    source = common.source_of(sources if sources[1:] else sources[0])
    choice = Choice(limit, shuffle, seed, sample, None if split_into is None else _shares_in(split_into))
    job = Conversion(source, common.dest_of(dest, as_json), source_format, renames, choice, check, options)
    dest = redact(dest)
    if dest == "-" and sys.stdout.isatty() and (not job.target.format.is_text or job.target.options.compression):
        raise ValueError("these are binary records, which a terminal cannot show. Redirect standard output")
    with progress_bar() as progress, _naming_the_destination(dest):
        results = job.run(common.runner_of(ray) or workers, progress, overwrite=overwrite, resume=resume)
    results = [result._replace(dest=dest) for result in results] if split_into is None else results
    if as_json:
        total = {"records": sum(result.records for result in results), "dest": dest}
        splits = dict(zip(choice.split_into or (), map(_as_json, results), strict=False))
        emit_json({**total, "splits": splits} if splits else _as_json(results[0]))
    for result in () if as_json or dest == "-" else results:
        emit(f"{result.dest}: {format_count(result.records, 'record')}")
        if result.diff is not None:
            print_diff(result.diff, "the source", result.dest)
    if job.view.info.is_typed and not job.target.format.is_typed and "raw" not in reading:
        remark(
            'TFRecord records neither shapes nor text. To read them back, use schema "infer", '
            f"or the exact one that `bale info {shlex.join(map(redact, sources))} --schema` prints"
        )
    return remark_on(job.view.damage) or (DAMAGED if any(result.diff for result in results) else CLEAN)


def _shares_in(text: str) -> dict[str, float]:
    """Whole numbers are weights."""
    shares: dict[str, float] = {}
    for name, _, share in (pair.partition("=") for pair in text.split(",")):
        number = share.strip().removesuffix("%")
        if name.strip() in shares or not re.fullmatch(r"\d+\.?\d*|\.\d+", number):
            raise ValueError("--split-into takes each name once with its share, as in train=0.9,test=0.1")
        shares[name.strip()] = (
            float(number) / 100 if "%" in share else int(number) if number.isdecimal() else float(number)
        )
    return shares


def _as_json(result: Result) -> dict[str, Any]:
    check = {} if result.diff is None else {"check": diff_as_json(result.diff)}
    return {"records": result.records, "dest": result.dest, **check}


@contextlib.contextmanager
def _naming_the_destination(dest: str) -> Iterator[None]:
    """Whoever meant the last name for one more source must not be led to replace it."""
    try:
        yield
    except FileExistsError as error:
        existing, is_about_replacing, _ = str(error).partition(" exists. Pass overwrite")
        if not is_about_replacing:
            raise
        raise FileExistsError(
            f"{dest} is the destination, since it is named last, and {'it' if existing == dest else existing} exists. "
            "If you meant it as a source, add a new name after it. Only if its records may be lost, pass --overwrite"
        ) from None

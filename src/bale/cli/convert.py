"""`bale convert`."""

import re
import shlex
import sys
from typing import Annotated, Any

import typer

from bale.cli import arguments as common
from bale.cli.diff import diff_as_json, print_diff
from bale.cli.flags import Options
from bale.cli.terminal import CLEAN, DAMAGED, emit, emit_json, progress_bar, remark, report_damage
from bale.display.value_text import format_count
from bale.errors import DestinationExistsError
from bale.io.urls import redact
from bale.ops.convert.conversion import Conversion, Result
from bale.ops.convert.selection import RecordSelection


def convert(
    reading: Options,
    writing: Options,
    sources: common.Sources,
    dest: Annotated[
        str, typer.Argument(help="The new dataset. Its suffixes give the format and compression. - is stdout.")
    ],
    format: Annotated[str | None, typer.Option(help="The format of DEST. Default: from its name.")] = None,
    source_format: Annotated[str | None, typer.Option(help="The format of SOURCE. Default: detected.")] = None,
    fields: common.Fields = None,
    rename: Annotated[list[str] | None, typer.Option(metavar="OLD=NEW,...", help="Rename fields.")] = None,
    schema: common.SchemaText = None,
    limit: common.Limit = None,
    shuffle: Annotated[bool, typer.Option("--shuffle", help="Write the records in a random order.")] = False,
    sample: Annotated[
        int | None, typer.Option(metavar="N", min=0, help="Write only N records, chosen at random.")
    ] = None,
    split_into: Annotated[
        str | None, typer.Option(metavar="NAME=SHARE,...", help="Write a dataset for each split: train=0.9,test=0.1.")
    ] = None,
    seed: Annotated[int, typer.Option(metavar="N", help="The seed for --shuffle, --sample and --split-into.")] = 0,
    check: Annotated[bool, typer.Option("--check", help="Compare the result with the source.")] = False,
    compression: Annotated[str | None, typer.Option(help="A codec, or none.")] = None,
    shard_size: Annotated[
        str | None, typer.Option(metavar="SIZE", help="Records (10000) or bytes (256MB) in each shard.")
    ] = None,
    workers: Annotated[
        int | None, typer.Option(metavar="N", min=1, help="The number of processes. Default: one for each core.")
    ] = None,
    overwrite: common.Overwrite = False,
    resume: Annotated[bool, typer.Option("--resume", help="Continue an interrupted run.")] = False,
    ray: common.Ray = None,
    as_json: common.AsJson = False,
) -> int:
    """Convert, join, shuffle, sample or split datasets."""
    renames = _parse_renames(rename)
    options = {
        "fields": common.split_names(fields),
        "schema": common.load_schema(schema),
        "format": format,
        "compression": compression,
        "shard_size": shard_size,
        **writing,
        **reading,
    }
    source = common.source_of(sources if len(sources) > 1 else sources[0])
    shares = None if split_into is None else _parse_shares(split_into)
    selection = RecordSelection(limit, shuffle, seed, sample, shares)
    job = Conversion(source, common.dest_of(dest, as_json), source_format, renames, selection, check, options)
    dest = redact(dest)
    if dest == "-" and sys.stdout.isatty() and (not job.target.format.is_text or job.target.options.compression):
        raise ValueError("These are binary records, which a terminal cannot show. Redirect standard output")
    try:
        with progress_bar() as progress:
            results = job.run(common.runner_of(ray) or workers, progress, overwrite=overwrite, resume=resume)
    except DestinationExistsError as error:
        # Someone who forgot the destination must not be advised to overwrite their last source.
        existing = "it" if error.existing == dest else error.existing
        raise FileExistsError(
            f"{dest} is the destination, since it is named last, and {existing} exists. "
            "If you meant it as a source, add a new name after it. Only if its records may be lost, pass --overwrite"
        ) from None
    if shares is None:
        results = [results[0]._replace(dest=dest)]
    if as_json and shares:
        splits = dict(zip(shares, map(_as_json, results), strict=True))
        emit_json({"records": sum(result.records for result in results), "dest": dest, "splits": splits})
    elif as_json:
        emit_json(_as_json(results[0]))
    elif dest != "-":
        for result in results:
            emit(f"{result.dest}: {format_count(result.records, 'record')}")
            if result.diff is not None:
                print_diff(result.diff, "the source", result.dest)
    if job.view.info.is_typed and not job.target.format.is_typed and "raw" not in reading:
        remark(
            'TFRecord records neither shapes nor text. To read them back, use schema "infer", '
            f"or the exact one that `bale info {shlex.join(map(redact, sources))} --schema` prints"
        )
    return report_damage(job.view.damage) or (DAMAGED if any(result.diff for result in results) else CLEAN)


def _parse_renames(texts: list[str] | None) -> dict[str, str]:
    renames = {}
    for pair in common.split_names(texts) or ():
        old, _, new = pair.partition("=")
        if not old or not new or "=" in new:
            raise ValueError("--rename takes OLD=NEW")
        renames[old] = new
    return renames


def _parse_shares(text: str) -> dict[str, float]:
    """Parse `--split-into`. A share is a fraction, a percentage, or a whole number, which is a weight."""
    shares: dict[str, float] = {}
    for name, _, share in (pair.partition("=") for pair in text.split(",")):
        number = share.strip().removesuffix("%")
        if name.strip() in shares or not re.fullmatch(r"\d+\.?\d*|\.\d+", number):
            raise ValueError("--split-into takes each name once with its share, as in train=0.9,test=0.1")
        if "%" in share:
            shares[name.strip()] = float(number) / 100
        else:
            shares[name.strip()] = int(number) if number.isdecimal() else float(number)
    return shares


def _as_json(result: Result) -> dict[str, Any]:
    check = {} if result.diff is None else {"check": diff_as_json(result.diff)}
    return {"records": result.records, "dest": result.dest, **check}

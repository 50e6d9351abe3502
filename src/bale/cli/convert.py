"""`bale convert`."""

import shlex
import sys
from typing import Annotated

import typer

from bale.cli import arguments as common
from bale.cli.reading_options import Reading
from bale.cli.terminal import counted, emit, emit_json, progress_bar, remark, remark_on
from bale.jobs.conversion import Conversion


def convert(
    reading: Reading,
    source: common.Source,
    dest: Annotated[
        str, typer.Argument(help="Its suffixes give the format and the compression. - is standard output.")
    ],
    format: Annotated[str | None, typer.Option(help="The format of DEST, if its name does not tell.")] = None,
    source_format: Annotated[str | None, typer.Option(help="The format of SOURCE, if its bytes do not tell.")] = None,
    fields: common.Fields = None,
    rename: Annotated[list[str] | None, typer.Option(metavar="OLD=NEW,...", help="Rename fields.")] = None,
    schema: common.SchemaText = None,
    limit: common.Limit = None,
    compression: Annotated[str | None, typer.Option(help="A codec, or none.")] = None,
    shard_size: Annotated[str | None, typer.Option(help="Records (10000) or bytes (256MB) in each shard.")] = None,
    row_group_size: Annotated[str | None, typer.Option(help="Records or bytes in each row group of a table.")] = None,
    workers: Annotated[int | None, typer.Option(min=1, help="Processes. Default: one for each core.")] = None,
    overwrite: common.Overwrite = False,
    resume: Annotated[bool, typer.Option("--resume", help="Continue an interrupted run.")] = False,
    layout: Annotated[str | None, typer.Option(help="imagenet: give pictures the keys of TensorFlow's models.")] = None,
    protocol: Annotated[str | None, typer.Option(help="DocArray's protocol.")] = None,
    version: Annotated[int | None, typer.Option(help="DocArray's version, 1 or 2.")] = None,
    ray: common.Ray = None,
    as_json: common.AsJson = False,
) -> int:
    """Convert a dataset to another format, compression or number of shards."""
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
    job = Conversion(common.source_of(source), common.dest_of(dest, as_json), source_format, renames, limit, options)
    if dest == "-" and sys.stdout.isatty() and (not job.target.format.is_text or job.target.options.compression):
        raise ValueError("these are binary records, which a terminal cannot show. Redirect standard output")
    with progress_bar() as progress:
        count = job.run(common.runner_of(ray) or workers, progress, overwrite=overwrite, resume=resume)
    if dest != "-":
        emit_json({"records": count, "dest": dest}) if as_json else emit(f"{dest}: {counted(count, 'record')}")
    if job.view.is_typed and not job.target.format.is_typed and "raw" not in reading:
        remark(
            'TFRecord records neither shapes nor text. To read them back, use schema "infer", '
            f"or the exact one that `bale info {shlex.quote(source)} --schema` prints"
        )
    return remark_on(job.view.damage)

"""`bale manifest`."""

import shlex
from typing import Annotated

import typer

from bale.cli import arguments as common
from bale.cli.flags import Options
from bale.cli.terminal import CLEAN, emit, emit_json, progress_bar, remark
from bale.display.value_text import format_count
from bale.io.urls import redact
from bale.ops.manifest import write_manifest


def manifest(
    reading: Options,
    sources: common.Sources,
    dest: Annotated[str, typer.Argument(help="The manifest to write, such as train.manifest.")],
    format: common.FormatName = None,
    fields: common.Fields = None,
    schema: common.SchemaText = None,
    workers: Annotated[int | None, typer.Option(metavar="N", min=1, help="Scan in this many processes.")] = None,
    ray: common.Ray = None,
    overwrite: common.Overwrite = False,
    as_json: common.AsJson = False,
) -> int:
    """Describe many shards in one file, so that they open at once."""
    options = {"format": format, "fields": common.split_names(fields), "schema": common.load_schema(schema), **reading}
    with progress_bar() as progress:
        runner = common.runner_of(ray) or workers
        written = write_manifest(common.source_of(sources), dest, options, runner, progress, overwrite=overwrite)
    if as_json:
        emit_json({"dest": redact(dest), **written._asdict()})
    else:
        emit(f"{redact(dest)}: {format_count(written.records, 'record')} in {format_count(written.shards, 'shard')}")
    if written.root is not None:
        remark(
            f"the shards are outside the manifest's folder, so other users must pass --root {shlex.quote(written.root)}"
        )
    return CLEAN

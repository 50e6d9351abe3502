"""`bale index`."""

from typing import Annotated

import typer

from bale.cli import arguments as common
from bale.cli.terminal import CLEAN, emit, emit_json, progress_bar, remark
from bale.display.value_text import format_count
from bale.ops.index_files import write_index_files


def index(
    source: Annotated[str, typer.Argument(help="A TFRecord file, a directory, a quoted glob or name@N.")],
    dest: Annotated[
        str | None, typer.Argument(help="A file for one shard, or a directory. Default: next to each shard.")
    ] = None,
    suffix: Annotated[str, typer.Option(help="The suffix that replaces .tfrecord in an index's name.")] = ".tfindex",
    overwrite: common.Overwrite = False,
    as_json: common.AsJson = False,
    storage_option: common.StorageOptions = None,
) -> int:
    """Write the index files that DALI and the tfrecord package need."""
    storage_options = common.parse_storage_options(storage_option)
    with progress_bar() as progress:
        written = write_index_files(source, dest, suffix, overwrite, progress, storage_options)
    if as_json:
        emit_json([{"source": file.shard, "index": file.path, "records": file.records} for file in written])
    else:
        for file in written:
            emit(f"{file.path}: {format_count(file.records, 'record')}")
    if any(file.is_compressed for file in written):
        remark("offsets into a compressed file count its decompressed bytes, which DALI cannot use")
    return CLEAN

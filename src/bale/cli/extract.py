"""`bale extract`."""

from typing import Annotated

import typer

from bale.cli import arguments as common
from bale.cli.reading_options import Reading
from bale.cli.terminal import CLEAN, emit, progress_bar
from bale.dataset.opening import open as open_dataset
from bale.dataset.sequence import view_of
from bale.display.rendering import counted
from bale.ops import extract as extraction


def extract(
    reading: Reading,
    source: common.SourceArgument,
    directory: Annotated[str, typer.Argument(help="A new or empty directory.")],
    fields: common.Fields = None,
    schema: common.SchemaText = None,
    limit: common.Limit = None,
    format: common.FormatName = None,
) -> int:
    """Write pictures, video and sound as files.

    The other fields go to a metadata.jsonl, so that the folder converts back.
    """
    options = {
        "format": format,
        **reading,
        "fields": common.names_in(fields),
        "schema": common.schema_from(schema),
    }
    with (
        view_of(open_dataset(common.source_of(source), arrays="stored", **options)) as view,
        progress_bar() as progress,
    ):
        view = view.limited(0, limit)
        if schema is None and not view.is_typed and "raw" not in reading:
            view = view.with_schema(view.inferred_schema(progress))
        count = extraction.extract(view, directory, progress)
        view.pipeline.warn_of_unseen_fields()
    emit(f"{directory}: {counted(count, 'record')}")
    return CLEAN

"""`bale extract`."""

from typing import Annotated

import typer

from bale.cli import arguments as common
from bale.cli.flags import Options
from bale.cli.terminal import CLEAN, emit, progress_bar
from bale.dataset.dataset import view_of
from bale.dataset.opening import open as open_dataset
from bale.display.value_text import format_count
from bale.engine.tracking import with_inferred_schema
from bale.ops import extract as extraction
from bale.views.fields import warn_of_unseen_fields
from bale.views.slice import limited


def extract(
    reading: Options,
    source: common.SourceArgument,
    directory: Annotated[str, typer.Argument(help="A new or empty directory.")],
    fields: common.Fields = None,
    schema: common.SchemaText = None,
    limit: common.Limit = None,
    format: common.FormatName = None,
) -> int:
    """Write images, video and audio as files.

    The other fields go to a metadata.jsonl, so that the folder can be converted back.
    """
    options = {
        "format": format,
        **reading,
        "fields": common.split_names(fields),
        "schema": common.load_schema(schema),
    }
    with (
        view_of(open_dataset(common.source_of(source), arrays="stored", **options)) as view,
        progress_bar() as progress,
    ):
        view = limited(view, 0, limit)
        if schema is None and not view.info.is_typed and "raw" not in reading:
            view = with_inferred_schema(view, progress)
        count = extraction.extract(view, directory, progress)
        warn_of_unseen_fields(view)
    emit(f"{directory}: {format_count(count, 'record')}")
    return CLEAN

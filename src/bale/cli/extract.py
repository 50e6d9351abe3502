"""`bale extract`."""

from typing import Annotated

import typer

from bale.cli import arguments as common
from bale.cli.terminal import CLEAN, counted, emit, progress_bar
from bale.dataset.opening import infer_schema
from bale.dataset.opening import open as open_dataset
from bale.jobs import extraction


def extract(
    source: common.Source,
    directory: Annotated[str, typer.Argument(help="A new or empty directory.")],
    fields: common.Fields = None,
    schema: common.SchemaText = None,
    limit: common.Limit = None,
    split: common.Split = None,
    format: common.FormatName = None,
) -> int:
    """Write pictures, video and sound as files, with a metadata.jsonl that converts back."""
    options = {
        "format": format,
        "fields": common.names_in(fields),
        "schema": common.schema_from(schema),
        "split": split,
    }
    with open_dataset(common.source_of(source), arrays="stored", **options) as dataset, progress_bar() as progress:
        dataset = dataset._limited(0, limit)
        if schema is None and not dataset._is_typed:
            dataset = dataset._with_schema(infer_schema(dataset, progress))
        count = extraction.extract(dataset, directory, progress)
    emit(f"{directory}: {counted(count, 'record')}")
    return CLEAN

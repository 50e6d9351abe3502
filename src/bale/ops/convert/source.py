"""Opens the source of a conversion, which may be a list of sources in different formats."""

import os
from collections.abc import Callable, Sequence
from itertools import groupby
from typing import Any

from bale.dataset.dataset import Dataset
from bale.dataset.opening import open_view
from bale.engine.tracking import with_inferred_schema
from bale.formats.base.format import Format
from bale.formats.registry import likely_format
from bale.io.file_objects import ArrowStream
from bale.ops.convert.arguments import Arguments
from bale.ops.sources import refuse_unused_options, view_of_open_dataset
from bale.runtime.progress import Progress
from bale.views.concat import Concat
from bale.views.view import View


def includes_dataset(source: Any) -> bool:
    """Return whether the caller has opened `source`, or a part of it."""
    return any(isinstance(item, Dataset) for item in (source if isinstance(source, list | tuple) else [source]))


def takes_payloads(arguments: Arguments) -> bool:
    """Return whether `raw=True` applies to the destination, so that each record is written as a payload."""
    return arguments.raw and arguments.format.has_portable_payloads and not arguments.format.holds_bytes


def open_source(
    source: Any, format: str | None, arguments: Arguments, needs_seeking: Callable[[Format], bool] | None
) -> View:
    """Open each part of `source` once, with the options that apply to it, and join the parts.

    A pipe is copied to a temporary file if `needs_seeking` returns True for its format. `schema="infer"` is left to
    the conversion, which shows progress and stops at the limit.
    """
    if table := ArrowStream.of(source):
        source, format, needs_seeking = table, "arrow", None
    elif format is None and arguments.reading.keys() & {"layout", "path_column"}:
        format = "images"
    groups = _group_by_format(source) if isinstance(source, list | tuple) and format is None else []
    options = {**arguments.reading, "format": format, "raw": arguments.raw, "arrays": "stored"}
    options["storage_options"] = arguments.storage_options
    if options.get("schema") == "infer":
        del options["schema"]

    views, unused_by_group = [], []
    for group in groups or [source]:
        unused: dict[str, str] = {}
        if isinstance(group, Dataset):
            view = _view_of_dataset(group, arguments, unused)
        else:
            view = open_view(
                group,
                options,
                prefers_byte_records=takes_payloads(arguments),
                format_argument="source_format",
                unused=unused,
                needs_seeking=needs_seeking,
            )
        views.append(view)
        unused_by_group.append({name: message for name, message in unused.items() if name not in arguments.writing})
    refuse_unused_options(unused_by_group)
    return views[0] if len(views) == 1 else _join(views, arguments.raw)


def _group_by_format(sources: Sequence[Any]) -> list[Any]:
    """Return each `Dataset` alone, and a list for each stretch of other sources whose names imply one format."""

    def key(source: Any) -> object:
        if isinstance(source, Dataset):
            return object()
        return likely_format(os.fsdecode(source)) if isinstance(source, str | os.PathLike) else None

    groups = (list(group) for _, group in groupby(sources, key))
    return [group[0] if isinstance(group[0], Dataset) else group for group in groups]


def _view_of_dataset(dataset: Dataset, arguments: Arguments, unused: dict[str, str]) -> View:
    view = view_of_open_dataset(dataset, arguments.reading, unused)
    info = view.info
    has_byte_records = takes_payloads(arguments) and info.format is not None and info.format.holds_bytes
    if arguments.raw and not (info.options.raw or has_byte_records):
        raise TypeError("A dataset is read as it was opened. Give raw= to bale.open instead")
    return view


def _join(views: list[View], is_raw: bool) -> View:
    if any(view.pipe for view in views):
        raise ValueError("A pipe cannot be one of several sources of different formats")
    if any(view.info.is_typed for view in views) and not is_raw:
        views = [_with_types(view) for view in views]
    return Concat(views)


def _with_types(view: View) -> View:
    """Infer the types of records that have none, such as TFRecord's, so that they match the other sources."""
    has_types = view.info.is_typed or view.info.is_mapped or view.info.schema
    return view if has_types else with_inferred_schema(view, Progress())

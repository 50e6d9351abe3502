"""Opens the sources of jobs such as `diff` and `convert`, which also accept a `Dataset` or another library's table."""

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from bale.dataset.as_dataset import as_source
from bale.dataset.dataset import Dataset, view_of
from bale.dataset.opening import open_view
from bale.io.file_objects import ArrowStream
from bale.views.fields import keep_fields, paths_of
from bale.views.view import View


@contextlib.contextmanager
def viewing(source: Any, fields: Any = None, unused: dict[str, str] | None = None, **options: Any) -> Iterator[View]:
    """Yield a view of `source`, which is anything that `bale.open` takes, a `Dataset` or a table.

    The view is closed afterwards, unless it belongs to the caller's `Dataset`. `find_contents` describes `unused`.
    """
    source = as_source(source)
    if isinstance(source, Dataset):
        view = view_of_open_dataset(source, options, unused)
        yield view if fields is None else keep_fields(view, paths_of(fields, "fields"))
        return
    if table := ArrowStream.of(source):
        source = table
        options["format"] = "arrow"
    with open_view(source, {**options, "fields": fields}, unused=unused) as view:
        yield view


def view_of_open_dataset(dataset: Dataset, options: Mapping[str, Any], unused: dict[str, str] | None) -> View:
    """Return the view of `dataset`. It is already open, so `options` are refused, or entered in `unused`."""
    for name in options:
        if name == "allow_pickle":  # This may be meant for the job's destination.
            continue
        message = f"A dataset is read as it was opened. Give {name}= to bale.open instead"
        if unused is None:
            raise TypeError(message)
        unused[name] = message
    view = view_of(dataset)
    view.check_open(seeks=False)
    return view


def refuse_unused_options(unused_by_source: Sequence[Mapping[str, str]]) -> None:
    """Raise `TypeError` if an option was given for several sources, and applied to none of them."""
    for name, message in unused_by_source[0].items():
        if all(name in unused for unused in unused_by_source):
            raise TypeError(message)

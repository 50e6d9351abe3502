"""What the jobs that only read take for a source."""

import contextlib
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import groupby
from typing import Any

from bale.dataset.dataset import Dataset, view_of
from bale.dataset.opening import open as open_dataset
from bale.errors import UnknownOptionError
from bale.formats.registry import likely_format
from bale.io.file_objects import ArrowStream, wrap_file_object
from bale.views.fields import keep_fields, paths_of
from bale.views.view import View


def view_as_opened(dataset: Dataset, options: list[str]) -> View:
    if unusable := [name for name in options if name != "allow_pickle"]:
        cause = f"a dataset is read as it was opened. Give {unusable[0]}= to bale.open instead"
        raise UnknownOptionError(cause, unusable[0])
    view = view_of(dataset)
    view.check_open(seeks=False)
    return view


@contextlib.contextmanager
def viewing(source: Any, fields: Any = None, **options: Any) -> Iterator[View]:
    """Of what `bale.open` takes, a `Dataset`, or a table. Only what was opened here is closed."""
    if isinstance(source, Dataset):
        view = view_as_opened(source, list(options))
        yield view if fields is None else keep_fields(view, paths_of(fields, "fields"))
        return
    if table := ArrowStream.of(source):
        source, options = table, {**options, "format": "arrow"}
    with view_of(open_dataset(source, fields=fields, **options)) as view:
        yield view


def open_each(sources: Iterable[tuple[Any, Callable[..., View]]], options: dict[str, Any]) -> list[View]:
    """Each comes with what opens it, and gets those of the `options` that it knows. One that none knows is refused."""
    views, refusals = [], []
    for given, opened in sources:
        # A pipe keeps what was peeked at, for a second attempt.
        source = (
            wrap_file_object(given) if hasattr(given, "read") and not hasattr(given, "__arrow_c_stream__") else given
        )
        refused: dict[str, Exception] = {}
        while True:
            try:
                views.append(opened(source, **{name: value for name, value in options.items() if name not in refused}))
                break
            except UnknownOptionError as error:
                if error.option not in options.keys() - refused.keys():
                    raise
                refused[error.option] = error
        refusals.append(refused)
    for name, refusal in refusals[0].items():
        if all(name in refused for refused in refusals):
            raise refusal
    return views


def is_list(source: Any) -> bool:
    return isinstance(source, list | tuple)


def runs_of_one_kind(sources: Sequence[Any]) -> list[Any]:
    """Each `Dataset`, and a list for each run of other sources whose names promise one format."""

    def kind(source: Any) -> object:
        if isinstance(source, Dataset):
            return object()
        return likely_format(os.fsdecode(source)) if isinstance(source, str | os.PathLike) else None

    runs = (list(run) for _, run in groupby(sources, kind))
    return [run[0] if isinstance(run[0], Dataset) else run for run in runs]

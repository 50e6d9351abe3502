"""`bale.concat`, `bale.mix` and `bale.zip`."""

import operator
from collections.abc import Iterable
from typing import Any

from bale.dataset.as_dataset import as_dataset, is_columnar
from bale.dataset.dataset import Dataset, seekable_view_of, view_of
from bale.engine.engine import context_for
from bale.views import mix as mixing
from bale.views.concat import Concat
from bale.views.slice import without_slice
from bale.views.view import View
from bale.views.zip import Zip


class Mix(Dataset):
    """What `mix` returns."""

    __module__ = "bale"

    def counts(self, n: int) -> list[int]:
        """How far each source has come after the first `n` records, `start` included. `start=` takes this."""
        view, span = without_slice(view_of(self))
        assert isinstance(view, mixing.Mix)
        if span.step != 1 or not 0 <= operator.index(n) <= len(self):
            raise ValueError(f"n must lie between 0 and {len(self)}, in a mix that was not sliced with a step")
        return view.counts(span.start + int(n))


def _views_of(datasets: Iterable[Any]) -> list[View]:
    if isinstance(datasets, Dataset) or is_columnar(datasets):
        raise TypeError("Expected a list of datasets, not one dataset")
    if not (views := [seekable_view_of(as_dataset(data)) for data in datasets]):
        raise ValueError("There must be at least one dataset")
    return views


def concat(datasets: Iterable[Any]) -> Dataset:
    """A view of the datasets one after another. They may be of any formats, and be views themselves."""
    return Dataset(Concat(_views_of(datasets)))


def mix(
    datasets: Iterable[Any],
    weights: Iterable[float],
    *,
    length: int | None = None,
    seed: int | None = 0,
    blocks: bool | int | None = None,
    start: Iterable[int] | None = None,
) -> Mix:
    """A view in which the datasets take turns, each as often as its weight says, from the first records on.

    Each is shuffled anew for each of its passes, as by `shuffle` with `blocks`, or keeps its order if `seed` is None.
    Without a `length`, the mix ends before a record would repeat. `start` takes the `counts` of an earlier mix with the
    same seed, and goes on from there.
    """
    counts = None if start is None else list(start)
    return Mix(mixing.Mix(_views_of(datasets), list(weights), length, seed, blocks, counts))


def zip(datasets: Iterable[Any]) -> Dataset:
    """A view whose records have the fields of all the datasets, side by side.

    Each is a dataset, or anything that `as_dataset` takes. Unequal lengths or a clash of names raise `ValueError`.

        scored = bale.zip([dataset, {"score": scores}])
    """
    views = _views_of(datasets)
    return Dataset(Zip(views, context_for(views[0])))

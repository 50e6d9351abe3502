"""`bale.concat` and `bale.mix`."""

import operator
from collections.abc import Iterable

from bale.dataset.dataset import Dataset, seekable_view_of, view_of
from bale.views import mix as mixing
from bale.views.concat import Concat
from bale.views.slice import without_slice
from bale.views.view import View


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


def _views_of(datasets: Iterable[Dataset]) -> list[View]:
    if isinstance(datasets, Dataset):
        raise TypeError("Expected a list of datasets, not one dataset")
    if not (views := list(map(seekable_view_of, datasets))):
        raise ValueError("There must be at least one dataset")
    return views


def concat(datasets: Iterable[Dataset]) -> Dataset:
    """A view of the datasets one after another. They may be of any formats, and be views themselves."""
    return Dataset(Concat(_views_of(datasets)))


def mix(
    datasets: Iterable[Dataset],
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

"""Which records a conversion takes, in what order, and where each goes."""

import operator
import re
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from bale.registry import format_by_suffix
from bale.shards.format import Format
from bale.storage.places import Place
from bale.storage.shard_names import split_at_suffix
from bale.views.choosing import split
from bale.views.reordering import Selected, Shuffled
from bale.views.view import View


@dataclass(frozen=True)
class Choice:
    limit: int | None = None
    shuffle: bool = False
    seed: int = 0
    sample: int | None = None
    split_into: Mapping[str, float] | None = None

    def __post_init__(self) -> None:
        for name, count in (("limit", self.limit), ("sample", self.sample)):
            if count is not None and operator.index(count) < 0:
                raise ValueError(f"{name} cannot be negative")
        for name in self.split_into or ():
            if not re.fullmatch(r"\w[\w-]*", name):
                raise ValueError(f"the name of a split goes into a file's, so it cannot be {name!r}")

    @property
    def is_random(self) -> bool:
        return self.shuffle or self.sample is not None or self.split_into is not None

    def records_of(self, view: View) -> View:
        """Those that any part gets, in the source's order."""
        counts = [count for count in (self.sample, self.limit if self.shuffle else None) if count is not None]
        if self.is_random:
            view.check_open(seeks=True)
        if counts and min(counts) < len(view):
            drawn = Shuffled(view, self.seed, blocks=False).positions_of(np.arange(min(counts)))
            view = Selected(view, np.sort(drawn)).view
        return view.limited(0, self.limit)

    def parts_of(self, records: View) -> list[View]:
        parts = (
            [records] if self.split_into is None else list(split(records, self.split_into, self.seed, None).values())
        )
        # The result is kept, so it is worth a full shuffle, unless each record would take a request.
        blocks = None if records.backing.is_remote else False
        return [Shuffled(part, self.seed, blocks).view for part in parts] if self.shuffle else parts

    def places_under(self, dest: Place, format: Format) -> list[Place]:
        """`out.jsonl` gives `out-train.jsonl`, and a name that tells no format is that of a folder."""
        if self.split_into is None:
            return [dest]
        if (named := format_by_suffix(dest.name)) is None:
            return [dest / f"{name}.{format.suffixes[0]}" for name in self.split_into]
        stem, suffix = split_at_suffix(dest.name, named.suffixes)
        return [dest.parent / f"{stem}-{name}{suffix}" for name in self.split_into]

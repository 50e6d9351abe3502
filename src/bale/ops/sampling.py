"""Which records a conversion takes, in what order, and where each goes."""

import operator
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import numpy as np

from bale.engine.engine import context_for
from bale.formats.base.format import Format
from bale.formats.registry import format_by_suffix
from bale.io.paths import Path
from bale.io.shard_names import split_at_suffix
from bale.io.split_names import is_split_keyword, split_of_path
from bale.views.select import Select
from bale.views.shuffle import Shuffle
from bale.views.slice import limited
from bale.views.split import split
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
            drawn = Shuffle(view, self.seed, blocks=False).parent_rows(np.arange(min(counts)))
            view = Select(view, np.sort(drawn))
        return limited(view, 0, self.limit)

    def parts_of(self, records: View) -> list[View]:
        parts = [records]
        if self.split_into is not None:
            parts = list(split(records, context_for(records), self.split_into, self.seed, None).values())
        # The result is kept, so it is worth a full shuffle, unless each record would take a request.
        blocks = None if records.is_remote else False
        return [Shuffle(part, self.seed, blocks) for part in parts] if self.shuffle else parts

    def places_under(self, dest: Path, format: Format) -> list[Path]:
        """`out.jsonl` gives `out-train.jsonl`, and a name that tells no format is that of a folder."""
        if self.split_into is None:
            return [dest]
        if named := format_by_suffix(dest.name):
            stem, suffix = split_at_suffix(dest.name, named.suffixes)
            folder, prefix = dest.parent, f"{stem}-"
        else:
            folder, prefix, suffix = dest, "", f".{format.suffixes[0]}"
        places = [folder / f"{prefix}{name}{suffix}" for name in self.split_into]
        for name, place in zip(self.split_into, places, strict=True):
            if (taken_for := split_of_path(place.name)) != split_of_path(name):
                raise ValueError(
                    f"{place} would be read as the split {taken_for}. Choose a destination that names no split"
                )
        _refuse_stale_splits(folder, prefix, suffix, self.split_into)
        return places


def _refuse_stale_splits(folder: Path, prefix: str, suffix: str, names: Iterable[str]) -> None:
    """A part of an earlier split overlaps the parts of the new one."""
    pattern = re.compile(rf"{re.escape(prefix)}(\w+)(-\d+-of-\d+)?{re.escape(suffix)}")
    for sibling in sorted(folder.names()):
        if (found := pattern.fullmatch(sibling)) and is_split_keyword(found[1]) and found[1] not in names:
            raise FileExistsError(
                f"{folder / sibling} would stay beside the new splits, and may share records with them. "
                "Remove it, or choose another destination"
            )

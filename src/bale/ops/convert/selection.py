"""Decides which records a conversion takes, in what order, and which split each one goes to."""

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
class RecordSelection:
    """The arguments of `bale.convert` with these names."""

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
                raise ValueError(f"A split's name becomes part of a file name, so it cannot be {name!r}")

    @property
    def is_random(self) -> bool:
        return self.shuffle or self.sample is not None or self.split_into is not None

    def select(self, view: View) -> View:
        """Return the records that will be written, in the source's order."""
        counts = [count for count in (self.sample, self.limit if self.shuffle else None) if count is not None]
        if self.is_random:
            view.check_open(seeks=True)
        if counts and min(counts) < len(view):
            drawn = Shuffle(view, self.seed, blocks=False).parent_rows(np.arange(min(counts)))
            view = Select(view, np.sort(drawn))
        return limited(view, 0, self.limit)

    def split_and_shuffle(self, records: View) -> list[View]:
        """Return a view for each split, or a single view if there are no splits."""
        views = [records]
        if self.split_into is not None:
            views = list(split(records, context_for(records), self.split_into, self.seed, None).values())
        # The order is stored for good, so a full shuffle is worthwhile, unless each record would cost a request.
        blocks = None if records.is_remote else False
        return [Shuffle(view, self.seed, blocks) for view in views] if self.shuffle else views

    def destinations(self, dest: Path, format: Format) -> list[Path]:
        """Return the path of each split. `out.jsonl` gives `out-train.jsonl`, and a name with no format is a folder."""
        if self.split_into is None:
            return [dest]
        if named := format_by_suffix(dest.name):
            stem, suffix = split_at_suffix(dest.name, named.suffixes)
            folder, prefix = dest.parent, f"{stem}-"
        else:
            folder, prefix, suffix = dest, "", f".{format.suffixes[0]}"
        paths = [folder / f"{prefix}{name}{suffix}" for name in self.split_into]
        for name, path in zip(self.split_into, paths, strict=True):
            implied = split_of_path(path.name)
            if implied != split_of_path(name):
                raise ValueError(
                    f"{path} would be read as the split {implied}. Choose a destination that names no split"
                )
        _refuse_stale_splits(folder, prefix, suffix, self.split_into)
        return paths


def _refuse_stale_splits(folder: Path, prefix: str, suffix: str, names: Iterable[str]) -> None:
    """Refuse to leave behind a split from an earlier conversion, since its records overlap the new splits."""
    pattern = re.compile(rf"{re.escape(prefix)}(\w+)(-\d+-of-\d+)?{re.escape(suffix)}")
    for sibling in sorted(folder.names()):
        found = pattern.fullmatch(sibling)
        if found and is_split_keyword(found[1]) and found[1] not in names:
            raise FileExistsError(
                f"{folder / sibling} would stay beside the new splits, and may share records with them. "
                "Remove it, or choose another destination"
            )

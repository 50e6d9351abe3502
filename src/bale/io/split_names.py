"""Assigns the files of a folder to splits by their paths, and selects the files that `split=` asks for."""

import re
import warnings
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from typing import TypeVar

from bale.errors import DataWarning

Item = TypeVar("Item", bound=Hashable)
# The paths of each split.
Splits = dict[str, list[str]]

_KEYWORDS = {
    "train": ("train", "training"),
    "validation": ("validation", "valid", "dev", "val"),
    "test": ("test", "testing", "eval", "evaluation"),
}
STANDARD_SPLITS = tuple(_KEYWORDS)
_SPLIT_OF = {keyword: split for split, keywords in _KEYWORDS.items() for keyword in keywords}
_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
# An ending that may follow a keyword without a separator, as in `testset`.
_NOUN_ENDING = re.compile(r"(dataset|data|set|split)s?$")
# The names that Hugging Face's `push_to_hub` gives to shards.
PUSHED_SHARD = re.compile(r"data/(\w+(?:\.\w+)*)-\d{5}-of-\d{5}[^/]*\.[^/]*")


def standard_split_name(name: str) -> str:
    """Return the standard spelling of a split's name, such as `validation` for `dev`. Other names stay as they are."""
    return _SPLIT_OF.get(name.lower(), name)


def is_split_keyword(name: str) -> bool:
    """Whether a name is one of the spellings of a standard split."""
    return name.lower() in _SPLIT_OF


def split_of_path(path: str) -> str | None:
    """Return the innermost split that a path names: `test` for `training_data/testset.csv` and `train-test.jsonl`."""
    for name in reversed(path.split("/")):
        if name.lower().startswith("split="):
            return name.partition("=")[2]
        for word in reversed(_WORD.findall(name)):
            if split := _SPLIT_OF.get(_NOUN_ENDING.sub("", word.lower())):
                return split
    return None


def group_by_split(items: Iterable[Item], split_of: Callable[[Item], str | None]) -> dict[str, list[Item]]:
    """Return the items of each split, with train, validation and test first. Items in no split are left out."""
    splits: dict[str, list[Item]] = {}
    for item in items:
        if split := split_of(item):
            splits.setdefault(split, []).append(item)
    return {name: splits[name] for name in STANDARD_SPLITS if name in splits} | splits


def splits_of_files(paths: list[str]) -> Splits:
    """Group paths by the split names that `push_to_hub` wrote or, if there are none, by keywords."""
    return group_by_split(paths, _split_of_pushed_shard) or group_by_split(paths, split_of_path)


def _split_of_pushed_shard(path: str) -> str | None:
    match = PUSHED_SHARD.fullmatch(path)
    return match[1] if match else None


class SplitChoice:
    """Applies `split=` to the contents of one folder.

    `wanted` is the value of `split=`, and `implied` is the split of a folder whose contents name none. Leaving `split=`
    out is an error if there are several splits, unless `reads_all` is set. `names` collects the selected splits.
    """

    def __init__(self, folder: object, wanted: str | None, implied: str | None = None, reads_all: bool = False) -> None:
        self._folder, self._implied = folder, implied
        self.wanted = wanted or ("all" if reads_all else None)
        self.names: list[str] = []

    def copy(self) -> "SplitChoice":
        """Return the same choice, with nothing selected yet."""
        return SplitChoice(self._folder, self.wanted, self._implied)

    def select(
        self, items: Sequence[Item], splits: Mapping[str, list[Item]], path_of: Callable[[Item], str] = str
    ) -> list[Item]:
        """Return the wanted `items`, given the items of each split. Warn if items that are in no split are left out."""
        assigned = {item for members in splits.values() for item in members}
        unassigned = [item for item in items if item not in assigned]
        if self.wanted is None and len(splits) + bool(unassigned) > 1:
            others = f", and files in no split such as {path_of(unassigned[0])!r}" if unassigned else ""
            raise ValueError(
                f'{self._folder} has the splits {", ".join(splits)}{others}. Choose one with split=, or say "all"'
            )
        if self.wanted in (None, "all"):
            self.names += splits
            return list(items)

        selected: list[Item] = []
        for name in map(str.strip, str(self.wanted).split("+")):
            selected += self._members(name, splits, unassigned, path_of)
            self.names.append(name)
        left_out = sorted(map(path_of, set(unassigned).difference(selected)))
        if splits and left_out:
            cause = f"left out {len(left_out)} files that belong to no split, such as {left_out[0]!r}"
            warnings.warn(f"{self._folder}: {cause}", DataWarning, stacklevel=6)
        return selected

    def _members(
        self, name: str, splits: Mapping[str, list[Item]], unassigned: list[Item], path_of: Callable[[Item], str]
    ) -> list[Item]:
        if name in splits:
            return splits[name]
        for split, members in splits.items():
            if standard_split_name(split) == standard_split_name(name):
                return members
        # A name that is not a keyword selects the folders and files that have this name.
        if not is_split_keyword(name):
            pattern = re.compile(rf"(^|/){re.escape(name)}($|[/.]|-\d)")
            if named := [item for item in unassigned if pattern.search(path_of(item))]:
                return named
            # It may also be a part of a split, such as LibriSpeech's `dev-clean` or COCO's `val2017`.
            parts = splits.get(split_of_path(name) or "", [])
            if named := [item for item in parts if pattern.search(path_of(item))]:
                return named
        if splits:
            raise ValueError(f"{self._folder} has no split {name!r}. Choose one of {', '.join(splits)} with split=")
        if self._implied is None or standard_split_name(self._implied) != standard_split_name(name):
            raise ValueError(
                f"{self._folder} has no split {name!r}, since none of its files or folders names a split. "
                "Leave split= out to read all of it"
            )
        return unassigned

"""Which split a file belongs to, by its path in a folder. The rules are those of Hugging Face's repositories."""

import re
import warnings
from collections.abc import Callable, Iterable

from bale.errors import DataWarning

# Each split's paths.
Splits = dict[str, list[str]]

_KEYWORDS = {
    "train": ("train", "training"),
    "validation": ("validation", "valid", "dev", "val"),
    "test": ("test", "testing", "eval", "evaluation"),
}
_SPLIT_OF = {keyword: split for split, keywords in _KEYWORDS.items() for keyword in keywords}
PUSHED_SHARD = re.compile(r"data/(\w+(?:\.\w+)*)-\d{5}-of-\d{5}[^/]*\.[^/]*")


def splits_in(name: str) -> list[str]:
    """Those whose keyword stands in `name` as a word."""
    words = re.split(r"[-._ /0-9]+", name.lower())
    return list(dict.fromkeys(_SPLIT_OF[word] for word in words if word in _SPLIT_OF))


def is_keyword(name: str) -> bool:
    return name.lower() in _SPLIT_OF


def grouped(paths: Iterable[str], splits_of: Callable[[str], Iterable[str]]) -> Splits:
    splits: Splits = {}
    for path in paths:
        for split in splits_of(path):
            splits.setdefault(split, []).append(path)
    return {name: splits[name] for name in _KEYWORDS if name in splits} | splits


def splits_of_files(paths: list[str]) -> Splits:
    """The first rule that finds a file decides. Empty if none does."""
    return (
        grouped(paths, lambda path: [found[1]] if (found := PUSHED_SHARD.fullmatch(path)) else [])
        or grouped(paths, lambda path: splits_in(path.rpartition("/")[0]))
        or grouped(paths, lambda path: splits_in(path.rpartition("/")[2]))
    )


def chosen_paths(folder: object, paths: list[str], splits: Splits, wanted: str | None) -> list[str]:
    """Those of `paths` that `split=` asks for, in their order."""
    in_splits = {path for own in splits.values() for path in own}
    if not wanted or wanted == "all":
        if not wanted and splits and (len(splits) > 1 or len(in_splits) < len(paths)):
            names = ", ".join(splits) + (" and other files" if len(in_splits) < len(paths) else "")
            cause = f"{folder} has the splits {names}, which are read as one. Choose one with split="
            warnings.warn(f'{cause}, or say "all"', DataWarning, stacklevel=6)
        return paths
    strays = [path for path in paths if path not in in_splits]
    chosen = [path for name in wanted.split("+") for path in _split_named(name.strip(), folder, splits, strays)]
    if splits and (left := sorted(set(strays).difference(chosen))):
        cause = f"left out {len(left)} files that belong to no split, such as {left[0]!r}"
        warnings.warn(f"{folder}: {cause}", DataWarning, stacklevel=6)
    return chosen


def _split_named(name: str, folder: object, splits: Splits, strays: list[str]) -> list[str]:
    for split, paths in splits.items():
        if split == name:
            return paths
    for split, paths in splits.items():
        if _SPLIT_OF.get(split, split) == _SPLIT_OF.get(name):
            return paths
    # Any other name works too, if a folder or a file has it.
    named = [path for path in strays if re.search(rf"(^|/){re.escape(name)}($|[/.]|-\d)", path)]
    if found := named or (strays if name == "train" and not splits else []):
        return found
    raise ValueError(f"{folder} has no split {name!r}. Choose one of {', '.join(splits or ['train'])} with split=")

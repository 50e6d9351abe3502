"""Media that no manifest lists. The folders above them name their split and their class."""

import posixpath
import warnings
from collections.abc import Callable
from typing import Any

from bale.errors import DataWarning
from bale.formats.base.shard import ReadOptions
from bale.io.paths import Path
from bale.io.shard_names import AUDIO_SUFFIXES, IMAGE_SUFFIXES, is_sidecar, plain_suffix
from bale.io.split_names import is_split_keyword, split_of_path

_CAPTION_SUFFIXES = ("txt", "caption")


def split_level(folders: set[tuple[str, ...]]) -> int | None:
    """How many folders lie above the innermost ones that are splits, if there are any."""
    found = None
    for level in range(3):
        names = {parts[level] for parts in folders if len(parts) > level}
        if _are_splits(names):
            found = level
        if len(names) != 1:
            break
    return found


def _are_splits(names: set[str]) -> bool:
    """`train` may also be a class of vehicles, and `test tube` one of many classes."""
    named = [split for name in names if (split := split_of_path(name))]
    exact = {split_of_path(name) for name in names if is_split_keyword(name)}
    if len(set(named)) > 1:
        return len(exact) > 1 or 2 * len(named) >= len(names)
    return bool(exact) and len(named) == len(names)


def split_finder(paths: list[str]) -> Callable[[str], str | None]:
    """A function that gives the split of each of these media files."""
    level = split_level(folders_of(paths))

    def by_folder(path: str) -> str | None:
        folders = path.split("/")[:-1]
        return None if level is None or len(folders) <= level else split_of_path(folders[level]) or folders[level]

    def by_name(path: str) -> str | None:
        return split_of_path(posixpath.basename(path))

    # The names of single files count only if all of them follow the scheme, as in train_001.jpg and test_001.jpg.
    if level is None and all(map(by_name, paths)) and len(set(map(by_name, paths))) > 1:
        return by_name
    return by_folder


def folders_of(paths: list[str]) -> set[tuple[str, ...]]:
    return {tuple(folder.split("/")) for folder in {path.rpartition("/")[0] for path in paths} if folder}


class ClassFolders:
    def __init__(self, directory: Path, paths: list[str], manifests: list[str], options: ReadOptions) -> None:
        kinds = ([path for path in paths if plain_suffix(path) in kind] for kind in (IMAGE_SUFFIXES, AUDIO_SUFFIXES))
        self.media = max(kinds, key=len)
        others = set(paths).difference(self.media)
        stems = {path.rpartition(".")[0] for path in self.media} if others else set()
        beside = {path for path in others if path.rpartition(".")[0] in stems}
        self._captions = {
            path.rpartition(".")[0]: path for path in sorted(beside) if plain_suffix(path) in _CAPTION_SUFFIXES
        }
        others.difference_update(self._captions.values())
        empty = [path for path in others if path.endswith("/")]
        if left := sorted(
            path for path in others if path in beside or not (path in empty or is_sidecar(posixpath.basename(path)))
        ):
            noun = "sound" if self.media and plain_suffix(self.media[0]) in AUDIO_SUFFIXES else "pictures"
            cause = f"left out {len(left)} files that are not {noun}, such as {left[0]!r}"
            warnings.warn(f"{directory}: {cause}", DataWarning, stacklevel=2)
        level = split_level(folders_of(self.media + manifests))
        self._level = 0 if level is None else level + 1
        filled, unfilled = (self._classes_in(own) for own in (self.media, empty))
        # The order of torchvision's ImageFolder, so that labels mean the same.
        self.classes = sorted(filled | unfilled) if filled else []
        if (given := options.extra.get("classes")) is not None:
            self.classes = _checked(given)
            for name in sorted(filled.difference(self.classes))[:1]:
                raise ValueError(f"{directory} has the class {name!r}, which classes= lacks")
        self._labels = {name: {"label": number, "class": name} for number, name in enumerate(self.classes)}

    def _classes_in(self, paths: list[str]) -> set[str]:
        return {parts[self._level] for parts in folders_of(paths) if len(parts) > self._level}

    def row(self, path: str) -> dict[str, Any]:
        folders = path.split("/")[self._level : -1]
        caption = self._captions.get(path.rpartition(".")[0])
        labels = self._labels[folders[0]] if folders else {}
        return {"path": path, **labels, **({"text": {"$caption": caption}} if caption else {})}


def _checked(classes: Any) -> list[str]:
    names = [] if isinstance(classes, str | set) else list(classes)
    if not names or not all(isinstance(name, str) for name in names) or len(set(names)) < len(names):
        raise ValueError("classes= is a list with a different name for each class")
    return names

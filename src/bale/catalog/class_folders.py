"""Finds the split and the class of a media file from the names of the folders above it."""

import re
from collections.abc import Callable, Iterable
from typing import Any

from bale.catalog.listing import folder_of, mixed_data_error, name_of
from bale.io.paths import Path
from bale.io.split_names import is_split_keyword, split_of_path

# A relative folder, as the names that lead to it.
_Parts = tuple[str, ...]

_MAX_SPLIT_LEVELS = 4
# A folder with such a name is no class, unless it has siblings.
_CONTAINER = re.compile(
    r"((train|val|valid|test|all|raw|jpeg)[-_ ]?)?"
    r"(images?|imgs?|photos|pictures|audios?|wavs?|clips|videos?|data|files|unknown|unlabell?ed)|test\d*",
    re.IGNORECASE,
)
_ANNOTATIONS = re.compile(r"masks|labels|annotations?|segmentation\w*|trimaps|depths?", re.IGNORECASE)


def _folders_of(paths: Iterable[str]) -> set[_Parts]:
    return {tuple(folder.split("/")) for folder in set(map(folder_of, paths)) if folder}


def _names_at(folders: Iterable[_Parts], level: int) -> set[str]:
    return {parts[level] for parts in folders if len(parts) > level}


def _split_level(folders: set[_Parts]) -> int | None:
    """Return how many folders lie above the innermost ones that are splits, or None if no folders are splits."""
    found = None
    for level in range(_MAX_SPLIT_LEVELS):
        names = _names_at(folders, level)
        if _are_splits(names):
            found = level
        if len(names) != 1:
            break
    return found


def _are_splits(names: set[str]) -> bool:
    """Return whether sibling folders are splits. `train` may be a class of vehicles, and `test tube` one of many."""
    splits = list(filter(None, map(split_of_path, names)))
    exact = {split_of_path(name) for name in names if is_split_keyword(name)}
    if len(set(splits)) > 1:
        return len(exact) > 1 or 2 * len(splits) >= len(names)
    return bool(exact) and len(splits) == len(names)


def split_finder(paths: list[str]) -> Callable[[str], str | None]:
    """Return a function that gives the split of each of these media files."""
    level = _split_level(_folders_of(paths))

    def by_folder(path: str) -> str | None:
        folders = path.split("/")[:-1]
        if level is None or len(folders) <= level:
            return None
        return split_of_path(folders[level]) or folders[level]

    def by_name(path: str) -> str | None:
        return split_of_path(name_of(path))

    # The names of single files count only if all of them follow the scheme, as in train_001.jpg and test_001.jpg.
    if level is None and all(map(by_name, paths)) and len(set(map(by_name, paths))) > 1:
        return by_name
    return by_folder


def find_classes(directory: Path, media: list[str], paths: list[str]) -> tuple[dict[str, str], list[str]]:
    """Return the class of each folder of `media` that has one, and the sorted names of all classes.

    `paths` are the empty folders and the manifests. An empty class keeps its label, as in torchvision's ImageFolder.
    """
    filled = _folders_of(media)
    empty = _folders_of(path for path in paths if path.endswith("/"))
    split_level = _split_level(filled | _folders_of(path for path in paths if not path.endswith("/")))
    start = 0 if split_level is None else split_level + 1
    splits: dict[_Parts, set[_Parts]] = {}
    for parts in filled:
        splits.setdefault(parts[:start], set()).add(parts)
    # A split may have a single class. It is known to be one if it has siblings in another split.
    siblings = (_names_at(folders, start) for folders in splits.values())
    known = {name for names in siblings if len(names) > 1 for name in names}

    class_of: dict[str, str] = {}
    classes: set[str] = set()
    for folders in splits.values():
        level = _class_level(folders, start, known)
        _refuse_annotation_images(directory, _names_at(folders, level), level, media)
        class_of |= {"/".join(parts): parts[level] for parts in folders if len(parts) > level}
        parents = {parts[:level] for parts in folders if len(parts) > level}
        classes |= _names_at((parts for parts in empty if parts[:level] in parents), level)
    if class_of:
        classes |= _names_at((parts for parts in empty if parts[:start] not in splits), start)
    return class_of, sorted(classes.union(class_of.values()))


def _class_level(folders: set[_Parts], level: int, known_classes: set[str]) -> int:
    """Return the level of one split's class folders, which lie below any folders that only wrap them."""
    while len(names := _names_at(folders, level)) == 1:
        [name] = names
        has_branches = len({parts for parts in folders if len(parts) > level + 1}) > 1
        if name in known_classes or not (has_branches or _CONTAINER.fullmatch(name)):
            break
        level += 1
    return level


def _refuse_annotation_images(directory: Path, names: set[str], level: int, media: list[str]) -> None:
    """Refuse folders such as `images` and `masks`, which are the fields of a record rather than classes."""
    if any(map(_CONTAINER.fullmatch, names)) and any(map(_ANNOTATIONS.fullmatch, names)):
        groups = {name: [path for path in media if path.split("/")[level:-1][:1] == [name]] for name in sorted(names)}
        advice = "Open one of the folders, or pair the files in a metadata.csv with file_name and mask_file_name"
        raise mixed_data_error(directory, groups, advice)


def given_classes(directory: Path, classes: Any, needed: Iterable[str]) -> list[str]:
    """Validate the value of `classes=`, which must name every class in `needed`."""
    names = [] if isinstance(classes, str | set) else list(classes)
    if not names or not all(isinstance(name, str) for name in names) or len(set(names)) < len(names):
        raise ValueError("classes= must be a list with a different name for each class")
    if missing := sorted(set(needed).difference(names)):
        raise ValueError(f"{directory} has the class {missing[0]!r}, which is not in classes=")
    return names

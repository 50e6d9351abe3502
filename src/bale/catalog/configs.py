"""Finds the files of one config of a Hugging Face dataset card.

Patterns mean what they mean to the datasets library. They are matched one folder at a time, so that only folders that
can hold a match are listed. A repository may have hundreds of configs, and each listing is a rate-limited request.
"""

import fnmatch
import posixpath
import re
from collections import Counter
from collections.abc import Iterator
from typing import Any, NamedTuple

from bale.catalog import hub
from bale.catalog.card_options import read_options_of
from bale.catalog.data_files import warn_of_left_out
from bale.catalog.listing import walk
from bale.damage import Damage
from bale.errors import FormatError
from bale.formats.base.shard import ReadOptions
from bale.formats.registry import likely_format
from bale.io.confinement import Confinement
from bale.io.paths import Path
from bale.io.remote import warm_up
from bale.io.shard_names import is_media, is_media_manifest, natural_order
from bale.io.split_names import Splits, standard_split_name

# A wildcard never matches these files.
_IGNORED_FILES = frozenset(
    ["README.md", "config.json", "dataset_info.json", "dataset_infos.json", "dummy_data.zip", "dataset_dict.json"]
)
_WILDCARD = re.compile(r"[*?\[]")
_MAX_PATTERN_DEPTH = 100


class ConfigFiles(NamedTuple):
    # The folder that `paths` are relative to.
    base: Path
    paths: list[str]
    # None if the card names no files, so that names decide as in any folder.
    splits: Splits | None
    # The read options that the card asks for.
    options: dict[str, Any]


def config_files(directory: Path, configs: dict[str, hub.Config], name: str, options: ReadOptions) -> ConfigFiles:
    """Return the files of the config `name`. A pattern of a wanted split that matches nothing is reported as damage."""
    config, readme = configs[name], directory / hub.README
    card_options = read_options_of(config, str(readme))
    if not config.patterns:
        base = directory if config.base == "." else Confinement(readme) / config.base
        return ConfigFiles(base, _without_dropped_manifests(list(walk(base)), config, readme), None, card_options)

    splits: Splits = {}
    for split, patterns in config.patterns.items():
        paths: list[str] = []
        for pattern in patterns:
            matches = _resolve(readme, posixpath.join(config.base, pattern))
            if not matches and _is_wanted(split, options):
                cause = f"no file matches {pattern:.200}, which the split {split} names"
                if not _WILDCARD.search(pattern) and (directory / config.base / pattern).is_directory():
                    cause += f". For the files in that folder, write {posixpath.join(pattern, '*'):.200}"
                options.damage.report(Damage(str(readme), None, None, None, cause))
            paths += matches
        splits[split] = _without_dropped_manifests(list(dict.fromkeys(paths)), config, readme)
    all_paths = list(dict.fromkeys(path for paths in splits.values() for path in paths))
    kept = _of_main_format(directory, all_paths)
    splits = {split: [path for path in paths if path in kept] for split, paths in splits.items()}
    return ConfigFiles(directory, [path for path in all_paths if path in kept], splits, card_options)


def _kind_of(path: str) -> str | None:
    """Return the kind of data that a name implies. As in datasets, JSON and JSON Lines are one kind."""
    if is_media(path):
        return "media"
    format = likely_format(posixpath.basename(path))
    return format.name.replace("jsonl", "json") if format and not format.is_last_resort else None


def _of_main_format(directory: Path, paths: list[str]) -> set[str]:
    """Return the paths of the commonest kind of data, since a pattern such as `data/*` may match other files too."""
    kinds = {path: _kind_of(path) for path in paths}
    counts = Counter(kind for path, kind in kinds.items() if kind and not is_media_manifest(path))
    if not counts:
        return set(paths)
    main = max(counts, key=lambda kind: (counts[kind], kind == "parquet", kind not in ("json", "text"), kind))
    if main == "media":
        kept = {path for path, kind in kinds.items() if kind == main or is_media_manifest(path)}
    else:
        kept = {path for path, kind in kinds.items() if kind == main}
    warn_of_left_out(directory, [path for path in paths if path not in kept])
    return kept


def _is_wanted(split: str, options: ReadOptions) -> bool:
    wanted = str(options.extra.get("split") or "all")
    names = [standard_split_name(name.strip()) for name in wanted.split("+")]
    return wanted == "all" or standard_split_name(split) in names


def _without_dropped_manifests(paths: list[str], config: hub.Config, readme: Path) -> list[str]:
    if config.parameters.get("drop_metadata"):
        return [path for path in paths if not is_media_manifest(path)]
    if config.parameters.get("drop_labels") is False and any(map(is_media_manifest, paths)):
        cause = "bale cannot follow `drop_labels: false`, since it takes no labels from folders that have a manifest"
        raise FormatError(f"{cause}. Remove it, or open the manifest by name", path=str(readme))
    return paths


def _resolve(readme: Path, pattern: str) -> list[str]:
    """Return the files that match `pattern`, relative to the card's folder."""
    Confinement(readme) / pattern  # This raises if the pattern leaves the folder.
    parts = posixpath.normpath(pattern).split("/")
    if len(parts) > _MAX_PATTERN_DEPTH:
        raise FormatError(f"the pattern {pattern!r:.100} has too many folders", path=str(readme))
    if any("**" in part and part != "**" for part in parts):
        cause = f"in the pattern {pattern!r:.100}, ** must stand alone between slashes, as in data/**/*.csv"
        raise FormatError(cause, path=str(readme))
    if parts[-1] == "**":
        parts.append("*")

    # Each folder that matches the parts so far, by its relative path with a final slash.
    folders = {"": readme.parent}
    for part in parts[:-1]:
        folders = _with_descendants(folders) if part == "**" else dict(_subfolders(folders, part))
    last = parts[-1]
    matches = (
        relative
        for relative, path in _entries(folders, last)
        if (path.name == last or path.name not in _IGNORED_FILES) and path.exists() and not path.is_directory()
    )
    # datasets puts part-10 before part-2. Saved Loader states depend on the order that bale has always had.
    return sorted(matches, key=natural_order)


def _entries(folders: dict[str, Path], part: str) -> Iterator[tuple[str, Path]]:
    """Yield the entries of `folders` that match one part of a pattern. A plain name is yielded without a listing."""
    if not _WILDCARD.search(part):
        yield from ((prefix + part, folder / part) for prefix, folder in folders.items())
        return
    warm_up(lambda folder: folder.names(), (folder for folder in folders.values() if folder.is_remote))
    for prefix, folder in folders.items():
        for name in folder.names():
            if fnmatch.fnmatchcase(name, part) and (part.startswith(".") or not name.startswith(".")):
                yield prefix + name, folder / name


def _subfolders(folders: dict[str, Path], part: str) -> Iterator[tuple[str, Path]]:
    for relative, path in _entries(folders, part):
        is_special = path.name.startswith("__") and not part.startswith("__")
        if not _WILDCARD.search(part) or (not is_special and path.is_directory()):
            yield f"{relative}/", path


def _with_descendants(folders: dict[str, Path]) -> dict[str, Path]:
    """Return `folders` and all folders below them. Each is visited once, even if links lead to it again."""
    found = dict(folders)
    seen = {folder.canonical for folder in folders.values()}
    while folders:
        deeper = {}
        for relative, path in sorted(_subfolders(folders, "*"), key=lambda entry: entry[0]):
            if path.canonical not in seen:
                seen.add(path.canonical)
                deeper[relative] = path
        found |= deeper
        folders = deeper
    return found

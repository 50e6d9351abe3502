"""What a folder holds, once `config=` and `split=` have chosen."""

import warnings
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice
from typing import Any, NamedTuple

from bale.damage import Damage
from bale.dataset import hub
from bale.dataset.discovery import check_sets
from bale.dataset.listing import WHOLE_DATASET, holds_media, is_candidate, kind_of, record_files, walk, warn_of_left_out
from bale.dataset.partitions import Partition, partition_of
from bale.errors import DataWarning
from bale.registry import all_formats, format_by_suffix, format_named
from bale.shards.format import Format, ReadsDirectories, ReadsListings
from bale.shards.reading import Contents, ReadOptions
from bale.storage.confinement import Confinement
from bale.storage.places import Place
from bale.storage.shard_names import MANIFEST_NAMES, is_media, natural_order
from bale.storage.source import Source
from bale.storage.split_names import PUSHED_SHARD, Splits, chosen_paths, splits_of_files

FOLDER_OPTIONS = ("split", "config")
# A folder's own files are its records. This much of what lies deeper is looked at, for a warning.
_GLANCE = 2000


class File(NamedTuple):
    """`options` are those that its folder gives, and None if it was named itself."""

    place: Place | Source
    partition: Partition = {}  # noqa: RUF012
    options: dict[str, Any] | None = None


class Opened(NamedTuple):
    format: Format
    contents: Contents


def without_folder_options(options: ReadOptions) -> ReadOptions:
    return replace(options, extra={name: value for name, value in options.extra.items() if name not in FOLDER_OPTIONS})


def members_of(directory: Place, format: Format | None, options: ReadOptions) -> Iterator[File | Opened]:
    names, split, config = directory.names(), options.extra.get("split"), options.extra.get("config")
    configs, default = hub.configs_in(directory / hub.README) if hub.README in names else ({}, None)
    if config is not None and config not in (configs or ["default"]):
        raise ValueError(
            f"{directory} has no config {config!r}. Choose one of {', '.join(configs or ['default'])} with config="
        )
    if opened := _in_own_layout(directory, format, options):
        yield opened
    elif hub.DATASET_DICT in names and (folders := hub.saved_split(directory, split)):
        for folder in folders:
            yield from members_of(folder, format, without_folder_options(options))
    elif hub.STATE in names and (files := hub.saved_files(directory)):
        chosen_paths(directory, [directory.name], splits_of_files([directory.name]), split)
        for file in files:
            if file.exists():
                yield File(file, {}, {})
            else:
                options.damage.report(Damage(str(file), None, None, None, "this shard is missing"))
    elif config or default:
        if not config and len(configs) > 1:
            cause = f"has the configs {', '.join(configs):.200}, of which {default} is read. Choose one with config="
            warnings.warn(f"{directory} {cause}", DataWarning, stacklevel=4)
        yield from _configured(directory, configs, config or default, format, options)
    else:
        own = [name for name in names if is_candidate(name) and not (directory / name).is_directory()]
        if configs and not own:
            raise ValueError(f"{directory} has the configs {', '.join(configs):.200}. Choose one with config=")
        if configs:
            cause = f"has the configs {', '.join(configs):.200}, which are read as one. Choose one with config="
            warnings.warn(f"{directory} {cause}", DataWarning, stacklevel=4)
        yield from _unconfigured(directory, names, sorted(own, key=natural_order), format, options)


def _in_own_layout(directory: Place, format: Format | None, options: ReadOptions) -> Opened | None:
    for candidate in [format] if format else all_formats():
        if isinstance(candidate, ReadsDirectories) and (contents := candidate.discover(directory, options)):
            if "split" not in candidate.read_options:
                chosen_paths(directory, [directory.name], splits_of_files([directory.name]), options.extra.get("split"))
            return Opened(candidate, contents)
    return None


def _media(directory: Place, paths: list[str], splits: Splits | None, options: ReadOptions) -> Opened:
    format = format_named("images")
    assert isinstance(format, ReadsListings)
    return Opened(format, format.open_listing(directory, paths, splits, options))


def _wants_media(paths: list[str], format: Format | None) -> bool:
    return holds_media(paths) if format is None else isinstance(format, ReadsListings)


def _configured(
    directory: Place, configs: dict[str, hub.Config], name: Any, format: Format | None, options: ReadOptions
) -> Iterator[File | Opened]:
    config, readme = configs[name], Confinement(directory / hub.README)
    if not config.patterns:
        base = directory if config.base == "." else readme / config.base
        yield from _found_by_name(base, list(walk(base)), format, options, config.options)
        return
    paths = sorted(walk(directory), key=natural_order)
    splits = config.splits_among(paths)
    listed = list(dict.fromkeys(path for own in splits.values() for path in own))
    wanted = options.extra.get("split")
    for split in (split for split, own in splits.items() if not own and wanted in (None, "all", split)):
        cause = f"no file matches {', '.join(config.patterns[split]):.200}, which are the split {split}"
        options.damage.report(Damage(str(directory / hub.README), None, None, None, cause))
    if _wants_media(listed, format):
        yield _media(directory, listed, splits, options)
        return
    used = {path for other in configs.values() for own in other.splits_among(paths).values() for path in own}
    bases = tuple(f"{other.base}/" for other in configs.values() if not other.patterns)
    kept = set(record_files(listed, format)) if len(set(map(_suffix, listed))) > 1 else set(listed)
    left_out = (path for path in paths if path not in used and not is_media(path) and not path.startswith(bases))
    warn_of_left_out(directory, [*left_out, *(path for path in listed if path not in kept)])
    splits = {split: [path for path in own if path in kept] for split, own in splits.items()}
    chosen = chosen_paths(directory, [path for path in listed if path in kept], splits, wanted)
    yield from (
        File(readme / path, partition_of(path), config.options) for path in _checked(directory, chosen, options)
    )


def _suffix(path: str) -> str:
    return path.rpartition(".")[2]


def _unconfigured(
    directory: Place, names: list[str], own: list[str], format: Format | None, options: ReadOptions
) -> Iterator[File | Opened]:
    manifests = [name for name in own if name.lower() in MANIFEST_NAMES[:2]]
    if manifests and (format is None or isinstance(format, ReadsListings)):
        yield _media(directory, manifests, None, options)
        return
    split, deeper = options.extra.get("split"), []
    has_archives = any(format_by_suffix(name) and not kind_of(name) for name in own)
    if own and not isinstance(format, ReadsListings):
        deeper = list(islice(walk(directory), len(names) + _GLANCE))
        deeper += [f"data/{name}" for name in (directory / "data").names()] if "data" in names else []
    is_named = (
        any(map(format_by_suffix, own))
        or not all("." in name for name in own)
        or not record_files([path for path in deeper if "/" in path], format)
    )
    has_tree = any(PUSHED_SHARD.fullmatch(path) or partition_of(path) for path in deeper)
    lacks_split = (
        split not in (None, "all") and split not in splits_of_files(own) and any("/" in path for path in deeper)
    )
    if not deeper or not is_named or has_archives or has_tree or lacks_split or MANIFEST_NAMES[2] in own:
        yield from _found_by_name(directory, list(walk(directory)), format, options, {})
        return
    warn_of_left_out(directory, sorted(set(deeper).difference(own)))
    chosen = chosen_paths(directory, own, splits_of_files(own), split)
    yield from (File(directory / name, {}, {}) for name in _checked(directory, chosen, options))


def _found_by_name(
    directory: Place, paths: list[str], format: Format | None, options: ReadOptions, given: dict[str, Any]
) -> Iterator[File | Opened]:
    if _wants_media(paths, format):
        yield _media(directory, paths, None, options)
        return
    files, datasets = record_files(paths, format), [path for path in paths if path.endswith(WHOLE_DATASET)]
    if datasets and not any(map(kind_of, files)):
        splits = splits_of_files(datasets)
        files = datasets if len(datasets) == 1 or (splits and sum(map(len, splits.values())) == len(splits)) else []
    if not files:
        inner = list(dict.fromkeys(path.partition("/")[0] for path in paths if "/" in path))
        advice = f" It has the directories {', '.join(inner[:5])}; open one of those" if inner else ""
        raise FileNotFoundError(f"{directory}: the directory holds no files of records.{advice}")
    files.sort(key=natural_order)
    warn_of_left_out(directory, sorted(set(paths).difference(files)))
    for path in _checked(
        directory, chosen_paths(directory, files, splits_of_files(files), options.extra.get("split")), options
    ):
        if path.endswith(WHOLE_DATASET):
            yield from members_of(directory / path.removesuffix(WHOLE_DATASET), format, without_folder_options(options))
        else:
            yield File(directory / path, partition_of(path), given)


def _checked(directory: Place, paths: list[str], options: ReadOptions) -> list[str]:
    check_sets([directory / path for path in paths], options.damage)
    return paths

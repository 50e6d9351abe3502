"""What a folder holds, once `config=` and `split=` have chosen."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import islice
from typing import Any, NamedTuple

from bale.catalog import hub
from bale.catalog.listing import WHOLE_DATASET, holds_media, is_candidate, kind_of, record_files, walk, warn_of_left_out
from bale.catalog.partitions import Partition, partition_of
from bale.catalog.patterns import check_sets
from bale.damage import Damage
from bale.formats.base.format import Format, ReadsDirectories, ReadsListings
from bale.formats.base.options import FOLDER_OPTIONS
from bale.formats.base.shard import Contents, ReadOptions
from bale.formats.registry import all_formats, format_by_suffix, format_named
from bale.io.confinement import Confinement
from bale.io.file import File
from bale.io.paths import Path
from bale.io.shard_names import MANIFEST_NAMES, is_media, natural_order
from bale.io.split_names import PUSHED_SHARD, SplitChoice, Splits, split_of_path, splits_of_files

# A folder's own files are its records. This much of what lies deeper is looked at, for a warning.
_GLANCE = 2000


class FolderFile(NamedTuple):
    """`options` are those that its folder gives, and None if it was named itself."""

    place: Path | File
    partition: Partition = {}  # noqa: RUF012
    options: dict[str, Any] | None = None
    # The splits that were chosen in its folder.
    splits: tuple[str, ...] = ()


class Opened(NamedTuple):
    format: Format
    contents: Contents


def without_folder_options(options: ReadOptions) -> ReadOptions:
    return replace(options, extra={name: value for name, value in options.extra.items() if name not in FOLDER_OPTIONS})


def members_of(directory: Path, format: Format | None, options: ReadOptions) -> Iterator[FolderFile | Opened]:
    names, split, config = directory.names(), options.extra.get("split"), options.extra.get("config")
    card = hub.read_card(directory / hub.README) if hub.README in names else None
    configs, default = card or ({}, None)
    if config is not None and config not in (configs or ["default"]):
        raise ValueError(
            f"{directory} has no config {config!r}. Choose one of {', '.join(configs or ['default'])} with config="
        )
    # On the Hugging Face Hub, a repository that names no split is all training data.
    is_repository = card is not None or str(directory).startswith("hf://")
    implied = split_of_path(directory.name) or ("train" if is_repository else None)

    def new_choice() -> SplitChoice:
        return SplitChoice(directory, split, implied, options.reads_every_split)

    choice = new_choice()
    if opened := _in_own_layout(directory, format, options, choice):
        yield opened
    elif hub.DATASET_DICT in names and (saved := hub.saved_splits(directory)):
        yield from _named(_saved_splits(directory, saved, format, options, choice), choice.names)
    elif hub.STATE in names and (files := hub.saved_files(directory)):
        choice.select([directory.name], {})
        for file in files:
            if file.exists():
                yield FolderFile(file, {}, {})
            else:
                options.damage.report(Damage(str(file), None, None, None, "this shard is missing"))
    elif len(configs) > 1 and options.reads_every_split and not (config or split):
        seen: set[str] = set()
        for name in configs:
            choice = new_choice()
            members = list(_configured(directory, configs, name, format, options, choice))
            for member in _named(members, [f"{name}/{split}" for split in choice.names] or [name]):
                # Configs may share files.
                if isinstance(member, Opened) or str(member.place) not in seen:
                    yield member
            seen.update(str(member.place) for member in members if isinstance(member, FolderFile))
    elif config or default:
        yield from _named(_configured(directory, configs, config or default, format, options, choice), choice.names)
    elif configs:
        raise ValueError(f"{directory} has the configs {', '.join(configs):.500}. Choose one with config=")
    else:
        own = sorted(
            (name for name in names if is_candidate(name) and not (directory / name).is_directory()), key=natural_order
        )
        yield from _named(_unconfigured(directory, names, own, format, options, choice), choice.names)


def _named(members: Iterable[FolderFile | Opened], splits: list[str]) -> Iterator[FolderFile | Opened]:
    """Record the chosen splits on each member. `splits` may grow until the first member is made."""
    for member in members:
        if isinstance(member, Opened):
            member.contents.splits = [*splits] or member.contents.splits
        yield member._replace(splits=tuple(splits)) if isinstance(member, FolderFile) else member


def _saved_splits(
    directory: Path, saved: list[str], format: Format | None, options: ReadOptions, choice: SplitChoice
) -> Iterator[FolderFile | Opened]:
    for name in choice.select(saved, {name: [name] for name in saved}):
        yield from members_of(Confinement(directory / hub.DATASET_DICT) / name, format, without_folder_options(options))


def _in_own_layout(directory: Path, format: Format | None, options: ReadOptions, choice: SplitChoice) -> Opened | None:
    for candidate in [format] if format else all_formats():
        if isinstance(candidate, ReadsDirectories) and (contents := candidate.discover(directory, options)):
            if "split" not in candidate.read_options:
                choice.select([directory.name], {})
            return Opened(candidate, contents)
    return None


def _media(
    directory: Path, paths: list[str], splits: Splits | None, options: ReadOptions, choice: SplitChoice
) -> Opened:
    format = format_named("images")
    assert isinstance(format, ReadsListings)
    return Opened(format, format.open_listing(directory, paths, splits, choice, options))


def _wants_media(paths: list[str], format: Format | None) -> bool:
    return holds_media(paths) if format is None else isinstance(format, ReadsListings)


def _configured(
    directory: Path,
    configs: dict[str, hub.Config],
    name: Any,
    format: Format | None,
    options: ReadOptions,
    choice: SplitChoice,
) -> Iterator[FolderFile | Opened]:
    config, readme = configs[name], Confinement(directory / hub.README)
    if not config.patterns:
        base = directory if config.base == "." else readme / config.base
        yield from _found_by_name(base, list(walk(base)), format, options, config.options, choice)
        return
    paths = sorted(walk(directory), key=natural_order)
    splits = config.splits_among(paths)
    listed = list(dict.fromkeys(path for own in splits.values() for path in own))
    wanted = options.extra.get("split")
    for split in (split for split, own in splits.items() if not own and wanted in (None, "all", split)):
        cause = f"no file matches {', '.join(config.patterns[split]):.200}, which are the split {split}"
        options.damage.report(Damage(str(directory / hub.README), None, None, None, cause))
    if _wants_media(listed, format):
        yield _media(directory, listed, splits, options, choice)
        return
    used = {path for other in configs.values() for own in other.splits_among(paths).values() for path in own}
    bases = tuple(f"{other.base}/" for other in configs.values() if not other.patterns)
    kept = set(record_files(listed, format)) if len(set(map(_suffix, listed))) > 1 else set(listed)
    left_out = (path for path in paths if path not in used and not is_media(path) and not path.startswith(bases))
    warn_of_left_out(directory, [*left_out, *(path for path in listed if path not in kept)])
    splits = {split: [path for path in own if path in kept] for split, own in splits.items()}
    chosen = choice.select([path for path in listed if path in kept], splits)
    yield from (
        FolderFile(readme / path, partition_of(path), config.options) for path in _checked(directory, chosen, options)
    )


def _suffix(path: str) -> str:
    return path.rpartition(".")[2]


def _unconfigured(
    directory: Path, names: list[str], own: list[str], format: Format | None, options: ReadOptions, choice: SplitChoice
) -> Iterator[FolderFile | Opened]:
    manifests = [name for name in own if name.lower() in MANIFEST_NAMES[:2]]
    if manifests and (format is None or isinstance(format, ReadsListings)):
        yield _media(directory, manifests, None, options, choice)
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
        yield from _found_by_name(directory, list(walk(directory)), format, options, {}, choice)
        return
    warn_of_left_out(directory, sorted(set(deeper).difference(own)))
    chosen = choice.select(own, splits_of_files(own))
    yield from (FolderFile(directory / name, {}, {}) for name in _checked(directory, chosen, options))


def _found_by_name(
    directory: Path,
    paths: list[str],
    format: Format | None,
    options: ReadOptions,
    given: dict[str, Any],
    choice: SplitChoice,
) -> Iterator[FolderFile | Opened]:
    if _wants_media(paths, format):
        yield _media(directory, paths, None, options, choice)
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
    for path in _checked(directory, choice.select(files, splits_of_files(files)), options):
        if path.endswith(WHOLE_DATASET):
            yield from members_of(directory / path.removesuffix(WHOLE_DATASET), format, without_folder_options(options))
        else:
            yield FolderFile(directory / path, partition_of(path), given)


def _checked(directory: Path, paths: list[str], options: ReadOptions) -> list[str]:
    check_sets([directory / path for path in paths], options.damage)
    return paths

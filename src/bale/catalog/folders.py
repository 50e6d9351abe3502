"""The rules that decide what a folder holds.

`members_of` tries the functions in `_RULES` in order, and the first that applies decides. docs/folders.md states the
same rules in the same order. A rule returns the folder's members, or None if it does not apply. A member is either a
data file, which the caller opens together with its neighbours, or a dataset that is already open.
"""

import re
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

from bale.catalog import coco, common_voice, energon, hub, media
from bale.catalog.card_options import FIELDS_KEY, with_card_fields
from bale.catalog.configs import ConfigFiles, config_files
from bale.catalog.data_files import check_columns, data_files, group_by_format, warn_of_left_out
from bale.catalog.listing import WHOLE_DATASET, folder_of, mixed_data_error, table_format_of, walk
from bale.catalog.media_files import holds_media
from bale.catalog.partitions import Partition, partition_of
from bale.catalog.patterns import check_sets
from bale.damage import Damage
from bale.errors import FormatError
from bale.formats.base.format import Format, ReadsDirectories
from bale.formats.base.options import FOLDER_OPTIONS
from bale.formats.base.shard import Contents, ReadOptions
from bale.formats.registry import all_formats, format_named
from bale.io.confinement import Confinement
from bale.io.file import File
from bale.io.paths import Path
from bale.io.shard_names import is_media, is_media_manifest
from bale.io.split_names import SplitChoice, Splits, split_of_path, splits_of_files

_ARROW_TABLES = {
    "Delta": "deltalake.DeltaTable(path).to_pyarrow_table()",
    "Iceberg": "pyiceberg's table.scan().to_arrow()",
    "Hudi": "pyarrow.Table.from_batches(table.read_snapshot())",
}


class FolderFile(NamedTuple):
    """A data file. `options` are the read options that its folder gives, or None if the user named the file."""

    place: Path | File
    partition: Partition = {}  # noqa: RUF012
    options: dict[str, Any] | None = None
    # The splits that were chosen in its folder.
    splits: tuple[str, ...] = ()


class Opened(NamedTuple):
    format: Format
    contents: Contents


Members = list[FolderFile | Opened]


@dataclass
class _Folder:
    """A folder and what the user asked of it. It is listed only as far as the rules need."""

    path: Path
    format: Format | None
    options: ReadOptions
    choice: SplitChoice
    # The configs of the folder's dataset card, and the name of the default one.
    configs: dict[str, hub.Config] = field(default_factory=dict)
    default_config: str | None = None
    # What the chosen config says: the paths below its folder, their splits, and the options for reading them.
    card_paths: list[str] | None = None
    card_splits: Splits | None = None
    card_options: dict[str, Any] = field(default_factory=dict)

    @cached_property
    def names(self) -> list[str]:
        return self.path.names()

    @cached_property
    def all_paths(self) -> list[str]:
        return list(walk(self.path)) if self.card_paths is None else self.card_paths

    @cached_property
    def img2dataset_logs(self) -> set[str]:
        """The tables and statistics in which img2dataset reports on the downloads of each of its shards."""
        tables = {path.removesuffix(".parquet") for path in self.all_paths if re.search(r"\d\.parquet$", path)}
        if not tables or (self.format and self.format.name == "parquet"):
            return set()
        paths, folders = set(self.all_paths), set(map(folder_of, self.all_paths))
        logs = set()
        for stem in tables:
            has_stats = f"{stem}_stats.json" in paths
            if f"{stem}.tar" in paths or (has_stats and (stem in folders or f"{stem}.tfrecord" in paths)):
                logs |= {f"{stem}.parquet", f"{stem}_stats.json"}
        return logs

    @cached_property
    def paths(self) -> list[str]:
        """The relative paths of everything below the folder that may be data."""
        return [path for path in self.all_paths if path not in self.img2dataset_logs]

    @property
    def may_be_media(self) -> bool:
        return self.format is None or is_media_format(self.format)

    @property
    def media(self) -> media.MediaFolder:
        options = replace(self.options, extra=self.card_options | dict(self.options.extra))
        has_labels = not self.card_options.get("drop_labels")
        return media.MediaFolder(self.path, options, self.choice, self.card_splits, has_labels)


def is_media_format(format: Format | None) -> bool:
    return format is not None and format.name == "images"


def opened_media(contents: Contents) -> Opened:
    return Opened(format_named("images"), contents)


def without_folder_options(options: ReadOptions) -> ReadOptions:
    return replace(options, extra={name: value for name, value in options.extra.items() if name not in FOLDER_OPTIONS})


def members_of(directory: Path, format: Format | None, options: ReadOptions) -> Members:
    """Return what a folder holds, once `config=` and `split=` have chosen."""
    card = hub.read_card(directory / hub.README) if hub.README in directory.names() else None
    configs, default_config = card or ({}, None)
    config = options.extra.get("config")
    if config is not None and config not in (configs or ["default"]):
        choices = ", ".join(configs or ["default"])
        raise ValueError(f"{directory} has no config {config!r}. Choose one of {choices} with config=")
    # On the Hugging Face Hub, a repository that names no split is all training data.
    is_repository = card is not None or str(directory).startswith("hf://")
    implied_split = split_of_path(directory.name) or ("train" if is_repository else None)
    choice = SplitChoice(directory, options.extra.get("split"), implied_split, options.reads_every_split)
    folder = _Folder(directory, format, options, choice, configs, default_config)
    return _with_splits(_apply(_RULES, folder), choice.names)


def _apply(rules: "tuple[_Rule, ...]", folder: _Folder) -> Members:
    for rule in rules:
        members = rule(folder)
        if members is not None:
            return members
    raise FileNotFoundError(f"{folder.path}: the directory holds no files of records")


def _with_splits(members: Members, splits: list[str]) -> Members:
    """Record the names of the chosen splits on each member."""
    if not splits:
        return members
    for member in members:
        if isinstance(member, Opened):
            member.contents.splits = list(splits)
    return [member._replace(splits=tuple(splits)) if isinstance(member, FolderFile) else member for member in members]


def _indexed_dataset(folder: _Folder) -> Members | None:
    """MDS, LitData, TFDS and LeRobot have an index that lists their shards."""
    for format in [folder.format] if folder.format else all_formats():
        if isinstance(format, ReadsDirectories) and (contents := format.discover(folder.path, folder.options)):
            if "split" not in format.read_options:
                folder.choice.select([folder.path.name], {})
            return [Opened(format, contents)]
    return None


def _saved_dataset(folder: _Folder) -> Members | None:
    """Hugging Face's `save_to_disk` lists either the folders of its splits or its files."""
    if hub.DATASET_DICT in folder.names and (splits := hub.saved_splits(folder.path)):
        root = Confinement(folder.path / hub.DATASET_DICT)
        chosen = folder.choice.select(splits, {split: [split] for split in splits})
        return [member for split in chosen for member in _members_of_subfolder(folder, root / split)]
    if hub.STATE in folder.names and (files := hub.saved_files(folder.path)):
        folder.choice.select([folder.path.name], {})
        return _existing_files(files, folder.options)
    return None


def _dataset_card(folder: _Folder) -> Members | None:
    """The configs in a README's YAML header name files, or a folder to which the later rules apply."""
    if not folder.configs:
        return None
    config = folder.options.extra.get("config")
    if (
        len(folder.configs) > 1
        and folder.options.reads_every_split
        and not (config or folder.options.extra.get("split"))
    ):
        return _members_of_all_configs(folder)
    name = config or folder.default_config
    if name is None:
        raise ValueError(f"{folder.path} has the configs {', '.join(folder.configs):.500}. Choose one with config=")
    return _members_of_config(folder, name)


def _versioned_table(folder: _Folder) -> None:
    """Delta, Iceberg and Hudi tables are refused, because their files also hold deleted rows."""
    refuse_versioned_table(folder.path, folder.names)


def _zarr_store(folder: _Folder) -> None:
    """Zarr is refused, because its files are compressed chunks of arrays."""
    if folder.format is None and not {"zarr.json", ".zarray", ".zgroup"}.isdisjoint(folder.names):
        cause = "this is a Zarr store. Open it with zarr, and pass its arrays to bale.as_dataset"
        raise FormatError(cause, path=str(folder.path))


def _energon_dataset(folder: _Folder) -> Members | None:
    """Energon's `split.yaml` lists the shards of each split."""
    file = energon.split_file(folder.path) if energon.META_FOLDER in folder.names else None
    if file is None:
        return None
    root = Confinement(folder.path / energon.META_FOLDER)
    return _existing_files([root / shard for shard in energon.chosen_shards(file, folder.choice)], folder.options)


def _media_with_manifest(folder: _Folder) -> Members | None:
    """A `metadata.jsonl`, `.csv` or `.parquet` lists the media files of its folder."""
    if not folder.may_be_media:
        return None
    own = list(filter(is_media_manifest, folder.names))
    if own and "data" not in folder.names and not group_by_format(set(folder.names).difference(own)):
        return [opened_media(folder.media.open(own))]  # Nothing else can be meant, so nothing more is listed.
    if not any(map(is_media_manifest, folder.paths)):
        return None
    has_tables = group_by_format(path for path in folder.paths if not is_media_manifest(path))
    if has_tables and folder.format is None and not any(map(is_media, folder.paths)):
        return None
    return [opened_media(folder.media.open(folder.paths))]


def _coco_dataset(folder: _Folder) -> Members | None:
    """COCO's JSON files list images and their objects."""
    files = coco.annotation_files(folder.path, folder.paths) if folder.may_be_media else []
    contents = coco.open_dataset(folder.media, files, folder.paths) if files else None
    return [opened_media(contents)] if contents else None


def _common_voice(folder: _Folder) -> Members | None:
    """Common Voice has a table for each split, beside the folder `clips`."""
    tables = common_voice.find_tables(folder.paths) if folder.may_be_media else []
    return [opened_media(common_voice.open_dataset(folder.media, tables))] if tables else None


def _media_files(folder: _Folder) -> Members | None:
    """Each image, audio or video file is a record, and the folders above it name its split and its class."""
    if is_media_format(folder.format) or (
        folder.format is None and holds_media(folder.path, folder.paths, folder.options)
    ):
        # The numbered folders of img2dataset are shards, not classes.
        media_folder = replace(folder.media, has_labels=False) if folder.img2dataset_logs else folder.media
        return [opened_media(media_folder.open(folder.paths))]
    return None


def _nested_datasets(folder: _Folder) -> Members | None:
    """Subfolders that are datasets by an earlier rule are read if there is only one, or one for each split."""
    datasets = [path.removesuffix(WHOLE_DATASET) for path in folder.paths if path.endswith(WHOLE_DATASET)]
    files = group_by_format(folder.paths) if datasets else {}
    if not datasets or (folder.format and folder.format.name in files):
        return None
    if files:
        advice = f"Open one of the datasets, or choose the files with {folder.options.format_argument}="
        raise mixed_data_error(folder.path, {"datasets in folders of their own": datasets} | files, advice)
    splits = splits_of_files(datasets)
    if len(datasets) > 1 and not (splits and all(len(members) == 1 for members in splits.values())):
        cause = f"the folder holds several datasets: {', '.join(datasets):.300}. Open one of them, or a list of them"
        raise FormatError(cause, path=str(folder.path))
    warn_of_left_out(folder.path, [path for path in folder.paths if not path.endswith(WHOLE_DATASET)])
    chosen = folder.choice.select(datasets, splits)
    return [member for path in chosen for member in _members_of_subfolder(folder, folder.path / path)]


def _data_files(folder: _Folder) -> Members | None:
    """The files of the folder's one format are read, at any depth."""
    files = data_files(folder.path, folder.paths, folder.format, folder.options)
    if not files:
        return None
    chosen = folder.choice.select(files, splits_of_files(files))
    check_sets([folder.path / path for path in chosen], folder.options.damage)
    if folder.choice.wanted != "all":
        check_columns(folder.path, chosen, folder.media.options)
    return [FolderFile(folder.path / path, partition_of(path), folder.card_options) for path in chosen]


_Rule = Callable[[_Folder], Members | None]
# The rules that also apply to the folder of a config that names no files.
_CONTENT_RULES: tuple[_Rule, ...] = (
    _versioned_table,
    _zarr_store,
    _energon_dataset,
    _media_with_manifest,
    _coco_dataset,
    _common_voice,
    _media_files,
    _nested_datasets,
    _data_files,
)
_RULES: tuple[_Rule, ...] = (_indexed_dataset, _saved_dataset, _dataset_card, *_CONTENT_RULES)


def refuse_versioned_table(directory: Path, names: list[str]) -> None:
    if name := table_format_of(directory, names):
        raise FormatError(
            f"this is a table of {name}, whose files also hold deleted and outdated rows. Read it with its own "
            f"library, and pass the Arrow table to bale.convert, as in bale.convert({_ARROW_TABLES[name]}, dest)",
            path=str(directory),
        )


def _members_of_subfolder(folder: _Folder, path: Path) -> Members:
    return members_of(path, folder.format, without_folder_options(folder.options))


def _existing_files(paths: list[Path], options: ReadOptions) -> Members:
    """Return the files that an index lists, and report the missing ones as damage."""
    members: Members = []
    for path in paths:
        if path.exists():
            members.append(FolderFile(path, {}, {}))
        else:
            options.damage.report(Damage(str(path), None, None, None, "this shard is missing"))
    return members


def _members_of_config(folder: _Folder, name: str) -> Members:
    files = config_files(folder.path, folder.configs, name, folder.options)
    members = _members_of_config_files(folder, files)
    for position, member in enumerate(members):
        # Data files get the card's fields when they are opened.
        if isinstance(member, Opened) and is_media_format(member.format):
            members[position] = opened_media(with_card_fields(*member, files.options.get(FIELDS_KEY)))
    return members


def _members_of_config_files(folder: _Folder, files: ConfigFiles) -> Members:
    base, paths, splits, card_options = files
    config = replace(folder, path=base, card_paths=paths, card_splits=splits, card_options=card_options)
    if splits is None:
        return _apply(_CONTENT_RULES, config)
    has_only_media = not group_by_format(path for path in paths if not is_media_manifest(path))
    if is_media_format(folder.format) or (folder.format is None and has_only_media and any(map(is_media, paths))):
        return [opened_media(config.media.open(paths))]
    root = Confinement(base / hub.README)
    # A wildcard may also match a manifest that `bale.manifest` wrote among the shards.
    chosen = [path for path in folder.choice.select(paths, splits) if not path.endswith(".manifest")]
    return [FolderFile(root / path, partition_of(path), card_options) for path in chosen]


def _members_of_all_configs(folder: _Folder) -> Members:
    """Return the members of every config. A file that several configs share is returned once."""
    members: Members = []
    seen: set[str] = set()
    for name in folder.configs:
        choice = folder.choice.copy()
        found = _members_of_config(replace(folder, choice=choice), name)
        found = _with_splits(found, [f"{name}/{split}" for split in choice.names] or [name])
        members += [member for member in found if isinstance(member, Opened) or str(member.place) not in seen]
        seen.update(str(member.place) for member in found if isinstance(member, FolderFile))
    return members

"""Folders of images or audio, with a subfolder for each class or a manifest of paths. bale only reads them."""

import posixpath
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Annotated, NamedTuple

from bale.errors import DataWarning
from bale.formats.base.format import ReadsListings
from bale.formats.base.losses import IN_JSON
from bale.formats.base.options import Option
from bale.formats.base.probe import Probe
from bale.formats.base.shard import Contents, ReadOptions, Shard
from bale.formats.media_folder.classes import ClassFolders, split_finder
from bale.formats.media_folder.manifests import Manifest
from bale.formats.media_folder.rows import RowLoader
from bale.formats.media_folder.shard import shards_of
from bale.formats.text.options import Delimiter, Encoding, Header, Quote
from bale.io.confinement import Confinement
from bale.io.file import File
from bale.io.paths import Path
from bale.io.resolve import path_of_file
from bale.io.shard_names import MANIFEST_NAMES, is_manifest
from bale.io.split_names import SplitChoice, Splits, group_by_split


class _Entry(NamedTuple):
    """A media file of a folder. It has a `manifest` if one lists it, and then `row` is its index there."""

    path: str
    manifest: Manifest | None = None
    row: int = 0
    split: str | None = None


class Images(ReadsListings):
    name = "images"
    losses = IN_JSON

    @dataclass(frozen=True)
    class Options:
        layout: Annotated[str | None, Option("imagenet: use the field names of TensorFlow's ImageNet models.")] = None
        path_column: Annotated[str | None, Option("The column of a manifest that holds the file paths.")] = None
        classes: Annotated[Sequence[str] | None, Option("A media folder's classes, in order.", metavar="A,B")] = None
        delimiter: Delimiter = None
        quote: Quote = '"'
        header: Header = None
        encoding: Encoding = None

    def sniff(self, probe: Probe) -> bool:
        return False

    def open(self, files: list[File], options: ReadOptions) -> Contents:
        manifests = [Manifest(file, path_of_file(file).parent, options) for file in files]
        return Contents([shard for manifest in manifests for shard in manifest.shards(manifest.rows)])

    def open_listing(
        self, directory: Path, paths: list[str], splits: Splits | None, choice: SplitChoice, options: ReadOptions
    ) -> Contents:
        options = self.applicable(options)
        manifests = _choose_manifests(directory, paths)
        if "" in manifests:  # The folder's own manifest lists everything.
            manifests, paths = {"": manifests[""]}, []
        covered = tuple(f"{folder}/" for folder in manifests)
        unlisted = [path for path in paths if not path.startswith(covered)]
        folders = ClassFolders(directory, unlisted, [*manifests.values()], options)
        if not manifests and not folders.media:
            raise FileNotFoundError(f"{directory}: the directory holds no images, audio or manifest")

        entries = []
        advice = f". If that is intended, open the manifest with {options.format_argument}= images"
        for folder, name in manifests.items():
            manifest = Manifest((directory / name).open(), Confinement(directory / name, advice), options)
            for row, (path, split) in enumerate(map(manifest.path_and_split, manifest.rows)):
                entries.append(_Entry(posixpath.join(folder, path), manifest, row, split))
        entries += map(_Entry, folders.media)

        chosen = choice.select(entries, _splits_of(entries, splits), lambda entry: entry.path)
        if "" in manifests:  # Its rows keep their order, also in "test+train".
            chosen = sorted(set(chosen), key=lambda entry: entry.row)
        shards: list[Shard] = []
        for listing, group in groupby((entry for entry in chosen if entry.manifest), lambda entry: entry.manifest):
            assert listing
            shards += listing.shards([listing.rows[entry.row] for entry in group])
        rows = (folders.row(entry.path) for entry in chosen if not entry.manifest)
        shards += shards_of(str(directory), rows, RowLoader(directory, options, "path"), options)
        label = "image/class/label" if options.extra.get("layout") == "imagenet" else "label"
        return Contents(shards, {"classes": {label: folders.classes}} if folders.classes else {})


def _splits_of(entries: list[_Entry], declared: Splits | None) -> dict[str, list[_Entry]]:
    """Group entries by split. A manifest's `split` column has priority, then the dataset card, then the path."""
    by_path = split_finder([entry.path for entry in entries])
    splits = group_by_split(entries, lambda entry: entry.split or (None if declared else by_path(entry.path)))
    for name, paths in (declared or {}).items():
        known = set(paths)
        splits.setdefault(name, []).extend(entry for entry in entries if not entry.split and entry.path in known)
    return splits


def _choose_manifests(directory: Path, paths: list[str]) -> dict[str, str]:
    """Return the preferred manifest of each folder that has any, and warn about the others."""
    manifests: dict[str, str] = {}
    for path in sorted(
        filter(is_manifest, paths), key=lambda path: MANIFEST_NAMES.index(posixpath.basename(path).lower())
    ):
        first = manifests.setdefault(posixpath.dirname(path), path)
        if first != path:
            warnings.warn(f"{directory}: left out {path!r}, since {first!r} is read", DataWarning, stacklevel=2)
    return dict(sorted(manifests.items()))


FORMAT = Images()

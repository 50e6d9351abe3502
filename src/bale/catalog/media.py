"""Turns the media files of a folder into rows, and hands the rows of the chosen splits to the media format.

A row comes either from a manifest or from the file's own path, which gives its class, and its caption or transcript.
"""

import posixpath
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import groupby
from typing import TYPE_CHECKING, Any, NamedTuple

from bale.catalog.class_folders import find_classes, given_classes, split_finder
from bale.catalog.librispeech import is_transcript, read_transcripts, subset_split
from bale.catalog.listing import folder_of, name_of, warn_of_files, without_suffix
from bale.catalog.media_files import media_of_one_kind
from bale.formats.base.shard import Contents, ReadOptions, Shard
from bale.formats.registry import format_named
from bale.io.confinement import Confinement
from bale.io.file import File
from bale.io.paths import Path
from bale.io.shard_names import MANIFEST_NAMES, is_media_manifest, is_sidecar, plain_suffix
from bale.io.split_names import SplitChoice, Splits, group_by_split

if TYPE_CHECKING:
    from bale.catalog.media_manifests import MediaManifest

CAPTION_SUFFIXES = ("txt", "caption")


class Entry(NamedTuple):
    """A media file. If a `manifest` lists it, `row` is its index there."""

    path: str
    manifest: "MediaManifest | None" = None
    row: int = 0
    split: str | None = None


@dataclass
class MediaFolder:
    """A folder of media, and what the user asked of it. `card_splits` is given if a dataset card declares splits."""

    path: Path
    options: ReadOptions
    choice: SplitChoice
    card_splits: Splits | None = None
    has_labels: bool = True

    def open(self, paths: list[str]) -> Contents:
        """Return the dataset of the media and the manifests among `paths`. An empty folder's path ends in a slash."""
        manifests = self._choose_manifests(paths)
        if "" in manifests:  # The folder's own manifest lists everything.
            manifests, paths = {"": manifests[""]}, []
        covered = tuple(f"{folder}/" for folder in manifests)
        unlisted = [path for path in paths if not path.startswith(covered)]
        media = media_of_one_kind(self.path, unlisted)
        if not manifests and not media:
            raise FileNotFoundError(f"{self.path}: the directory holds no images, audio, video or manifest")

        entries = []
        advice = f". If that is intended, open the manifest with {self.options.format_argument}= images"
        for folder, name in manifests.items():
            manifest = self.read_manifest((self.path / name).open(), Confinement(self.path / name, advice))
            entries += entries_of(manifest, folder)
        transcripts = read_transcripts(self.path, list(filter(is_transcript, unlisted)))
        entries += [Entry(path, split=subset_split(path) if transcripts else None) for path in media]
        chosen = self.select(entries)
        if "" in manifests:  # Its rows keep their order, also in "test+train".
            chosen = sorted(set(chosen), key=lambda entry: entry.row)

        # LibriSpeech's folders are speakers and chapters, not classes.
        has_labels = self.has_labels and not transcripts
        others = [*manifests.values(), *(path for path in unlisted if path.endswith("/"))]
        labels, classes = self._labels(media, others) if has_labels and media else ({}, [])
        texts = self._captions(media, unlisted) | transcripts
        rows = (
            {"path": entry.path, **labels.get(folder_of(entry.path), {}), **texts.get(without_suffix(entry.path), {})}
            for entry in chosen
            if entry.manifest is None
        )
        label_field = "image/class/label" if self.options.extra.get("layout") == "imagenet" else "label"
        metadata = {"classes": {label_field: classes}} if classes else {}
        return Contents([*manifest_shards(chosen), *self.shards(rows)], metadata)

    def read_manifest(self, file: File, root: Path | Confinement, prefix: str = "") -> "MediaManifest":
        from bale.catalog.media_manifests import MediaManifest  # Formats are imported when they are needed.

        return MediaManifest(file, root, format_named("images").applicable(self.options), prefix)

    def shards(self, rows: Iterable[Any]) -> list[Shard]:
        """Return the shards for rows whose `path` is relative to this folder."""
        from bale.formats.media_folder.rows import RowLoader  # Formats are imported when they are needed.
        from bale.formats.media_folder.shard import shards_of

        options = format_named("images").applicable(self.options)
        return shards_of(str(self.path), rows, RowLoader(self.path, options, "path"), options)

    def select(self, entries: list[Entry]) -> list[Entry]:
        """Return the entries of the chosen splits. An entry's own split counts first, then the card, then the path."""
        split_by_path = split_finder([] if self.card_splits else [entry.path for entry in entries])
        splits = group_by_split(entries, lambda entry: entry.split or split_by_path(entry.path))
        for name, paths in (self.card_splits or {}).items():
            members = set(paths)
            splits.setdefault(name, []).extend(entry for entry in entries if not entry.split and entry.path in members)
        return self.choice.select(entries, splits, lambda entry: entry.path)

    def _choose_manifests(self, paths: list[str]) -> dict[str, str]:
        """Return the preferred manifest of each folder that has any, and warn about the others."""
        manifests: dict[str, str] = {}
        for path in sorted(
            filter(is_media_manifest, paths), key=lambda path: MANIFEST_NAMES.index(name_of(path).lower())
        ):
            first = manifests.setdefault(folder_of(path), path)
            if first != path:
                warn_of_files(self.path, [path], f"is a second manifest beside {first!r}")
        return dict(sorted(manifests.items()))

    def _labels(self, media: list[str], others: list[str]) -> tuple[dict[str, dict[str, Any]], list[str]]:
        """Return the fields `label` and `class` for each folder that has a class, and the names of all classes."""
        class_of, classes = find_classes(self.path, media, others)
        if self.options.extra.get("classes") is not None:
            classes = given_classes(self.path, self.options.extra["classes"], class_of.values())
        numbers = {name: number for number, name in enumerate(classes)}
        return {folder: {"label": numbers[name], "class": name} for folder, name in class_of.items()}, classes

    def _captions(self, media: list[str], paths: list[str]) -> dict[str, dict[str, Any]]:
        """Return the field `text` for each stem that has a caption file, and warn about the files that remain."""
        others = sorted(set(paths).difference(media))
        stems = set(map(without_suffix, media)) if others else set()
        captions, left_out = {}, []
        for path in others:
            is_companion = without_suffix(path) in stems
            if is_companion and plain_suffix(path) in CAPTION_SUFFIXES:
                captions[without_suffix(path)] = {"text": {"$caption": path}}
            elif is_companion or not (path.endswith("/") or is_sidecar(name_of(path))):
                left_out.append(path)
        warn_of_files(self.path, left_out, "may hold more than the media do")
        return captions


def entries_of(manifest: "MediaManifest", folder: str = "") -> list[Entry]:
    """Return an entry for each row of a manifest that lies in `folder`."""
    listed = map(manifest.path_and_split, manifest.rows)
    return [Entry(posixpath.join(folder, path), manifest, row, split) for row, (path, split) in enumerate(listed)]


def manifest_shards(entries: list[Entry]) -> list[Shard]:
    """Return the shards for the entries that come from manifests."""
    shards: list[Shard] = []
    for manifest, group in groupby(entries, lambda entry: entry.manifest):
        if manifest:
            shards += manifest.shards([manifest.rows[entry.row] for entry in group])
    return shards

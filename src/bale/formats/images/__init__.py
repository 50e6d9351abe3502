"""Folders of pictures or sound: a folder for each class, or manifests that list paths. They are only read."""

import posixpath
import warnings

from bale.errors import DataWarning
from bale.formats.images.classes import ClassFolders
from bale.formats.images.manifests import Manifest
from bale.formats.images.rows import RowLoader
from bale.formats.images.shard import shards_of
from bale.shards.format import ReadsListings
from bale.shards.losses import IN_JSON
from bale.shards.probe import Probe
from bale.shards.reading import Contents, ReadOptions, Shard
from bale.storage.confinement import Confinement
from bale.storage.locating import place_behind
from bale.storage.places import Place
from bale.storage.shard_names import MANIFEST_NAMES, is_manifest
from bale.storage.source import Source
from bale.storage.split_names import Splits, chosen_paths

_WAY_OUT = ". If that is meant, open the manifest with format= images"


class Images(ReadsListings):
    name = "images"
    losses = IN_JSON
    read_options = ("layout", "path_column", "classes", "delimiter", "quote", "header", "encoding")

    def sniff(self, probe: Probe) -> bool:
        return False

    def open(self, sources: list[Source], options: ReadOptions) -> Contents:
        manifests = [Manifest(source, place_behind(source).parent, options) for source in sources]
        return Contents([shard for manifest in manifests for shard in manifest.shards(manifest.rows)])

    def open_listing(self, directory: Place, paths: list[str], splits: Splits | None, options: ReadOptions) -> Contents:
        manifests, wanted = _one_in_each_folder(directory, paths), options.extra.get("split")

        def manifest_at(path: str) -> Manifest:
            return Manifest((directory / path).source(), Confinement(directory / path, _WAY_OUT), options)

        if "" in manifests:
            manifest = manifest_at(manifests[""])
            return Contents(manifest.shards(manifest.rows_of_split(directory, splits, wanted)))
        covered = tuple(f"{folder}/" for folder in manifests)
        folders = ClassFolders(
            directory, [path for path in paths if not path.startswith(covered)], [*manifests.values()], options
        )
        members = [*manifests.values(), *folders.media]
        if not members:
            raise FileNotFoundError(f"{directory}: the directory holds no pictures, sound or manifest")
        known = set(members)
        splits = {name: [path for path in own if path in known] for name, own in splits.items()} if splits else None
        chosen = chosen_paths(directory, members, splits or folders.splits_among(members), wanted)
        shards: list[Shard] = []
        for manifest in map(manifest_at, filter(is_manifest, chosen)):
            shards += manifest.shards(manifest.rows)
        rows = (folders.row(path) for path in chosen if not is_manifest(path))
        shards += shards_of(str(directory), rows, RowLoader(directory, options, "path"), options)
        return Contents(shards, {"classes": {"label": folders.classes}} if folders.classes else {})


def _one_in_each_folder(directory: Place, paths: list[str]) -> dict[str, str]:
    manifests: dict[str, str] = {}
    for path in sorted(
        filter(is_manifest, paths), key=lambda path: MANIFEST_NAMES.index(posixpath.basename(path).lower())
    ):
        if (first := manifests.setdefault(posixpath.dirname(path), path)) != path:
            warnings.warn(f"{directory}: left out {path!r}, since {first!r} is read", DataWarning, stacklevel=2)
    return dict(sorted(manifests.items()))


FORMAT = Images()

"""Folders of pictures: a folder for each class, or a manifest with a column of paths. They are read, not written."""

import posixpath
import warnings
from collections.abc import Iterator
from typing import Any

from bale.errors import DataWarning, FormatError
from bale.formats.images.rows import RowLoader, suffix_of
from bale.formats.images.shard import contents_of
from bale.shards.format import ReadsDirectories
from bale.shards.json_values import read_line
from bale.shards.lines import LineDecoder, LinesShard
from bale.shards.probe import Probe
from bale.shards.reading import Contents, ReadOptions
from bale.shards.tables import Table, column_types, typed_rows
from bale.storage.confinement import Confinement
from bale.storage.locating import place_of
from bale.storage.places import Place
from bale.storage.shard_names import is_sidecar
from bale.storage.source import Source

MANIFESTS = ("metadata.jsonl", "metadata.csv")
PICTURE_SUFFIXES = ("jpg", "jpeg", "jpe", "png", "webp", "gif", "tif", "tiff", "bmp", "avif", "jp2", "image")
_WAY_OUT = ". If that is meant, open the manifest with format= images"
_PATH_COLUMNS = ("file_name", "image_path", "path", "filename", "filepath", "file", "image")


def _manifest(source: Source, root: Place | Confinement, options: ReadOptions) -> Contents:
    is_confined = isinstance(root, Confinement)
    source, column = options.scratch.seekable(source), options.extra.get("path_column")
    if (Probe(source).text or "").lstrip().startswith("{") or source.name.endswith(".jsonl"):
        blocks = LinesShard(source, options, LineDecoder()).blocks()
        rows: list[Any] = [line for block in blocks for line in block.payloads()]  # type: ignore[attr-defined]
        first = read_line(rows[0]) if rows else {}
        names = [name for name, value in first.items() if isinstance(value, str)] if isinstance(first, dict) else []
        column = column or next(
            (name for name in (["file_name"] if is_confined else _PATH_COLUMNS) if name in names), None
        )
        return contents_of(source.name, iter(rows), RowLoader(root, options, column or "file_name"), options, {})
    table = Table(source, None, options.max_record_size)
    names = list(next(table.rows(), (0, {}))[1])
    column = column or next((name for name in _PATH_COLUMNS if name in names), None)
    if names and column not in names and not any(name.endswith("_file_name") for name in names):
        raise FormatError(
            f"no column of paths is among {', '.join(names)}. Name it with path_column=", path=source.name
        )
    types = {name: kind for name, kind in column_types([table]).items() if name not in (column, "label_text")}
    return contents_of(source.name, typed_rows(table, types), RowLoader(root, options, column), options, {})


def _files_under(folder: Place, prefix: str, depth: int = 0) -> Iterator[str]:
    for name in sorted(folder.names()):
        if not name.startswith(".") and name != "__MACOSX":
            if suffix_of(name) in PICTURE_SUFFIXES or not (folder / name).is_directory():
                yield prefix + name
            elif depth < 8:
                yield from _files_under(folder / name, f"{prefix}{name}/", depth + 1)


class Images(ReadsDirectories):
    name = "images"
    read_options = ("layout", "path_column")

    def sniff(self, probe: Probe) -> bool:
        return False

    def open(self, sources: list[Source], options: ReadOptions) -> Contents:
        parts = [
            _manifest(source, place_of(source.name, options.storage_options).parent, options) for source in sources
        ]
        return Contents([shard for part in parts for shard in part.shards])

    def discover(self, directory: Place, options: ReadOptions) -> Contents | None:
        names = directory.names()
        if manifest := next((name for name in MANIFESTS if name in names), None):
            return _manifest((directory / manifest).source(), Confinement(directory / manifest, _WAY_OUT), options)
        if any(
            not is_sidecar(name) and suffix_of(name) not in PICTURE_SUFFIXES and not (directory / name).is_directory()
            for name in names
        ):
            return None
        files = list(_files_under(directory, ""))
        pictures = [path for path in files if suffix_of(path) in PICTURE_SUFFIXES]
        if not pictures:
            return None
        if others := [
            path
            for path in files
            if suffix_of(path) not in PICTURE_SUFFIXES and not is_sidecar(posixpath.basename(path))
        ]:
            warnings.warn(
                f"{directory}: left out {len(others)} files that are not pictures, such as {others[0]!r}",
                DataWarning,
                stacklevel=2,
            )
        # The order of torchvision's ImageFolder, so that labels mean the same.
        classes = sorted({path.partition("/")[0] for path in pictures if "/" in path})
        labels = {name: {"label": number, "class": name} for number, name in enumerate(classes)}
        rows = ({"path": path, **labels.get(path.partition("/")[0], {})} for path in pictures)
        metadata = {"classes": {"label": classes}} if classes else {}
        return contents_of(str(directory), rows, RowLoader(directory, options, "path"), options, metadata)


FORMAT = Images()

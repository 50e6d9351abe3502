"""Folders of pictures: a folder for each class, or a manifest with a column of paths. They are read, not written."""

import posixpath
import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np

from bale.aliases import Int64s
from bale.errors import CorruptError, FormatError, LimitError, SchemaError
from bale.formats.base import Contents, Format, ReadOptions, Shard
from bale.formats.blocks import Block, ValueBlock, sifted
from bale.formats.json_values import read_line, write_line
from bale.formats.lines import LineDecoder, LinesShard
from bale.formats.probe import Probe
from bale.formats.tables import Table, column_types, typed_rows
from bale.storage.file_objects import Memory
from bale.storage.places import Place, place_of
from bale.storage.shard_names import is_sidecar
from bale.storage.source import Source
from bale.values.image import Image, reported_as_damage
from bale.values.recordings import Audio, Video

MANIFESTS = ("metadata.jsonl", "metadata.csv")
PICTURE_SUFFIXES = ("jpg", "jpeg", "jpe", "png", "webp", "gif", "tif", "tiff", "bmp", "avif", "jp2", "image")
_AUDIO_SUFFIXES = ("wav", "flac", "ogg", "m4a", "aiff", "aac", "mp3", "audio")
_VIDEO_SUFFIXES = ("mp4", "mov", "webm", "mkv", "avi", "ogv", "wmv", "mpg", "h264", "mjpeg", "video")
_PATH_COLUMNS = ("file_name", "image_path", "path", "filename", "filepath", "file", "image")
_TERF_COLUMNS = {
    "image_id": "id",
    "label_id": "class/label",
    "label_text": "class/text",
    "label_raw": "class/raw",
    "source": "class/source",
}
_SHARD_SIZE = 1024


def _suffix(name: str) -> str:
    return name.rpartition(".")[2].lower()


class _Loader:
    """A row of a manifest into a record. `x_file_name` gives `x`, and `x_file_names` a list, as on Hugging Face."""

    def __init__(self, root: Place, options: ReadOptions, path_column: str | None, is_confined: bool) -> None:
        self._root, self._path_column, self._is_confined = root, path_column, is_confined
        self._fields, self._max_size = options.fields, options.max_record_size
        self._is_imagenet = options.extra.get("layout") == "imagenet"

    def __call__(self, line: bytes) -> Any:
        row = read_line(line)
        if not isinstance(row, dict) or isinstance(row.get(self._path_column, {}), dict):
            record = self._loaded(row)
        else:
            path = row[self._path_column] if self._path_column == "path" else row.pop(self._path_column)
            if not isinstance(path, str) or not path:
                raise SchemaError("the row has no path", field=self._path_column)
            is_wanted = self._fields is None or "image" in self._fields or self._is_imagenet
            record = {"image": self._media(path) if is_wanted else None, **self._loaded(row)}
            if self._is_imagenet:
                return _as_imagenet(record, path)
        return record

    def _loaded(self, value: Any) -> Any:
        if isinstance(value, list):
            return list(map(self._loaded, value))
        if not isinstance(value, dict):
            return value
        if value.keys() == {"$file"}:
            return self._media(value["$file"])
        record = {}
        for name, item in value.items():
            if str(name).endswith("_file_name") and isinstance(item, str):
                record[name.removesuffix("_file_name")] = self._media(item)
            elif str(name).endswith("_file_names") and isinstance(item, list):
                record[name.removesuffix("_file_names")] = list(map(self._media, item))
            else:
                record[name] = (
                    item["$text"] if isinstance(item, dict) and item.keys() == {"$text"} else self._loaded(item)
                )
        return record

    def _media(self, path: Any) -> Any:
        path = posixpath.normpath(str(path).replace("\\", "/"))
        if "\0" in path or (self._is_confined and (path.startswith(("/", "../")) or "://" in path)):
            raise FormatError(
                f"the path {path!r:.200} leaves the folder. If that is meant, open the manifest with format= images"
            )
        try:
            source = (self._root / path).source()
            if source.is_pipe or source.size > self._max_size:
                raise LimitError(f"{source.name} is not a file of at most max_record_size={self._max_size} bytes")
            data = source.peek(source.size)
            source.close()
        except (FileNotFoundError, IsADirectoryError, NotADirectoryError):
            raise CorruptError(f"the file {path!r:.200} is missing") from None
        return (Audio if _suffix(path) in _AUDIO_SUFFIXES else Video if _suffix(path) in _VIDEO_SUFFIXES else Image)(
            data
        )


def _as_imagenet(record: dict[str, Any], path: str) -> dict[str, Any]:
    image = record.pop("image")
    with reported_as_damage("picture"):
        picture = image._open(2**62)
    record.pop("path", None)
    names = {**_TERF_COLUMNS, "label": "class/label", "class": "class/text"}
    if isinstance(record.get("label"), str):
        raise SchemaError("the imagenet layout needs labels that are numbers", field="label")
    return {
        "image/encoded": image,
        "image/format": image.format.upper(),
        "image/filename": posixpath.basename(path),
        "image/height": picture.height,
        "image/width": picture.width,
        "image/channels": 3,  # terf and TensorFlow's models decode every picture to three.
        "image/colorspace": {"RGB": "RGB", "RGBA": "RGB", "P": "RGB", "L": "Gray", "CMYK": "CMYK"}.get(
            picture.mode, "Unknown"
        ),
        **{f"image/{names[name]}" if name in names else name: value for name, value in record.items()},
    }


class _Shard(Shard):
    """Some rows of the listing. Its source is those rows, as lines of JSON."""

    def __init__(self, name: str, lines: list[bytes], first: int, loader: _Loader, options: ReadOptions) -> None:
        super().__init__(Memory(b"".join(lines), name), options)
        self._lines, self._first, self._loader = lines, first, loader
        self._good: Int64s | None = None

    def _block(self, rows: Int64s) -> ValueBlock:
        lines = [self._lines[row] for row in rows.tolist()]
        return ValueBlock(lines, self._loader, self.source.name, rows + self._first, len(rows) << 17)

    def _rows(self) -> Int64s:
        if self._good is None:
            blocks = sifted(self._block(np.arange(len(self._lines))), self.options.damage)
            self._good = np.concatenate([np.empty(0, np.int64), *(block.numbers - self._first for block in blocks)])
        return self._good

    def blocks(self, start: int = 0) -> Iterator[Block]:
        rows = self._rows()
        return (self._block(rows[at : at + 16]) for at in range(start, len(rows), 16))

    def count(self, up_to: int | None = None) -> int:
        return len(self._rows())

    def take(self, rows: Int64s) -> list[Block]:
        return [self._block(self._rows()[rows])]


def _contents(
    name: str, rows: Iterator[Any], loader: _Loader, options: ReadOptions, metadata: dict[str, Any]
) -> Contents:
    if options.raw or options.extra.get("layout") not in (None, "imagenet"):
        raise ValueError('pictures have no raw form, and the only layout is "imagenet"')
    lines = [row if isinstance(row, bytes) else write_line(row) for row in rows]
    shards = [
        _Shard(name, lines[at : at + _SHARD_SIZE], at, loader, options) for at in range(0, len(lines), _SHARD_SIZE)
    ]
    return Contents(list[Shard](shards), metadata)


def _manifest(source: Source, root: Place, options: ReadOptions, is_confined: bool) -> Contents:
    source, column = options.scratch.seekable(source), options.extra.get("path_column")
    if (Probe(source).text or "").lstrip().startswith("{") or source.name.endswith(".jsonl"):
        blocks = LinesShard(source, options, LineDecoder()).blocks()
        rows: list[Any] = [line for block in blocks for line in block.payloads()]  # type: ignore[attr-defined]
        first = read_line(rows[0]) if rows else {}
        names = [name for name, value in first.items() if isinstance(value, str)] if isinstance(first, dict) else []
        column = column or next(
            (name for name in (["file_name"] if is_confined else _PATH_COLUMNS) if name in names), None
        )
        return _contents(
            source.name, iter(rows), _Loader(root, options, column or "file_name", is_confined), options, {}
        )
    table = Table(source, None, options.max_record_size)
    names = list(next(table.rows(), (0, {}))[1])
    column = column or next((name for name in _PATH_COLUMNS if name in names), None)
    if names and column not in names and not any(name.endswith("_file_name") for name in names):
        raise FormatError(
            f"no column of paths is among {', '.join(names)}. Name it with path_column=", path=source.name
        )
    types = {name: kind for name, kind in column_types([table]).items() if name not in (column, "label_text")}
    return _contents(source.name, typed_rows(table, types), _Loader(root, options, column, is_confined), options, {})


def _files_under(folder: Place, prefix: str, depth: int = 0) -> Iterator[str]:
    for name in sorted(folder.names()):
        if not name.startswith(".") and name != "__MACOSX":
            if _suffix(name) in PICTURE_SUFFIXES or not (folder / name).is_directory():
                yield prefix + name
            elif depth < 8:
                yield from _files_under(folder / name, f"{prefix}{name}/", depth + 1)


class Images(Format):
    name = "images"
    read_options = ("layout", "path_column")

    def sniff(self, probe: Probe) -> bool:
        return False

    def open(self, sources: list[Source], options: ReadOptions) -> Contents:
        parts = [
            _manifest(source, place_of(source.name, options.storage_options).parent, options, False)
            for source in sources
        ]
        return Contents([shard for part in parts for shard in part.shards])

    def discover(self, directory: Place, options: ReadOptions) -> Contents | None:
        names = directory.names()
        for name in set(MANIFESTS) & set(names):
            return _manifest((directory / name).source(), directory, options, True)
        if any(
            not is_sidecar(name) and _suffix(name) not in PICTURE_SUFFIXES and not (directory / name).is_directory()
            for name in names
        ):
            return None
        files = list(_files_under(directory, ""))
        pictures = [path for path in files if _suffix(path) in PICTURE_SUFFIXES]
        if not pictures:
            return None
        if others := [
            path for path in files if _suffix(path) not in PICTURE_SUFFIXES and not is_sidecar(posixpath.basename(path))
        ]:
            warnings.warn(
                f"{directory}: left out {len(others)} files that are not pictures, such as {others[0]!r}", stacklevel=2
            )
        # The order of torchvision's ImageFolder, so that labels mean the same.
        classes = sorted({path.partition("/")[0] for path in pictures if "/" in path})
        labels = {name: {"label": number, "class": name} for number, name in enumerate(classes)}
        rows = ({"path": path, **labels.get(path.partition("/")[0], {})} for path in pictures)
        metadata = {"classes": {"label": classes}} if classes else {}
        return _contents(str(directory), rows, _Loader(directory, options, "path", True), options, metadata)


FORMAT = Images()

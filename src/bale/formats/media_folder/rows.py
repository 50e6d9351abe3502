"""Turns a row of JSON into a record, by reading the media files that it names.

Besides the columns of paths, a row may have three tags: `{"$file": path}` stands for a media file, `{"$caption": path}`
for the text of a file, and `{"$text": value}` for a value that is taken as it is.
"""

import contextlib
import posixpath
import re
from collections.abc import Iterator
from typing import Any

from bale.errors import NOT_UTF8, CorruptError, FormatError, LimitError, SchemaError
from bale.formats.base.shard import ReadOptions
from bale.formats.base.text import checked_encoding, decode_text
from bale.io.confinement import Confinement
from bale.io.file import File
from bale.io.paths import Path
from bale.io.shard_names import AUDIO_SUFFIXES, VIDEO_SUFFIXES, media_kind
from bale.message.json_text import read_line
from bale.values.audio import Audio
from bale.values.image import Image
from bale.values.image_files import translate_decoder_errors
from bale.values.video import Video

_MEDIA_TYPES: dict[str, type[Image | Audio | Video]] = {"image": Image, "audio": Audio, "video": Video}
# A larger recording is not loaded. Its value refers to the file, and decoding reads only the ranges that it needs.
_MAX_LOADED_RECORDING = 1 << 20
_COLOR_SPACES = {"RGB": "RGB", "RGBA": "RGB", "P": "RGB", "L": "Gray", "CMYK": "CMYK"}
_TERF_COLUMNS = {
    "image_id": "id",
    "label_id": "class/label",
    "label_text": "class/text",
    "label_raw": "class/raw",
    "source": "class/source",
}
_RECORDING = re.compile(rf'\.({"|".join(sorted(AUDIO_SUFFIXES | VIDEO_SUFFIXES))})"'.encode(), re.IGNORECASE)


def names_recording(line: bytes) -> bool:
    """Return whether a row names an audio or video file."""
    return _RECORDING.search(line) is not None


def is_path_column(name: str) -> bool:
    return name.lower().endswith(("_file_name", "_file_names")) or name.lower() == "file_names"


class RowLoader:
    """Makes the record for a row. As on Hugging Face, the column `x_file_name` gives `x`, and `x_file_names` a list.

    The paths in `path_column` are relative to the folder `prefix` in `root`, and all others to `root` itself.
    """

    def __init__(
        self, root: Path | Confinement, options: ReadOptions, path_column: str | None, prefix: str = ""
    ) -> None:
        self._root, self._path_column, self._prefix = root, path_column, prefix
        self.is_remote = root.is_remote
        self._fields, self._max_size = options.fields, options.max_record_size
        self._dropped = options.dropped
        self._encoding = checked_encoding(options.extra.get("encoding"))
        self._is_imagenet = options.extra.get("layout") == "imagenet"

    def project(self, options: ReadOptions) -> "RowLoader":
        return RowLoader(self._root, options, self._path_column, self._prefix)

    def __call__(self, line: bytes) -> Any:
        row = read_line(line)
        if not isinstance(row, dict) or isinstance(row.get(self._path_column, {}), dict):
            return self._load(row)
        path = row[self._path_column] if self._path_column == "path" else row.pop(self._path_column)
        if not isinstance(path, str) or not path:
            raise SchemaError("the row has no path", field=self._path_column)
        if self._prefix and not path.startswith(f"{self._prefix}/"):
            path = posixpath.join(self._prefix, path)
        kind = media_kind(path)
        name = kind if kind and kind not in row and not self._is_imagenet else "image"
        is_selected = self._fields is None or name in self._fields
        is_wanted = (is_selected and name not in self._dropped) or self._is_imagenet
        record = {name: self._media(path) if is_wanted else None, **self._load(row)}
        return _as_imagenet(record, path) if self._is_imagenet else record

    def _load(self, value: Any) -> Any:
        if isinstance(value, list):
            return list(map(self._load, value))
        if not isinstance(value, dict):
            return value
        if value.keys() == {"$file"}:
            return self._media(value["$file"])
        if value.keys() == {"$caption"}:
            return self._caption(value["$caption"])
        record = {}
        for name, item in value.items():
            lower = str(name).lower()
            if lower.endswith("file_names") and isinstance(item, str) and item.startswith("["):
                item = read_line(item.encode())  # The cell of a CSV file.
            if lower.endswith("_file_name") and isinstance(item, str):
                record[name[: -len("_file_name")]] = self._media(item)
            elif lower.endswith("_file_names") and isinstance(item, list):
                record[name[: -len("_file_names")]] = list(map(self._media, item))
            elif lower == "file_names" and isinstance(item, list):
                kind = media_kind(str(item[0])) if item else None
                record[f"{kind or 'image'}s"] = list(map(self._media, item))
            elif isinstance(item, dict) and item.keys() == {"$text"}:
                record[name] = item["$text"]
            else:
                record[name] = self._load(item)
        return record

    def _caption(self, path: Any) -> str:
        data = self._read_all(self._open(path))
        try:
            return decode_text(data, self._encoding).replace("\r\n", "\n").rstrip("\n")
        except UnicodeError:
            raise CorruptError(f"the caption {path!r:.200} {NOT_UTF8}") from None

    def _media(self, path: Any) -> Any:
        cls, file = _MEDIA_TYPES[media_kind(str(path)) or "image"], self._open(path)
        if cls is not Image and not file.is_pipe and file.size > _MAX_LOADED_RECORDING:
            return cls._referring_to(file)
        return cls(self._read_all(file))

    def _open(self, path: Any) -> File:
        path = posixpath.normpath(str(path).replace("\\", "/"))
        if "\0" in path:
            raise FormatError(f"{path!r:.200} is not a path")
        with _reporting_missing(path):
            file: File = (self._root / path).open()
            if not file.is_pipe:
                _ = file.size  # In a store, this is the first request.
        return file

    def _read_all(self, file: File) -> bytes:
        if file.is_pipe or file.size > self._max_size:
            raise LimitError(f"{file.name} is not a file of at most max_record_size={self._max_size} bytes")
        with _reporting_missing(file.name), contextlib.closing(file):
            return file.peek(file.size)


@contextlib.contextmanager
def _reporting_missing(path: str) -> Iterator[None]:
    try:
        yield
    except (FileNotFoundError, IsADirectoryError, NotADirectoryError):
        raise CorruptError(f"the file {path!r:.200} is missing") from None


def _as_imagenet(record: dict[str, Any], path: str) -> dict[str, Any]:
    """Give a record the fields that terf writes and TensorFlow's ImageNet models read."""
    image = record.pop("image")
    with translate_decoder_errors("image"):
        header = image._open(2**62)
    record.pop("path", None)
    names = {**_TERF_COLUMNS, "label": "class/label", "class": "class/text"}
    if isinstance(record.get("label"), str):
        raise SchemaError("the imagenet layout needs labels that are numbers", field="label")
    return {
        "image/encoded": image,
        "image/format": image.format.upper(),
        "image/filename": posixpath.basename(path),
        "image/height": header.height,
        "image/width": header.width,
        "image/channels": 3,  # terf and TensorFlow's models decode every image to three.
        "image/colorspace": _COLOR_SPACES.get(header.mode, "Unknown"),
        **{f"image/{names[name]}" if name in names else name: value for name, value in record.items()},
    }

"""A row of a listing into a record, with the files that it names."""

import posixpath
import re
from typing import Any

from bale.errors import NOT_UTF8, CorruptError, FormatError, LimitError, SchemaError
from bale.formats.base.shard import ReadOptions
from bale.formats.base.text import checked_encoding, decode_text
from bale.io.confinement import Confinement
from bale.io.paths import Path
from bale.io.shard_names import AUDIO_SUFFIXES, plain_suffix
from bale.message.json_text import read_line
from bale.values.audio_video import Audio, Video
from bale.values.image import Image, translate_decoder_errors

_VIDEO_SUFFIXES = ("mp4", "mov", "webm", "mkv", "avi", "ogv", "wmv", "mpg", "h264", "mjpeg", "video")
_TERF_COLUMNS = {
    "image_id": "id",
    "label_id": "class/label",
    "label_text": "class/text",
    "label_raw": "class/raw",
    "source": "class/source",
}


names_recording = re.compile(rf'\.({"|".join([*AUDIO_SUFFIXES, *_VIDEO_SUFFIXES])})"'.encode(), re.IGNORECASE).search


def is_path_column(name: str) -> bool:
    return name.lower().endswith(("_file_name", "_file_names")) or name.lower() == "file_names"


class RowLoader:
    """A row of a manifest into a record. `x_file_name` gives `x`, and `x_file_names` a list, as on Hugging Face."""

    def __init__(self, root: Path | Confinement, options: ReadOptions, path_column: str | None) -> None:
        self._root, self._path_column = root, path_column
        self.is_remote = root.is_remote
        self._fields, self._max_size = options.fields, options.max_record_size
        self._encoding = checked_encoding(options.extra.get("encoding"))
        self._is_imagenet = options.extra.get("layout") == "imagenet"

    def project(self, options: ReadOptions) -> "RowLoader":
        return RowLoader(self._root, options, self._path_column)

    def __call__(self, line: bytes) -> Any:
        row = read_line(line)
        if not isinstance(row, dict) or isinstance(row.get(self._path_column, {}), dict):
            record = self._loaded(row)
        else:
            path = row[self._path_column] if self._path_column == "path" else row.pop(self._path_column)
            if not isinstance(path, str) or not path:
                raise SchemaError("the row has no path", field=self._path_column)
            is_sound = plain_suffix(path) in AUDIO_SUFFIXES and "audio" not in row and not self._is_imagenet
            name = "audio" if is_sound else "image"
            is_wanted = self._fields is None or name in self._fields or self._is_imagenet
            record = {name: self._media(path) if is_wanted else None, **self._loaded(row)}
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
                is_sound = any(plain_suffix(str(path)) in AUDIO_SUFFIXES for path in item[:1])
                record["audios" if is_sound else "images"] = list(map(self._media, item))
            else:
                record[name] = (
                    item["$text"] if isinstance(item, dict) and item.keys() == {"$text"} else self._loaded(item)
                )
        return record

    def _caption(self, path: Any) -> str:
        data = self._bytes_at(path)
        try:
            return decode_text(data, self._encoding).replace("\r\n", "\n").rstrip("\n")
        except UnicodeError:
            raise CorruptError(f"the caption {path!r:.200} {NOT_UTF8}") from None

    def _media(self, path: Any) -> Any:
        suffix = plain_suffix(str(path))
        return (Audio if suffix in AUDIO_SUFFIXES else Video if suffix in _VIDEO_SUFFIXES else Image)(
            self._bytes_at(path)
        )

    def _bytes_at(self, path: Any) -> bytes:
        path = posixpath.normpath(str(path).replace("\\", "/"))
        if "\0" in path:
            raise FormatError(f"{path!r:.200} is not a path")
        try:
            source = (self._root / path).open()
            if source.is_pipe or source.size > self._max_size:
                raise LimitError(f"{source.name} is not a file of at most max_record_size={self._max_size} bytes")
            data: bytes = source.peek(source.size)
            source.close()
        except (FileNotFoundError, IsADirectoryError, NotADirectoryError):
            raise CorruptError(f"the file {path!r:.200} is missing") from None
        return data


def _as_imagenet(record: dict[str, Any], path: str) -> dict[str, Any]:
    image = record.pop("image")
    with translate_decoder_errors("picture"):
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

"""Writes a dataset as a folder of media files and a `metadata.jsonl`, which the `images` format reads back."""

import os
import re
import shutil
from typing import Any

from bale.engine.tracking import tracked_blocks
from bale.errors import BaleError
from bale.io.paths import LocalPath
from bale.io.urls import redact
from bale.message.json_text import write_line
from bale.runtime.progress import Progress
from bale.values.image import Image
from bale.values.media import Media
from bale.views.view import View

_MANIFEST = "metadata.jsonl"


class _Extractor:
    """Saves the media of records as files.

    Each field gets a folder, named after the characters of the field's name that are safe in a path. A file is named
    after its record's number, followed by its position in the record if it is not the first.
    """

    def __init__(self, folder: LocalPath) -> None:
        self._folder = folder
        self.record_number = 0
        self.files_in_record = 0

    def _save(self, media: Media, field: str) -> str:
        data, kind = media._file_bytes(), type(media).__name__.lower()
        suffix = type(media)(data).format.replace("jpeg2000", "jp2")
        suffix = kind if suffix == "unknown" or (suffix == "gif" and not isinstance(media, Image)) else suffix
        folder = re.sub(r"[^a-z0-9_-]+", "_", field.lower())[:40] or kind
        position = f"-{self.files_in_record}" if self.files_in_record else ""
        path = f"{folder}/{self.record_number:08}{position}.{suffix}"
        self.files_in_record += 1
        os.makedirs((self._folder / folder).path, exist_ok=True)
        with open((self._folder / path).path, "xb") as file:
            file.write(data)
        return path

    def row(self, value: Any, field: str = "") -> Any:
        """Return `value` as the manifest holds it, with its media saved and replaced by their paths."""
        if isinstance(value, Media):
            return {"$file": self._save(value, field)}
        if type(value) is list:
            return [self.row(item, field) for item in value]
        if type(value) is not dict or not all(type(name) is str for name in value):
            return value
        row: dict[str, Any] = {}
        for name, item in value.items():
            column = "file_name" if name == "image" and not field and isinstance(item, Image) else f"{name}_file_name"
            if isinstance(item, Media) and column not in value:
                row[column] = self._save(item, name)
            elif name.lower().endswith(("file_name", "file_names")) or name in ("$file", "$text", "$caption"):
                row[name] = {"$text": item}  # Otherwise the value would be read back as a path.
            else:
                row[name] = self.row(item, name or "_")
        return row


def extract(view: View, directory: str, progress: Progress) -> int:
    """Extract all records into a new or empty `directory`, and return their number."""
    folder = LocalPath(directory)
    if "://" in directory or folder.names() or (folder.exists() and not folder.is_directory()):
        raise FileExistsError(f"{redact(directory)} must be a new or empty local directory")
    # The folder has a hidden name until it is complete.
    parent, name = os.path.split(folder.canonical)
    staging = LocalPath(parent) / f".{name}.{os.urandom(4).hex()}"
    extractor = _Extractor(staging)
    manifest = (staging / _MANIFEST).create()
    try:
        for block in tracked_blocks(view, progress, "extracting"):
            for record in block.records():
                manifest.write(write_line(extractor.row(record), is_exact=True))
                extractor.record_number += 1
                extractor.files_in_record = 0
        manifest.close()
        os.replace(staging.path, folder.canonical)
    except BaseException as error:
        manifest.abandon()
        shutil.rmtree(staging.path, ignore_errors=True)
        if isinstance(error, BaleError) and error.path is None:
            error._with_location(record=extractor.record_number)
        raise
    return extractor.record_number

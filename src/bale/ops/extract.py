"""A dataset as a folder of media files and a `metadata.jsonl`, which opens again as `images`."""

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
    """A file is named by its record's number and its count in the record. Of a field's name only letters are used."""

    def __init__(self, folder: LocalPath) -> None:
        self._folder = folder
        self.number = self.count = 0

    def _save(self, media: Media, field: str) -> str:
        data, kind = media._file_bytes(), type(media).__name__.lower()
        suffix = type(media)(data).format.replace("jpeg2000", "jp2")
        suffix = kind if suffix == "unknown" or (suffix == "gif" and not isinstance(media, Image)) else suffix
        folder = re.sub(r"[^a-z0-9_-]+", "_", field.lower())[:40] or kind
        path = f"{folder}/{self.number:08}{f'-{self.count}' * bool(self.count)}.{suffix}"
        self.count += 1
        os.makedirs((self._folder / folder).path, exist_ok=True)
        with open((self._folder / path).path, "xb") as file:
            file.write(data)
        return path

    def row(self, value: Any, field: str = "") -> Any:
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
                row[name] = {"$text": item}  # It must not be taken for a path.
            else:
                row[name] = self.row(item, name or "_")
        return row


def extract(view: View, directory: str, progress: Progress) -> int:
    folder = LocalPath(directory)
    if "://" in directory or folder.names() or (folder.exists() and not folder.is_directory()):
        raise FileExistsError(f"{redact(directory)} must be a new or empty local directory")
    # Until it is whole, the folder has a hidden name.
    draft = (
        LocalPath(os.path.dirname(folder.canonical)) / f".{os.path.basename(folder.canonical)}.{os.urandom(4).hex()}"
    )
    extractor, manifest = _Extractor(draft), (draft / _MANIFEST).create()
    try:
        for block in tracked_blocks(view, progress, "extracting"):
            for record in block.records():
                manifest.write(write_line(extractor.row(record), is_exact=True))
                extractor.number, extractor.count = extractor.number + 1, 0
        manifest.close()
        os.replace(draft.path, folder.canonical)
    except BaseException as error:
        manifest.abandon()
        shutil.rmtree(draft.path, ignore_errors=True)
        if isinstance(error, BaleError) and error.path is None:
            error._with_location(record=extractor.number)
        raise
    return extractor.number

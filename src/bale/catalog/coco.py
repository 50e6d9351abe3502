"""COCO's layout: JSON files that list `images`, their `annotations` and the `categories` of those.

Each image becomes a record whose `objects` has a list for each field of its annotations, as on the Hugging Face Hub.
"""

import json
import posixpath
import re
from collections import Counter
from contextlib import closing
from typing import Any

from bale.catalog.class_folders import given_classes, split_finder
from bale.catalog.data_files import first_text
from bale.catalog.listing import folder_of, name_of, warn_of_files, without_suffix
from bale.catalog.media import MediaFolder
from bale.errors import CorruptError, FormatError
from bale.formats.base.shard import Contents
from bale.io.confinement import Confinement
from bale.io.paths import Path
from bale.io.shard_names import common_prefix, media_kind, plain_suffix
from bale.io.split_names import group_by_split, split_of_path

_FIRST_KEY = re.compile(r'\s*\{.*?"(images|annotations|categories|licenses)"\s*:\s*\[\s*[\]{]', re.DOTALL)
_MAX_INSPECTED_FILES = 64
# Files of splits that were not chosen are read for their categories only up to this size.
_MAX_UNCHOSEN_SIZE = 32 << 20

_Document = dict[str, Any]


def annotation_files(directory: Path, paths: list[str]) -> list[str]:
    """Return the JSON files among `paths` that start like COCO's, if the folder also has images."""
    files = [path for path in paths if plain_suffix(path) == "json"]
    stems = {without_suffix(path) for path in paths if media_kind(path) == "image"} if files else set()
    files = [path for path in files if stems and without_suffix(path) not in stems]
    files.sort(key=lambda path: not re.search("annotation|coco|instances", path))
    return sorted(path for path in files[:_MAX_INSPECTED_FILES] if _FIRST_KEY.match(first_text(directory / path)))


def open_dataset(folder: MediaFolder, found: list[str], paths: list[str]) -> Contents | None:
    """Return the images of the chosen splits with their objects, or None if the files are not COCO's after all."""
    images = [path for path in paths if media_kind(path) == "image"]
    files = _usable_files(found, images)
    documents = {file: _read(folder.path / file) for file in files if _size(folder.path / file) <= _MAX_UNCHOSEN_SIZE}
    files = [file for file in files if documents.get(file, True)]
    if not files:
        return None

    # A split may have images but no annotations, as test2017 has.
    split_of_image = split_finder(images)
    annotated = set(map(split_of_path, files))
    unannotated = [path for path in images if None not in annotated and split_of_image(path) not in (*annotated, None)]
    splits = group_by_split(files, split_of_path) | group_by_split(unannotated, split_of_image)
    chosen = folder.choice.select(files + unannotated, splits)
    chosen_files = [path for path in chosen if path in files]
    documents |= {file: _read(folder.path / file) for file in chosen_files if file not in documents}
    classes = _class_names(folder, [document for document in documents.values() if document])

    rows: list[dict[str, Any]] = []
    for file in chosen_files:
        document = documents[file]
        if document is None:
            raise FormatError("the file has no COCO list of images with file names", path=str(folder.path / file))
        try:
            rows += _rows(document, _image_folder(file, document, images), classes)
        except (LookupError, TypeError, ValueError, AttributeError) as error:
            cause = f"the COCO annotations are malformed ({type(error).__name__}: {error!s:.200})"
            raise CorruptError(cause, path=str(folder.path / file)) from None
    rows += [{"path": path} for path in chosen if path not in files]
    _check_coverage(folder, rows, images, chosen_files)
    chosen_splits = set(map(split_of_path, chosen_files))
    others = [file for file in found if file not in files and split_of_path(file) in chosen_splits]
    warn_of_files(folder.path, others, "may hold other annotations")

    # The listing has found most images, perhaps through linked folders. Any other name must stay inside the folder.
    root = Confinement(folder.path / name_of(files[0]))
    for path in {row["path"] for row in rows}.difference(images):
        root / path
    return Contents(folder.shards(rows), {"classes": {"objects/category": classes}} if classes else {})


def _usable_files(files: list[str], images: list[str]) -> list[str]:
    """Prefer instances to captions and keypoints, and leave out the splits whose images were not downloaded."""
    files = [file for file in files if name_of(file).startswith("instances")] or files
    present = set(map(split_of_path, set(map(folder_of, images))))
    return [file for file in files if None in present or split_of_path(file) in (*present, None)] or files


def _size(path: Path) -> int:
    with closing(path.open()) as file:
        return file.size


def _read(path: Path) -> _Document | None:
    try:
        document = json.loads(path.read_bytes())
    except (ValueError, RecursionError) as error:
        raise CorruptError(f"the annotations are not valid JSON: {error!s:.200}", path=str(path)) from None
    images = document.get("images")
    is_coco = isinstance(images, list) and all(isinstance(image, dict) and "file_name" in image for image in images)
    return document if is_coco else None


def _class_names(folder: MediaFolder, documents: list[_Document]) -> list[str]:
    """Return the names of the categories of all splits, in the order of their ids."""
    try:
        categories = sorted(
            (item["id"], str(item["name"])) for each in documents for item in each.get("categories") or ()
        )
    except (LookupError, TypeError):
        raise CorruptError("each COCO category needs an id and a name", path=str(folder.path)) from None
    names = list(dict.fromkeys(name for _, name in categories))
    given = folder.options.extra.get("classes")
    return names if given is None else given_classes(folder.path, given, names)


def _file_name(image: dict[str, Any]) -> str:
    name: str = image["file_name"]
    return posixpath.normpath(name.replace("\\", "/"))


def _image_folder(file: str, document: _Document, images: list[str]) -> str:
    """Return the folder that an annotation file's names are relative to. Several folders may have the same names."""
    listed = set(map(_file_name, document["images"]))
    depths = {name.count("/") + 1 for name in listed}
    matches: Counter[str] = Counter()
    for path in images:
        parts = path.split("/")
        matches.update("/".join(parts[:-depth]) for depth in depths if "/".join(parts[-depth:]) in listed)

    def likelihood(folder: str) -> tuple[bool, bool, int, int]:
        shared = len(common_prefix([folder, file]))
        return split_of_path(folder) == split_of_path(file), name_of(folder) in file, matches[folder], shared

    # The images of another split are never the right ones, even if they have the same names.
    split = split_of_path(file)
    candidates = [folder for folder in matches if split is None or split_of_path(folder) in (split, None)]
    own_split = (folder for folder in map(folder_of, images) if split and split_of_path(folder) == split)
    return max(candidates, key=likelihood) if candidates else next(own_split, None) or next(iter(matches), "")


def _rows(document: _Document, image_folder: str, classes: list[str]) -> list[dict[str, Any]]:
    numbers = {name: number for number, name in enumerate(classes)}
    labels = {category["id"]: numbers[str(category["name"])] for category in document.get("categories") or ()}
    objects_of: dict[Any, list[dict[str, Any]]] = {image["id"]: [] for image in document["images"]}
    if len(objects_of) < len(document["images"]):
        raise ValueError("two images have the same id")
    fields = dict.fromkeys(["bbox", "category"] if labels else [])
    for annotation in document.get("annotations") or ():
        image_id = annotation.pop("image_id")
        if image_id not in objects_of:
            raise ValueError(f"an annotation is for the image {image_id!r}, which is not listed")
        if "category_id" in annotation:
            if annotation["category_id"] not in labels:
                raise ValueError(f"an annotation has the category {annotation['category_id']!r}, which is not listed")
            annotation["category"] = labels[annotation["category_id"]]
        if annotation.get("bbox"):  # JSON writers drop the ".0", which would give the boxes two types.
            annotation["bbox"] = list(map(float, annotation["bbox"]))
        fields.update(dict.fromkeys(annotation))
        objects_of[image_id].append(annotation)

    rows = []
    for image in document["images"]:
        row = {"path": posixpath.normpath(posixpath.join(image_folder, _file_name(image))), "image_id": image["id"]}
        row |= {name: {"$text": value} for name, value in image.items() if name not in ("id", "file_name", "path")}
        objects = {name: [annotation.get(name) for annotation in objects_of[image["id"]]] for name in fields}
        rows.append(row | {"objects": {"$text": objects}} if fields else row)
    return rows


def _check_coverage(folder: MediaFolder, rows: list[dict[str, Any]], images: list[str], files: list[str]) -> None:
    """Refuse images that one split lists twice, and warn about unlisted images beside the listed ones."""
    counts = Counter(row["path"] for row in rows)
    repeated = [path for path, count in counts.items() if count > 1]
    if repeated and len(set(map(split_of_path, files))) < len(files):
        cause = f"several of {', '.join(files):.300} annotate {repeated[0]!r}. Keep only one of them in the folder"
        raise FormatError(cause, path=str(folder.path))
    # A folder that names no split may also hold the images of the splits that were not chosen.
    has_all = folder.choice.wanted in (None, "all")
    folders = {name for name in map(folder_of, counts) if has_all or split_of_path(name)}
    unlisted = [path for path in images if path not in counts and (has_all or folder_of(path) in folders)]
    warn_of_files(folder.path, unlisted, "no annotation file lists")

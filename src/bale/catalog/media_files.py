"""Tells a folder of media from a folder of other data that has a few illustrations, and picks its media files."""

import re

from bale.catalog.data_files import first_text, group_by_format, looks_like_records, text_files
from bale.catalog.listing import WHOLE_DATASET, mixed_data_error, name_of, without_suffix
from bale.formats.base.shard import ReadOptions
from bale.io.paths import Path
from bale.io.shard_names import is_media, last_suffix, media_kind
from bale.io.split_names import PUSHED_SHARD

_MAX_STRAY_IMAGES = 2
_ILLUSTRATION = re.compile(
    r"^(assets?|docs?|figs?|figures?|plots?|static)/"
    r"|(^|/)[^/]*(logo|banner|cover|folder|preview|thumbnail|teaser|overview|figure|plot|chart)[^/]*$",
    re.IGNORECASE,
)


def holds_media(directory: Path, paths: list[str], options: ReadOptions) -> bool:
    """Return whether the media files among `paths` are the folder's records. Refuse media beside other data."""
    media = list(filter(is_media, paths))
    if not media or any(map(PUSHED_SHARD.fullmatch, paths)):
        return False
    # A file with the same stem as a media file annotates it.
    stems = set(map(without_suffix, media))
    others = [path for path in paths if without_suffix(path) not in stems and not name_of(path).startswith("classes.")]
    groups = group_by_format(others)
    archives = groups.get("webdataset", [])
    if len(archives) < len(media) and not any(re.search(r"\d\.", name_of(path)) for path in archives):
        groups.pop("webdataset", None)  # The media were probably unpacked from these archives.
    if datasets := [path.removesuffix(WHOLE_DATASET) for path in paths if path.endswith(WHOLE_DATASET)]:
        groups["datasets in folders of their own"] = datasets
    texts = text_files(others)
    if not groups and not texts:
        return True
    records = _without_illustrations(directory, media, paths)
    # An image or two at the top of a folder, and no more than it has data files, are illustrations too.
    if len(records) <= _MAX_STRAY_IMAGES and all("/" not in path and media_kind(path) == "image" for path in records):
        json_files = [path for path in texts[:_MAX_STRAY_IMAGES] if last_suffix(path) == "json"]
        json_count = sum(looks_like_records(directory / path) for path in json_files)
        if len(records) <= sum(map(len, groups.values())) + json_count:
            return False
    if not groups:
        return True
    argument = options.format_argument
    raise mixed_data_error(
        directory,
        {"media": records} | groups,
        f'Pass {argument}="images" for the media, or another format for its files. '
        f'If a table lists the media, open that file with {argument}="images"',
    )


def _without_illustrations(directory: Path, media: list[str], paths: list[str]) -> list[str]:
    """Leave out the images that the README shows, or that are named like a logo or a figure."""
    readme = first_text(directory / "README.md") if "README.md" in paths else ""
    shown = set(re.findall(r"[^\s/\"'()<>=]+\.\w+", readme))
    return [
        path
        for path in media
        if media_kind(path) != "image" or not (name_of(path) in shown or _ILLUSTRATION.search(path))
    ]


def media_of_one_kind(directory: Path, paths: list[str]) -> list[str]:
    """Return the images, the audio files or the videos among `paths`, and refuse a mixture of them.

    Covers and thumbnails may lie beside audio and video.
    """
    kinds: dict[str, list[str]] = {}
    for path in paths:
        if kind := media_kind(path):
            kinds.setdefault(kind, []).append(path)
    if len(kinds) > 1 and "image" in kinds:
        videos = set(map(without_suffix, kinds.get("video", ())))
        images = _without_illustrations(directory, kinds["image"], paths)
        if all(without_suffix(path) in videos for path in images):
            del kinds["image"]
    if len(kinds) > 1:
        raise mixed_data_error(directory, kinds, "Open one kind with a glob, or list the files in a metadata.csv")
    return next(iter(kinds.values()), [])

"""Opens the datasets that are named by something other than a listable folder or a data file.

These are globs of media files, media manifests, and MDS or LitData folders that are reached through their index.
"""

import re
from contextlib import closing

from bale.catalog import common_voice
from bale.catalog.data_files import group_by_format
from bale.catalog.folders import FolderFile, Opened, is_media_format, opened_media
from bale.catalog.librispeech import is_transcript
from bale.catalog.listing import without_suffix
from bale.catalog.media import CAPTION_SUFFIXES, MediaFolder, entries_of, manifest_shards
from bale.formats.base.format import Format, ReadsDirectories
from bale.formats.base.shard import Contents, ReadOptions
from bale.formats.registry import format_named, likely_format
from bale.io.file import File
from bale.io.paths import Path
from bale.io.resolve import path_of_file
from bale.io.shard_names import is_media, is_media_manifest, parse_shard_name, plain_suffix
from bale.io.split_names import SplitChoice, split_of_path

INDEX_NAME = "index.json"
_INDEXED_FORMATS = ("mds", "litdata")
_INDEX_START = re.compile(rb'"(shards|chunks)"\s*:\s*\[\s*(\]|\{.*"(column_\w+|raw_data|chunk_bytes)")', re.DOTALL)


def _choice_without_default(source: Path, options: ReadOptions) -> SplitChoice:
    """Return a choice that reads everything unless `split=` is given, since the user has named the files."""
    if options.extra.get("config") not in (None, "default"):
        raise TypeError(f"config= is for folders with a dataset card, but the source is {source}")
    return SplitChoice(source, options.extra.get("split"), split_of_path(source.name), reads_all=True)


def open_media_glob(base: Path, matches: list[Path], format: Format | None, options: ReadOptions) -> Opened | None:
    """Open the matches of a glob below `base` as a folder of media. Return None if they are something else."""
    if not (format is None or is_media_format(format)) or not any(is_media(match.name) for match in matches):
        return None
    prefix = str(base).rstrip("/") + "/" if str(base) else ""
    paths = {str(match).removeprefix(prefix) for match in matches}
    if group_by_format(path for path in paths if not is_media_manifest(path)) and format is None:
        return None
    stems = set(map(without_suffix, paths))
    for folder in {path.removesuffix(path.rpartition("/")[2]) for path in paths}:
        for path in (folder + name for name in (base / folder).names()):
            if is_transcript(path) or (plain_suffix(path) in CAPTION_SUFFIXES and without_suffix(path) in stems):
                paths.add(path)
    media = MediaFolder(base, options, _choice_without_default(base, options))
    return opened_media(media.open(sorted(paths, key=lambda path: path.split("/"))))


def open_media_manifest(source: Path | File, options: ReadOptions) -> Opened:
    """Open a table that lists media files. The user has named it, so its paths may lead anywhere."""
    file = options.scratch.seekable(source if isinstance(source, File) else options.open_file(source))
    path = path_of_file(source) if isinstance(source, File) else source
    folder = MediaFolder(path.parent, options, _choice_without_default(path, options))
    if common_voice.is_table(file) and (path.parent / common_voice.CLIPS).is_directory():
        entries = common_voice.read_table(folder, file, path.parent)
    else:
        entries = entries_of(folder.read_manifest(file, path.parent))
    return opened_media(Contents(manifest_shards(folder.select(entries))))


def open_by_index(directory: Path, format: Format | None, options: ReadOptions) -> Opened | None:
    """Open an MDS or LitData folder without listing it. Return None if it has no such index."""
    if format and format.name not in _INDEXED_FORMATS:
        return None
    try:
        with closing((directory / INDEX_NAME).open()) as file:
            if file.is_pipe or not _INDEX_START.search(file.peek(4096)):
                return None
    except (FileNotFoundError, PermissionError):
        return None
    for candidate in [format] if format else map(format_named, _INDEXED_FORMATS):
        if isinstance(candidate, ReadsDirectories) and (contents := candidate.discover(directory, options)):
            _choice_without_default(directory, options).select([directory.name], {})
            return Opened(candidate, contents)
    return None


def may_be_indexed_folder(url: Path, format: Format | None) -> bool:
    """Return whether a URL may be a folder of MDS or LitData, judging by its name."""
    if parse_shard_name(url.name) or re.match(r"shard\.\d+\.|chunk-\d+-", url.name):
        return False
    format = format or likely_format(url.name)
    return format is None or format.name in _INDEXED_FORMATS


def open_web_file_or_folder(url: Path, format: Format | None, options: ReadOptions) -> FolderFile | Opened:
    """Open a URL as a file. If the server has no such file, or only a page, look for an index below the URL."""
    try:
        file = options.open_file(url)
    except (FileNotFoundError, PermissionError):
        if opened := open_by_index(url, format, options):
            return opened
        raise
    if file.peek(64).lstrip()[:1] in (b"", b"<") and (opened := open_by_index(url, format, options)):
        file.close()
        return opened
    return FolderFile(file)

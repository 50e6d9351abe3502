"""Picks the files that hold a folder's records, and makes sure that no other data is left out in silence."""

import json
import re
from collections.abc import Iterable
from contextlib import closing
from dataclasses import replace
from typing import Any

from bale.catalog.listing import WHOLE_DATASET, folder_of, mixed_data_error, name_of, warn_of_files
from bale.errors import BaleError
from bale.formats.base.format import Format, HoldsTables
from bale.formats.base.shard import ReadOptions
from bale.formats.registry import format_by_suffix, identify
from bale.io.paths import Path
from bale.io.shard_names import (
    is_media,
    is_media_manifest,
    is_sidecar,
    last_suffix,
    natural_order,
    pair_names,
    parse_shard_name,
    plain_suffix,
)
from bale.io.split_names import PUSHED_SHARD, split_of_path

# JSON and plain text are often settings or notes, so they are records only where nothing else is.
_AMBIGUOUS_SUFFIXES = ("json", "txt")
_OTHER_DATA_SUFFIXES = frozenset(
    ["zip", "npy", "npz", "safetensors", "h5", "hdf5", "avro", "orc", "xlsx", "xls", "pkl", "xml"]
)
_NOTE = re.compile(
    r"(readme|licen[cs]e|notice|requirements|changelog|citation|checksums?|.*sums|config|state|index|features|metadata"
    r"|dataset_(infos?|dict)|.*labels|classes|vocab.*|tokenizer.*)\.\w+",
    re.IGNORECASE,
)
_MAX_INSPECTED_FILES = 16


def is_candidate(path: str) -> bool:
    """Return whether a path may be a data file, as opposed to a folder, a media file, a sidecar or a private file."""
    is_private = any(folder.startswith("_") and "=" not in folder for folder in path.split("/")[:-1])
    return not (path.endswith(("/", WHOLE_DATASET)) or is_private or is_media(path) or is_sidecar(name_of(path)))


def group_by_format(paths: Iterable[str], wanted: Format | None = None) -> dict[str, list[str]]:
    """Return the data files of each format, judging by their names.

    A compressed tar file without a number in its name is usually the download that the folder was unpacked from. It
    counts only if its format is the `wanted` one. So do the formats that are a last resort.
    """
    groups: dict[str, list[str]] = {}
    for path in filter(is_candidate, paths):
        format = format_by_suffix(path)
        if format is None:
            continue
        is_download = format.may_hold_other_things and not re.search(r"\d\.[^/]*$|\.tar$", path)
        if format is wanted or not (is_download or format.is_last_resort):
            groups.setdefault(format.name, []).append(path)
    return groups


def text_files(paths: Iterable[str], suffixes: tuple[str, ...] = _AMBIGUOUS_SUFFIXES) -> list[str]:
    """Return the files with the first of `suffixes` that any file has, leaving out notes such as `README.txt`."""
    visible = [path for path in paths if not name_of(path).startswith("_") and not _NOTE.fullmatch(name_of(path))]
    for suffix in suffixes:
        if found := [path for path in visible if last_suffix(path) == suffix]:
            return found
    return []


def data_files(directory: Path, paths: list[str], format: Format | None, options: ReadOptions) -> list[str]:
    """Return the paths that hold the folder's records, in natural order, and warn about other files that may too."""
    files = _choose_files(directory, paths, format, options)
    if files:
        left_out = set(paths).difference(files, (pair_names(path)[1] for path in files if path.endswith(".idx")))
        if format:  # The user has chosen between the formats.
            left_out = {path for path in left_out if format_by_suffix(path) in (None, format)}
        warn_of_left_out(directory, sorted(left_out))
    return sorted(files, key=natural_order)


def _choose_files(directory: Path, paths: list[str], format: Format | None, options: ReadOptions) -> list[str]:
    if format and (named := text_files(paths, format.weak_suffixes)):
        return named
    if format and format.name == "megatron":
        return _megatron_indexes(directory, paths)
    pushed = list(filter(PUSHED_SHARD.fullmatch, paths))
    groups = group_by_format(pushed, format)
    if not groups or (format and format.name not in groups):
        groups = group_by_format((path for path in paths if not is_media_manifest(path)), format)
        groups = groups or group_by_format(paths, format)
    if format and format.name in groups:
        groups = {format.name: groups[format.name]}
    if len(groups) > 1:
        raise mixed_data_error(directory, groups, f"Choose one with {options.format_argument}=, or open a glob")

    others = [path for path in paths if is_candidate(path) and last_suffix(path) not in _AMBIGUOUS_SUFFIXES]
    if groups:
        [(name, files)] = groups.items()
        unnamed = [path for path in set(others).difference(files) if not format_by_suffix(path)]
        return files + _files_in_format(directory, sorted(unnamed), name)
    texts, indexes = text_files(paths), _megatron_indexes(directory, paths)
    if indexes and not _any_has_records(directory, texts):
        return indexes
    arrays: dict[str, list[str]] = {}
    for path in others:
        if (own := format_by_suffix(path)) and own.is_last_resort:
            arrays.setdefault(own.name, []).append(path)
    others = [path for path in others if last_suffix(path) not in arrays]
    archives = list(filter(format_by_suffix, others))
    shards = [path for path in others if parse_shard_name(name_of(path)) or not last_suffix(path)]
    if not indexes and any(re.search(r"\d", name_of(path)) for path in shards):
        return [path for path in others if path not in archives and last_suffix(path) not in _OTHER_DATA_SUFFIXES]
    if not arrays or archives or _any_has_records(directory, texts):
        return texts or archives or others
    for name in ("tfrecord", "bale", "parquet", "arrow", "arrayrecord"):
        if unnamed := _files_in_format(directory, others, name):
            return unnamed
    if len(arrays) > 1:
        raise mixed_data_error(directory, arrays, f"Choose one with {options.format_argument}=, or open a glob")
    return arrays.popitem()[1]


def _any_has_records(directory: Path, texts: list[str]) -> bool:
    return any(looks_like_records(directory / path) for path in texts[:_MAX_INSPECTED_FILES])


def _megatron_indexes(directory: Path, paths: list[str]) -> list[str]:
    """Return the `.idx` files if they are Megatron's, judging by the first. Other formats use that suffix too."""
    data = {path for path in paths if path.endswith(".bin") and is_candidate(path)}
    indexes = [path for path in paths if path.endswith(".idx") and is_candidate(pair_names(path)[1])]
    paired = [path for path in indexes if pair_names(path)[1] in data]
    if not paired or not _files_in_format(directory, paired[:1], "megatron"):
        return []
    # An index without its data is an error when it is opened.
    return paired + _files_in_format(directory, sorted(set(indexes).difference(paired)), "megatron")


def _files_in_format(directory: Path, paths: list[str], format_name: str) -> list[str]:
    """Return the paths whose bytes show this format. One file stands for all whose names differ only in digits."""
    similar: dict[str, list[str]] = {}
    for path in paths:
        if last_suffix(path) not in _OTHER_DATA_SUFFIXES:
            similar.setdefault(re.sub(r"\d+", "0", path), []).append(path)
    found = []
    for group in list(similar.values())[:_MAX_INSPECTED_FILES]:
        try:
            with closing((directory / group[0]).open()) as file:
                if not file.is_pipe and identify([file]).name == format_name:
                    found += group
        except (BaleError, FileNotFoundError):
            continue
    return found


def check_columns(directory: Path, paths: list[str], options: ReadOptions) -> None:
    """Refuse tables that have no column in common, such as `users.csv` and `orders.csv`.

    Files whose names start with the same word are taken to be shards of one table, so only the first is read.
    """
    tables: dict[str, list[str]] = {}
    for path in paths:
        first_word = re.match(r"[^\W\d_]*", name_of(path))
        folder = re.sub(r"\d+|=[^/]*", "", folder_of(path))
        tables.setdefault(f"{folder}/{first_word and first_word[0]}", []).append(path)
    if len(tables) < 2:
        return
    first: tuple[list[str], list[str]] | None = None
    for group in list(tables.values())[:_MAX_INSPECTED_FILES]:
        columns = _column_names(directory / group[0], options)
        if not columns:
            continue
        first = first or (columns, group)
        if set(columns).isdisjoint(first[0]):
            groups = {f"the columns {', '.join(names):.100}": files for names, files in (first, (columns, group))}
            raise mixed_data_error(directory, groups, "Open the files that you want by name or with a glob")


def _column_names(path: Path, options: ReadOptions) -> list[str]:
    """Return the columns that a table declares. Return none for other files, and for faults that reading reports."""
    format = format_by_suffix(path.name)
    if format is None or not (format.name in ("csv", "npy", "npz", "safetensors") or isinstance(format, HoldsTables)):
        return []
    options = format.applicable(replace(options, fields=None, schema=None, raw=False))
    try:
        with closing(path.open()) as file:
            if file.is_pipe:
                return []
            if format.name == "csv":
                from bale.formats.text.csv.shard import csv_shards  # Formats are imported when they are needed.

                return list(csv_shards([file], options)[0].layout.names)
            if format.is_last_resort:
                shard: Any = format.open([file], options).shards[0]
                return list(shard.row_types())
            stored_schema = format.open([file], options).stored_schema
            return list(stored_schema()) if stored_schema else []
    except BaleError:
        return []


def warn_of_left_out(directory: Path, paths: Iterable[str]) -> None:
    """Warn about the files among `paths` that may hold records."""
    found, inspected, paths = [], 0, list(paths)
    indexes = {path for path in paths if path.endswith(".idx")}
    for path in paths:
        name, suffix = name_of(path), last_suffix(path)
        if path.endswith(WHOLE_DATASET):
            found.append(path.removesuffix(WHOLE_DATASET))
        elif is_candidate(path) or (name.startswith("_") and not is_sidecar(name[1:])):
            has_data_suffix = suffix in _OTHER_DATA_SUFFIXES or suffix in _AMBIGUOUS_SUFFIXES
            has_data_suffix |= suffix == "bin" and pair_names(path)[0] in indexes
            if has_data_suffix or format_by_suffix(name) or re.search(r"-\d+($|-of-)", name):
                found.append(path)
        elif is_media(name) and "/" not in path:
            found.append(path)
        elif plain_suffix(name) in _AMBIGUOUS_SUFFIXES and not _NOTE.fullmatch(name):
            inspected += 1
            if inspected > _MAX_INSPECTED_FILES or looks_like_records(directory / path):
                found.append(path)
    warn_of_files(directory, found, "may hold records")


def first_text(path: Path) -> str:
    """Return the start of a text file, whatever its Unicode encoding. A pipe is not read."""
    with closing(path.open()) as file:
        data = b"" if file.is_pipe else file.peek(1 << 16)
    return data.decode(json.detect_encoding(data), "replace")


def looks_like_records(path: Path) -> bool:
    """Return whether a JSON or text file seems to hold records, rather than settings or a note."""
    text = first_text(path)
    if plain_suffix(path.name) == "txt":
        return text.count("\n") > 1 or bool(split_of_path(path.name))
    # An array of objects, an object on each line, or a first line too long for settings.
    return re.match(r"\s*(\[\s*\{|\{.*\}\s*\n\s*\{|\{[^\n]{15000})", text) is not None

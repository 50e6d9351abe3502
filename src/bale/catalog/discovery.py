"""From a source, as `bale.open` takes it, to its format and its shards."""

import dataclasses
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from itertools import groupby
from typing import Any

from bale.catalog.folders import FolderFile, Opened, members_of, without_folder_options
from bale.catalog.partitions import partition_of, with_partitions
from bale.catalog.patterns import expand, without_braces
from bale.damage import Damage
from bale.errors import BaleError, FormatError, UnknownOptionError
from bale.formats.base.format import Format, HoldsTables
from bale.formats.base.shard import Contents, ReadOptions, Shard
from bale.formats.registry import identify
from bale.io.file import File
from bale.io.file_objects import wrap_file_object
from bale.io.paths import Path
from bale.io.remote import map_concurrently, warm_up
from bale.io.resolve import resolve_path
from bale.io.shard_names import is_set_name
from bale.schema.classes import Classes, get_class_names, merge_classes


def _places_for(path: Any, options: ReadOptions, stores: dict[str, Any]) -> list[Path]:
    return without_braces(os.fsdecode(path), lambda text: resolve_path(text, options.storage_options, stores))


def _ask_for_remote(items: Iterable[Any]) -> None:
    warm_up(lambda place: place.exists(), (item for item in items if isinstance(item, Path) and item.is_remote))


def _members_of_set(
    places: list[Path], format: Format | None, options: ReadOptions, stores: dict[str, Any]
) -> Iterator[FolderFile | Opened]:
    """Of what one name stands for. If only some are missing, that is damage."""
    _ask_for_remote(places if places[1:] else ())
    members: list[FolderFile | Opened] = []
    missing = []
    for place in places:
        try:
            members.extend(_members(place, format, options, stores))
        except FileNotFoundError:
            missing.append(place)
            if len(missing) == len(places):
                raise
    for place in missing:
        options.damage.report(Damage(str(place), None, None, None, "this shard is missing"))
    return iter(members)


def _members(
    source: Any, format: Format | None, options: ReadOptions, stores: dict[str, Any]
) -> Iterator[FolderFile | Opened]:
    if isinstance(source, File):
        yield FolderFile(source)
    elif isinstance(source, str | os.PathLike):
        yield from _members_of_set(_places_for(source, options, stores), format, options, stores)
    elif isinstance(named := source, Path):
        # Only the folders that a pattern leaves open can be partitions.
        fixed = re.split(r"[*?\[]", str(named))[0].rpartition("/")[0]
        # The listing that a set needs anyway spares asking a store for its name.
        is_set = named.is_remote and is_set_name(named.name) and named.name not in named.parent.names()
        for place in [named] if not is_set and named.exists() else expand(named, options.damage):
            if not place.is_directory():
                yield FolderFile(place, {} if place is named else partition_of(str(place).removeprefix(fixed)))
                continue
            above = {} if place is named else partition_of(f"{place}/".removeprefix(fixed))
            for member in members_of(place, format, options):
                yield member._replace(partition=above | member.partition) if isinstance(member, FolderFile) else member
    elif hasattr(source, "read"):
        yield FolderFile(wrap_file_object(source))
    elif isinstance(source, Iterable) and not isinstance(source, bytes | bytearray | memoryview | Mapping | set):
        items = [(item, _places_for(item, options, stores) if isinstance(item, str) else []) for item in source]
        _ask_for_remote(place for item, places in items for place in places or [item])
        for item, places in items:
            yield from (
                _members_of_set(places, format, options, stores) if places else _members(item, format, options, stores)
            )
    else:
        advice = ". Wrap bytes in io.BytesIO" if isinstance(source, bytes | bytearray | memoryview) else ""
        raise TypeError(f"a source is a path, a binary file or a list of these, not {type(source).__name__}{advice}")


def _opened(files: list[FolderFile], format: Format | None, options: ReadOptions) -> Opened:
    def source_of(file: FolderFile) -> File:
        return file.place if isinstance(file.place, File) else options.open_file(file.place)

    sources = map_concurrently(source_of, files) if files[0].place.is_remote else list(map(source_of, files))
    format = format or identify(sources)
    if all(file.options is not None for file in files):
        given = {name: value for name, value in (files[0].options or {}).items() if name in format.read_options}
        options = without_folder_options(dataclasses.replace(options, extra=given | dict(options.extra)))
    _check_options(format, options)
    contents, partitions = format.open(sources, options), [file.partition for file in files]
    contents.splits = list(dict.fromkeys(split for file in files for split in file.splits))
    is_table = (format.is_text or isinstance(format, HoldsTables)) and not options.raw
    return Opened(format, with_partitions(contents, partitions) if is_table and any(partitions) else contents)


def _run_of(member: FolderFile | Opened) -> tuple[type, Any]:
    """Files are opened together, unless a dataset card gives them different options."""
    return type(member), isinstance(member, FolderFile) and (member.options or None)


def find_contents(source: Any, format: Format | None, options: ReadOptions) -> tuple[Format, Contents]:
    found: list[Opened] = []
    for (kind, _), run in groupby(_members(source, format, options, {}), _run_of):
        members: list[Any] = list(run)
        for opened in members if kind is Opened else ():
            _check_options(opened.format, without_folder_options(options))
        found += members if kind is Opened else [_opened(members, format, options)]
    if not found:
        raise ValueError("the list of sources is empty")
    classes = [own for _, contents in found for own in _classes_of_shards(contents)]
    (first, contents), *others = found
    for other, more in others:
        if other is not first:
            raise FormatError(
                f"one dataset cannot mix {first.name} and {other.name}",
                path=more.shards[0].file.name if more.shards else None,
            )
        if contents.edits or more.edits:
            contents.edits = _edits_of(contents) + _edits_of(more)
        contents.shards += more.shards
        contents.splits += [split for split in more.splits if split not in contents.splits]
        contents.has_checksums &= more.has_checksums
    return first, _with_merged_classes(contents, classes, options)


def _classes_of_shards(contents: Contents) -> list[Classes]:
    """Reading each shard's metadata takes time, so that is done only if the first one names classes."""
    first = get_class_names(contents.metadata)
    if not first or len(contents.shards) < 2:
        return [first] * len(contents.shards)

    def classes_of(shard: Shard) -> Classes:
        try:
            metadata = shard.own_metadata()
        except BaleError:  # Reading the shard reports it, after the records ahead of it.
            return first
        return first if metadata is None else get_class_names(metadata)

    is_remote = contents.shards[0].file.is_remote and not contents.shards[0].options.damage.skips
    return map_concurrently(classes_of, contents.shards) if is_remote else list(map(classes_of, contents.shards))


def _with_merged_classes(contents: Contents, classes: list[Classes], options: ReadOptions) -> Contents:
    if all(own == classes[0] for own in classes):
        return contents
    merged, relabelings = merge_classes(classes)
    contents = dataclasses.replace(contents, metadata=contents.metadata | {"classes": merged})
    if not any(relabelings):
        return contents
    if options.raw:
        raise ValueError("These shards have different class lists, and raw=True cannot remap their labels")
    pairs = zip(_edits_of(contents), relabelings, strict=True)
    return dataclasses.replace(contents, edits=[[*own, new] if new else own for own, new in pairs])


def _edits_of(contents: Contents) -> list[list[Any]]:
    return contents.edits or [[] for _ in contents.shards]


def _check_options(format: Format, options: ReadOptions) -> None:
    if unknown := options.extra.keys() - set(format.read_options):
        known = f". Its options are {', '.join(format.read_options)}" if format.read_options else ""
        raise UnknownOptionError(f"reading {format.name} has no option {min(unknown)!r}{known}", min(unknown))

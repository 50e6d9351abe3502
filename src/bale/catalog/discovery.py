"""Finds the format and the shards of a source, given in any of the forms that `bale.open` takes.

The source is first expanded to its members: files, and directories that a format has opened by its own layout.
Neighbouring files are then identified and opened together, and the results are joined into one `Contents`.
"""

import dataclasses
import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import closing
from itertools import groupby
from typing import Any

from bale.catalog import card_options, named_sources
from bale.catalog.folders import FolderFile, Opened, members_of, refuse_versioned_table, without_folder_options
from bale.catalog.manifest_file import is_manifest
from bale.catalog.partitions import partition_of, with_partitions
from bale.catalog.patterns import expand, is_glob, without_braces
from bale.damage import Damage
from bale.errors import BaleError, FormatError
from bale.formats.base.format import Format, HoldsTables
from bale.formats.base.options import FOLDER_OPTIONS, describe_unknown_option
from bale.formats.base.probe import Probe
from bale.formats.base.shard import Contents, ReadOptions, Shard
from bale.formats.registry import all_read_options, format_named, identify
from bale.io.file import File
from bale.io.file_objects import wrap_file_object
from bale.io.listings import names_if_listable
from bale.io.paths import Path
from bale.io.remote import map_concurrently, warm_up
from bale.io.resolve import path_of_file, resolve_path
from bale.io.shard_names import is_set_name
from bale.schema.classes import Classes, get_class_names, merge_classes

_Member = FolderFile | Opened


def find_contents(
    source: Any,
    format: Format | None,
    options: ReadOptions,
    *,
    unused: dict[str, str] | None = None,
    needs_seeking: Callable[[Format], bool] | None = None,
) -> tuple[Format, Contents]:
    """Return the format and the contents of `source`.

    An option that does not apply to the source is a `TypeError`. If `unused` is given, an option that would apply to
    some other source is entered there instead, with the error's message. A pipe is copied to a temporary file if
    `needs_seeking` returns True for its format.
    """
    found: list[Opened] = []
    for (kind, _), group in groupby(_Expansion(format, options).members(source), _group_key):
        members: list[Any] = list(group)
        if kind is Opened:
            for opened in members:
                _check_options(opened.format, without_folder_options(options), unused)
            found += members
        else:
            found += _open_files(members, format, options, unused, needs_seeking)
    if not found:
        raise ValueError("The list of sources is empty")
    return _join(found, options)


class _Expansion:
    """Expands lists, braces, globs, shard sets and folders to their members."""

    def __init__(self, format: Format | None, options: ReadOptions) -> None:
        self._format = format
        self._options = options
        # Paths in the same object store share one client.
        self._stores: dict[str, Any] = {}

    def members(self, source: Any) -> Iterable[_Member]:
        if isinstance(source, File):
            return [self._member_of_file(source)]
        if isinstance(source, str | os.PathLike):
            return self._members_of_set(self._expand_braces(source))
        if isinstance(source, Path):
            return self._members_of_path(source)
        if hasattr(source, "read"):
            return [self._member_of_file(wrap_file_object(source))]
        is_bytes = isinstance(source, bytes | bytearray | memoryview)
        if isinstance(source, Iterable) and not is_bytes and not isinstance(source, Mapping | set):
            return self._members_of_list(source)
        advice = ". Wrap bytes in io.BytesIO" if is_bytes else ""
        raise TypeError(f"A source is a path, a binary file or a list of these, not {type(source).__name__}{advice}")

    def _expand_braces(self, name: Any) -> list[Path]:
        storage_options = self._options.storage_options
        return without_braces(os.fsdecode(name), lambda text: resolve_path(text, storage_options, self._stores))

    def _members_of_list(self, sources: Iterable[Any]) -> Iterator[_Member]:
        items = [(source, self._expand_braces(source) if isinstance(source, str) else []) for source in sources]
        _prefetch_remote_info(path for source, paths in items for path in paths or [source])
        for source, paths in items:
            yield from self._members_of_set(paths) if paths else self.members(source)

    def _members_of_set(self, paths: list[Path]) -> list[_Member]:
        """Return the members of the paths that one name stands for. If only some are missing, that is damage."""
        if len(paths) > 1:
            _prefetch_remote_info(paths)
        members: list[_Member] = []
        missing = []
        for path in paths:
            try:
                members.extend(self._members_of_path(path, is_alone=len(paths) == 1))
            except FileNotFoundError:
                missing.append(path)
                if len(missing) == len(paths):
                    raise
        for path in missing:
            self._options.damage.report(Damage(str(path), None, None, None, "this shard is missing"))
        return members

    def _member_of_file(self, file: Path | File, partition: dict[str, Any] | None = None) -> _Member:
        if self._format and self._format.name == "images":
            return named_sources.open_media_manifest(file, self._options)
        return FolderFile(file, partition or {})

    def _members_of_path(self, given: Path, is_alone: bool = True) -> Iterable[_Member]:
        """Return the members of a file, a folder, a shard set or a glob. A path from braces is not `is_alone`."""
        format, options = self._format, self._options
        # A shard set needs its folder's listing anyway, and the listing saves a request for the set's own name.
        if given.is_remote and is_set_name(given.name) and given.name not in names_if_listable(given.parent):
            return self._members_of_pattern(given)
        try:
            exists = given.exists()
        except PermissionError:  # A bucket that may not be listed gives this answer for a folder.
            if opened := named_sources.open_by_index(given, format, options):
                return [opened]
            raise
        if not exists:
            return self._members_of_pattern(given)
        if given.is_directory():
            return members_of(given, format, options)
        if given.name == named_sources.INDEX_NAME and (
            opened := named_sources.open_by_index(given.parent, format, options)
        ):
            return [opened]
        is_on_web = str(given).startswith(("http://", "https://"))
        if is_on_web and (is_alone or format) and named_sources.may_be_indexed_folder(given, format):
            try:
                return [named_sources.open_web_file_or_folder(given, format, options)]
            except FileNotFoundError:
                if indexes := self._pairs_with_prefix(given):
                    return list(map(self._member_of_file, indexes))
                raise
        return [self._member_of_file(given)]

    def _pairs_with_prefix(self, prefix: Path) -> list[Path]:
        """Return the indexes of the Megatron files that `prefix` names, as it does in Megatron's own arguments."""
        if is_glob(prefix) or prefix.name.endswith((".idx", ".bin")):
            return []
        index = prefix.sibling(f"{prefix.name}.idx")
        try:
            paths = [index] if index.exists() else expand(index, self._options.damage)
            with closing(paths[0].open()) as file:
                return paths if format_named("megatron").sniff(Probe(file)) else []
        except OSError:
            return []

    def _members_of_pattern(self, pattern: Path) -> Iterator[_Member]:
        try:
            paths = expand(pattern, self._options.damage)
        except FileNotFoundError:
            paths = self._pairs_with_prefix(pattern)
            if not paths:
                raise
        base = pattern.parent
        if pattern.name in ("*", "**") and not is_glob(base):
            refuse_versioned_table(base, base.names())
        while is_glob(base):
            base = base.parent
        if opened := named_sources.open_media_glob(base, paths, self._format, self._options):
            yield opened
            return
        for path in paths:
            # Only the folders after a pattern's first wildcard can be partitions.
            relative = str(path).removeprefix(str(base))
            if not path.is_directory():
                yield self._member_of_file(path, partition_of(relative))
                continue
            outer = partition_of(f"{relative}/")
            for member in members_of(path, self._format, self._options):
                yield member._replace(partition=outer | member.partition) if isinstance(member, FolderFile) else member


def _prefetch_remote_info(items: Iterable[Any]) -> None:
    warm_up(lambda path: path.exists(), (item for item in items if isinstance(item, Path) and item.is_remote))


def _group_key(member: _Member) -> tuple[type, Any]:
    """Neighbouring files are opened together, unless a dataset card gives them different options."""
    return type(member), isinstance(member, FolderFile) and (member.options or None)


def _open_files(
    members: list[FolderFile],
    format: Format | None,
    options: ReadOptions,
    unused: dict[str, str] | None,
    needs_seeking: Callable[[Format], bool] | None,
) -> list[Opened]:
    def open_file(member: FolderFile) -> File:
        return member.place if isinstance(member.place, File) else options.open_file(member.place)

    files = map_concurrently(open_file, members) if members[0].place.is_remote else list(map(open_file, members))
    if not files[0].is_pipe and is_manifest(files[0]):
        return [_open_manifest(file, format, options, unused) for file in files]
    if options.root is not None:
        raise TypeError("root= is for a manifest, but the source is none")
    given = {**(members[0].options or {}), **options.extra}
    format = format or card_options.format_for(identify(files, options.format_argument), given)
    if all(member.options is not None for member in members):  # They were found in a folder.
        from_card = {name: value for name, value in (members[0].options or {}).items() if name in format.read_options}
        options = without_folder_options(dataclasses.replace(options, extra=from_card | dict(options.extra)))
    _check_options(format, options, unused)
    options = format.applicable(without_folder_options(options))
    if needs_seeking and needs_seeking(format):
        files = [options.scratch.seekable(file) for file in files]
    contents = card_options.open_files(format, files, options, given.get(card_options.FIELDS_KEY))
    contents.splits = list(dict.fromkeys(split for member in members for split in member.splits))
    partitions = [member.partition for member in members]
    is_table = (format.is_text or isinstance(format, HoldsTables)) and not options.raw
    return [Opened(format, with_partitions(contents, partitions) if is_table and any(partitions) else contents)]


def _open_manifest(file: File, format: Format | None, options: ReadOptions, unused: dict[str, str] | None) -> Opened:
    from bale.catalog.manifest import open_manifest  # Slow to import.

    if not is_manifest(file):
        raise FormatError("one dataset cannot mix manifests and other files", path=file.name)
    for name in sorted(options.extra):
        message = f"{name}= was fixed when the manifest was made. Give it to `bale manifest`"
        if unused is None:
            raise TypeError(message)
        unused[name] = message
    opened = Opened(*open_manifest(file, path_of_file(file), dataclasses.replace(options, extra={})))
    if format not in (None, opened.format):
        raise FormatError(f"the manifest describes {opened.format.name} files", path=file.name)
    return opened


def _check_options(format: Format, options: ReadOptions, unused: dict[str, str] | None) -> None:
    """Refuse the options that `format` does not have. Folder options that are still present were given for a file."""
    for name in sorted(options.extra):
        if name in FOLDER_OPTIONS:
            message = f"{name}= is for folders, but the source is a {format.name} file"
        elif name not in format.read_options:
            message = describe_unknown_option(f"Reading {format.name}", name, format.read_options)
        else:
            continue
        if unused is None or name not in (*FOLDER_OPTIONS, *all_read_options()):
            raise TypeError(message)
        unused[name] = message


def _join(found: list[Opened], options: ReadOptions) -> tuple[Format, Contents]:
    if len(found) == 1 and found[0].contents.is_from_manifest:
        return found[0]  # Its labels were merged when the manifest was made.
    classes = [shard_classes for _, contents in found for shard_classes in _classes_of_shards(contents)]
    (format, contents), *others = found
    for other_format, more in others:
        if other_format is not format:
            path = more.shards[0].file.name if more.shards else None
            raise FormatError(f"one dataset cannot mix {format.name} and {other_format.name}", path=path)
        if contents.edits or more.edits:
            contents.edits = _edits_of(contents) + _edits_of(more)
        contents.shards = [*contents.shards, *more.shards]
        contents.splits += [split for split in more.splits if split not in contents.splits]
        contents.has_checksums &= more.has_checksums
    return format, _with_merged_classes(contents, classes, format.applicable(options))


def _classes_of_shards(contents: Contents) -> list[Classes]:
    """Return each shard's class names. To save time, the other shards are read only if the first one has any."""
    first = get_class_names(contents.metadata)
    if not first or len(contents.shards) < 2 or contents.is_from_manifest:
        return [first] * len(contents.shards)

    def classes_of(shard: Shard) -> Classes:
        try:
            metadata = shard.own_metadata()
        except BaleError:  # The error is raised again when the shard is read, after the records before it.
            return first
        return first if metadata is None else get_class_names(metadata)

    is_remote = contents.shards[0].file.is_remote and not contents.shards[0].options.damage.skips
    return map_concurrently(classes_of, contents.shards) if is_remote else list(map(classes_of, contents.shards))


def _with_merged_classes(contents: Contents, classes: list[Classes], options: ReadOptions) -> Contents:
    """Give all shards one list of class names, and remap the labels of the shards that had another list."""
    if all(shard_classes == classes[0] for shard_classes in classes):
        return contents
    merged, relabelings = merge_classes(classes)
    contents = dataclasses.replace(contents, metadata=contents.metadata | {"classes": merged})
    if not any(relabelings):
        return contents
    if options.raw:
        raise ValueError("These shards have different class lists, and raw=True cannot remap their labels")
    pairs = zip(_edits_of(contents), relabelings, strict=True)
    return dataclasses.replace(contents, edits=[[*edits, relabel] if relabel else edits for edits, relabel in pairs])


def _edits_of(contents: Contents) -> list[list[Any]]:
    return contents.edits or [[] for _ in contents.shards]

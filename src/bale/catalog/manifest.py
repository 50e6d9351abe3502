"""Opening a manifest: a dataset whose shards are described in advance, so that none has to be listed or scanned."""

import hashlib
import os
from collections.abc import Callable
from dataclasses import asdict, replace
from functools import partial
from typing import Any, cast

import numpy as np

from bale.aliases import Int64s
from bale.catalog import manifest_file
from bale.catalog.features import FieldEdit
from bale.catalog.partitions import _PartitionColumns
from bale.damage import Damage
from bale.errors import BaleError, CorruptError, FormatError
from bale.formats.base.format import Format
from bale.formats.base.shard import Contents, ReadOptions, Shard
from bale.formats.base.shard_list import ListedShards, Listing
from bale.formats.registry import format_named
from bale.io.confinement import Confinement
from bale.io.file import File
from bale.io.paths import Path
from bale.io.remote import MAX_REQUESTS, map_concurrently
from bale.io.resolve import resolve_path
from bale.io.scratch import user_folder
from bale.schema.classes import Relabeling
from bale.schema.field import parse_schema

# The arrays of the summary that have a number for each shard.
SHARD_COLUMNS = (
    "counts",
    "sizes",
    "decoded_sizes",
    "versions",
    "end_checksums",
    "groups",
    "edits",
    "name_ends",
    "section_ends",
)


def _own_manifest_marker(summary: bytes) -> str | None:
    folder = user_folder("manifests")
    return folder and os.path.join(folder, hashlib.sha256(summary).hexdigest())


def remember_as_own(summary: bytes) -> None:
    """Record that this user made the manifest, and so has named the folder that it points to."""
    if marker := _own_manifest_marker(summary):
        os.close(os.open(marker, os.O_WRONLY | os.O_CREAT, 0o600))


def describe_edit(edit: Any) -> dict[str, Any]:
    if isinstance(edit, FieldEdit):
        return {"fields": asdict(edit)}
    return {"labels": edit.tables} if isinstance(edit, Relabeling) else {"partition": edit.partition}


def _edit_from(description: dict[str, Any]) -> Any:
    if "fields" in description:
        return FieldEdit(**description["fields"])
    if "labels" in description:
        return Relabeling({path: np.asarray(table, np.int64) for path, table in description["labels"].items()})
    return _PartitionColumns(dict(description["partition"]))


class _ShardOpener:
    """Opens the shard with a given index, and checks that it is still the one that the manifest describes."""

    def __init__(
        self, file: File, summary: dict[str, Any], first_section: int, folder: Confinement, options: ReadOptions
    ) -> None:
        self._file, self._folder, self._options, self._first_section = file, folder, options, first_section
        self.format = format_named(summary["format"])
        self.columns: dict[str, Int64s] = {name: np.asarray(summary[name], np.int64) for name in SHARD_COLUMNS}
        self._names: bytes = summary["names"]
        self._has_moved = summary["made_in"] != location_checksum(folder.folder)
        self._openers = [
            self.format.shard_opener(replace(options, extra=dict(group["options"])), group["facts"])
            for group in summary["group_list"]
        ]

    def _range(self, column: str, index: int) -> tuple[int, int]:
        ends = self.columns[column]
        return int(ends[index - 1]) if index else 0, int(ends[index])

    def path(self, index: int) -> Path:
        return self._folder / os.fsdecode(self._names[slice(*self._range("name_ends", index))])

    def name(self, index: int) -> str:
        return str(self.path(index))

    def open(self, index: int) -> Shard:
        path, count = self.path(index), int(self.columns["counts"][index])
        try:
            file = self._options.open_file(path)
        except FileNotFoundError:
            raise self._mismatch(path, "is missing") from None
        if file.is_pipe or file.size != self.columns["sizes"][index]:
            raise self._mismatch(path, "has changed")
        version = manifest_file.version_of(file)
        is_same_version = version >= 0 and version == self.columns["versions"][index]
        if not is_same_version and manifest_file.checksum_of_ends(file) != self.columns["end_checksums"][index]:
            raise self._mismatch(path, "has changed")
        open_shard = self._openers[int(self.columns["groups"][index])]
        shard = open_shard(file)
        load_facts = partial(
            _load_facts, self._file, *(self._first_section + at for at in self._range("section_ends", index))
        )
        if not is_same_version and version >= 0 and not self._has_moved and not self._options.damage.skips:
            # The file was touched or rewritten where it is. Only a scan can tell which.
            self._check_by_scan(path, open_shard(file), count, load_facts)
        shard.adopt(count, load_facts)
        return shard

    def _check_by_scan(self, path: Path, shard: Shard, count: int, load_facts: Callable[[], dict[str, Any]]) -> None:
        shard.adopt(count, partial(_without_offsets, load_facts))
        saved, found = load_facts().get("offset_steps"), shard.own_facts().get("offset_steps")
        has_same_records = (
            sum(map(len, shard.scan())) == count if saved is None else np.array_equal(saved, cast(Any, found))
        )
        if not has_same_records:
            raise self._mismatch(path, "has changed")

    def _mismatch(self, path: Path, how: str) -> CorruptError:
        cause = f"the shard {how} since the manifest {self._file.name} was made. Rebuild that with `bale manifest`"
        return CorruptError(cause, path=str(path))


def _load_facts(file: File, start: int, end: int) -> dict[str, Any]:
    return manifest_file.decode_section(file, manifest_file.read_range(file, start, end), start) if end > start else {}


def _without_offsets(load_facts: Callable[[], dict[str, Any]]) -> dict[str, Any]:
    return {name: value for name, value in load_facts().items() if name != "offset_steps"}


def location_checksum(folder: Path) -> str:
    return hashlib.sha256(os.fsencode(os.path.normpath(folder.canonical))).hexdigest()[:16]


def _folder_of(path: Path, summary: dict[str, Any], data: bytes, options: ReadOptions) -> Confinement:
    """Return the folder of the shards. A manifest from someone else must not lead bale to other files or servers."""
    root = options.root
    if root is None and summary["root"] is not None:
        marker = _own_manifest_marker(data)
        if not (marker and os.path.exists(marker)):
            cause = f"the shards are outside the manifest's folder, in {summary['root']!r:.300}. Pass that as root="
            raise FormatError(cause, path=str(path))
        root = summary["root"]
    if root is None:
        return Confinement(path)
    return Confinement.of_folder(resolve_path(root, options.storage_options, {}))


def open_manifest(file: File, path: Path, options: ReadOptions) -> tuple[Format, Contents]:
    data = manifest_file.read_summary_bytes(file)
    summary = manifest_file.decode_section(file, data, manifest_file.HEADER_SIZE, arrays=options.arrays)
    try:
        return _contents(file, path, summary, data, options)
    except (LookupError, TypeError, AttributeError):
        raise manifest_file.damaged_error(file) from None


def _contents(
    file: File, path: Path, summary: dict[str, Any], data: bytes, options: ReadOptions
) -> tuple[Format, Contents]:
    defaults = dict(summary["default_options"])
    if options.fields is None and not options.raw and "fields" in defaults:
        options = replace(options, fields=tuple(defaults["fields"]))
    if options.schema is None and not options.raw and "schema" in defaults:
        options = replace(options, schema=parse_schema(defaults["schema"]))
    folder = _folder_of(path, summary, data, options)
    opener = _ShardOpener(file, summary, manifest_file.HEADER_SIZE + len(data), folder, options)
    columns, block_starts = opener.columns, np.asarray(summary["block_starts"], np.int64)
    _check_arrays(file, columns, block_starts, summary)
    cache, edit_lists = options.scratch.cache, [list(map(_edit_from, edits)) for edits in summary["edit_list"]]
    edits = list(map(edit_lists.__getitem__, columns["edits"].tolist())) if any(edit_lists) else None
    if options.raw and edits:
        raise ValueError("The records of this manifest get partition columns or new labels, so they have no raw form")
    listing = Listing(
        opener.open,
        opener.name,
        columns["counts"],
        columns["sizes"],
        columns["decoded_sizes"],
        block_starts,
        list(summary["sample_indices"]),
        folder.is_remote,
        folder.is_remote and (cache is None or int(columns["sizes"].sum()) > cache.capacity),
        [hashlib.sha256(data).hexdigest(), options.fields, options.raw],
    )
    stored_schema, declared_types = summary["stored_schema"], summary["declared_types"]
    contents = Contents(
        ListedShards(listing),
        dict(summary["metadata"]),
        dict(summary["write_hints"]),
        is_typed=summary["is_typed"],
        stored_schema=None if stored_schema is None else partial(parse_schema, stored_schema),
        declared_types=None if declared_types is None else partial(bytes, declared_types),
        edits=edits,
        has_checksums=summary["has_checksums"],
        splits=list(summary["splits"]),
        is_from_manifest=True,
        default_options={} if options.raw else defaults,
    )
    return opener.format, _without_bad_shards(contents, options) if options.damage.skips else contents


def _check_arrays(file: File, columns: dict[str, Int64s], block_starts: Int64s, summary: dict[str, Any]) -> None:
    count = len(columns["counts"])
    is_valid = all(column.shape == (count,) for column in columns.values()) and block_starts.ndim == 1
    is_valid = is_valid and all(column.min(initial=0) >= -(name == "versions") for name, column in columns.items())
    is_valid = is_valid and columns["counts"].max(initial=0) < 2**62 // max(count, 1)
    is_valid = is_valid and columns["groups"].max(initial=-1) < len(summary["group_list"])
    is_valid = is_valid and all(0 <= index < count for index in summary["sample_indices"])
    if not is_valid or (np.diff(block_starts, prepend=0, append=columns["counts"].sum()) < 0).any():
        raise manifest_file.damaged_error(file)


def _without_bad_shards(contents: Contents, options: ReadOptions) -> Contents:
    """Open all shards. When damage is skipped, only they can tell how many intact records they have."""
    listed = contents.shards

    def open_shard(index: int) -> Shard | BaleError:
        try:
            return listed[index]
        except CorruptError as error:
            return error

    assert isinstance(listed, ListedShards)
    assert listed.starts is not None
    found = map_concurrently(open_shard, range(len(listed)), MAX_REQUESTS if listed.is_remote else 0)
    for index, error in enumerate(found):
        if isinstance(error, BaleError):
            lost = int(listed.starts[index + 1] - listed.starts[index])
            options.damage.report(Damage(listed.name(index), None, None, None, error.cause, lost))
    kept = [index for index, shard in enumerate(found) if isinstance(shard, Shard)]
    edits = contents.edits and [contents.edits[index] for index in kept]
    return replace(contents, shards=[listed[index] for index in kept], edits=edits)

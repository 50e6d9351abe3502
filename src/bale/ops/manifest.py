"""`bale.manifest`: scan the shards of a dataset once, and store what opening it needs to know."""

import contextlib
import os
import shutil
import tempfile
from collections.abc import Iterator, Sequence
from functools import partial
from typing import IO, Any, NamedTuple, cast

import numpy as np

from bale import _core
from bale.aliases import Int64s
from bale.catalog import manifest_file
from bale.catalog.manifest import describe_edit, location_checksum, remember_as_own
from bale.dataset.opening import open_contents
from bale.engine.processes import Runner, in_processes
from bale.errors import DestinationExistsError, FormatError
from bale.formats.base.format import Format
from bale.formats.base.shard import Contents, Shard
from bale.formats.base.shard_list import SAMPLED_SHARDS, block_starts_of
from bale.io.confinement import Confinement
from bale.io.paths import LocalPath, Path
from bale.io.remote import MAX_REQUESTS
from bale.io.resolve import path_of_file, resolve_path
from bale.io.shard_names import common_prefix
from bale.runtime.cores import core_count
from bale.runtime.executor import ordered_map
from bale.runtime.progress import Progress
from bale.schema.field import schema_to_json
from bale.views.view import View

# Starting processes costs more than scanning less than this.
_MIN_SIZE_FOR_WORKERS = 256 << 20
_TASK_SIZE, _MAX_SHARDS_IN_TASK = 256 << 20, 512


def manifest(
    source: Any,
    dest: Any,
    *,
    workers: int | None = None,
    overwrite: bool = False,
    progress: bool = False,
    **options: Any,
) -> int:
    """Write a manifest: a file that describes a dataset's shards.

    `bale.open(dest)` then opens the same dataset without listing or scanning any shard.

    Args:
        source: The shards, in any form that `bale.open` accepts.
        dest: The path or URL of the manifest. An older manifest there is replaced.
        workers: The number of processes that scan shards. The default is one for each core if the data is large.
        overwrite: Replace `dest` even if it is not a manifest.
        progress: Show a progress bar.
        **options: The options of `bale.open`.

    Returns:
        The number of records in the dataset.

    Examples:
        >>> bale.manifest("train.bale", "train.manifest")
        100
        >>> len(bale.open("train.manifest"))
        100
    """
    with Progress(is_shown=progress) as bar:
        return write_manifest(source, dest, options, workers, bar, overwrite=overwrite).records


class Written(NamedTuple):
    records: int
    shards: int
    # The folder of the shards, if it is not that of the manifest.
    root: str | None


class _Scanned(NamedTuple):
    records: int
    size: int
    decoded_size: int
    version: int
    end_checksum: int
    block_starts: Int64s
    section: bytes


def _scan(shard: Shard) -> _Scanned:
    count, facts, file = shard.count(), shard.own_facts(), shard.file
    scanned = _Scanned(
        count,
        file.size,
        shard.decoded_size(),
        manifest_file.version_of(file),
        manifest_file.checksum_of_ends(file),
        block_starts_of(shard, count),
        manifest_file.encode_section(facts) if facts else b"",
    )
    shard.close()
    return scanned


def _scan_all(shards: list[Shard]) -> list[_Scanned]:
    threads = min(shards[0].file.requests_at_once, MAX_REQUESTS // 4) if shards[0].file.is_remote else 0
    return list(ordered_map(_scan, shards, threads))


def _tasks(shards: Sequence[Shard], workers: int) -> Iterator[list[Shard]]:
    max_count = max(1, min(_MAX_SHARDS_IN_TASK, len(shards) // (4 * workers)))
    task, size = list[Shard](), 0
    for shard in shards:
        task.append(shard)
        size += shard.file.known_size or 0
        if size >= _TASK_SIZE or len(task) >= max_count:
            yield task
            task, size = [], 0
    if task:
        yield task


def _scan_in_order(shards: Sequence[Shard], workers: int | Runner | None, progress: Progress) -> Iterator[_Scanned]:
    total_size = sum(shard.file.known_size or 0 for shard in shards)
    progress.restart("scanning", total_size=total_size)
    if workers is None:
        workers = core_count() if total_size >= _MIN_SIZE_FOR_WORKERS else 1
    runner = workers if callable(workers) else in_processes(workers)
    tasks: list[Any] = [
        partial(_scan_all, task) for task in _tasks(shards, workers if isinstance(workers, int) else 256)
    ]
    finished: dict[int, list[_Scanned]] = {}
    done = 0
    for position, results in runner(tasks) if runner else ((at, task()) for at, task in enumerate(tasks)):
        finished[position] = results
        progress.advance(sum(own.records for own in results), sum(own.size for own in results))
        while done in finished:
            yield from finished.pop(done)
            done += 1


def _numbered(values: Sequence[Any]) -> tuple[list[Any], list[int]]:
    """Return the distinct values, and the index of each value among them."""
    indices: dict[bytes, int] = {}
    distinct, numbers = list[Any](), []
    for value in values:
        numbers.append(indices.setdefault(_core.dumps(value), len(indices)))
        if len(indices) > len(distinct):
            distinct.append(value)
    return distinct, numbers


def _absolute(path: Path) -> str:
    return os.path.abspath(path.path) if isinstance(path, LocalPath) else str(path)


def _relative_names(paths: list[Path], dest: Path) -> tuple[Path, list[str], bool]:
    """Return the folder that the shards are named from, their names there, and whether it is the manifest's own."""
    texts = [path.unescaped_text if not isinstance(path, LocalPath) else _absolute(path) for path in paths]
    own = os.path.join(dest.parent.unescaped_text if dest.is_remote else _absolute(dest.parent), "")
    if all(text.startswith(own) for text in texts):
        names, confinement = [text.removeprefix(own) for text in texts], Confinement(dest)
        with contextlib.suppress(FormatError):  # A link leads out of the folder.
            for name in names:
                confinement / name
            return dest.parent, names, True
    common = common_prefix(texts).rpartition("/")[0]
    if any(path.is_remote for path in paths) and ("://" not in common or "::" in common):
        raise ValueError("The shards of a manifest must all be local, or all lie in one bucket or on one server")
    folder = paths[0] if paths[0].is_remote else LocalPath(texts[0])
    for _ in texts[0].removeprefix(common).split("/")[1:]:
        folder = folder.parent
    return folder, [text.removeprefix(f"{common}/") for text in texts], False


def _describe(format: Format, contents: Contents, view: View) -> dict[str, Any]:
    """Return the part of the summary that needs no scan of its own."""
    shards, info = contents.shards, view.info
    groups = [{"options": _format_options(format, shard), "facts": shard.shared_facts()} for shard in shards]
    group_list, group_numbers = _numbered(groups)
    edit_list, edit_numbers = _numbered([list(map(describe_edit, own)) for own in contents.edits or [[]] * len(shards)])
    ways = [(shard.is_stream, shard.compression, shard.is_sequential) for shard in shards[:SAMPLED_SHARDS]]
    defaults: dict[str, Any] = {} if info.fields is None else {"fields": list(info.fields)}
    if info.schema is not None:
        defaults["schema"] = schema_to_json(info.schema)
    return {
        "format": format.name,
        "metadata": contents.metadata,
        "write_hints": contents.write_hints,
        "is_typed": contents.is_typed,
        "has_checksums": contents.has_checksums,
        "splits": contents.splits,
        "stored_schema": contents.stored_schema and schema_to_json(contents.stored_schema()),
        "declared_types": contents.declared_types and contents.declared_types(),
        "default_options": defaults,
        "group_list": group_list,
        "groups": np.array(group_numbers, np.int64),
        "edit_list": edit_list,
        "edits": np.array(edit_numbers, np.int64),
        "sample_indices": sorted({ways.index(way) for way in ways}),
    }


def _format_options(format: Format, shard: Shard) -> dict[str, Any]:
    return {
        name: value for name, value in shard.options.extra.items() if name in format.read_options and name != "split"
    }


def write_manifest(
    source: Any,
    dest: Any,
    options: dict[str, Any],
    workers: int | Runner | None,
    progress: Progress,
    *,
    overwrite: bool,
) -> Written:
    if isinstance(workers, int) and workers < 1:
        raise ValueError("workers must be at least 1")
    if options.get("on_damage", "raise") != "raise" or options.get("raw"):
        raise ValueError("A manifest describes intact records. Pass on_damage= or raw= when you open it")
    path = resolve_path(dest, options.get("storage_options"))
    if path.exists() and (path.is_directory() or not (overwrite or manifest_file.is_manifest(path.open()))):
        raise DestinationExistsError(path)
    format, contents, view = open_contents(source, options)
    with view, tempfile.TemporaryFile() as sections:
        format.shard_opener(view.info.options, contents.shards[0].shared_facts() if contents.shards else None)
        shards = contents.shards = list(contents.shards)
        paths = [path_of_file(shard.file) for shard in shards]
        if not shards or view.pipe or not all(own.is_remote or own.exists() for own in paths):
            raise ValueError("A manifest needs a source of files that are named by their paths")
        if path.canonical in {own.canonical for own in paths}:
            raise ValueError(f"{path} is one of the shards. Choose another name")
        folder, names, is_own_folder = _relative_names(paths, path)
        root = None if is_own_folder else _absolute(folder)
        summary: dict[str, Any] = _describe(format, contents, view) | {
            "root": root,
            "made_in": location_checksum(folder),
        }
        encoded_names = list(map(os.fsencode, names))
        summary |= {"names": b"".join(encoded_names), "name_ends": np.cumsum(list(map(len, encoded_names)))}
        summary |= _collect(_scan_in_order(shards, workers, progress), sections)
        data = manifest_file.encode_section(summary)
        _publish(path, manifest_file.encode_header(len(data)) + data, sections)
    if root is not None:
        with contextlib.suppress(OSError):
            remember_as_own(data)
    return Written(int(summary["counts"].sum()), len(shards), root)


def _collect(results: Iterator[_Scanned], sections: IO[bytes]) -> dict[str, Int64s]:
    """Write the sections, and return the arrays of the summary."""
    rows, block_starts, first = [], [], 0
    for scanned in results:
        sections.write(scanned.section)
        rows.append([*scanned[:5], sections.tell()])
        block_starts.append(first + scanned.block_starts)
        first += scanned.records
    names = ("counts", "sizes", "decoded_sizes", "versions", "end_checksums", "section_ends")
    columns = np.ascontiguousarray(np.array(rows, np.int64).T)
    return dict(zip(names, columns, strict=True)) | {"block_starts": np.concatenate(block_starts)}


def _publish(path: Path, start: bytes, sections: IO[bytes]) -> None:
    """Write the manifest so that a reader sees all of it or none. An upload appears only when it is complete."""
    draft = path if path.is_remote else path.sibling(f".{path.name}.{os.urandom(4).hex()}")
    sink = draft.create()
    try:
        sink.write(start)
        sections.seek(0)
        shutil.copyfileobj(sections, cast(Any, sink), 4 << 20)
        sink.close()
        if draft is not path:
            draft.take_permissions_of(path)
            draft.move_to(path)
    except BaseException:
        sink.abandon()
        if draft is not path:
            draft.remove()
        raise

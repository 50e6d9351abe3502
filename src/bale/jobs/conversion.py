"""`bale.convert`."""

import os
import warnings
from collections.abc import Mapping
from functools import partial
from itertools import accumulate
from typing import Any

from bale.dataset.opening import open as open_dataset
from bale.dataset.sequence import view_of
from bale.errors import DataWarning
from bale.jobs.copying import Copier
from bale.jobs.parts import Part, write_parts
from bale.jobs.workers import Runner, in_processes
from bale.runtime.executor import core_count
from bale.runtime.progress import Progress
from bale.schema.field import schema_to_json
from bale.shards.format import Writable
from bale.storage.locating import place_of
from bale.storage.places import Place
from bale.views.unseen import warn_of_unseen
from bale.views.view import View
from bale.writer.output import Output, files_under
from bale.writer.target import format_to_write, target_of

# The options that decide which records there are, so that resuming must not change them.
_CHOOSING = ("fields", "split", "layout", "block_size", "delimiter", "path_column")
_READING = (*_CHOOSING, "schema", "on_damage", "max_record_size", "cache_dir", "cache_size")
# Starting workers costs more than converting less than this.
_WORTH_WORKERS = 64 << 20


def convert(
    source: Any,
    dest: str | os.PathLike[str],
    *,
    source_format: str | None = None,
    rename: Mapping[str, str] | None = None,
    limit: int | None = None,
    workers: int | None = None,
    resume: bool = False,
    overwrite: bool = False,
    progress: bool = False,
    **options: Any,
) -> int:
    """Stream `source` into a new dataset, and return the number of records.

    `options` are those of `bale.open` and of `Writer`; `format` is that of `dest`. `rename` maps fields' paths to new
    ones. Source shards convert in `workers` processes, with the same result for any number.
    """
    with Progress(is_shown=progress) as bar:
        return Conversion(source, dest, source_format, rename, limit, options).run(
            workers, bar, overwrite=overwrite, resume=resume
        )


class Conversion:
    def __init__(
        self,
        source: Any,
        dest: Any,
        source_format: str | None,
        rename: Mapping[str, str] | None,
        limit: int | None,
        options: dict[str, Any],
    ) -> None:
        if limit is not None and limit < 0:
            raise ValueError("limit cannot be negative")
        writing = {name: value for name, value in options.items() if value is not None}
        storage_options = writing.pop("storage_options", None)
        reading = {name: writing.pop(name) for name in _READING if name in writing}
        if "allow_pickle" in writing:
            reading["allow_pickle"] = writing["allow_pickle"]
        self._dest, self._rename, self._limit = place_of(dest, storage_options), dict(rename or {}), limit
        format = format_to_write(self._dest.name, writing.get("format"), writing.get("protocol"))
        is_changed = bool(self._rename or reading.keys() & {"schema", "fields"})
        self._infers = reading.get("schema") == "infer"
        if self._infers:  # Later, with progress and within the limit.
            del reading["schema"]

        self.view = view = _open_source(source, source_format, storage_options, reading, writing)
        if view.format.name == "litdata" and format is not view.format:
            writing.pop("serializers", None)
        is_changed |= view.is_typed != format.is_typed
        self._is_raw = format is view.format and format.has_portable_payloads and not is_changed
        self._infers |= not view.is_typed and format.is_typed and view.pipeline.schema is None
        writing = _inherited(view, format, self._dest.name, reading) | writing
        self.target = target_of(self._dest.name, raw=self._is_raw, **writing)

        sources = [shard.source.identity or shard.source.name for shard in view.shards.shards]
        self._job = {"source": sources, "rename": self._rename, "limit": limit}
        self._job |= {name: reading.get(name) for name in _CHOOSING}
        _refuse_own_source(view, self._dest, storage_options)

    def _prepare(self, progress: Progress) -> View:
        view = self.view
        if self._infers:
            if view.shards.pipe:
                raise ValueError("a pipe cannot be read twice to infer its schema. Give one with schema=")
            view = view.with_schema(view.limited(0, self._limit).inferred_schema(progress))
        return view

    def run(self, workers: int | Runner | None, progress: Progress, *, overwrite: bool, resume: bool) -> int:
        if isinstance(workers, int) and workers < 1:
            raise ValueError("workers must be at least 1")
        with self.view:
            if not resume:  # Whatever would be refused is refused before the long work.
                self.target.format.encoder(self.target.options)
                Output.begin(self._dest, self.target, overwrite).abandon()
            view = self._prepare(progress)
            parts, job = self._parts(view), {**self._job, "schema": schema_to_json(view.pipeline.schema or {})}
            runner = workers if callable(workers) else _local_runner(workers, view) if parts[1:] else None
            view.announce(progress, "converting")
            count, remarks = write_parts(
                self._dest, self.target, parts, job, runner, progress, overwrite=overwrite, resume=resume
            )
        _warn_of_fields_that_no_part_had(remarks)
        return count

    def _parts(self, view: View) -> list[Part]:
        shards = view.shards.shards
        if self._limit is not None or view.shards.pipe or view.options.damage.skips or len(shards) < 2:
            views, firsts = [view.limited(0, self._limit)], [0]
        else:
            views = [view.of_shards([shard]) for shard in shards]
            firsts = list(accumulate(map(len, views), initial=0)) if self.target.max_records else [0] * len(views)
        copiers = (Copier(part, self._rename, self._is_raw) for part in views)
        return list(map(Part, copiers, firsts))


def _warn_of_fields_that_no_part_had(remarks: list[dict[str, str | None] | None]) -> None:
    unseen = [remark for remark in remarks if remark is not None]
    for first in unseen[:1]:
        warn_of_unseen({path: real for path, real in first.items() if all(path in other for other in unseen)})


def _local_runner(workers: int | None, view: View) -> Runner | None:
    if workers is None:
        workers = core_count() if view.shards.size > _WORTH_WORKERS else 1
    return in_processes(workers) if workers > 1 else None


def _open_source(
    source: Any, format: str | None, storage_options: Any, reading: dict[str, Any], writing: dict[str, Any]
) -> View:
    format = format or ("images" if reading.keys() & {"layout", "path_column"} else None)
    opened = partial(open_dataset, source, format=format, arrays="stored", storage_options=storage_options, **reading)
    view = view_of(opened())
    # Serializers are for whichever side is LitData, which only opening tells.
    if writing.get("serializers") and view.format.name == "litdata":
        view.close()
        return view_of(opened(serializers=writing["serializers"]))
    return view


def _inherited(view: View, format: Writable, name: str, reading: dict[str, Any]) -> dict[str, Any]:
    """The options of writing that carry over from the source, unless they are given."""
    options: dict[str, Any] = {}
    if format is view.format and "block_size" not in reading:
        named = format.options_in_name(name)
        options = {option: value for option, value in view.write_hints.items() if option not in named}
    if format.holds_metadata:
        options.setdefault("metadata", view.metadata)
    elif view.metadata and "layout" not in reading:
        names = ", ".join(map(str, view.metadata))
        warnings.warn(f"{format.name} has no place for the metadata ({names})", DataWarning, stacklevel=4)
    return options


def _refuse_own_source(view: View, dest: Place, storage_options: Any) -> None:
    written = {(dest.parent / name).canonical for name in files_under(dest)} | {dest.canonical}
    for shard in view.shards.shards:
        place = place_of(shard.source.name, storage_options)
        if place.canonical in written or place.parent.canonical in written:
            raise ValueError(f"{dest} is the source itself. Convert to another name")

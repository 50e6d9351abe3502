"""`bale.convert`."""

import os
import warnings
from collections.abc import Mapping
from functools import partial
from itertools import accumulate
from typing import Any

from bale.batch.trees import select
from bale.dataset.opening import infer_schema
from bale.dataset.opening import open as open_dataset
from bale.dataset.sequence import Dataset
from bale.formats.base import Format
from bale.jobs.copying import Copier
from bale.jobs.parts import Part, write_parts
from bale.jobs.workers import Runner, in_processes
from bale.progress import Progress
from bale.schema.field import Field, schema_to_json
from bale.storage.places import Place, place_of
from bale.threads import core_count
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

        self.dataset = dataset = _open_source(source, source_format, storage_options, reading, writing)
        if dataset.format == "litdata" and format is not dataset._format:
            writing.pop("serializers", None)
        is_changed |= dataset._is_typed != format.is_typed
        self._is_raw = format is dataset._format and format.has_portable_payloads and not is_changed
        self._infers |= not dataset._is_typed and format.is_typed and "schema" not in reading
        writing = _inherited(dataset, format, self._dest.name, reading) | writing
        self.target = target_of(self._dest.name, raw=self._is_raw, **writing)

        sources = [shard.source.identity or shard.source.name for shard in dataset._shards.shards]
        self._job = {"source": sources, "rename": self._rename, "limit": limit}
        self._job |= {name: reading.get(name) for name in _CHOOSING}
        _refuse_own_source(dataset, self._dest, storage_options)

    def _prepare(self, progress: Progress) -> Dataset:
        dataset = self.dataset
        if self._infers:
            if dataset._pipe:
                raise ValueError("a pipe cannot be read twice to infer its schema. Give one with schema=")
            dataset = dataset._with_schema(infer_schema(dataset._limited(0, self._limit), progress))
        return dataset

    def run(self, workers: int | Runner | None, progress: Progress, *, overwrite: bool, resume: bool) -> int:
        if isinstance(workers, int) and workers < 1:
            raise ValueError("workers must be at least 1")
        with self.dataset:
            if not resume:  # Whatever would be refused is refused before the long work.
                self.target.format.encoder(self.target.options)
                Output.begin(self._dest, self.target, overwrite).abandon()
            dataset = self._prepare(progress)
            parts, job = self._parts(dataset), {**self._job, "schema": schema_to_json(dataset.schema or {})}
            runner = workers if callable(workers) else _local_runner(workers, dataset) if parts[1:] else None
            dataset._announce(progress, "converting")
            self._warn_of_unknown_fields(dataset)
            return write_parts(
                self._dest, self.target, parts, job, runner, progress, overwrite=overwrite, resume=resume
            )

    def _parts(self, dataset: Dataset) -> list[Part]:
        shards, schema = dataset._shards.shards, dataset.schema or {}
        if self._limit is not None or dataset._pipe or dataset._options.damage.skips or len(shards) < 2:
            views, firsts = [dataset._limited(0, self._limit)], [0]
        else:
            views = [dataset._of_shards([shard]) for shard in shards]
            firsts = list(accumulate(map(len, views), initial=0)) if self.target.max_records else [0] * len(views)
        is_flat = all(isinstance(field, Field) and None not in (field.shape or ())[1:] for field in schema.values())
        is_columnar = self._infers and not dataset._is_typed and bool(schema) and is_flat
        copiers = (Copier(view, self._rename, self._is_raw, is_columnar) for view in views)
        return list(map(Part, copiers, firsts))

    def _warn_of_unknown_fields(self, dataset: Dataset) -> None:
        paths = [*(dataset._options.fields or ()), *self._rename]
        if paths and not dataset._pipe and (sample := list(iter(dataset._limited(0, 100)))):
            for path in paths:
                if not any(isinstance(record, dict) and select(record, [path]) for record in sample):
                    warnings.warn(f"none of the first {len(sample)} records has the field {path!r}", stacklevel=4)


def _local_runner(workers: int | None, dataset: Dataset) -> Runner | None:
    if workers is None:
        workers = core_count() if sum(shard.source.size for shard in dataset._shards.shards) > _WORTH_WORKERS else 1
    return in_processes(workers) if workers > 1 else None


def _open_source(
    source: Any, format: str | None, storage_options: Any, reading: dict[str, Any], writing: dict[str, Any]
) -> Dataset:
    format = format or ("images" if reading.keys() & {"layout", "path_column"} else None)
    opened = partial(open_dataset, source, format=format, arrays="stored", storage_options=storage_options, **reading)
    dataset = opened()
    # Serializers are for whichever side is LitData, which only opening tells.
    if writing.get("serializers") and dataset.format == "litdata":
        dataset.close()
        return opened(serializers=writing["serializers"])
    return dataset


def _inherited(dataset: Dataset, format: Format, name: str, reading: dict[str, Any]) -> dict[str, Any]:
    """The options of writing that carry over from the source, unless they are given."""
    options: dict[str, Any] = {}
    if format is dataset._format and "block_size" not in reading:
        named = format.options_in_name(name)
        options = {option: value for option, value in dataset._write_hints.items() if option not in named}
    if format.holds_metadata:
        options.setdefault("metadata", dataset.metadata)
    elif dataset.metadata and "layout" not in reading:
        names = ", ".join(map(str, dataset.metadata))
        warnings.warn(f"{format.name} has no place for the metadata ({names})", stacklevel=4)
    return options


def _refuse_own_source(dataset: Dataset, dest: Place, storage_options: Any) -> None:
    written = {(dest.parent / name).canonical for name in files_under(dest)} | {dest.canonical}
    for shard in dataset._shards.shards:
        place = place_of(shard.source.name, storage_options)
        if place.canonical in written or place.parent.canonical in written:
            raise ValueError(f"{dest} is the source itself. Convert to another name")

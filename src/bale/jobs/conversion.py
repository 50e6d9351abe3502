"""`bale.convert`."""

import contextlib
import warnings
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial
from itertools import accumulate, chain
from typing import Any

from bale.aliases import MAX_RECORD_SIZE
from bale.dataset.opening import SOURCE_OPTIONS
from bale.dataset.opening import open as open_dataset
from bale.dataset.sequence import Dataset, view_of
from bale.errors import DataWarning, FormatError
from bale.jobs.copying import Copier
from bale.jobs.fingerprints import fingerprint
from bale.jobs.parts import Part, write_parts
from bale.jobs.workers import Runner, in_processes
from bale.runtime.cores import core_count
from bale.runtime.progress import Progress
from bale.schema.field import schema_to_json
from bale.shards.format import Writable
from bale.shards.reading import Shard
from bale.storage.file_objects import ArrowSource
from bale.storage.locating import place_behind, place_of
from bale.storage.places import LocalPlace, Place
from bale.views.handing_on import metadata_of
from bale.views.passes import in_turn
from bale.views.shard_list import ShardList
from bale.views.unseen import warn_of_unseen
from bale.views.view import View
from bale.writer.adjusting import Adjustments, number_kinds
from bale.writer.output import Output, real_files_under
from bale.writer.part import PartWriter
from bale.writer.target import format_to_write, target_of
from bale.writer.writing import write_stream

_READING = ("fields", "schema", "max_record_size", "layout", *SOURCE_OPTIONS)
# The only options that may differ when a conversion is resumed.
_HARMLESS = ("cache_dir", "cache_size", "read_ahead", "storage_options")
# Giving one of these is the same as leaving it out.
_DEFAULTS = {"on_damage": "raise", "max_record_size": MAX_RECORD_SIZE, "allow_pickle": False, "raw": False}
# Starting workers costs more than converting less than this.
_WORTH_WORKERS = 64 << 20
# A worker fetches one shard at a time, and with smaller ones than this it would mostly wait.
_WORTH_A_CONNECTION = 16 << 20


def convert(
    source: Any,
    dest: Any,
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

    `source` is what `bale.open` takes, a `Dataset`, or a table that has `__arrow_c_stream__`. `dest` is a path or a
    binary file. `options` are those of `bale.open` and of `Writer`; `format` is that of `dest`. `rename` maps fields'
    paths to new ones. Source shards convert in `workers` processes, with the same result for any number. With
    `raw=True`, payloads become records of bytes, or the reverse.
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
        given = {name: value for name, value in options.items() if value is not None or name == "quote"}
        given = {name: value for name, value in given.items() if name not in _DEFAULTS or value != _DEFAULTS[name]}
        writing = given.copy()
        storage_options, wants_raw = writing.pop("storage_options", None), writing.pop("raw", False)
        reading = {name: writing.pop(name) for name in _READING if name in writing}
        if "allow_pickle" in writing:
            reading["allow_pickle"] = writing["allow_pickle"]
        self._dest = None if hasattr(dest, "write") else place_of(dest, storage_options)
        self._given_dest, self._rename, self._limit = dest, dict(rename or {}), limit
        name = self._dest.name if self._dest else ""
        format = format_to_write(name, writing.get("format"), writing.get("protocol"))
        is_changed = bool(self._rename or reading.keys() & {"schema", "fields"})
        if wants_raw and is_changed:
            raise ValueError("raw=True copies undecoded bytes, so it takes none of schema=, fields= and rename=")
        self._infers = reading.get("schema") == "infer"
        if self._infers:  # Later, with progress and within the limit.
            del reading["schema"]
        self._owns_view = not isinstance(source, Dataset)
        if table := ArrowSource.of(source):
            source, source_format = table, "arrow"

        def opened(source: Any, **more: Any) -> View:
            if isinstance(source, Dataset):
                return _view_as_opened(source, [*reading, *more, *["schema"] * self._infers])
            return _open_source(source, source_format, storage_options=storage_options, **reading, **more)

        view = opened(source)
        if view.backing.pipe and view.format.has_one_number_type and format.fixes_number_types and self._owns_view:
            # A fraction may come in the last line, so the text is read twice.
            copies = [view.options.scratch.seekable(shard.source) for shard in view.backing.shards]
            source, source_format = copies, view.format.name
            view = opened(source)
        # Some options are for whichever side can use them, which only opening tells.
        if writing.get("serializers") and view.format.name == "litdata" and self._owns_view:
            serializers = writing["serializers"] if format is view.format else writing.pop("serializers")
            view = opened(source, serializers=serializers)
        is_changed |= view.pipeline.is_mapped or view.pipeline.schema is not None or view.options.fields is not None
        is_same = format is view.format and format.has_portable_payloads
        is_plain = not is_changed and not view.adds_fields and view.is_typed == format.is_typed
        self._is_raw = is_same and (wants_raw or is_plain)
        takes_payloads = wants_raw and format.has_portable_payloads and not format.holds_bytes
        if wants_raw and not (takes_payloads and view.format.holds_bytes) and not view.options.raw:
            view = opened([shard.source for shard in view.backing.shards] if view.backing.pipe else source, raw=True)
        self.view = view
        is_stored = not view.pipeline.is_mapped and not view.options.raw and not wants_raw
        self._infers |= is_stored and not view.is_typed and format.is_typed and view.pipeline.schema is None
        self._merges_numbers = is_stored and view.format.has_one_number_type
        writing = _inherited(view, format, name, reading) | writing
        target = target_of(name, raw=self._is_raw or takes_payloads, **writing)
        target = target.inheriting(metadata_of(view, self._rename)) if format.holds_metadata else target
        self.target = replace(target, options=replace(target.options, merges_numbers=self._merges_numbers))

        # The options of writing are compared as the target has them, and the schema once it is known.
        chosen = {name: value for name, value in given.items() if name not in (*_HARMLESS, *writing)}
        self._job: dict[str, Any] = {name: fingerprint([value]) for name, value in chosen.items()}
        self._job["source"] = [shard.source.identity or shard.source.name for shard in view.backing.shards]
        self._job |= {"source_format": view.format.name, "rename": self._rename, "limit": limit}
        if self._dest:
            _refuse_own_source(view, self._dest)

    def _prepare(self, progress: Progress) -> tuple[View, Adjustments]:
        view, format = self.view, self.target.format
        if self._infers:
            if view.backing.pipe:
                raise ValueError("a pipe cannot be read twice to infer its schema. Give one with schema=")
            view = view.with_schema(view.limited(0, self._limit).inferred_schema(progress))
        adjusted = Adjustments.for_types(view.declared_types and view.declared_types(), format)
        if self._merges_numbers and format.fixes_number_types and not view.backing.pipe:
            limited = view.limited(0, self._limit)
            kinds = limited.built(
                lambda blocks: number_kinds(view.pipeline.typed_columns(blocks)),
                progress=limited.announce(progress, "finding the types of numbers"),
            )
            adjusted = adjusted.merging(set(chain.from_iterable(kinds)))
        return view, adjusted

    def run(self, workers: int | Runner | None, progress: Progress, *, overwrite: bool, resume: bool) -> int:
        if isinstance(workers, int) and workers < 1:
            raise ValueError("workers must be at least 1")
        dest = None if isinstance(self._dest, LocalPlace) and self._dest.is_stream() else self._dest
        if resume and (dest is None or not self._owns_view or isinstance(self.view.backing.pipe, ArrowSource)):
            raise ValueError("resume=True needs a source and a dest that are named by their paths")
        with self.view if self._owns_view else contextlib.nullcontext(), _advising_source_format():
            if not resume:  # Whatever would be refused is refused before the long work.
                self.target.format.encoder(self.target.options)
                if dest:
                    Output.begin(dest, self.target, overwrite).abandon()
            view, adjusted = self._prepare(progress)
            view.announce(progress, "converting")
            if dest is None:
                return self._stream(
                    Copier(view.limited(0, self._limit), self._rename, self._is_raw, adjusted), progress
                )
            is_divided = self._is_divisible(view)
            runner = workers if callable(workers) else _local_runner(workers, view) if is_divided else None
            job = {**self._job, "schema": schema_to_json(view.pipeline.schema or {})}
            # In this process the parts run in order, so later shards are fetched while an earlier one is converted.
            with contextlib.closing(in_turn(view.backing.shards, is_eager=True)) as turns:
                if is_divided:
                    parts = self._parts(view, adjusted, None if runner or resume else turns)
                else:
                    parts = [Part(Copier(view.limited(0, self._limit), self._rename, self._is_raw, adjusted))]
                count, remarks = write_parts(
                    dest, self.target, parts, job, runner, progress, overwrite=overwrite, resume=resume
                )
        _warn_of_fields_that_no_part_had(remarks)
        return count

    def _stream(self, copier: Copier, progress: Progress) -> int:
        def fill(part: PartWriter) -> None:
            part.progress = progress
            _warn_of_fields_that_no_part_had([copier(part, 0)])

        return write_stream(self._given_dest, self._dest, self.target, fill)

    def _is_divisible(self, view: View) -> bool:
        """Whether each shard can be a part of its own."""
        is_entangled = view.backing.pipe or view.options.damage.skips or view.pipeline.is_mapped
        is_all = isinstance(view.backing, ShardList) and view.limited(0, self._limit).is_whole
        return is_all and not is_entangled and len(view.backing.shards) > 1

    def _parts(self, view: View, adjusted: Adjustments, turns: Iterator[Shard] | None) -> list[Part]:
        views = [view.of_shards([shard], is_fetched_ahead=turns is not None) for shard in view.backing.shards]
        firsts = [0] * len(views)
        if self.target.max_records:
            len(view)  # This counts remote shards at the same time.
            firsts = list(accumulate(map(len, views), initial=0))
        copiers = [Copier(part, self._rename, self._is_raw, adjusted) for part in views]
        return list(map(Part, (partial(_after_turn, turns, copy) if turns else copy for copy in copiers), firsts))


def _after_turn(turns: Iterator[Shard], copy: Copier, writer: PartWriter, skipped: int) -> Any:
    next(turns)
    return copy(writer, skipped)


def _view_as_opened(dataset: Dataset, options: list[str]) -> View:
    if unusable := [name for name in options if name != "allow_pickle"]:
        raise TypeError(f"a dataset is converted as it was opened. Give {unusable[0]}= to bale.open instead")
    view = view_of(dataset)
    view.check_open(seeks=False)
    return view


def _warn_of_fields_that_no_part_had(remarks: list[dict[str, str | None] | None]) -> None:
    unseen = [remark for remark in remarks if remark is not None]
    for first in unseen[:1]:
        warn_of_unseen({path: real for path, real in first.items() if all(path in other for other in unseen)})


def _local_runner(workers: int | None, view: View) -> Runner | None:
    if workers is None:
        least = max(_WORTH_WORKERS, _WORTH_A_CONNECTION * len(view.backing.shards) if view.backing.is_remote else 0)
        workers = core_count() if (view.backing.known_size or 0) > least else 1
    return in_processes(workers)


def _open_source(source: Any, format: str | None, **options: Any) -> View:
    format = format or ("images" if options.keys() & {"layout", "path_column"} else None)
    with _advising_source_format():
        return view_of(open_dataset(source, format=format, arrays="stored", **options))


@contextlib.contextmanager
def _advising_source_format() -> Iterator[None]:
    """In a conversion, `format` is that of the destination."""
    try:
        yield
    except FormatError as error:
        error.cause = error.cause.replace(" format=", " source_format=")
        raise


def _inherited(view: View, format: Writable, name: str, reading: dict[str, Any]) -> dict[str, Any]:
    """The options of writing that carry over from the source, unless they are given."""
    options: dict[str, Any] = {}
    if format is view.format and "block_size" not in reading:
        named = format.options_in_name(name)
        options = {option: value for option, value in view.write_hints.items() if option not in named}
    if not format.holds_metadata and view.metadata and "layout" not in reading:
        names = ", ".join(map(str, view.metadata))
        warnings.warn(f"{format.name} has no place for the metadata ({names})", DataWarning, stacklevel=4)
    return options


def _refuse_own_source(view: View, dest: Place) -> None:
    written = real_files_under(dest) | {dest.canonical}
    for shard in view.backing.shards:
        place = place_behind(shard.source)
        if place.canonical in written or place.parent.canonical in written:
            raise ValueError(f"{dest} is the source itself. Convert to another name")

"""`bale.convert`."""

import contextlib
import warnings
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial
from itertools import accumulate, chain
from typing import Any, NamedTuple

from bale.columns.typed_columns import to_typed_column
from bale.dataset.dataset import Dataset, view_of
from bale.dataset.opening import SOURCE_OPTIONS
from bale.dataset.opening import open as open_dataset
from bale.engine import engine
from bale.engine.processes import Runner, in_processes
from bale.engine.shard_prefetch import prefetch_shards
from bale.engine.tracking import announce, with_inferred_schema
from bale.errors import CorruptError, DataWarning, FormatError
from bale.formats.base.block import decode
from bale.formats.base.format import Writable
from bale.formats.base.shard import Shard
from bale.formats.base.writer import StagedShard
from bale.io.file_objects import ArrowStream
from bale.io.paths import LocalPath, Path
from bale.io.resolve import path_of_file, resolve_path
from bale.limits import MAX_RECORD_SIZE
from bale.ops.copying import Copier
from bale.ops.diff import compare
from bale.ops.diff.report import Diff
from bale.ops.fingerprints import fingerprint
from bale.ops.parts import Part, stage_parts, write_parts
from bale.ops.sampling import Choice
from bale.ops.sources import is_list, open_each, runs_of_one_kind, view_as_opened, viewing
from bale.runtime.cores import core_count
from bale.runtime.progress import Progress
from bale.schema.field import schema_to_json
from bale.views.concat import Concat
from bale.views.declared_types import metadata_to_write
from bale.views.fields import warn_of_unseen
from bale.views.files import files_of
from bale.views.view import View
from bale.writer.output import Output, commit_together, real_files_under
from bale.writer.part import PartWriter
from bale.writer.target import format_to_write, target_of
from bale.writer.target_casts import TargetCasts, number_kinds
from bale.writer.writer import write_stream

_READING = ("fields", "schema", "max_record_size", "layout", *SOURCE_OPTIONS)
# The only options that may differ when a conversion is resumed.
_HARMLESS = ("cache_dir", "cache_size", "memory", "read_ahead", "storage_options")
# The options that reading the result needs too.
_REREADING = ("storage_options", "allow_pickle", "max_record_size", "serializers")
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
    shuffle: bool = False,
    seed: int = 0,
    sample: int | None = None,
    split_into: Mapping[str, float] | None = None,
    check: bool = False,
    workers: int | None = None,
    resume: bool = False,
    overwrite: bool = False,
    progress: bool = False,
    **options: Any,
) -> int:
    """Stream `source` into a new dataset, and return the number of records.

    `source` is what `bale.open` takes, a `Dataset`, a list of these in any formats, or a table that has
    `__arrow_c_stream__`. `dest` is a path or a binary file. `options` are those of `bale.open` and of `Writer`;
    `format` is that of `dest`. `rename` maps fields' paths to new ones. File shards convert in `workers` processes,
    with the same result for any number. With `raw=True`, payloads become records of bytes, or the reverse.

    `sample` takes so many records at random, `split_into` writes a dataset for each name's share, and `shuffle` gives
    a random order; all follow `seed`. `check` reads the result back, and raises `CorruptError` unless it is the same.
    """
    job = Conversion(
        source, dest, source_format, rename, Choice(limit, shuffle, seed, sample, split_into), check, options
    )
    with Progress(is_shown=progress) as bar:
        results = job.run(workers, bar, overwrite=overwrite, resume=resume)
    for result in (result for result in results if result.diff):
        raise CorruptError(f"the result differs from the source: {result.diff!r:.2000}", path=result.dest)
    return sum(result.records for result in results)


class Result(NamedTuple):
    dest: str
    records: int
    # From the source, if that was checked.
    diff: Diff | None = None


class Conversion:
    def __init__(
        self,
        source: Any,
        dest: Any,
        source_format: str | None,
        rename: Mapping[str, str] | None,
        choice: Choice,
        checks: bool,
        options: dict[str, Any],
    ) -> None:
        given = {name: value for name, value in options.items() if value is not None or name == "quote"}
        given = {name: value for name, value in given.items() if name not in _DEFAULTS or value != _DEFAULTS[name]}
        writing = given.copy()
        storage_options, wants_raw = writing.pop("storage_options", None), writing.pop("raw", False)
        reading = {name: writing.pop(name) for name in _READING if name in writing}
        if "allow_pickle" in writing:
            reading["allow_pickle"] = writing["allow_pickle"]
        self._dest = None if hasattr(dest, "write") else resolve_path(dest, storage_options)
        self._given_dest, self._rename, self._choice, self._checks = dest, dict(rename or {}), choice, checks
        self._rereading = {name: given[name] for name in _REREADING if name in given}
        self._has_own_metadata = "metadata" in writing
        name = self._dest.name if self._dest else ""
        format = format_to_write(name, writing.get("format"), writing.get("protocol"))
        is_changed = bool(self._rename or reading.keys() & {"schema", "fields"})
        if wants_raw and is_changed:
            raise ValueError("raw=True copies undecoded bytes, so it takes none of schema=, fields= and rename=")
        self._infers = reading.get("schema") == "infer"
        if self._infers:  # Later, with progress and within the limit.
            del reading["schema"]
        self._owns_view = not any(isinstance(item, Dataset) for item in (source if is_list(source) else [source]))
        if table := ArrowStream.of(source):
            source, source_format = table, "arrow"

        def opened(source: Any, **more: Any) -> View:
            if isinstance(source, Dataset):
                return view_as_opened(source, [*reading, *more, *["schema"] * self._infers])
            return _open_source(source, source_format, storage_options=storage_options, **reading, **more)

        view = opened(source)
        # A fraction may come in the last line of a text.
        is_read_twice = checks or choice.is_random or (view.info.has_one_number_type and format.fixes_number_types)
        if view.pipe and is_read_twice and self._owns_view and not table:
            copies = [view.info.options.scratch.seekable(shard.file) for shard in view.shards]
            source, source_format = copies, view.info.format_name
            view = opened(source)
        # Some options are for whichever side can use them, which only opening tells.
        if writing.get("serializers") and view.info.format_name == "litdata" and self._owns_view:
            serializers = writing["serializers"] if format is view.info.format else writing.pop("serializers")
            view = opened(source, serializers=serializers)
        is_same = format is view.info.format and format.has_portable_payloads
        is_plain = not is_changed and view.info.is_unchanged and view.info.is_typed == format.is_typed
        self._is_raw = is_same and (wants_raw or is_plain)
        holds_bytes = view.info.format is not None and view.info.format.holds_bytes
        takes_payloads = wants_raw and format.has_portable_payloads and not format.holds_bytes
        if wants_raw and not (takes_payloads and holds_bytes) and not view.info.options.raw:
            view = opened([shard.file for shard in view.shards] if view.pipe else source, raw=True)
        self.view = view
        is_stored = not view.info.is_mapped and not view.info.options.raw and not wants_raw
        self._infers |= is_stored and not view.info.is_typed and format.is_typed and view.info.schema is None
        self._merges_numbers = is_stored and view.info.has_one_number_type
        writing = _inherited(view, format, name, reading) | writing
        target = target_of(name, raw=self._is_raw or takes_payloads, **writing)
        target = target.inheriting(metadata_to_write(view.info, self._rename)) if format.holds_metadata else target
        self.target = replace(target, options=replace(target.options, merges_numbers=self._merges_numbers))

        # The options of writing are compared as the target has them, and the schema once it is known.
        chosen = {name: value for name, value in given.items() if name not in (*_HARMLESS, *writing)}
        self._job: dict[str, Any] = {name: fingerprint([value]) for name, value in chosen.items()}
        self._job["source"] = [shard.file.identity or shard.file.name for shard in view.shards]
        self._job |= {"source_format": view.info.format_name, "rename": self._rename, "limit": choice.limit}
        self._job |= (
            {"shuffle": choice.shuffle, "seed": choice.seed, "sample": choice.sample} if choice.is_random else {}
        )
        self._places = choice.places_under(self._dest, format) if self._dest else []
        for place in self._places:
            _refuse_own_source(view, place)

    def _prepare(self, view: View, progress: Progress) -> tuple[View, TargetCasts]:
        format = self.target.format
        if self._infers:
            if view.pipe:
                raise ValueError("a pipe cannot be read twice to infer its schema. Give one with schema=")
            view = with_inferred_schema(view, progress)
        adjusted = TargetCasts.for_types(view.info.declared_types and view.info.declared_types(), format)
        has_decimals = view.info.format is not None and view.info.format.holds_decimals
        adjusted = replace(adjusted, spells_decimals=has_decimals and not format.holds_decimals)
        if self._merges_numbers and format.fixes_number_types and not view.pipe:
            kinds = engine.map_blocks(
                view,
                lambda block: number_kinds(decode(block, to_typed_column)),
                progress=announce(view, progress, "finding the types of numbers"),
            )
            adjusted = adjusted.merging(set(chain.from_iterable(kinds)))
        return view, adjusted

    def run(self, workers: int | Runner | None, progress: Progress, *, overwrite: bool, resume: bool) -> list[Result]:
        if isinstance(workers, int) and workers < 1:
            raise ValueError("workers must be at least 1")
        is_stream = self._dest is None or (isinstance(self._dest, LocalPath) and self._dest.is_stream())
        is_split, is_table = self._choice.split_into is not None, isinstance(self.view.pipe, ArrowStream)
        if resume and (is_stream or not self._owns_view or is_table):
            raise ValueError("resume=True needs a source and a dest that are named by their paths")
        if resume and is_split:
            raise ValueError("a conversion with split_into= cannot be resumed. Start over with overwrite=True")
        if is_stream and (is_split or self._checks):
            raise ValueError(f"{'split_into=' if is_split else 'check=True'} needs a dest that is named by its path")
        with self.view if self._owns_view else contextlib.nullcontext(), _advising_source_format():
            self.view.check_open(seeks=self._checks)
            if not resume:  # Whatever would be refused is refused before the long work.
                self.target.format.encoder(self.target.options)
                for place in () if is_stream else self._places:
                    Output.begin(place, self.target, overwrite).abandon()
            records = self._choice.records_of(self.view)
            prepared, adjusted = self._prepare(records, progress)
            parts, results = self._choice.parts_of(prepared), []
            if is_stream:
                copier = Copier(parts[0], self._rename, self._is_raw, adjusted)
                return [Result("-", self._stream(copier, announce(parts[0], progress, "converting")))]
            if is_split:
                counts = self._write_splits(parts, adjusted, workers, progress, overwrite)
            else:
                counts = [
                    self._write(
                        parts[0], adjusted, self._places[0], workers, progress, overwrite=overwrite, resume=resume
                    )
                ]
            # The check is against what the source holds, and not against what was inferred of it.
            originals = self._choice.parts_of(records) if self._checks and prepared is not records else parts
            for place, original, count in zip(self._places, originals, counts, strict=True):
                results.append(
                    Result(str(place), count, self._check(original, place, progress) if self._checks else None)
                )
        return results

    def _write_splits(
        self,
        views: list[View],
        adjusted: TargetCasts,
        workers: int | Runner | None,
        progress: Progress,
        overwrite: bool,
    ) -> list[int]:
        """All of them, or none."""
        staged: list[tuple[Output, list[StagedShard]]] = []
        with contextlib.ExitStack() as on_failure:
            for place, view in zip(self._places, views, strict=True):
                output = Output.begin(place, self.target, overwrite)
                on_failure.callback(output.abandon)
                announce(view, progress, "converting")
                parts = [Part(Copier(view, self._rename, self._is_raw, adjusted))]
                runner = workers if callable(workers) else None
                shards, remarks = stage_parts(output, parts, output.staging.token, runner, progress)
                _warn_of_fields_that_no_part_had(remarks)
                staged.append((output, shards))
            commit_together(staged)
            on_failure.pop_all()
        return [sum(shard.records for shard in shards) for _, shards in staged]

    def _write(
        self,
        view: View,
        adjusted: TargetCasts,
        dest: Path,
        workers: int | Runner | None,
        progress: Progress,
        **how: bool,
    ) -> int:
        is_divided = self._is_divisible(view)
        runner = workers if callable(workers) else _local_runner(workers, view) if is_divided else None
        if runner and is_divided:
            progress.restart("converting", total_size=_known_size(view))
        else:
            announce(view, progress, "converting")
        job = {**self._job, "schema": schema_to_json(view.info.schema or {})}
        # In this process the parts run in order, so later shards are fetched while an earlier one is converted.
        with contextlib.closing(prefetch_shards(view.shards, is_eager=True)) as turns:
            if is_divided:
                parts = self._parts(view, adjusted, None if runner or how["resume"] else turns)
            else:
                parts = [Part(Copier(view, self._rename, self._is_raw, adjusted))]
            count, remarks = write_parts(dest, self.target, parts, job, runner, progress, **how)
        _warn_of_fields_that_no_part_had(remarks)
        return count

    def _check(self, original: View, dest: Path, progress: Progress) -> Diff:
        options = {"format": self.target.format.name, **self._rereading}
        if "serializers" not in self.target.options.extra:
            options.pop("serializers", None)
        # Payloads that were copied as they are can still be compared as records.
        is_raw = self.target.options.raw and (original.info.options.raw or not self._is_raw)
        with viewing(dest, raw=is_raw, **options) as result:
            return compare(original, result, progress, rename=self._rename, compares_classes=not self._has_own_metadata)

    def _stream(self, copier: Copier, progress: Progress) -> int:
        def fill(part: PartWriter) -> None:
            part.progress = progress
            _warn_of_fields_that_no_part_had([copier(part, 0)])

        return write_stream(self._given_dest, self._dest, self.target, fill)

    def _is_divisible(self, view: View) -> bool:
        """Whether each shard can be a part of its own."""
        is_entangled = view.pipe or view.info.options.damage.skips or view.info.is_mapped
        return files_of(view) is not None and not is_entangled and len(view.shards) > 1

    def _parts(self, view: View, adjusted: TargetCasts, turns: Iterator[Shard] | None) -> list[Part]:
        views = view.per_shard() or []
        firsts = [0] * len(views)
        if self.target.max_records:
            len(view)  # This counts remote shards at the same time.
            firsts = list(accumulate(map(len, views), initial=0))
        copiers = [
            Copier(part, self._rename, self._is_raw, adjusted, prefetches_shards=turns is None) for part in views
        ]
        writers = (partial(_after_turn, turns, copy) if turns else copy for copy in copiers)
        return list(map(Part, writers, firsts, (shard.file.known_size or 0 for shard in view.shards)))


def _after_turn(turns: Iterator[Shard], copy: Copier, writer: PartWriter, skipped: int) -> Any:
    next(turns)
    return copy(writer, skipped)


def _warn_of_fields_that_no_part_had(remarks: list[dict[str, str | None] | None]) -> None:
    unseen = [remark for remark in remarks if remark is not None]
    for first in unseen[:1]:
        warn_of_unseen({path: real for path, real in first.items() if all(path in other for other in unseen)})


def _known_size(view: View) -> int | None:
    files = files_of(view)
    return None if files is None else files.known_size


def _local_runner(workers: int | None, view: View) -> Runner | None:
    if workers is None:
        least = max(_WORTH_WORKERS, _WORTH_A_CONNECTION * len(view.shards) if view.is_remote else 0)
        workers = core_count() if (_known_size(view) or 0) > least else 1
    return in_processes(workers)


def _open_source(source: Any, format: str | None, **options: Any) -> View:
    format = format or ("images" if options.keys() & {"layout", "path_column"} else None)

    def opened(source: Any, storage_options: Any = None, **own: Any) -> View:
        if isinstance(source, Dataset):
            return view_as_opened(source, list(own))
        return view_of(open_dataset(source, format=format, arrays="stored", storage_options=storage_options, **own))

    runs = runs_of_one_kind(source) if is_list(source) and not format else []
    with _advising_source_format():
        if len(runs) < 2:
            return opened(runs[0] if runs else source, **options)
        storage_options = options.pop("storage_options", None)
        views = open_each(((run, partial(opened, storage_options=storage_options)) for run in runs), options)
    if any(view.pipe for view in views):
        raise ValueError("a pipe cannot be one of several sources of different formats")
    if any(view.info.is_typed for view in views) and not options.get("raw"):
        views = [_typed(view) for view in views]
    return Concat(views)


def _typed(view: View) -> View:
    """Among records with types, those of TFRecord need theirs too."""
    is_untyped = not (view.info.is_typed or view.info.is_mapped or view.info.schema)
    return with_inferred_schema(view, Progress()) if is_untyped else view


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
    if format is view.info.format and "block_size" not in reading:
        named = format.options_in_name(name)
        options = {option: value for option, value in view.info.write_hints.items() if option not in named}
    if not format.holds_metadata and view.info.metadata and "layout" not in reading:
        names = ", ".join(map(str, view.info.metadata))
        warnings.warn(f"{format.name} has no place for the metadata ({names})", DataWarning, stacklevel=4)
    return options


def _refuse_own_source(view: View, dest: Path) -> None:
    written = real_files_under(dest) | {dest.canonical}
    for shard in view.shards:
        place = path_of_file(shard.file)
        if place.canonical in written or place.parent.canonical in written:
            raise ValueError(f"{dest} is the source itself. Convert to another name")

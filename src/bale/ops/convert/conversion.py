"""Plans one conversion and runs it."""

import contextlib
import warnings
from collections.abc import Mapping
from dataclasses import replace
from itertools import chain
from typing import Any, NamedTuple

from bale.columns.typed_columns import to_typed_column
from bale.engine import engine
from bale.engine.processes import Runner
from bale.engine.shard_prefetch import prefetch_shards
from bale.engine.tracking import announce, with_inferred_schema
from bale.errors import DataWarning
from bale.formats.base.block import decode
from bale.formats.base.format import AssemblesFiles, Format, WritesPairs
from bale.formats.base.shard_list import ShardList
from bale.formats.base.writer import StagedShard
from bale.io.file_objects import ArrowStream
from bale.io.paths import LocalPath, Path
from bale.io.resolve import path_of_file
from bale.ops.convert.arguments import Arguments
from bale.ops.convert.copier import Copier
from bale.ops.convert.parts import is_divisible, known_size, local_runner, parts_by_shard
from bale.ops.convert.selection import RecordSelection
from bale.ops.convert.source import includes_dataset, open_source, takes_payloads
from bale.ops.diff import compare
from bale.ops.diff.report import Diff
from bale.ops.parts import Part, stage_parts, write_parts
from bale.ops.sources import viewing
from bale.runtime.progress import Progress
from bale.schema.field import schema_to_json
from bale.views.declared_types import metadata_to_write
from bale.views.fields import warn_of_fields_missing_from_all
from bale.views.view import View
from bale.writer.destination import existing_real_paths
from bale.writer.part import PartWriter
from bale.writer.session import write_stream
from bale.writer.staged import StagedTransaction, commit_together
from bale.writer.target import target_of
from bale.writer.target_casts import TargetCasts, number_kinds


class Result(NamedTuple):
    """One dataset that was written. `diff` is its difference from the source, if it was checked."""

    dest: str
    records: int
    diff: Diff | None = None


class Conversion:
    """Creating a conversion opens the source as `view` and works out `target`. Nothing is written until `run`."""

    def __init__(
        self,
        source: Any,
        dest: Any,
        source_format: str | None,
        rename: Mapping[str, str] | None,
        selection: RecordSelection,
        checks: bool,
        options: dict[str, Any],
    ) -> None:
        self._arguments = arguments = Arguments(dest, options)
        self._given_dest = dest
        self._rename = dict(rename or {})
        self._selection = selection
        self._checks = checks
        format = arguments.format
        changes_records = bool(self._rename or arguments.reading.keys() & {"schema", "fields"})
        if arguments.raw and changes_records:
            raise ValueError("raw=True copies undecoded bytes, so it takes none of schema=, fields= and rename=")

        self._owns_view = not includes_dataset(source)
        self.view = open_source(source, source_format, arguments, self._reads_twice)
        info = self.view.info
        is_same_format = format is info.format and format.has_portable_payloads
        is_unchanged = not changes_records and info.is_unchanged and info.is_typed == format.is_typed
        self._copies_payloads = is_same_format and (arguments.raw or is_unchanged)
        has_stored_records = not info.is_mapped and not info.options.raw and not arguments.raw
        needs_types = has_stored_records and not info.is_typed and format.is_typed and info.schema is None
        self._infers_schema = needs_types or arguments.reading.get("schema") == "infer"

        writing = _inherited_options(self.view, arguments) | arguments.writing
        target = target_of(arguments.dest_name, raw=self._copies_payloads or takes_payloads(arguments), **writing)
        if format.holds_metadata:
            target = target.inheriting(metadata_to_write(info, self._rename))
        merges_numbers = has_stored_records and info.has_one_number_type
        self.target = replace(target, options=replace(target.options, merges_numbers=merges_numbers))

        self._job = self._describe_job(writing)
        self._dests = selection.destinations(arguments.dest, format) if arguments.dest else []
        for path in self._dests:
            _refuse_to_replace_source(self.view, path)

    def _reads_twice(self, source_format: Format) -> bool:
        # Whether a JSON field holds integers or floats is not known until the last record has been seen.
        scans_numbers = source_format.has_one_number_type and self._arguments.format.fixes_number_types
        return self._checks or self._selection.is_random or scans_numbers

    def _describe_job(self, writing: Mapping[str, Any]) -> dict[str, Any]:
        """Return what must stay the same when this conversion is resumed. The target and schema are added later."""
        selection = self._selection
        job = self._arguments.fingerprints(excluded=writing)
        job["source"] = [shard.file.identity or shard.file.name for shard in self.view.shards]
        job |= {"source_format": self.view.info.format_name, "rename": self._rename, "limit": selection.limit}
        if selection.is_random:
            job |= {"shuffle": selection.shuffle, "seed": selection.seed, "sample": selection.sample}
        return job

    def run(self, workers: int | Runner | None, progress: Progress, *, overwrite: bool, resume: bool) -> list[Result]:
        """Write the records, and return a result for each split, or a single result if there are no splits."""
        dest = self._arguments.dest
        is_stream = dest is None or (isinstance(dest, LocalPath) and dest.is_stream())
        self._validate(workers, is_stream, resume)
        with self.view if self._owns_view else contextlib.nullcontext():
            self.view.check_open(seeks=self._checks)
            if not resume:  # Report bad options and existing files before the long work starts.
                self.target.format.encoder(self.target.options)
                for path in () if is_stream else self._dests:
                    StagedTransaction.begin(path, self.target, overwrite).abort()
            records = self._selection.select(self.view)
            typed = self._with_schema(records, progress)
            casts = self._find_casts(typed, progress)
            splits = self._selection.split_and_shuffle(typed)
            copiers = [Copier(view, self._rename, self._copies_payloads, casts) for view in splits]
            if is_stream:
                return [Result("-", self._write_stream(copiers[0], progress))]
            if self._selection.split_into is None:
                counts = [
                    self._write(copiers[0], self._dests[0], workers, progress, overwrite=overwrite, resume=resume)
                ]
            else:
                counts = self._write_splits(copiers, workers, progress, overwrite)
            if not self._checks:
                return [Result(str(path), count) for path, count in zip(self._dests, counts, strict=True)]
            # Compare with the records as the source holds them, so that a wrong inference would be noticed.
            originals = splits if typed is records else self._selection.split_and_shuffle(records)
            return [
                Result(str(path), count, self._check(original, path, progress))
                for path, count, original in zip(self._dests, counts, originals, strict=True)
            ]

    def _validate(self, workers: int | Runner | None, is_stream: bool, resume: bool) -> None:
        is_split = self._selection.split_into is not None
        if isinstance(workers, int) and workers < 1:
            raise ValueError("workers must be at least 1")
        if resume and (is_stream or not self._owns_view or isinstance(self.view.pipe, ArrowStream)):
            raise ValueError("resume=True needs a source and a dest that are named by their paths")
        if resume and is_split:
            raise ValueError("A conversion with split_into= cannot be resumed. Start over with overwrite=True")
        if is_stream and (is_split or self._checks):
            raise ValueError(f"{'split_into=' if is_split else 'check=True'} needs a dest that is named by its path")

    def _with_schema(self, view: View, progress: Progress) -> View:
        if not self._infers_schema:
            return view
        if view.pipe:
            raise ValueError("A pipe cannot be read twice to infer its schema. Give one with schema=")
        return with_inferred_schema(view, progress)

    def _find_casts(self, view: View, progress: Progress) -> TargetCasts:
        """Return the casts that the destination's format needs. Finding them may take a pass over the source."""
        format, info = self.target.format, view.info
        casts = TargetCasts.for_types(info.declared_types and info.declared_types(), format)
        has_decimals = info.format is not None and info.format.holds_decimals
        casts = replace(casts, decimals_as_text=has_decimals and not format.holds_decimals)
        if self.target.options.merges_numbers and format.fixes_number_types and not view.pipe:
            kinds = engine.map_blocks(
                view,
                lambda block: number_kinds(decode(block, to_typed_column)),
                progress=announce(view, progress, "finding the types of numbers"),
            )
            casts = casts.with_mixed_numbers(set(chain.from_iterable(kinds)))
        return casts

    def _write(
        self,
        copier: Copier,
        dest: Path,
        workers: int | Runner | None,
        progress: Progress,
        *,
        overwrite: bool,
        resume: bool,
    ) -> int:
        view = copier.view
        is_divided = is_divisible(view)
        if callable(workers):
            runner: Runner | None = workers
        else:
            runner = local_runner(workers, view) if is_divided else None
        if runner and is_divided:
            progress.restart("converting", total_size=known_size(view))
        else:
            announce(view, progress, "converting")
        job = {**self._job, "schema": schema_to_json(view.info.schema or {})}
        with contextlib.closing(prefetch_shards(ShardList(view.shards), is_eager=True)) as prefetched:
            if is_divided:
                parts = parts_by_shard(copier, self.target, None if runner or resume else prefetched)
            else:
                parts = [Part(copier)]
            count, missing = write_parts(
                dest, self.target, parts, job, runner, progress, overwrite=overwrite, resume=resume
            )
        warn_of_fields_missing_from_all(missing)
        return count

    def _write_splits(
        self, copiers: list[Copier], workers: int | Runner | None, progress: Progress, overwrite: bool
    ) -> list[int]:
        """Write every split, and commit either all of them or none."""
        runner = workers if callable(workers) else None
        staged: list[tuple[StagedTransaction, list[StagedShard]]] = []
        with contextlib.ExitStack() as on_failure:
            for path, copier in zip(self._dests, copiers, strict=True):
                transaction = StagedTransaction.begin(path, self.target, overwrite)
                on_failure.callback(transaction.abort)
                announce(copier.view, progress, "converting")
                parts = [Part(copier)]
                shards, missing = stage_parts(transaction, parts, transaction.staging.token, runner, progress)
                warn_of_fields_missing_from_all(missing)
                staged.append((transaction, shards))
            commit_together(staged)
            on_failure.pop_all()
        return [sum(shard.records for shard in shards) for _, shards in staged]

    def _write_stream(self, copier: Copier, progress: Progress) -> int:
        progress = announce(copier.view, progress, "converting")

        def fill(part: PartWriter) -> None:
            part.progress = progress
            warn_of_fields_missing_from_all([copier(part, 0)])

        return write_stream(self._given_dest, self._arguments.dest, self.target, fill)

    def _check(self, original: View, dest: Path, progress: Progress) -> Diff:
        # If payloads were copied only to save time, the records that they hold are compared.
        is_raw = self.target.options.raw and (original.info.options.raw or not self._copies_payloads)
        inherits_classes = "metadata" not in self._arguments.writing
        with viewing(dest, raw=is_raw, **self._arguments.options_to_read_back()) as result:
            return compare(original, result, progress, rename=self._rename, compares_classes=inherits_classes)


def _inherited_options(view: View, arguments: Arguments) -> dict[str, Any]:
    """Return the writing options that carry over from a source in the same format, and warn if metadata is lost."""
    format, info = arguments.format, view.info
    options: dict[str, Any] = {}
    if format is info.format and isinstance(format, WritesPairs):
        for shard in view.shards:
            shard.check_copyable()
    if format is info.format and "block_size" not in arguments.reading:
        implied = format.options_in_name(arguments.dest_name)
        options = {name: value for name, value in info.write_hints.items() if name not in implied}
    if not format.holds_metadata and info.metadata and "layout" not in arguments.reading:
        names = ", ".join(map(str, info.metadata))
        warnings.warn(f"{format.name} has no place for the metadata ({names})", DataWarning, stacklevel=4)
    return options


def _refuse_to_replace_source(view: View, dest: Path) -> None:
    replaced = existing_real_paths(dest) | {dest.canonical}
    for shard in view.shards:
        path = path_of_file(shard.file)
        is_inside = isinstance(view.info.format, AssemblesFiles) and path.canonical.startswith(
            f"{dest.canonical}/data/"
        )
        if is_inside or path.canonical in replaced or path.parent.canonical in replaced:
            raise ValueError(f"{dest} is the source itself. Convert to another name")

"""`bale.repair`."""

import collections
import os
from dataclasses import dataclass
from typing import Any, Self

from bale.damage import Damage
from bale.dataset.opening import SOURCE_OPTIONS
from bale.formats.base.format import Appendable
from bale.formats.base.writer import StagedShard
from bale.formats.registry import format_by_suffix
from bale.io.paths import Path
from bale.io.resolve import path_of_file, resolve_path
from bale.io.staging import Staging, staged_name, staging_path
from bale.ops.verify import Report, check, good_blocks, open_tolerantly
from bale.runtime.progress import Progress
from bale.views.declared_types import metadata_to_write
from bale.views.view import View
from bale.writer.compaction import copy_staged
from bale.writer.copy import copy_blocks, deferred, payloads_of
from bale.writer.output import Output, files_under, followed, real_files_under
from bale.writer.part import PartWriter
from bale.writer.target import format_to_write, target_of
from bale.writer.writer import Writer

_READING = ("format", "max_record_size", *SOURCE_OPTIONS)


def repair(
    source: Any, dest: Any = None, *, format: str | None = None, overwrite: bool = False, **options: Any
) -> Report:
    """Write every good record of `source` to `dest`, and report what was lost.

    If a writer of `source` died, its records are the ones saved. Leave `dest` out to finish `source` itself.
    `format` is that of `source`. `options` are `max_record_size` and those of `Writer`.
    """
    return repair_with_progress(source, dest, {"format": format, "overwrite": overwrite, **options}, Progress())


def repair_with_progress(source: Any, dest: Any, options: dict[str, Any], progress: Progress) -> Report:
    reading: dict[str, Any] = {name: options.pop(name) for name in _READING if name in options}
    options.pop("raw", None)  # Payloads are copied undecoded wherever that is possible.
    reading |= {name: options[name] for name in ("allow_pickle", "serializers", "storage_options") if name in options}
    place = (
        followed(resolve_path(source, reading.get("storage_options")))
        if isinstance(source, str | os.PathLike)
        else None
    )
    if place and not str(place).startswith("http") and staging_path(place).exists():
        staging = Staging(place)
        staging.take_over()
        try:
            if staging.finish_commit():
                if dest is None:
                    return check(place, reading, progress)
            elif staging.was_flushed or not files_under(place):
                return _rescue(staging, dest, reading, options, progress)
            else:
                staging.discard()
        finally:
            staging.release()
    if dest is None:
        return _finish_in_place(source, reading, options, progress)
    return _rewrite(source, dest, reading, options, progress)


@dataclass
class _DeadWriter:
    """What a writer's notes say. `listed` is set in formats of which only finished shards can be read."""

    target_options: dict[str, Any]
    overwrite: bool
    append: bool
    listed: list[StagedShard] | None
    shards_begun: int

    @classmethod
    def of(cls, staging: Staging) -> Self:
        notes = staging.description
        try:
            format = format_to_write("", notes["target"]["format"], None)
            # Above all, a note must not turn on allow_pickle.
            if not notes["target"].keys() <= {"format", "compression", "shard_size", *format.write_options}:
                raise ValueError("an unknown option")
            target_of("", **notes["target"])
            listed = list(map(StagedShard.from_note, notes.get("shards", []))) if format.writes_whole_shards else None
            return cls(
                notes["target"], notes["overwrite"] is True, notes["append"] is True, listed, int(notes.get("begun", 0))
            )
        except (ValueError, TypeError, KeyError, AttributeError):
            raise staging.bad_note("keep" if staging.was_flushed else "lock") from None


def _vanished(staging: Staging, name: str, lost: int | None = None) -> Damage:
    return Damage(str(staging.folder / name), None, None, None, "this staged shard has vanished", lost)


def _rescue(
    staging: Staging, dest: Any, reading: dict[str, Any], writing: dict[str, Any], progress: Progress
) -> Report:
    numbers = staging.shard_numbers()
    if staging.read_note("job"):
        raise ValueError(f"{staging.dest} is from an interrupted conversion or build. Run that again with resume=True")
    if not staging.description or not numbers:
        cause = "its staged shards have vanished" if staging.was_flushed else "its writer died before it wrote anything"
        staging.discard()
        raise FileNotFoundError(f"{staging.dest}: {cause}")
    writer = _DeadWriter.of(staging)
    is_in_place = dest is None or (isinstance(dest, str | os.PathLike) and _is_same(resolve_path(dest), staging.dest))
    if writer.listed is not None:
        return _commit_flushed(staging, writer, None if is_in_place else dest, writing)
    reading["format"] = writer.target_options["format"]
    shards = [staging.folder / staged_name(0, number) for number in numbers]
    if is_in_place:
        is_raw = format_to_write("", reading["format"], None).has_portable_payloads
        with open_tolerantly(shards, arrays="stored", **reading) as view:
            target = target_of("", raw=is_raw, metadata=metadata_to_write(view.info), **writer.target_options)
            output = Output(staging, target, writer.overwrite or writing["overwrite"])
            output.files_to_replace()
            part = output.part("repaired")
            try:
                report = _copy(view, part, is_raw, progress)
                output.commit(part.finish())
            finally:
                part.abandon()
    else:
        report = _rewrite(shards, dest, reading, writing, progress)
        staging.discard()
    expected = range(min(max(writer.shards_begun, numbers[-1]), len(numbers) + 1000))
    report.damage += [_vanished(staging, staged_name(0, number)) for number in sorted(set(expected) - set(numbers))]
    return report


def _commit_flushed(staging: Staging, dead: _DeadWriter, dest: Any, writing: dict[str, Any]) -> Report:
    if not dead.listed and "shards" not in staging.description:
        staging.discard()
        raise FileNotFoundError(f"{staging.dest}: its writer died before it had flushed anything")
    present, target = set(staging.folder.names()), target_of("", **dead.target_options)
    shards = [shard for shard in dead.listed or () if shard.name in present]
    lost = [_vanished(staging, shard.name, shard.records) for shard in dead.listed or () if shard.name not in present]
    if dest is None:
        Output(staging, target, dead.overwrite or writing["overwrite"], dead.append).commit(shards)
    else:
        with Writer(dest, format=(format_by_suffix(os.fspath(dest)) or target.format).name, **writing) as writer:
            for shard in shards:
                copy_staged(shard, staging.folder, target, writer._part, is_raw=False)
        staging.discard()
    return Report(sum(shard.records for shard in shards), lost)


def _finish_in_place(source: Any, reading: dict[str, Any], writing: dict[str, Any], progress: Progress) -> Report:
    """Only a file whose one fault is an interrupted append is replaced unasked."""
    report = Report()
    with open_tolerantly(source, **reading) as view:
        collections.deque(good_blocks(view, report, progress, "verifying"), maxlen=0)
        shards = view.shards
        if report.ok and not view.pipe:
            report.notes.append("there was nothing to repair")
            return report
        is_one_file = isinstance(view.info.format, Appendable) and len(shards) == 1 and not view.pipe
        if not is_one_file or any(damage.end != shards[0].file.size for damage in report.damage):
            raise ValueError("repair needs a dest, since no interrupted writer is waiting to be finished")
        writing |= {"overwrite": True, "compression": shards[0].compression or "none"}
    return _rewrite(source, source, reading, writing, progress)


def _is_same(left: Path, right: Path) -> bool:
    return left.canonical == right.canonical


def _rewrite(source: Any, dest: Any, reading: dict[str, Any], writing: dict[str, Any], progress: Progress) -> Report:
    named = format_by_suffix(os.fspath(dest)) if isinstance(dest, str | os.PathLike) else None
    with open_tolerantly(source, arrays="stored", **reading) as view:
        format = format_to_write("", named.name if named else view.info.format_name, None)
        if isinstance(dest, str | os.PathLike):
            _refuse_to_replace_siblings(view, resolve_path(dest, writing.get("storage_options")))
        is_raw = format is view.info.format and format.has_portable_payloads and view.info.is_unchanged
        hints = view.info.write_hints if format is view.info.format else {}
        in_name = format.options_in_name(os.fspath(dest)) if isinstance(dest, str | os.PathLike) else {}
        writing = {name: value for name, value in hints.items() if name not in in_name} | writing
        if format.holds_metadata:
            writing.setdefault("metadata", metadata_to_write(view.info))
        with Writer(dest, format=format.name, raw=is_raw, **writing) as writer:
            return _copy(view, writer._part, is_raw, progress)


def _refuse_to_replace_siblings(view: View, dest: Path) -> None:
    """A dataset may be repaired onto itself, but not a part onto the whole, or the whole onto a part."""
    replaced = real_files_under(dest)
    read = {path_of_file(shard.file).canonical for shard in view.shards}
    if replaced & read and replaced != read:
        raise ValueError(f"{dest} and the source share some shards but not all. Repair to another name")


def _copy(view: View, part: PartWriter, is_raw: bool, progress: Progress) -> Report:
    report = Report()
    blocks = good_blocks(view, report, progress, "repairing")
    copy_blocks(blocks, part, payloads_of if is_raw else deferred, uses_thread=not view.pipe)
    return report

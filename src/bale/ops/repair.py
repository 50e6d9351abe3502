"""`bale.repair`, which saves the good records of a damaged dataset or of an interrupted writer.

If a staging folder exists, an interrupted commit is finished, or else the staged records are recovered. Otherwise the
dataset itself is read, skipping damage, and written again.
"""

import collections
import os
from dataclasses import dataclass
from typing import Any, Self

from bale.damage import Damage
from bale.formats.base.format import Appendable
from bale.formats.base.writer import StagedShard
from bale.formats.registry import all_write_options, format_by_suffix
from bale.io.paths import Path
from bale.io.resolve import path_of_file, resolve_path
from bale.io.staging import Staging, staged_name, staging_path
from bale.ops.options import split_options
from bale.ops.verify import Report, check, good_blocks, open_tolerantly
from bale.runtime.progress import Progress
from bale.views.declared_types import metadata_to_write
from bale.views.view import View
from bale.writer.compaction import copy_staged
from bale.writer.copy import copy_blocks, deferred, payloads_of
from bale.writer.destination import existing_files, existing_real_paths, follow_link
from bale.writer.part import PartWriter
from bale.writer.session import open_session
from bale.writer.staged import StagedTransaction
from bale.writer.target import format_to_write, target_of


def repair(
    source: Any, dest: Any = None, *, format: str | None = None, overwrite: bool = False, **options: Any
) -> Report:
    """Save every intact record of a damaged dataset, and report what was lost.

    If a writer of `source` crashed, the records that the writer had staged are saved.

    Args:
        source: The damaged or unfinished dataset.
        dest: Where to write the intact records. Leave it out to finish a crashed writer's dataset in place.
        format: The format of `source`, if it should not be detected.
        overwrite: Replace an existing dataset at `dest`.
        **options: `max_record_size`, and the options of `Writer`.

    Examples:
        >>> report = bale.repair("truncated.tfrecord", "saved.tfrecord")
        >>> report.records, len(report.damage)
        (99, 1)
    """
    return repair_with_progress(source, dest, {"format": format, "overwrite": overwrite, **options}, Progress())


def repair_with_progress(source: Any, dest: Any, options: dict[str, Any], progress: Progress) -> Report:
    options.pop("raw", None)  # Payloads are copied undecoded wherever that is possible.
    format = options.pop("format", None)
    reading, options = split_options(options, all_write_options())
    reading |= {"format": format, "storage_options": options.get("storage_options")}
    path = None
    if isinstance(source, str | os.PathLike):
        path = follow_link(resolve_path(source, reading.get("storage_options")))
    if path and not str(path).startswith(("http://", "https://")) and staging_path(path).exists():
        staging = Staging(path)
        staging.take_over()
        try:
            if staging.finish_commit():
                if dest is None:
                    return check(path, reading, progress)
            elif staging.was_flushed or not existing_files(path):
                return _recover_staged(staging, dest, reading, options, progress)
            else:
                staging.discard()
        finally:
            staging.release()
    if dest is None:
        return _finish_in_place(source, reading, options, progress)
    return _rewrite(source, dest, reading, options, progress)


@dataclass
class _InterruptedWriter:
    """What the notes in a staging folder say about the writer that left it."""

    target_options: dict[str, Any]
    overwrite: bool
    append: bool
    # The flushed shards, in a format whose unfinished shards cannot be read. None in other formats.
    flushed_shards: list[StagedShard] | None
    shards_begun: int

    @classmethod
    def from_notes(cls, staging: Staging) -> Self:
        notes = staging.description
        try:
            format = format_to_write("", notes["target"]["format"], None)
            # A note is untrusted. In particular, it must not be able to turn on allow_pickle.
            if not notes["target"].keys() <= {"format", "compression", "shard_size", *format.write_options}:
                raise ValueError("The note has an unknown option")
            target_of("", **notes["target"])
            flushed_shards = (
                list(map(StagedShard.from_note, notes.get("shards", []))) if format.writes_whole_shards else None
            )
            return cls(
                notes["target"],
                notes["overwrite"] is True,
                notes["append"] is True,
                flushed_shards,
                int(notes.get("begun", 0)),
            )
        except (ValueError, TypeError, KeyError, AttributeError):
            raise staging.bad_note("keep" if staging.was_flushed else "lock") from None


def _missing_shard(staging: Staging, name: str, lost: int | None = None) -> Damage:
    return Damage(str(staging.folder / name), None, None, None, "this staged shard has vanished", lost)


def _recover_staged(
    staging: Staging, dest: Any, reading: dict[str, Any], writing: dict[str, Any], progress: Progress
) -> Report:
    """Save the records in a staging folder to `dest`, or under their intended name if `dest` is None."""
    numbers = staging.shard_numbers()
    if staging.read_note("job"):
        raise ValueError(f"{staging.dest} is from an interrupted conversion or build. Run that again with resume=True")
    if not staging.description or not numbers:
        cause = "its staged shards have vanished" if staging.was_flushed else "its writer died before it wrote anything"
        staging.discard()
        raise FileNotFoundError(f"{staging.dest}: {cause}")
    writer = _InterruptedWriter.from_notes(staging)
    is_in_place = dest is None or (isinstance(dest, str | os.PathLike) and _is_same(resolve_path(dest), staging.dest))
    if writer.flushed_shards is not None:
        return _commit_flushed(staging, writer, None if is_in_place else dest, writing)
    reading["format"] = writer.target_options["format"]
    shards = [staging.folder / staged_name(0, number) for number in numbers]
    if is_in_place:
        is_raw = format_to_write("", reading["format"], None).has_portable_payloads
        with open_tolerantly(shards, arrays="stored", **reading) as view:
            target = target_of("", raw=is_raw, metadata=metadata_to_write(view.info), **writer.target_options)
            transaction = StagedTransaction(staging, target, writer.overwrite or writing["overwrite"])
            transaction.files_to_replace()  # Refuse to overwrite now, not after all the copying.
            part = transaction.part("repaired")
            try:
                report = _copy_good_records(view, part, is_raw, progress)
                repaired = part.finish()
            finally:
                part.abandon()
        transaction.commit(repaired)  # NFS cannot remove the staging folder while its files are open.
    else:
        report = _rewrite(shards, dest, reading, writing, progress)
        staging.discard()
    # The numbers come from the disk, so the count of shards reported as missing is capped.
    expected = range(min(max(writer.shards_begun, numbers[-1]), len(numbers) + 1000))
    report.damage += [
        _missing_shard(staging, staged_name(0, number)) for number in sorted(set(expected) - set(numbers))
    ]
    return report


def _commit_flushed(staging: Staging, writer: _InterruptedWriter, dest: Any, writing: dict[str, Any]) -> Report:
    """Save the shards that the writer's last flush listed."""
    if not writer.flushed_shards and "shards" not in staging.description:
        staging.discard()
        raise FileNotFoundError(f"{staging.dest}: its writer died before it had flushed anything")
    present, target = set(staging.folder.names()), target_of("", **writer.target_options)
    shards = [shard for shard in writer.flushed_shards or () if shard.name in present]
    lost = [
        _missing_shard(staging, shard.name, shard.records)
        for shard in writer.flushed_shards or ()
        if shard.name not in present
    ]
    if dest is None:
        StagedTransaction(staging, target, writer.overwrite or writing["overwrite"], writer.append).commit(shards)
    else:
        format = format_by_suffix(os.fspath(dest)) or target.format
        with open_session(dest, format=format.name, **writing) as part:
            for shard in shards:
                copy_staged(shard, staging.folder, target, part, deferred)
        staging.discard()
    return Report(sum(shard.records for shard in shards), lost)


def _finish_in_place(source: Any, reading: dict[str, Any], writing: dict[str, Any], progress: Progress) -> Report:
    """Rewrite `source` itself, which is allowed only for a single file whose only fault is an interrupted append."""
    report = Report()
    with open_tolerantly(source, **reading) as view:
        collections.deque(good_blocks(view, report, progress, "verifying"), maxlen=0)
        shards = view.shards
        if report.ok and not view.pipe:
            report.notes.append("there was nothing to repair")
            return report
        is_one_file = isinstance(view.info.format, Appendable) and len(shards) == 1 and not view.pipe
        if not is_one_file or any(damage.end != shards[0].file.size for damage in report.damage):
            raise ValueError("This repair needs a dest, because there is no interrupted write to finish in place")
        writing |= {"overwrite": True, "compression": shards[0].compression or "none"}
    return _rewrite(source, source, reading, writing, progress)


def _is_same(left: Path, right: Path) -> bool:
    return left.canonical == right.canonical


def _rewrite(source: Any, dest: Any, reading: dict[str, Any], writing: dict[str, Any], progress: Progress) -> Report:
    """Copy the good records of `source` to `dest`, in the same format unless the name of `dest` gives another."""
    named = format_by_suffix(os.fspath(dest)) if isinstance(dest, str | os.PathLike) else None
    with open_tolerantly(source, arrays="stored", **reading) as view:
        format = format_to_write("", named.name if named else view.info.format_name, None)
        if isinstance(dest, str | os.PathLike):
            _refuse_partial_overlap(view, resolve_path(dest, writing.get("storage_options")))
        is_raw = format is view.info.format and format.has_portable_payloads and view.info.is_unchanged
        hints = view.info.write_hints if format is view.info.format else {}
        in_name = format.options_in_name(os.fspath(dest)) if isinstance(dest, str | os.PathLike) else {}
        writing = {name: value for name, value in hints.items() if name not in in_name} | writing
        if format.holds_metadata:
            writing.setdefault("metadata", metadata_to_write(view.info))
        with open_session(dest, format=format.name, raw=is_raw, **writing) as part:
            return _copy_good_records(view, part, is_raw, progress)


def _refuse_partial_overlap(view: View, dest: Path) -> None:
    """Refuse to replace a dataset by some of its shards, or the reverse. It may be repaired onto itself."""
    replaced = existing_real_paths(dest)
    read = {path_of_file(shard.file).canonical for shard in view.shards}
    if replaced & read and replaced != read:
        raise ValueError(f"{dest} and the source share some shards but not all. Repair to another name")


def _copy_good_records(view: View, part: PartWriter, is_raw: bool, progress: Progress) -> Report:
    report = Report()
    blocks = good_blocks(view, report, progress, "repairing")
    copy_blocks(blocks, part, payloads_of if is_raw else deferred, uses_thread=not view.pipe)
    return report

"""`bale.repair`."""

import collections
import os
from typing import Any

from bale.jobs.verifying import Report, check, good_blocks, open_tolerantly
from bale.registry import format_by_suffix
from bale.runtime.progress import Progress
from bale.shards.format import Appendable
from bale.shards.writing import StagedShard
from bale.storage.locating import place_of
from bale.storage.places import Place
from bale.storage.staging import Staging, staging_place
from bale.views.view import View
from bale.writer.copying import copy_blocks, payloads_of, records_of
from bale.writer.output import Output, files_under, followed
from bale.writer.packing import copy_staged
from bale.writer.part import PartWriter
from bale.writer.target import format_to_write, target_of
from bale.writer.writing import Writer


def repair(
    source: Any, dest: Any = None, *, format: str | None = None, overwrite: bool = False, **options: Any
) -> Report:
    """Write every good record of `source` to `dest`, and report what was lost.

    If a writer of `source` died, its records are the ones saved. Leave `dest` out to finish `source` itself.
    `format` is that of `source`. `options` are `max_record_size` and those of `Writer`.
    """
    return repair_with_progress(source, dest, {"format": format, "overwrite": overwrite, **options}, Progress())


def repair_with_progress(source: Any, dest: Any, options: dict[str, Any], progress: Progress) -> Report:
    reading: dict[str, Any] = {
        name: options.pop(name) for name in ("format", "max_record_size", "split") if name in options
    }
    reading |= {name: options[name] for name in ("allow_pickle", "serializers", "storage_options") if name in options}
    place = (
        followed(place_of(source, reading.get("storage_options"))) if isinstance(source, str | os.PathLike) else None
    )
    if place and not str(place).startswith("http") and staging_place(place).exists():
        staging = Staging(place)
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
        options |= _finishing_in_place(source, reading)
        dest = source
    return _rewrite(source, dest, reading, options, progress)


def _rescue(
    staging: Staging, dest: Any, reading: dict[str, Any], writing: dict[str, Any], progress: Progress
) -> Report:
    description, shards = staging.description, staging.shards()
    if staging.read_note("job"):
        raise ValueError(f"{staging.dest} is from an interrupted conversion or build. Run that again with resume=True")
    if not description or not shards:
        staging.discard()
        raise FileNotFoundError(f"{staging.dest}: its writer died before it had written anything")
    reading["format"] = description["target"]["format"]
    if format_to_write("", reading["format"], None).writes_whole_shards:
        return _commit_flushed(staging, dest, writing)
    if dest is not None and not (isinstance(dest, str | os.PathLike) and _is_same(place_of(dest), staging.dest)):
        report = _rewrite(shards, dest, reading, writing, progress)
        staging.discard()
        return report
    is_raw = format_to_write("", reading["format"], None).has_portable_payloads
    with open_tolerantly(shards, arrays="stored", **reading) as view:
        target = target_of("", raw=is_raw, metadata=view.metadata, **description["target"])
        output = Output(staging, target, description["overwrite"] or writing["overwrite"])
        output.check_vacancy()
        part = output.part("repaired")
        try:
            report = _copy(view, part, is_raw, progress)
            output.commit(part.finish())
        finally:
            part.abandon()
    return report


def _commit_flushed(staging: Staging, dest: Any, writing: dict[str, Any]) -> Report:
    """In these formats only the shards that a flush finished and listed can be read."""
    description = staging.description
    if "shards" not in description:
        staging.discard()
        raise FileNotFoundError(f"{staging.dest}: its writer died before it had flushed anything")
    shards, target = (
        [StagedShard.from_note(shard) for shard in description["shards"]],
        target_of("", **description["target"]),
    )
    if dest is None or _is_same(place_of(dest), staging.dest):
        Output(staging, target, description["overwrite"] or writing["overwrite"], description["append"]).commit(shards)
    else:
        with Writer(dest, format=(format_by_suffix(os.fspath(dest)) or target.format).name, **writing) as writer:
            for shard in shards:
                copy_staged(shard, staging.folder, target, writer._part, is_raw=False)
        staging.discard()
    return Report(sum(shard.records for shard in shards))


def _finishing_in_place(source: Any, reading: dict[str, Any]) -> dict[str, Any]:
    """The options for replacing a file whose only fault is an interrupted append."""
    with open_tolerantly(source, **reading) as view:
        if isinstance(view.format, Appendable) and len(view.shards.shards) == 1 and not view.shards.pipe:
            [shard] = view.shards.shards
            collections.deque(view.blocks(), maxlen=0)
            if view.damage and all(damage.end == shard.source.size for damage in view.damage):
                return {"overwrite": True, "compression": shard.compression or "none"}
    raise ValueError("repair needs a dest, since no interrupted writer is waiting to be finished")


def _is_same(left: Place, right: Place) -> bool:
    return left.canonical == right.canonical


def _rewrite(source: Any, dest: Any, reading: dict[str, Any], writing: dict[str, Any], progress: Progress) -> Report:
    named = format_by_suffix(os.fspath(dest)) if isinstance(dest, str | os.PathLike) else None
    with open_tolerantly(source, arrays="stored", **reading) as view:
        format = format_to_write("", (named or view.format).name, None)
        is_raw = format is view.format and format.has_portable_payloads
        hints = view.write_hints if format is view.format else {}
        in_name = format.options_in_name(os.fspath(dest)) if isinstance(dest, str | os.PathLike) else {}
        writing = {name: value for name, value in hints.items() if name not in in_name} | writing
        if format.holds_metadata:
            writing.setdefault("metadata", view.metadata)
        with Writer(dest, format=format.name, raw=is_raw, **writing) as writer:
            return _copy(view, writer._part, is_raw, progress)


def _copy(view: View, part: PartWriter, is_raw: bool, progress: Progress) -> Report:
    report = Report()
    blocks = good_blocks(view, report, progress, "repairing")
    copy_blocks(blocks, part, payloads_of if is_raw else records_of, reads_ahead=not view.shards.pipe)
    return report

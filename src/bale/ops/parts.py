"""A dataset from independent parts, which may run anywhere, fail, be retried and be resumed.

Each attempt at a part writes shards under names of its own, and lists the finished ones in the part's note. The commit
takes only what the notes list.
"""

import contextlib
import json
import os
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, fields, replace
from functools import partial
from itertools import takewhile
from typing import Any

from bale.engine.processes import Runner
from bale.errors import BaleError
from bale.formats.base.writer import StagedShard
from bale.io.paths import Path
from bale.ops.fingerprints import fingerprint
from bale.runtime.progress import Progress
from bale.writer.output import Output
from bale.writer.part import PartWriter
from bale.writer.table_part import part_in
from bale.writer.target import Target

# The key of a job's description that holds the digest of the caller's function.
CODE = "function"


@dataclass(frozen=True)
class Part:
    """`write(writer, skipped)` writes the part's records, less the first `skipped`, and may return a remark.

    `first` is its place and `size` the bytes of its input, if known.
    """

    write: Callable[[PartWriter, int], Any]
    first: int = 0
    size: int = 0


def _read_note(note: Path) -> tuple[list[StagedShard], bool]:
    """The part's finished shards, and whether that is all. What has vanished or makes no sense is written again."""
    try:
        notes, is_done = json.loads(note.read_bytes())
        shards = list(map(StagedShard.from_note, notes))
    except (FileNotFoundError, ValueError, TypeError, KeyError, RecursionError):
        return [], False
    present = list(takewhile(lambda shard: (note.parent / shard.name).exists(), shards))
    return present, bool(is_done) and len(present) == len(shards)


def _description(target: Target) -> dict[str, Any]:
    options = {field.name: getattr(target.options, field.name) for field in fields(target.options)}
    options |= options.pop("extra")
    options["compression"] = options["compression"], options.pop("is_compression_chosen")
    return target.description() | {name: fingerprint([value]) for name, value in options.items()}


def write_part(
    part: Part, position: int, note_file: Path, target: Target, progress: Progress | None = None
) -> tuple[list[StagedShard], Any]:
    earlier, is_done = _read_note(note_file)
    if is_done:
        return earlier, {}

    def note(is_done: bool) -> None:
        note_file.write_bytes(json.dumps([[shard.as_note() for shard in earlier + writer.shards], is_done]).encode())

    skipped = sum(shard.records for shard in earlier)
    target = replace(target, options=replace(target.options, schema=earlier[-1].schema)) if earlier else target
    writer = part_in(note_file.parent, target, f"{position}x{os.urandom(4).hex()}")
    writer.begin_at(position, part.first, skipped)
    writer.on_shard, writer.progress = partial(note, False), progress
    try:
        remark = part.write(writer, skipped)
        writer.on_shard = None
        writer.finish()
    finally:
        writer.abandon()
    note(True)
    return earlier + writer.shards, remark


def _check_same_job(dest: Path, earlier: Any, job: dict[str, Any], ignore_code_changes: bool) -> None:
    earlier = earlier if isinstance(earlier, dict) else {}
    changed = [key for key in job | earlier if key != "run" and job.get(key) != earlier.get(key)]
    if others := [key for key in changed if key != CODE]:
        raise ValueError(
            f"{dest} cannot be resumed, because these have changed: {', '.join(others)}. Start over without resume=True"
        )
    if changed and not ignore_code_changes:
        raise ValueError(
            f"{dest} cannot be resumed, because the function's code has changed, and old and new results would be "
            "mixed. Start over without resume=True. If the finished records are still right, pass "
            "ignore_code_changes=True"
        )


def stage_parts(
    output: Output, parts: list[Part], run: str, runner: Runner | None, progress: Progress
) -> tuple[list[StagedShard], list[Any]]:
    """Write the parts that are not finished yet. Returns all shards, and the remarks of the parts."""
    staging = output.staging
    # Two jobs can write to one remote folder at the same time, and neither may take the other's notes for its own.
    notes = [staging.folder / f"part-{position}{run and f'-{run}'}" for position in range(len(parts))]
    present = set(staging.folder.names())
    results = [_read_note(note) if note.name in present else ([], False) for note in notes]
    remarks: list[Any] = [{}] * len(parts)
    pending = [position for position, (_, is_done) in enumerate(results) if not is_done]
    tasks: list[Any] = [partial(write_part, parts[at], at, notes[at], output.target) for at in pending]
    finished: Iterator[Any] = runner(tasks) if runner else ((index, task(progress)) for index, task in enumerate(tasks))
    with contextlib.closing(finished):  # type: ignore[type-var]
        for index, (shards, remark) in finished:
            remarks[pending[index]] = remark
            results[pending[index]] = shards, True
            if runner:
                progress.advance(sum(shard.records for shard in shards), parts[pending[index]].size)
    return [shard for shards, _ in results for shard in shards], remarks


def write_parts(
    dest: Path,
    target: Target,
    parts: list[Part],
    job: Any,
    runner: Runner | None,
    progress: Progress,
    *,
    overwrite: bool,
    resume: bool,
    ignore_code_changes: bool = False,
) -> tuple[int, list[Any]]:
    """Returns the number of records, and the remarks of the parts. That of a part from an earlier run is `{}`.

    `job` describes the input and the options in JSON's terms. Resuming needs an equal one.
    """
    output = Output.begin(dest, target, overwrite, keeps_parts=resume)
    staging = output.staging
    job = json.loads(json.dumps({**_description(target), **job, "parts": len(parts)}, default=repr))
    earlier = staging.read_note("job") if resume else None
    try:
        if earlier is not None:
            _check_same_job(dest, earlier, job, ignore_code_changes)
    except ValueError:
        staging.release()
        raise
    try:
        if earlier is None:
            staging.clear()
        job["run"] = staging.token if earlier is None else re.sub(r"\W", "", str(earlier.get("run", "")))
        staging.write_note("job", job)
        staged, remarks = stage_parts(output, parts, job["run"], runner, progress)
        output.commit(staged)
    except BaseException as error:
        has_parts = any(name.startswith("part-") for name in staging.folder.names())
        # Bad data would fail again. After anything else, the finished parts are worth keeping.
        staging.release() if has_parts and not isinstance(error, BaleError) else output.abandon()
        raise
    return sum(shard.records for shard in staged), remarks

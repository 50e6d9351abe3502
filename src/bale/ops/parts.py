"""Writes a dataset as independent parts, which may run in other processes, fail, be retried and be resumed.

Each attempt at a part stages shards under names of its own, and lists the finished ones in a JSON file, the part's
note. The commit takes only the shards that the notes list, so the leftovers of a failed attempt do no harm.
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
from bale.io.retry import cleaning_up
from bale.ops.fingerprints import fingerprint
from bale.runtime.progress import Progress
from bale.writer.part import PartWriter
from bale.writer.staged import StagedTransaction
from bale.writer.table_part import direct_key, new_part
from bale.writer.target import Target

# The key in a job's description for the fingerprint of the user's function.
CODE_KEY = "function"


@dataclass(frozen=True)
class Part:
    """One independent share of a job.

    `write(writer, skipped)` writes the part's records except for the first `skipped`, and may return a result for the
    caller. `first` is the number of the part's first record in the dataset, and `size` is the size of its input in
    bytes. Both are 0 if unknown.
    """

    write: Callable[[PartWriter, int], Any]
    first: int = 0
    size: int = 0


def _read_note(note: Path) -> tuple[list[StagedShard], bool]:
    """Return a part's finished shards, and whether the part is complete.

    A shard that has vanished, or whose note is invalid, counts as not written.
    """
    try:
        notes, is_done = json.loads(note.read_bytes())
        shards = list(map(StagedShard.from_note, notes))
    except (FileNotFoundError, ValueError, TypeError, KeyError, RecursionError):
        return [], False
    present = list(takewhile(lambda shard: (note.parent / shard.name).exists(), shards))
    return present, bool(is_done) and len(present) == len(shards)


def _describe_target(target: Target) -> dict[str, Any]:
    """Return the options of `target` in a form that shows whether a resumed job has the same ones."""
    options = {field.name: getattr(target.options, field.name) for field in fields(target.options)}
    options |= options.pop("extra")
    options["compression"] = options["compression"], options.pop("is_compression_chosen")
    return target.description() | {name: fingerprint([value]) for name, value in options.items()}


def _write_part(
    part: Part, position: int, note_path: Path, target: Target, prefix: str, progress: Progress | None = None
) -> tuple[list[StagedShard], Any]:
    """Write whatever earlier attempts left unwritten. Return all of the part's shards, and its result."""
    earlier, is_done = _read_note(note_path)
    if is_done:
        return earlier, {}

    def save_note(is_done: bool) -> None:
        note_path.write_bytes(json.dumps([[shard.as_note() for shard in earlier + writer.shards], is_done]).encode())

    skipped = sum(shard.records for shard in earlier)
    if earlier:
        target = replace(target, options=replace(target.options, schema=earlier[-1].schema))
    writer = new_part(note_path.parent, target, f"{prefix}{position}x{os.urandom(4).hex()}")
    writer.begin_at(position, part.first, skipped)
    writer.on_shard, writer.progress = partial(save_note, False), progress
    try:
        result = part.write(writer, skipped)
        writer.on_shard = None
        writer.finish()
    finally:
        writer.abandon()
    save_note(True)
    return earlier + writer.shards, result


def _check_same_job(dest: Path, earlier: Any, job: dict[str, Any], ignore_code_changes: bool) -> None:
    earlier = earlier if isinstance(earlier, dict) else {}
    changed = [key for key in job | earlier if key != "run" and job.get(key) != earlier.get(key)]
    others = [key for key in changed if key != CODE_KEY]
    if others:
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
    transaction: StagedTransaction, parts: list[Part], run_id: str, runner: Runner | None, progress: Progress
) -> tuple[list[StagedShard], list[Any]]:
    """Write the parts that are not finished yet. Return the shards of all parts, and the result of each part."""
    staging = transaction.staging
    # Two jobs can write to one remote folder at the same time. `run_id` keeps their notes apart.
    suffix = f"-{run_id}" if run_id else ""
    notes = [staging.folder / f"part-{position}{suffix}" for position in range(len(parts))]
    present = set(staging.folder.names())
    states = [_read_note(note) if note.name in present else ([], False) for note in notes]
    results: list[Any] = [{}] * len(parts)
    pending = [position for position, (_, is_done) in enumerate(states) if not is_done]
    prefix = direct_key(staging.folder, transaction.target) if len(parts) == 1 else ""
    tasks: list[Any] = [partial(_write_part, parts[at], at, notes[at], transaction.target, prefix) for at in pending]
    finished: Iterator[Any] = runner(tasks) if runner else ((index, task(progress)) for index, task in enumerate(tasks))
    with contextlib.closing(finished):  # type: ignore[type-var]
        for index, (shards, result) in finished:
            results[pending[index]] = result
            states[pending[index]] = shards, True
            if runner:
                progress.advance(sum(shard.records for shard in shards), parts[pending[index]].size)
    return [shard for shards, _ in states for shard in shards], results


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
    """Write and commit the parts. Return the number of records, and the result of each part.

    The result of a part that an earlier run finished is `{}`. `job` describes the input and the options as JSON, and
    must be unchanged in order to resume.
    """
    transaction = StagedTransaction.begin(dest, target, overwrite, keeps_parts=resume)
    staging = transaction.staging
    job = json.loads(json.dumps({**_describe_target(target), **job, "parts": len(parts)}, default=repr))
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
        staged, results = stage_parts(transaction, parts, job["run"], runner, progress)
        transaction.commit(staged)
    except BaseException as error:
        with cleaning_up():
            has_parts = any(name.startswith("part-") for name in staging.folder.names())
        # Bad data would fail again, but after any other error the finished parts are worth resuming.
        if has_parts and not isinstance(error, BaleError):
            staging.release()
        else:
            transaction.abort()
        raise
    return sum(shard.records for shard in staged), results

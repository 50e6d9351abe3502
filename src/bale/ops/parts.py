"""Writes a dataset as independent parts, which may run in other processes, fail, be retried and be resumed.

Each attempt at a part stages shards under names of its own, and lists the finished ones in a JSON file, the part's
note. The commit takes only the shards that the notes list, so the leftovers of a failed attempt do no harm.
"""

import contextlib
import json
import os
import re
from collections.abc import Callable, Iterable, Iterator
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
    bytes. Both are 0 if unknown. `digest` identifies an input that the job's description cannot cover, such as a
    generator's items. It must be unchanged in order to resume. `on_done` is called in the caller's process.
    """

    write: Callable[[PartWriter, int], Any]
    first: int = 0
    size: int = 0
    digest: str = ""
    on_done: Callable[[], None] | None = None


def _changed_inputs() -> ValueError:
    return ValueError("The job cannot be resumed, because its inputs have changed. Start over without resume=True")


def _read_note(note: Path, digest: str) -> tuple[list[StagedShard], bool]:
    """Return a part's finished shards, and whether the part is complete.

    A shard that has vanished, or whose note is invalid, counts as not written.
    """
    try:
        notes, is_done, *digests = json.loads(note.read_bytes())
        shards = list(map(StagedShard.from_note, notes))
    except (FileNotFoundError, ValueError, TypeError, KeyError, RecursionError):
        return [], False
    if digests and digests != [digest]:
        raise _changed_inputs()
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
    earlier, is_done = _read_note(note_path, part.digest)
    if is_done:
        return earlier, {}

    def save_note(is_done: bool) -> None:
        notes = [shard.as_note() for shard in earlier + writer.shards]
        note_path.write_bytes(json.dumps([notes, is_done, part.digest]).encode())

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
    transaction: StagedTransaction, parts: Iterable[Part], run_id: str, runner: Runner | None, progress: Progress
) -> tuple[list[StagedShard], list[Any]]:
    """Write the parts that are not finished yet. Return the shards of all parts, and the result of each part."""
    staging = transaction.staging
    # Two jobs can write to one remote folder at the same time. `run_id` keeps their notes apart.
    suffix = f"-{run_id}" if run_id else ""
    present = set(staging.folder.names())
    is_alone = isinstance(parts, list) and len(parts) == 1
    prefix = direct_key(staging.folder, transaction.target) if is_alone else ""
    shards: list[list[StagedShard]] = []
    results: list[Any] = []
    # The position, size and callback of each task. The part itself may hold its input, so it is not kept.
    pending: list[tuple[int, int, Callable[[], None] | None]] = []

    def make_tasks() -> Iterator[Any]:
        for position, part in enumerate(parts):
            note = staging.folder / f"part-{position}{suffix}"
            earlier, is_done = _read_note(note, part.digest) if note.name in present else ([], False)
            present.discard(note.name)
            shards.append(earlier)
            results.append({})
            if not is_done:
                pending.append((position, part.size, part.on_done))
                yield partial(_write_part, replace(part, on_done=None), position, note, transaction.target, prefix)
            elif part.on_done:
                part.on_done()
        if any(re.fullmatch(rf"part-\d+{suffix}", name) for name in present):
            raise _changed_inputs()

    tasks = make_tasks()
    finished: Iterator[Any] = runner(tasks) if runner else ((index, task(progress)) for index, task in enumerate(tasks))
    with contextlib.closing(finished):  # type: ignore[type-var]
        for index, outcome in finished:
            position, size, on_done = pending[index]
            shards[position], results[position] = outcome
            if on_done:
                on_done()
            if runner:
                progress.advance(sum(shard.records for shard in shards[position]), size)
    return [shard for own in shards for shard in own], results


def write_parts(
    dest: Path,
    target: Target,
    parts: Iterable[Part],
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
    must be unchanged in order to resume. If `parts` is an iterator, each part is taken only when it is about to run.
    """
    transaction = StagedTransaction.begin(dest, target, overwrite, keeps_parts=resume)
    staging = transaction.staging
    job = {**job, "parts": len(parts)} if isinstance(parts, list) else job
    job = json.loads(json.dumps({**_describe_target(target), **job}, default=repr))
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

"""Divides a conversion into parts, one for each shard of the source, and decides where the parts run."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import accumulate
from typing import Any

from bale.engine.processes import Runner, in_processes
from bale.formats.base.shard import Shard
from bale.ops.convert.copier import Copier
from bale.ops.parts import Part
from bale.runtime.cores import core_count
from bale.views.files import files_of
from bale.views.view import View
from bale.writer.part import PartWriter
from bale.writer.target import Target

# A smaller source is converted in less time than it takes to start workers.
_MIN_SIZE_FOR_WORKERS = 64 << 20
# A worker downloads one shard at a time, so with smaller remote shards it would mostly wait.
_MIN_REMOTE_SHARD_SIZE = 16 << 20


def is_divisible(view: View) -> bool:
    """Return whether each shard of `view` can be converted independently."""
    must_run_in_order = view.pipe or view.info.options.damage.skips or view.info.is_mapped
    return files_of(view) is not None and not must_run_in_order and len(view.shards) > 1


def parts_by_shard(copier: Copier, target: Target, prefetched: Iterator[Shard] | None) -> list[Part]:
    """Return a part for each shard of `copier.view`.

    If the parts run in order in this process, each advances `prefetched` before it starts. Later shards are then
    downloaded while an earlier one is converted.
    """
    view = copier.view
    shard_views = view.per_shard() or []
    first_rows = [0] * len(shard_views)
    if target.max_records:
        len(view)  # This counts remote shards concurrently.
        first_rows = list(accumulate(map(len, shard_views), initial=0))
    copiers = [replace(copier, view=shard_view, prefetches_shards=prefetched is None) for shard_view in shard_views]
    writers = (partial(_copy_prefetched, prefetched, copy) if prefetched else copy for copy in copiers)
    return list(map(Part, writers, first_rows, (shard.file.known_size or 0 for shard in view.shards)))


def _copy_prefetched(prefetched: Iterator[Shard], copier: Copier, writer: PartWriter, skipped: int) -> Any:
    next(prefetched)
    return copier(writer, skipped)


def known_size(view: View) -> int | None:
    """Return the size of the files of `view`, if it is known without any request."""
    files = files_of(view)
    return None if files is None else files.known_size


def local_runner(workers: int | None, view: View) -> Runner | None:
    """Return a runner with `workers` processes. By default, a large source gets one for each core."""
    if workers is None:
        threshold = max(_MIN_SIZE_FOR_WORKERS, _MIN_REMOTE_SHARD_SIZE * len(view.shards) if view.is_remote else 0)
        workers = core_count() if (known_size(view) or 0) > threshold else 1
    return in_processes(workers)

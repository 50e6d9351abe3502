"""Fetching remote shards ahead of a pass over them."""

from collections.abc import Generator
from contextlib import closing
from functools import partial

from bale.formats.base.shard import Shard
from bale.io.cached_file import file_to_fetch_from
from bale.io.prefetch import Fetchable, FileRequest, Prefetcher, Ranges


def _ranges_of(shard: Shard) -> tuple[Fetchable | None, Ranges]:
    file = file_to_fetch_from(shard.file)
    return file, shard.scan_ranges() if file else []


def _need_of(shard: Shard) -> FileRequest:
    if not shard.file.is_remote:
        return FileRequest(0, lambda: (None, []))
    size = shard.file.known_size
    return FileRequest(shard.options.read_ahead if size is None else size, partial(_ranges_of, shard))


def in_turn(
    shards: list[Shard], *, begins_inside: bool = False, is_eager: bool = False
) -> Generator[Shard, None, None]:
    """Each shard, for the caller to read whole before it asks for the next.

    If the pass `begins_inside` the first, that one is left to fetch for itself. For `is_eager`, see `Prefetcher`.
    """
    remote = [shard for shard in shards if shard.file.is_remote]
    if not remote:
        yield from shards
        return
    needs = list(map(_need_of, shards))
    if begins_inside:
        needs[0] = FileRequest(0, lambda: (None, []))
    threads = min(shard.file.requests_at_once for shard in remote)
    with closing(Prefetcher(needs, remote[0].options.read_ahead, threads, is_shared=True, is_eager=is_eager)) as plan:
        for number, shard in enumerate(shards):
            plan.advance_to(number)
            yield shard

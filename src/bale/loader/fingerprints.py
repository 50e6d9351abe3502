"""The fingerprint of the data in a saved state. A copy of the data in another place has the same one."""

import re
from bisect import bisect_right
from collections.abc import Mapping
from dataclasses import replace
from itertools import accumulate
from typing import Any

from bale import _core
from bale.engine.engine import context_for
from bale.errors import BaleError
from bale.formats.base.shard import Shard
from bale.io.remote import map_concurrently
from bale.views.files import Files, files_of, leaves_of
from bale.views.info import ViewInfo
from bale.views.slice import without_slice
from bale.views.view import View

_END_SIZE = 4096
_SAMPLES, _SAMPLE_SIZE = 64, 16 << 10
_SAMPLED_RECORDS = 32
_BLOCKS = re.compile(r"blocks=(\w+)")

# A shard's index, and a range of its file.
_Piece = tuple[int, int, int]


def _checksum(leaves: list[Files], pieces: list[_Piece], crc: int) -> str:
    firsts = list(accumulate((len(files.shards) for files in leaves), initial=0))

    def read(piece: _Piece) -> Any:
        index, start, end = piece
        leaf = bisect_right(firsts, index) - 1
        file = leaves[leaf].shards[index - firsts[leaf]].file
        return file.read(max(start, 0), min(end, file.size))

    for data in map_concurrently(read, pieces) if any(files.is_remote for files in leaves) else map(read, pieces):
        crc = _core.crc32c(data, crc)
    return f"{crc:08x}"


def _listed_files_checksum(listings: list[Shard]) -> str:
    """A checksum of a few evenly spaced records, since two folders may have the same names but other contents."""
    files = Files([shard.project(replace(shard.options, fields=None)) for shard in listings], ViewInfo())
    read_record = files.record_reader(context_for(files))
    rows = range(0, files.count(), -(-files.count() // _SAMPLED_RECORDS) or 1)

    def checksum(row: int) -> int:
        try:
            return _core.crc32c(_core.dumps(read_record(row)))
        except BaleError:  # Reading the record for a batch reports it.
            return 0

    return f"{_core.crc32c(repr(map_concurrently(checksum, rows, 4)).encode()):08x}"


def fingerprint(view: View) -> dict[str, str]:
    leaves = leaves_of(view)
    sizes = [size for files in leaves for size in files.shards.sizes().tolist()]
    starts = list(accumulate(sizes, initial=0))
    ends = [
        piece
        for index in range(0, len(sizes), len(sizes) // 32 + 1)
        for piece in ((index, 0, _END_SIZE), (index, sizes[index] - _END_SIZE, sizes[index]))
    ]
    samples = []
    for offset in range(0, starts[-1], max(_SAMPLE_SIZE, -(-starts[-1] // _SAMPLES))):
        at = bisect_right(starts, offset) - 1
        samples.append((at, offset - starts[at], offset - starts[at] + _SAMPLE_SIZE))
    unsliced, rows = without_slice(view)
    span = _core.crc32c(repr(rows[: len(view)]).encode())
    facts = {"dataset": f"{len(view)}:{starts[-1]}:{_checksum(leaves, ends, span)}"}
    facts["sample"] = _checksum(leaves, samples, 0)
    if listings := [shard for files in leaves for shard in files.shards.opened() if shard.lists_files]:
        facts["files"] = _listed_files_checksum(listings)
    return facts if files_of(unsliced) is not None else facts | {"views": view.describe()}


def check_fingerprint(state: Mapping[str, Any], own: Mapping[str, Any]) -> None:
    """Raise unless the state is from the same data and views. States of earlier releases lack some of the checksums."""
    saved, views = str(state.get("views", "data")), own.get("views", "data")
    if saved != views and _BLOCKS.sub("", saved) == _BLOCKS.sub("", views):
        pairs = zip(_BLOCKS.findall(saved), _BLOCKS.findall(views), strict=True)
        wanted = next(old for old, new in pairs if old != new)
        raise ValueError(
            f"This state is from data that was shuffled in another way. Pass blocks={wanted}, as in {saved}"
        )
    if saved != views:
        raise ValueError(f"This state is from another dataset: its views are {saved}, and these are {views}")
    counts = str(state["dataset"]).partition(":")[0], own["dataset"].partition(":")[0]
    if counts[0] != counts[1]:
        raise ValueError(
            f"This state is from another dataset: it had {counts[0]} records, and this one has {counts[1]}"
        )
    if any(state.get(key, own.get(key)) != own.get(key) for key in ("dataset", "sample", "files")):
        raise ValueError("This state is from another dataset")
    if state.get("budget") != own.get("budget"):
        saved, given = (facts.get("budget", "a batch size") for facts in (state, own))
        raise ValueError(f"This state was saved with {saved}, but the Loader has {given}")
    if state.get("lengths") != own.get("lengths"):
        raise ValueError("This state is from another dataset: its records had other lengths")

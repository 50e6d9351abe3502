"""Writes the index files that DALI and the `tfrecord` package need. Each line has one frame's offset and size."""

from dataclasses import dataclass
from typing import Any

from bale.dataset.dataset import view_of
from bale.dataset.opening import open as open_dataset
from bale.errors import DestinationExistsError
from bale.formats.base.payloads import PayloadBlock
from bale.formats.example.tfrecord.shard import OVERHEAD
from bale.io.paths import Path
from bale.io.resolve import resolve_path
from bale.runtime.progress import Progress


@dataclass(frozen=True)
class IndexFile:
    shard: str
    path: str
    records: int
    is_compressed: bool


def write_index_files(
    source: str, dest: str | None, suffix: str, overwrite: bool, progress: Progress, storage_options: dict[str, Any]
) -> list[IndexFile]:
    """Index each shard, checking every record on the way."""
    written = []
    with view_of(open_dataset(source, format="tfrecord", raw=True, storage_options=storage_options)) as view:
        shards = view.shards
        inputs = [resolve_path(shard.file.name, storage_options) for shard in shards]
        paths = _index_paths(inputs, dest, suffix, storage_options)
        outputs = {path.canonical for path in paths}
        if len(outputs) < len(paths) or outputs & {path.canonical for path in inputs}:
            raise ValueError("An index would replace a shard, or another index. Choose other names")
        for path in paths:
            if path.exists() and not overwrite:
                raise DestinationExistsError(path)
        progress.restart("indexing")
        for shard, path in zip(shards, paths, strict=True):
            text, count = bytearray(), 0
            for block in shard.scan():
                assert isinstance(block, PayloadBlock)
                assert block.offsets is not None
                sizes = block.extents[:, 1] - block.extents[:, 0] + OVERHEAD
                text += b"".join(b"%d %d\n" % line for line in zip(block.offsets.tolist(), sizes.tolist(), strict=True))
                count += len(block)
                progress.advance(len(block), block.size)
            path.write_bytes(bytes(text))
            written.append(IndexFile(shard.file.name, str(path), count, shard.compression is not None))
    return written


def _index_paths(shards: list[Path], dest: str | None, suffix: str, storage_options: dict[str, Any]) -> list[Path]:
    """Return the path of each shard's index. `dest` is a file if there is one shard, and otherwise a directory."""
    given = None if dest is None else resolve_path(dest, storage_options)
    if dest and given and len(shards) == 1 and not given.is_directory() and not dest.endswith("/"):
        return [given]
    return [(given or shard.parent) / (shard.name.removesuffix(".tfrecord") + suffix) for shard in shards]

"""LeRobot's datasets: v2.0 and v2.1 as in lerobot 0.3.3, which bale reads, and v3.0 as in 0.6.1, which it also writes.

    meta/info.json    the version, fps, the features, and the templates of the other paths
    meta/             tables of the episodes and the tasks, and statistics
    data/             Parquet files with a row for each step, and whole episodes in order
    videos/           an MP4 file for each camera and episode (v2), or for each camera and many episodes (v3)

`layout` parses `meta`. A `shard` is one data file, which it reads through `data_file`, and whose steps `cameras` gives
lazy frames. For writing, `episodes` brings a record into LeRobot's shape, and `encoder` stages it with its video
`clips`. Numbers and `statistics` depend on all episodes, so `assembly` makes the final files when the writer commits.
These modules are imported only when needed, because they load pyarrow.
"""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Annotated, Any

from bale.errors import CorruptError, FormatError
from bale.formats.base.format import AssemblesFiles, ReadsDirectories, ReshapesRecords
from bale.formats.base.losses import Loss, LossReporter
from bale.formats.base.options import Option
from bale.formats.base.probe import Probe
from bale.formats.base.shard import Contents, ReadOptions, Shard
from bale.formats.base.writer import Encoder, ShardWriter, StagedShard, WriteOptions
from bale.formats.lerobot.episodes import NUMBERING, stored_path, stored_record
from bale.formats.lerobot.info import INFO_PATH, TASKS_PATH, read_info
from bale.io.confinement import Confinement
from bale.io.file import File
from bale.io.paths import Path
from bale.io.sinks import Sink

_OWN_FILE = re.compile(
    r"meta/(stats\.json|tasks\.parquet|(episodes|episodes_stats|tasks)\.jsonl)"
    r"|(data|meta/episodes|videos(/[^/]+)?)/chunk-\d+/([^/]+/)?(file-|episode_)\d+\.(parquet|mp4)"
)
_MAX_FOLDER_DEPTH = 3


def _files_below(root: Confinement, folder: str) -> Iterator[str]:
    for path in (f"{folder}/{name}" for name in sorted((root / folder).names())):
        if _OWN_FILE.fullmatch(path):
            yield path
        elif path.count("/") < _MAX_FOLDER_DEPTH and (root.folder / path).is_directory():
            yield from _files_below(root, path)


class LeRobot(ReadsDirectories, AssemblesFiles, ReshapesRecords):
    name = "lerobot"
    suffixes = ("lerobot",)
    selects_fields = True
    holds_metadata = True
    writes_whole_shards = True
    default_shard_size = "100MiB"
    losses = frozenset({Loss.ADDED_FIELDS, Loss.NUMBERING, Loss.MIXED_NUMBERS, Loss.NONES, Loss.PIXELS, Loss.VIDEO})
    numbered_fields = ("episode_index", *(f"steps/{name}" for name in NUMBERING))
    added_fields = (*numbered_fields, "steps/task")

    @dataclass(frozen=True)
    class Options:
        split: Annotated[str | None, Option("A split that meta/info.json names.")] = None
        frame_tolerance: Annotated[
            float | None,
            Option("How far a LeRobot frame may be from its step. Default: 0.0001.", "SECONDS", parse=float),
        ] = None

    @dataclass(frozen=True)
    class WriterOptions:
        fps: Annotated[float | None, Option("The steps per second of a LeRobot dataset.", "N", parse=float)] = None
        robot_type: Annotated[str | None, Option("The robot that a LeRobot dataset names.")] = None
        cameras: Annotated[str | None, Option("Store LeRobot's cameras as images, or as av1 or h264 video.")] = None

    def sniff(self, probe: Probe) -> bool:
        return False

    def open(self, files: list[File], options: ReadOptions) -> Contents:
        raise FormatError(f"a LeRobot dataset is opened by the folder that holds {INFO_PATH}", path=files[0].name)

    def discover(self, directory: Path, options: ReadOptions) -> Contents | None:
        try:
            names = (directory / "meta").names() if "meta" in directory.names() else []
        except PermissionError:
            return None
        info = read_info(directory) if "info.json" in names else None
        if info is None:
            if "tasks.parquet" in names or {"tasks.jsonl", "episodes.jsonl"} <= set(names):
                state = "damaged" if "info.json" in names else "missing, so the writer may not have finished"
                raise CorruptError(f"LeRobot's description is {state}", path=str(directory / INFO_PATH))
            return None
        from bale.formats.lerobot.shard import open_dataset

        return open_dataset(directory, info, options)

    def stored_record(self, record: Any, report: LossReporter) -> Any:
        return stored_record(record, report)

    def stored_path(self, path: str) -> str:
        return stored_path(path)

    def encoder(self, options: WriteOptions) -> Encoder:
        from bale.formats.lerobot.encoder import EpisodeEncoder

        return EpisodeEncoder(options)

    def writer(self, sink: Sink, options: WriteOptions) -> ShardWriter:
        from bale.formats.lerobot.encoder import StagedEpisodeWriter

        return StagedEpisodeWriter(sink)

    def open_staged(self, file: File, shard: StagedShard, written: WriteOptions, options: ReadOptions) -> Shard:
        raise ValueError("An interrupted LeRobot writer can only be finished in place. Repair it without a dest")

    def continued(self, directory: Path, options: WriteOptions) -> WriteOptions:
        raise ValueError("bale does not append to LeRobot datasets. Convert the old and the new episodes together")

    def files_in(self, directory: Path) -> list[str]:
        root = Confinement(directory / "meta")
        folders = [name for name in ("data", "videos", "meta") if (root / name).is_directory()]
        files = [path for folder in folders for path in _files_below(root, folder)]
        if not (directory / INFO_PATH).exists():
            return files
        if not files and read_info(directory) is None:
            raise FileExistsError(f"{directory / INFO_PATH} is not that of LeRobot, so bale will not replace it")
        # Until the table of tasks is gone, the remains are recognized as an unfinished dataset.
        return [INFO_PATH, *sorted(files, key=lambda path: path in (TASKS_PATH, "meta/tasks.jsonl"))]

    def assemble(
        self, folder: Path, shards: list[StagedShard], options: WriteOptions, create: Callable[[str], Sink]
    ) -> list[str]:
        from bale.formats.lerobot.assembly import assemble

        return assemble(folder, shards, options, create)


FORMAT = LeRobot()

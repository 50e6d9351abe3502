"""Makes the files of a v3.0 dataset from staged episodes, in one pass that neither decodes nor encodes a frame."""

import contextlib
import functools
import io
import json
import math
import tempfile
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from bale.errors import SchemaError
from bale.formats.base.writer import StagedShard, WriteOptions
from bale.formats.lerobot.clips import VideoFile, packets_of, rate_of, start_file
from bale.formats.lerobot.encoder import Features, common_features, staged_episodes
from bale.formats.lerobot.episodes import NUMBERING
from bale.formats.lerobot.info import INFO_PATH, OTHER_METADATA, TASKS_PATH
from bale.formats.lerobot.statistics import Statistics
from bale.io.paths import Path
from bale.io.sinks import Sink

_DATA_PATH = "data/chunk-{chunk_index:03d}/file-{file_index:03d}.parquet"
_VIDEO_PATH = "videos/{video_key}/chunk-{chunk_index:03d}/file-{file_index:03d}.mp4"
_EPISODES_PATH = "meta/episodes/chunk-000/file-000.parquet"
_FILES_PER_CHUNK = 1000
_EPISODES_PER_TABLE = 1000
# lerobot looks a task up in a pandas index. Without this description, every task would load as a number.
_TASKS_IN_PANDAS = {
    "index_columns": ["task"],
    "column_indexes": [],
    "columns": [
        {"name": name, "field_name": name, "pandas_type": kind, "numpy_type": dtype, "metadata": None}
        for name, kind, dtype in (("task_index", "int64", "int64"), ("task", "unicode", "object"))
    ],
}


def assemble(
    folder: Path, shards: list[StagedShard], options: WriteOptions, create: Callable[[str], Sink]
) -> list[str]:
    settings, filled = shards[0].schema, [shard for shard in shards if shard.records]
    features = functools.reduce(common_features, (shard.index_info["features"] for shard in filled), None)
    with contextlib.ExitStack() as cleanup:
        output = _Output(create, cleanup, *options.extra["limits"])
        dataset = _Dataset(output, settings, features or {}, _task_order(filled))
        for shard in filled:
            for episode in staged_episodes(folder / shard.name):
                dataset.add(episode)
        dataset.finish()
    # With the tasks first, an interrupted commit is recognized. info.json makes the dataset complete.
    return sorted(output.names, key=lambda name: (name == INFO_PATH, name != TASKS_PATH))


def _task_order(shards: list[StagedShard]) -> list[str]:
    """Return all tasks. They keep the numbers that they had, if those still count from 0 without a gap."""
    pairs = list(dict.fromkeys((text, number) for shard in shards for text, number in shard.index_info["tasks"]))
    tasks = list(dict.fromkeys(text for text, _ in pairs))
    by_number = {number: text for text, number in pairs}
    is_complete = len(pairs) == len(tasks) and by_number.keys() == set(range(len(tasks)))
    return [by_number[number] for number in range(len(tasks))] if is_complete else tasks


class _SinkFile(io.RawIOBase):
    """A file object for pyarrow. It can be detached, because a failed Parquet writer writes when it is freed."""

    def __init__(self, sink: Sink) -> None:
        self.sink: Sink | None = sink
        self._size = 0

    def writable(self) -> bool:
        return True

    def tell(self) -> int:
        return self._size

    def write(self, data: Any) -> int:
        if self.sink:
            self.sink.write(bytes(data))
        self._size += len(data)
        return len(data)

    def detach_sink(self) -> None:
        self.sink = None


class _Output:
    """Creates the files, and abandons those that are still open when `cleanup` ends."""

    def __init__(
        self,
        create: Callable[[str], Sink],
        cleanup: contextlib.ExitStack,
        max_episodes: int | None,
        max_size: int | None,
    ) -> None:
        self._create, self.cleanup, self._max_episodes, self.max_size = create, cleanup, max_episodes, max_size
        self.names: list[str] = []
        self._unfinished: set[Sink] = set()
        cleanup.callback(self._abandon)

    def _abandon(self) -> None:
        for sink in self._unfinished:
            sink.abandon()

    def create(self, name: str) -> Sink:
        sink = self._create(name)
        self.names.append(name)
        self._unfinished.add(sink)
        return sink

    def close(self, sink: Sink) -> None:
        sink.close()
        self._unfinished.remove(sink)

    def write(self, name: str, data: Any) -> None:
        sink = self.create(name)
        sink.write(data)
        self.close(sink)

    def write_table(self, name: str, table: pa.Table) -> None:
        pq.write_table(table, buffer := io.BytesIO(), write_page_checksum=True)
        self.write(name, buffer.getvalue())

    def is_full(self, episodes: int, size: int) -> bool:
        return episodes >= (self._max_episodes or math.inf) or size >= (self.max_size or math.inf)


def _place(number: int) -> dict[str, int]:
    return {"chunk_index": number // _FILES_PER_CHUNK, "file_index": number % _FILES_PER_CHUNK}


class _DataFiles:
    """The series of Parquet files, with a row group for each episode."""

    def __init__(self, output: _Output) -> None:
        self._output, self._number, self._episodes = output, -1, 0
        self._writer: Any = None

    def add(self, table: pa.Table) -> dict[str, int]:
        if self._writer is None or self._output.is_full(self._episodes, self._file.tell()):
            self.finish()
            self._number, self._episodes = self._number + 1, 0
            self._sink = self._output.create(_DATA_PATH.format(**_place(self._number)))
            self._file: _SinkFile = _SinkFile(self._sink)
            self._output.cleanup.callback(self._file.detach_sink)
            # Neither a dictionary nor a range of values helps with image files.
            plain = [field.name for field in table.schema if not field.type.num_fields]
            self._writer = pq.ParquetWriter(
                self._file, table.schema, use_dictionary=plain, write_statistics=plain, write_page_checksum=True
            )
        self._writer.write_table(table, row_group_size=len(table))
        self._episodes += 1
        return _place(self._number)

    def finish(self) -> None:
        if self._writer:
            self._writer.close()
            self._output.close(self._sink)


class _VideoFiles:
    """The series of MP4 files of one camera. A new file also begins where a clip has other codec settings."""

    def __init__(self, output: _Output, camera: str, fps: float) -> None:
        self._output, self._camera, self._fps, self._number, self._episodes = output, camera, fps, -1, 0
        self._video: VideoFile | None = None
        # An MP4 file cannot be written without seeking, which a store does not allow.
        self._draft = output.cleanup.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
        output.cleanup.callback(self._abandon)

    def add(self, clip: bytes, lead: int, length: int) -> dict[str, Any]:
        with packets_of(clip) as (stream, packets):
            video = self._video
            if not video or not video.accepts(stream, packets) or self._output.is_full(self._episodes, video.size):
                self.finish()
                self._number, self._episodes = self._number + 1, 0
                video = self._video = start_file(self._draft, stream, packets, self._fps)
            first = video.frames + lead
            video.append(packets)
        self._episodes += 1
        start, end = (float(frame / rate_of(self._fps)) for frame in (first, first + length))
        return _place(self._number) | {"from_timestamp": start, "to_timestamp": end}

    def finish(self) -> None:
        video, self._video = self._video, None
        if video:
            video.close()
            sink = self._output.create(_VIDEO_PATH.format(video_key=self._camera, **_place(self._number)))
            self._draft.seek(0)
            while chunk := self._draft.read(1 << 20):
                sink.write(chunk)
            self._output.close(sink)
            self._draft.seek(0)
            self._draft.truncate()

    def _abandon(self) -> None:
        if self._video:
            with contextlib.suppress(Exception):  # An error is already on its way.
                self._video.close()


def _arrow_column(name: str, values: Any, feature: dict[str, Any]) -> pa.Array:
    if feature["dtype"] == "string":
        return pa.array(values, pa.string())
    if feature["dtype"] == "image":
        image_type = pa.struct({"bytes": pa.binary(), "path": pa.string()})
        return pa.array([{"bytes": data, "path": None} for data in values], image_type)
    stored = values.astype(feature["dtype"], copy=False)
    if stored.dtype != values.dtype and (abs(stored) >= 2**53).any():
        raise SchemaError("a huge integer would be rounded among the floats of this field", field=f"steps/{name}")
    column = pa.array(stored.ravel())
    if stored.ndim == 2:
        return pa.FixedSizeListArray.from_arrays(column, stored.shape[1])
    for length in stored.shape[:0:-1]:
        column = pa.ListArray.from_arrays(np.arange(0, len(column) + 1, length, dtype=np.int32), column)
    return column


class _Dataset:
    def __init__(self, output: _Output, settings: dict[str, Any], features: Features, tasks: list[str]) -> None:
        self._output, self._settings = output, settings
        numbering: Features = {name: {"dtype": dtype, "shape": [1]} for name, dtype in NUMBERING.items()}
        self._features = features | numbering
        self._tasks = {text: number for number, text in enumerate(tasks)}
        self._data = _DataFiles(output)
        self._videos = {name: _VideoFiles(output, name, settings["fps"]) for name in self._names_of("video")}
        self._statistics = {
            name: Statistics(feature["shape"], feature["dtype"] in ("image", "video"))
            for name, feature in self._features.items()
            if feature["dtype"] != "string"
        }
        # This tells Hugging Face's tools which columns are images.
        images = {name: {"_type": "Image"} for name in self._names_of("image")}
        self._table_metadata = {"huggingface": json.dumps({"info": {"features": images}})} if images else None
        self._episodes = self._steps = 0
        # The table of episodes: its finished parts, and the rows of the next part.
        self._tables: list[pa.Table] = []
        self._rows: list[dict[str, Any]] = []

    def _names_of(self, dtype: str) -> list[str]:
        return [name for name, feature in self._features.items() if feature["dtype"] == dtype]

    def add(self, episode: dict[str, Any]) -> None:
        length = len(episode["tasks"])
        columns = episode["columns"] | {
            "timestamp": episode["timestamp"],
            "frame_index": np.arange(length),
            "episode_index": np.full(length, self._episodes),
            "index": self._steps + np.arange(length),
            "task_index": np.array([self._tasks[task] for task in episode["tasks"]]),
        }
        stored = (name for name in self._features if name not in self._videos)
        arrays = {name: _arrow_column(name, columns[name], self._features[name]) for name in stored}
        row = {"episode_index": self._episodes, "tasks": list(dict.fromkeys(episode["tasks"])), "length": length}
        row |= _prefixed("data", self._data.add(pa.table(arrays, metadata=self._table_metadata)))
        row |= {"dataset_from_index": self._steps, "dataset_to_index": self._steps + length}
        for name, files in self._videos.items():
            clip, lead = episode["clips"][name]
            row |= _prefixed(f"videos/{name}", files.add(clip, lead, length))
        described = columns | episode["pixels"]
        for name, statistics in self._statistics.items():
            row |= _prefixed(f"stats/{name}", statistics.add(described[name], length))
        self._rows.append(row | _prefixed("meta/episodes", _place(0)) | episode["others"])
        self._episodes, self._steps = self._episodes + 1, self._steps + length
        if len(self._rows) == _EPISODES_PER_TABLE:
            self._convert_rows()

    def _convert_rows(self) -> None:
        names = dict.fromkeys(name for row in self._rows for name in row)
        with _needing_one_type():
            self._tables.append(pa.table({name: [row.get(name) for row in self._rows] for name in names}))
        self._rows = []

    def finish(self) -> None:
        self._data.finish()
        for files in self._videos.values():
            files.finish()
        tasks = {"task_index": pa.array(self._tasks.values(), "int64"), "task": pa.array(list(self._tasks), "string")}
        self._output.write_table(TASKS_PATH, pa.table(tasks, metadata={"pandas": json.dumps(_TASKS_IN_PANDAS)}))
        if self._rows:
            self._convert_rows()
        if self._episodes:
            with _needing_one_type():
                episodes = pa.concat_tables(self._tables, promote_options="permissive")
            self._output.write_table(_EPISODES_PATH, episodes)
            self._write_json("meta/stats.json", {name: own.overall() for name, own in self._statistics.items()})
        self._write_json(INFO_PATH, self._info())

    def _write_json(self, name: str, content: Any) -> None:
        self._output.write(name, json.dumps(content, indent=4).encode())

    def _info(self) -> dict[str, Any]:
        settings, megabytes = self._settings, max((self._output.max_size or 100 << 20) >> 20, 1)
        return {
            "codebase_version": "v3.0",
            "robot_type": settings["robot_type"],
            "total_episodes": self._episodes,
            "total_frames": self._steps,
            "total_tasks": len(self._tasks),
            "chunks_size": _FILES_PER_CHUNK,
            "data_files_size_in_mb": megabytes,
            "video_files_size_in_mb": megabytes,
            "fps": settings["fps"],
            "splits": {"train": f"0:{self._episodes}"},
            "data_path": _DATA_PATH,
            "video_path": _VIDEO_PATH if self._videos else None,
            "features": {name: self._describe(name, feature) for name, feature in self._features.items()},
            **({OTHER_METADATA: settings["metadata"]} if settings["metadata"] else {}),
        }

    def _describe(self, name: str, feature: dict[str, Any]) -> dict[str, Any]:
        """Return a feature's entry in info.json. It inherits what the source said about it, where that still holds."""
        dtype, shape, source = feature["dtype"], feature["shape"], self._settings["features"].get(name)
        source = source if isinstance(source, dict) and source.get("shape", shape) == shape else {}
        axes = ["height", "width", "channels"] if dtype in ("image", "video") else None
        described = {"dtype": dtype, "shape": shape, "names": source.get("names") or axes}
        if dtype != "video":
            return described
        earlier = source.get("info")
        earlier = earlier if isinstance(earlier, dict) and earlier.get("video.codec") == feature["codec"] else {}
        own = dict(zip(("height", "width", "channels"), shape, strict=True))
        own |= {"codec": feature["codec"], "pix_fmt": feature["pix_fmt"], "fps": self._settings["fps"]}
        info = earlier or {"video.is_depth_map": False}
        return described | {"info": info | {f"video.{key}": value for key, value in own.items()} | {"has_audio": False}}


def _prefixed(prefix: str, fields: dict[str, Any]) -> dict[str, Any]:
    return {f"{prefix}/{name}": value for name, value in fields.items()}


@contextlib.contextmanager
def _needing_one_type() -> Iterator[None]:
    try:
        yield
    except (pa.ArrowInvalid, pa.ArrowTypeError) as error:
        raise SchemaError(f"a field outside the steps needs one type in all episodes: {error}") from None

"""Stages episodes. Each becomes a message with its arrays, image files and video clips, after its size in 8 bytes.

Everything that is slow or can be refused happens here, so that it runs in parallel and can be resumed.
"""

import contextlib
import json
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from bale.aliases import Array
from bale.errors import BaleError, SchemaError
from bale.formats.base.writer import DECLARED_TYPES, Encoder, ShardWriter, WriteOptions
from bale.formats.lerobot.cameras import DEFAULT_TOLERANCE
from bale.formats.lerobot.clips import ENCODERS, Clip, copied_clip, encoded_clip
from bale.formats.lerobot.episodes import NUMBERING, stored_path, stored_record
from bale.formats.lerobot.info import is_rate
from bale.formats.lerobot.layout import OWN_COLUMN
from bale.formats.lerobot.statistics import sample_pixels
from bale.io.paths import Path
from bale.io.sinks import Sink
from bale.message.codec import dumps, loads
from bale.values.image import Image

Features = dict[str, dict[str, Any]]

# The last parts of the names under which RLDS datasets keep the task, in order of preference.
_INSTRUCTIONS = ("task", "language_instruction", "natural_language_instruction", "instruction")


class StagedEpisode(NamedTuple):
    features: Features
    # Each distinct task, with the number that the source gave it or None.
    tasks: list[tuple[str, int | None]]
    message: bytes


def common_features(earlier: Features | None, later: Features) -> Features:
    """Return the features that hold both, or raise `SchemaError`. Only integers among floats are converted."""
    if earlier is None or earlier == later:
        return later
    for name in sorted(earlier.keys() ^ later.keys()):
        raise SchemaError(
            "LeRobot needs the same fields in every episode, but only some have this one", field=f"steps/{name}"
        )
    common = {}
    for name, feature in earlier.items():
        other = later[name]
        dtypes = {feature["dtype"], other["dtype"]}
        if feature["shape"] != other["shape"] or (len(dtypes) > 1 and dtypes != {"int64", "float64"}):
            kinds = [f"{own['dtype']} of shape {tuple(own['shape'])}" for own in (other, feature)]
            advice = '. Pass cameras="images", or a codec' if dtypes == {"image", "video"} else ""
            raise SchemaError(
                f"this is {kinds[0]}, but earlier episodes have {kinds[1]}{advice}", field=f"steps/{name}"
            )
        common[name] = other if other["dtype"] == "float64" else feature
    return common


def _settings_of(options: WriteOptions) -> dict[str, Any]:
    """Return what `meta/info.json` takes from the options and the metadata."""
    if options.raw:
        raise ValueError("LeRobot episodes have no raw form")
    metadata = {key: value for key, value in (options.metadata or {}).items() if key != DECLARED_TYPES}
    own = {key: metadata.pop(key, None) for key in ("fps", "robot_type")} | {
        key: options.extra[key] for key in ("fps", "robot_type") if key in options.extra
    }
    fps = own["fps"].item() if isinstance(own["fps"], np.generic) else own["fps"]
    if fps is None:
        raise ValueError("LeRobot needs the number of steps per second, and the source has none. Pass fps=")
    if not is_rate(fps):
        raise ValueError(f"fps must be a positive number, not {fps!r:.50}")
    features = metadata.pop("features") if isinstance(metadata.get("features"), Mapping) else {}
    if isinstance(classes := metadata.get("classes"), Mapping):
        metadata["classes"] = {stored_path(path): names for path, names in classes.items()}
    settings = own | {"fps": fps if fps % 1 else int(fps), "features": features, "metadata": metadata}
    try:
        return json.loads(json.dumps(settings))  # type: ignore[no-any-return]
    except TypeError as error:
        raise ValueError(f"LeRobot's metadata must be JSON: {error}. Pass other metadata=") from None


class EpisodeEncoder(Encoder):
    """`schema` holds the dataset's settings, so that they reach the commit even after a crash."""

    def __init__(self, options: WriteOptions) -> None:
        self.schema, self._cameras = _settings_of(options), options.extra.get("cameras")
        if self._cameras not in (None, "images", *ENCODERS):
            raise ValueError(f"cameras must be images, {' or '.join(ENCODERS)}, not {self._cameras!r}")
        self._fps = self.schema["fps"]
        self._features: Features | None = None
        self._other_fields = pa.schema([])

    @staticmethod
    def size_of(payload: StagedEpisode) -> int:
        return len(payload.message)

    def record(self, record: Any) -> StagedEpisode:
        others = stored_record(record, lambda path, loss: None)
        steps = others.pop("steps")
        if type(others.pop("episode_index", 0)) is not int:
            raise SchemaError("LeRobot numbers the episodes under this name. Rename the field", field="episode_index")
        other_fields = self._with_other_fields(others)
        tasks = _tasks_of(steps, others)
        steps.pop("task", None)
        numbering = {name: steps.pop(name) for name in NUMBERING if name in steps}
        _check_numbering(numbering)
        episode: dict[str, Any] = {"tasks": tasks, "others": others, "columns": {}, "clips": {}, "pixels": {}}
        features = {}
        for name, values in steps.items():
            try:
                features[name] = self._add_feature(episode, name, values)
            except BaleError as error:
                raise error._within(name)._within("steps") from None
        episode["timestamp"] = self._timestamps(numbering, len(tasks), bool(episode["clips"]))
        task_numbers = numbering["task_index"].tolist() if "task_index" in numbering else [None] * len(tasks)
        common, message = common_features(self._features, features), dumps(episode)
        self._features, self._other_fields = common, other_fields
        return StagedEpisode(features, list(dict.fromkeys(zip(tasks, task_numbers, strict=True))), message)

    def _with_other_fields(self, others: dict[str, Any]) -> pa.Schema:
        schema = self._other_fields
        for name, value in others.items():
            if not isinstance(name, str) or OWN_COLUMN.fullmatch(name):
                raise SchemaError("LeRobot uses this name in its table of episodes. Rename the field", field=str(name))
            try:
                schema = pa.unify_schemas([schema, pa.table({name: [value]}).schema], promote_options="permissive")
            except (pa.ArrowException, OverflowError, UnicodeError) as error:
                raise SchemaError(f"the field needs one type in all episodes: {error}", field=name) from None
        return schema

    def _add_feature(self, episode: dict[str, Any], name: str, values: Any) -> dict[str, Any]:
        if isinstance(values, np.ndarray):
            episode["columns"][name] = values
            return {"dtype": values.dtype.name, "shape": list(values.shape[1:]) or [1]}
        if isinstance(values[0], str):
            episode["columns"][name] = values
            return {"dtype": "string", "shape": [1]}
        shapes = {image.shape for image in values}
        if len(shapes) > 1:
            raise SchemaError(f"a camera needs one size, but this has {' and '.join(map(str, sorted(shapes)[:2]))}")
        clip, shape = self._clip_of(name, values), list(shapes.pop())
        episode["pixels"][name] = sample_pixels(values)
        if clip is None:
            episode["columns"][name] = [image._file_bytes() for image in values]
            return {"dtype": "image", "shape": shape}
        episode["clips"][name] = clip.data, clip.lead
        return {"dtype": "video", "shape": shape, "codec": clip.codec, "pix_fmt": clip.pixel_format}

    def _clip_of(self, name: str, images: list[Image]) -> Clip | None:
        if self._cameras == "images" or (self._features or {}).get(name, {}).get("dtype") == "image":
            return None
        clip = copied_clip(images, self._fps)
        if self._cameras is None or (clip and clip.codec == self._cameras):
            return clip
        return encoded_clip(images, self._fps, self._cameras)

    def _timestamps(self, numbering: dict[str, Any], length: int, has_video: bool) -> Array:
        """Return the seconds of the steps. Those of the source are replaced only if they say nothing else."""
        regular: Array = (np.arange(length) / self._fps).astype(np.float32)
        given: Array | None = numbering.get("timestamp")
        if given is None:
            return regular

        def matches(expected: Array) -> bool:
            return bool((abs(given - expected) <= DEFAULT_TOLERANCE + abs(np.spacing(expected))).all())

        if given.dtype == np.float32 and (abs(given - regular) <= DEFAULT_TOLERANCE / 2).all():
            return given
        numbers = numbering.get("frame_index", np.arange(length))
        if matches(regular) or ((np.diff(numbers) == 1).all() and matches((numbers / self._fps).astype(np.float32))):
            return regular
        if given.dtype == np.float32 and not has_video and "frame_index" in numbering:
            return given
        raise SchemaError(
            f"LeRobot's timestamps go from 0 in steps of 1 / {self._fps} s, and these do not. Pass the right fps=, or "
            "rename or drop the field",
            field="steps/timestamp",
        )


def _check_numbering(numbering: dict[str, Any]) -> None:
    for name, values in numbering.items():
        kinds = "iuf" if name == "timestamp" else "iu"
        if not isinstance(values, np.ndarray) or values.ndim != 1 or values.dtype.kind not in kinds:
            raise SchemaError("LeRobot numbers the steps under this name. Rename the field", field=f"steps/{name}")


def _tasks_of(steps: dict[str, Any], others: dict[str, Any]) -> list[str]:
    """Return the task of each step. Without any instruction it is empty."""
    if "task" in steps and not isinstance(steps["task"][0], str):
        raise SchemaError("LeRobot's task must be text. Rename the field", field="steps/task")
    length = len(next(iter(steps.values())))
    for wanted in _INSTRUCTIONS:
        for name in sorted(steps, key=len):
            if name.rpartition(".")[2] == wanted and isinstance(steps[name][0], str):
                return steps[name]  # type: ignore[no-any-return]
        if isinstance(text := others.get(wanted), str | bytes):
            return [text if isinstance(text, str) else text.decode(errors="replace")] * length
    return [""] * length


class StagedEpisodeWriter(ShardWriter):
    def __init__(self, sink: Sink) -> None:
        super().__init__(sink)
        self._features: Features | None = None
        self._tasks: dict[tuple[str, int | None], None] = {}

    def extend(self, payloads: list[StagedEpisode]) -> None:
        for features, tasks, message in payloads:
            self._tasks |= dict.fromkeys(tasks)
            self._features = common_features(self._features, features)
            self.sink.write(len(message).to_bytes(8))
            self.sink.write(message)

    def index_info(self) -> dict[str, Any]:
        return {"features": self._features, "tasks": list(self._tasks)}


def staged_episodes(path: Path) -> Iterator[dict[str, Any]]:
    with contextlib.closing(path.open()) as file:
        end = 0
        while end < file.size:
            start = end + 8
            end = min(start + int.from_bytes(file.read(end, start).tobytes()), file.size)
            yield loads(file.read(start, end))

"""Writing LeRobot datasets. interop/lerobot checks that lerobot itself loads them."""

import json
import shutil
from pathlib import Path

import av
import numpy as np
import pytest
from lerobot_samples import TOP, WRIST, frame, number_in, rlds_episodes, task_of
from media_samples import picture_file
from support import GOLDEN, assert_same

import bale
from bale.io.paths import LocalPath

V2, V3 = GOLDEN / "lerobot/v2.1-video", GOLDEN / "lerobot/v3.0-video"


def write(episodes, **options):
    bale.write("robot", episodes, **{"format": "lerobot", "fps": 10} | options)
    return bale.open("robot")


def shown(dataset, camera=TOP):
    return [number_in(image.decode()) for episode in dataset for image in episode["steps"][camera]]


def packets_in(folder):
    packets = []
    for path in sorted(Path(folder).rglob("*.mp4"), key=lambda path: (TOP in path.parts, path)):
        with av.open(path) as file:
            packets += [bytes(packet) for packet in file.demux() if packet.size]
    return packets


def files_in(folder):
    return sorted(str(path.relative_to(folder)) for path in Path(folder).rglob("*") if path.is_file())


@pytest.mark.parametrize("source", [V2, V3, GOLDEN / "lerobot/v3.0-image"], ids=lambda path: path.name)
@pytest.mark.parametrize("shard_size", [None, 2])
def test_a_conversion_changes_nothing_and_copies_the_packets(source, shard_size):
    bale.convert(source, "robot", format="lerobot", shard_size=shard_size, check=True)
    assert bale.diff(source, "robot") == bale.Diff((3, 3))
    assert packets_in("robot") == packets_in(source)
    assert len(list(Path("robot/data").rglob("*.parquet"))) == (2 if shard_size else 1)
    metadata = bale.open("robot").metadata
    assert (metadata["fps"], metadata["robot_type"], metadata["features"]["action"]["names"]) == (10, "toy", ["x", "y"])


@pytest.mark.filterwarnings("ignore:tfrecord has no place for the metadata")
@pytest.mark.parametrize("name", ["a.bale", "a.parquet", "a.tfrecord"])
def test_other_formats_keep_the_cameras(name):
    fields = [f"steps/{name}" for name in (TOP, "action", "task")]
    bale.convert(V3, name, fields=fields, check=True)
    assert bale.diff(V3, name, fields=[f"steps/{TOP}"]).same


def test_the_rate_survives_a_bale_file():
    bale.convert(V3, "a.bale", check=True)
    bale.convert("a.bale", "robot", format="lerobot", check=True)
    assert (bale.diff(V3, "robot").same, bale.open("robot").metadata["fps"]) == (True, 10)


def test_chosen_episodes_are_numbered_anew():
    chosen = bale.open(V3)[::-2]
    bale.convert(chosen, "robot", format="lerobot", check=True)
    result = bale.open("robot")
    assert shown(result) == [*range(9, 18), *range(6)]
    assert result[1]["steps"]["index"].tolist() == list(range(9, 15))
    assert result[0]["steps"]["task"] == list(map(task_of, range(9, 18)))
    bale.write("chosen.bale", chosen)
    assert bale.diff("chosen.bale", "robot").forced["steps/index"] == ["episodes, steps and tasks are numbered anew"]


def with_steps(dataset, steps):
    return dataset.map(lambda episode: {"steps": {name: own[steps] for name, own in episode["steps"].items()}})


@pytest.mark.parametrize(
    ("codec", "options"),
    [
        ("libx264", {"x264-params": "keyint=5:bframes=2:b-adapt=0:scenecut=0"}),
        ("libx265", {"x265-params": "log-level=none"}),
    ],
)
@pytest.mark.parametrize("steps", [slice(None), slice(1, -1)])
def test_trimmed_episodes_and_b_frames_are_copied(codec, options, steps):
    shutil.copytree(V3, "source")
    with av.open(f"source/videos/{TOP}/chunk-000/file-000.mp4", "w") as file:
        stream = file.add_stream(codec, 10, options, width=64, height=64)
        for number in range(18):
            file.mux(stream.encode(av.VideoFrame.from_ndarray(frame(number))))
        file.mux(stream.encode())
    trimmed = with_steps(bale.open("source"), steps)
    result = write(trimmed)
    assert result.metadata["features"][TOP]["dtype"] == "video"
    assert [episode["steps"][TOP] for episode in result] == [episode["steps"][TOP] for episode in trimmed]
    assert result[2]["steps"]["timestamp"][0] == 0


def test_frames_that_cannot_be_copied_become_images():
    result = write(with_steps(bale.open(V3, fields=[f"steps/{TOP}"]), slice(None, None, 2)), fps=5)
    assert result.metadata["features"][TOP]["dtype"] == "image"
    assert shown(result) == [0, 2, 4, 6, 8, 9, 11, 13, 15, 17]


def test_rlds_episodes_are_flattened_without_loss():
    bale.write("rlds.bale", rlds_episodes(), metadata={"name": "drawers"})
    with pytest.raises(ValueError, match="Pass fps="):
        bale.convert("rlds.bale", "robot", format="lerobot")
    bale.convert("rlds.bale", "robot", format="lerobot", fps=10, check=True)
    dataset = bale.open("robot")
    assert dataset[2]["steps"]["task"] == list(map(task_of, range(9, 18)))
    assert_same(dataset[1]["steps"][WRIST][2].decode(), frame(108))
    assert_same(dataset[1]["steps"]["is_last"], np.array([False, False, True]))
    assert (dataset[1]["episode_metadata"], dataset.metadata["name"]) == ({"file_path": "run-1.h5"}, "drawers")
    assert "nested fields get flat names" in bale.diff("robot", "rlds.bale").forced["steps/observation/pose"]


def test_a_tfds_directory_converts_with_its_image_files():
    source = bale.open(GOLDEN / "tfds/robot", split="train", fields=["label", "text", "steps/force", "steps/image"])
    source = source.filter(lambda episode: len(episode["steps"]["image"]))
    bale.convert(source, "robot", format="lerobot", fps=3, check=True)
    assert bale.open("robot")[0]["steps"]["image"] == source[0]["steps"]["image"]


@pytest.mark.parametrize("codec", ["av1", "h264"])
def test_diff_tells_lost_detail_from_other_frames(codec, capfd):
    episodes = rlds_episodes()
    episodes[0]["steps"][0]["observation"]["images"]["top"][:8, :8] = np.arange(192).reshape(8, 8, 3)
    bale.write("rlds.bale", episodes)
    bale.convert("rlds.bale", "robot", format="lerobot", fps=30000 / 1001, cameras=codec, check=True)
    assert shown(bale.open("robot")) == list(range(18))
    assert "encoding as video loses detail" in bale.diff("rlds.bale", "robot").forced[f"steps/{TOP}"]
    assert capfd.readouterr().err == ""
    episodes[1]["steps"][1]["observation"]["images"]["top"] = frame(8)
    episodes[2]["steps"][0]["action"] += 1
    bale.write("other.bale", episodes)
    assert [example["record"] for example in bale.diff("other.bale", "robot").examples] == [1, 2]


def test_statistics_are_those_of_all_steps():
    values = np.random.default_rng(0).normal(size=(60, 2)) + np.arange(60)[:, None]
    pixels = np.broadcast_to(np.array([0, 51, 255], np.uint8), (60, 4, 4, 3))
    write({"steps": {"x": values[own], "camera": pixels[own]}} for own in (slice(5), slice(5, 40), slice(40, None)))
    found = json.loads(Path("robot/meta/stats.json").read_text())
    expected = {"min": values.min(0), "max": values.max(0), "mean": values.mean(0), "std": values.std(0), "count": [60]}
    expected |= {f"q{share:02}": np.percentile(values, share, 0) for share in (1, 10, 50, 90, 99)}
    assert found["x"].keys() == expected.keys()
    for name, own in expected.items():
        np.testing.assert_allclose(found["x"][name], own)
    np.testing.assert_allclose(found["camera"]["mean"], [[[0]], [[0.2]], [[1]]])


def test_quantiles_of_much_data_come_from_an_even_sample(monkeypatch):
    monkeypatch.setattr("bale.formats.lerobot.statistics._MAX_KEPT_VALUES", 4000)
    write({"steps": {"x": np.arange(start, start + 1000)}} for start in range(0, 20000, 1000))
    found = json.loads(Path("robot/meta/stats.json").read_text())["x"]
    assert (found["mean"], found["q50"]) == ([9999.5], [pytest.approx(10000, abs=600)])


def test_integers_among_floats_become_floats():
    result = write([{"steps": {"reward": [0, 1]}, "instruction": "go"}, {"steps": {"reward": [0.5]}}])
    assert [(own["steps"]["reward"].tolist(), own["steps"]["task"]) for own in result] == [
        ([0, 1], ["go", "go"]),
        ([0.5], [""]),
    ]


@pytest.mark.parametrize(
    ("episode", "message"),
    [
        ({"x": 1}, "has no steps"),
        ({"steps": {"x": []}}, "without steps"),
        ({"steps": {"x": [1.0], "y": [1.0]}}, "steps/y: .*same fields"),
        ({"steps": {"x": [[1.0, 2.0]]}}, r"steps/x: this is float64 of shape \(2,\)"),
        ({"steps": {"x": [[1.0], [2.0, 3.0]]}}, "same shape in every step"),
        ({"steps": {"x": [1.0], "y": [1, 2]}}, "another number of steps"),
        ({"steps": {"x": [0.5, 2**60 + 1]}}, "huge integer"),
        ({"steps": {"x": [1.0, None]}}, "cannot store object"),
        ({"steps": {"x": [b"\xff"]}}, "neither text nor images"),
        ({"steps": {"x": [1.0], "..": [picture_file("PNG")]}}, "not allowed"),
        ({"steps": {"a": {"b": [1]}, "a.b": [2]}}, "is taken"),
        ({"steps": {"x": [1.0, 2.0], "timestamp": [17.5, 17.9]}}, "steps/timestamp: .*fps="),
        ({"steps": {"x": [1.0], "index": ["a"]}}, "numbers the steps"),
        ({"steps": {"x": [1.0]}, "length": 3}, "uses this name"),
        ({"steps": {"x": [1.0]}, "place": 3}, "one type in all episodes"),
    ],
)
def test_a_refused_episode_leaves_no_trace(episode, message):
    with bale.Writer("robot", format="lerobot", fps=10) as writer:
        writer.write({"steps": {"x": [1.5]}, "place": "kitchen"})
        with pytest.raises(bale.SchemaError, match=message):
            writer.write(episode)
    assert [episode["place"] for episode in bale.open("robot")] == ["kitchen"]


def test_each_split_is_a_dataset():
    bale.convert(V3, "robot", format="lerobot", split_into={"train": 0.67, "test": 0.33}, check=True)
    assert sorted(shown(bale.open("robot", split="train")) + shown(bale.open("robot", split="test"))) == [*range(18)]


def test_no_episodes_make_an_empty_dataset():
    assert len(write([])) == 0


def test_overwriting_removes_only_the_old_dataset():
    shutil.copytree(V2, "robot")
    Path("robot/meta/modality.json").write_text("{}")
    with pytest.raises(FileExistsError):
        write([])
    with pytest.raises(ValueError, match="the source itself"):
        bale.convert("robot", "robot", format="lerobot", overwrite=True)
    with pytest.raises(ValueError, match="does not append"):
        write([], append=True)
    write([{"steps": {"x": [1]}}], overwrite=True)
    meta = ["episodes/chunk-000/file-000.parquet", "info.json", "modality.json", "stats.json", "tasks.parquet"]
    assert files_in("robot") == ["data/chunk-000/file-000.parquet", *(f"meta/{name}" for name in meta)]


def test_a_failure_keeps_the_old_dataset():
    shutil.copytree(V3, "robot")
    with pytest.raises(bale.SchemaError, match="huge integer"):
        write([{"steps": {"x": [0.5]}}, {"steps": {"x": [2**60 + 1]}}], overwrite=True)
    assert (files_in("robot"), [path.name for path in Path().iterdir()]) == (files_in(V3), ["robot"])


def test_repair_finishes_an_interrupted_commit(monkeypatch):
    move = LocalPath.move_to

    def fail_at_videos(path, target):
        if target.name.endswith(".mp4"):
            raise OSError("the disk is gone")
        move(path, target)

    with monkeypatch.context() as patch:
        patch.setattr(LocalPath, "move_to", fail_at_videos)
        with pytest.raises(OSError, match="gone"):
            write(bale.open(V3))
    with pytest.raises(bale.CorruptError, match="may not have finished"):
        bale.open("robot")
    assert bale.repair("robot").ok
    assert bale.diff(V3, "robot").same


def test_repair_saves_flushed_episodes():
    with pytest.raises(KeyError), bale.Writer("robot", format="lerobot", fps=12.5) as writer:  # noqa: PT012
        writer.write(rlds_episodes()[0])
        writer.flush()
        raise KeyError
    assert bale.repair("robot").records == 1
    assert (shown(bale.open("robot")), bale.open("robot").metadata["fps"]) == (list(range(6)), 12.5)


def test_a_store_takes_a_dataset():
    bale.convert(V2, "memory://lerobot/robot", format="lerobot", overwrite=True, check=True)
    assert shown(bale.open("memory://lerobot/robot")) == list(range(18))

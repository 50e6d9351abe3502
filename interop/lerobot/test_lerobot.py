"""Real lerobot loads what bale writes, and the reverse."""

import shutil

import av
import numpy as np
import peer
import pytest
from lerobot_samples import FPS, TOP, WRIST, episodes, number_in, rlds_episodes, task_of
from support import GOLDEN

import bale

GOLDEN = GOLDEN / "lerobot"
EVERY_STEP = list(range(18))
# The numbers of the steps in each dataset that bale writes.
WRITTEN = {
    "from v2.1": EVERY_STEP,
    "from images": EVERY_STEP,
    "several files": EVERY_STEP,
    "B-frames": EVERY_STEP,
    "reordered": [*range(9, 18), *range(6)],
    "trimmed": [number for number in EVERY_STEP if number not in (0, 6, 9)],
    "RLDS": EVERY_STEP,
    "RLDS as av1": EVERY_STEP,
    "RLDS as h264": EVERY_STEP,
}


def with_b_frames(path):
    """The v2.1 dataset, with one camera in H.264."""
    shutil.copytree(GOLDEN / "v2.1-video", path)
    for number, steps in enumerate(episodes()):
        with av.open(path / f"videos/chunk-000/{TOP}/episode_{number:06}.mp4", "w") as file:
            stream = file.add_stream(
                "libx264", FPS, {"x264-params": "bframes=2:b-adapt=0:scenecut=0"}, width=64, height=64
            )
            for step in steps:
                file.mux(stream.encode(av.VideoFrame.from_ndarray(step[TOP])))
            file.mux(stream.encode())
    return bale.open(path)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("lerobot")


@pytest.fixture(scope="module")
def loaded(folder):
    """What lerobot loads from each dataset. It runs once, because it takes long to start."""
    v3 = bale.open(GOLDEN / "v3.0-video")
    sources = {
        "from v2.1": (bale.open(GOLDEN / "v2.1-video"), {}),
        "from images": (bale.open(GOLDEN / "v3.0-image"), {}),
        "several files": (v3, {"shard_size": 2}),
        "B-frames": (with_b_frames(folder / "source"), {}),
        "reordered": (v3[::-2], {}),
        "trimmed": (v3.map(lambda episode: {"steps": {name: own[1:] for name, own in episode["steps"].items()}}), {}),
        "RLDS": (rlds_episodes(), {"fps": FPS}),
        "RLDS as av1": (rlds_episodes(), {"fps": FPS, "cameras": "av1"}),
        "RLDS as h264": (rlds_episodes(), {"fps": FPS, "cameras": "h264"}),
    }
    for name, (source, options) in sources.items():
        bale.write(folder / name, source, format="lerobot", **options)
    jobs = {name: ("read", folder / name) for name in sources}
    jobs["windows"] = ("read", folder / "several files", {TOP: [-1 / FPS, 0], "action": [0, 1 / FPS, 2 / FPS]})
    jobs |= {"write": ("write", folder / "theirs", "video"), "theirs": ("read", folder / "theirs")}
    return dict(zip(jobs, peer.run("v3.0", list(jobs.values())), strict=True))


def to_pixels(tensor):
    return (np.moveaxis(tensor, -3, -1) * 255).round()


@pytest.mark.parametrize("name", WRITTEN)
def test_lerobot_loads_the_right_frames_and_tasks(loaded, name):
    (steps, statistics), numbers = loaded[name], WRITTEN[name]
    assert [number_in(to_pixels(step[TOP])) for step in steps] == numbers
    assert [number_in(to_pixels(step[WRIST])) - 100 for step in steps] == numbers
    assert [step["task"] for step in steps] == list(map(task_of, numbers))
    assert [step["action"].tolist() for step in steps] == [[number, -number / 4] for number in numbers]
    assert [step["observation.pose"].tolist() for step in steps] == [[[number] * 3] * 2 for number in numbers]
    assert [step["index"] for step in steps] == list(range(len(numbers)))
    assert statistics["action"]["mean"][0] == pytest.approx(np.mean(numbers))


def test_the_statistics_agree(loaded):
    ours, theirs = loaded["from v2.1"][1], loaded["theirs"][1]
    for feature in ("action", "action.gripper", "timestamp", "index", TOP):
        assert ours[feature].keys() == theirs[feature].keys()
        for name in ("min", "max", "mean", "q50"):
            assert ours[feature][name].shape == theirs[feature][name].shape
        for name in ("min", "max", "mean"):
            assert ours[feature][name] == pytest.approx(theirs[feature][name], abs=0.03)


def test_windows_equal_lerobots(loaded, folder):
    windows = bale.open(folder / "several files").windows("steps", {TOP: [-1, 0], "action": range(3)})
    for ours, theirs in zip(windows, loaded["windows"][0], strict=True):
        for name in ("action", "action_is_pad", f"{TOP}_is_pad"):
            assert ours[name].tolist() == theirs[name].tolist()
        assert abs(bale.decode_images(ours[TOP], (64, 64)) - to_pixels(theirs[TOP])).max() <= 2


def test_bale_reads_what_lerobot_writes(loaded, folder):
    dataset = bale.open(folder / "theirs")
    for episode, expected in zip(dataset, episodes(), strict=True):
        assert episode["steps"]["task"] == [step["task"] for step in expected]
        assert [number_in(image.decode()) for image in episode["steps"][TOP]] == [
            number_in(own[TOP]) for own in expected
        ]
    assert bale.diff(dataset, GOLDEN / "v3.0-video", fields=["steps/action", "steps/note", "steps/timestamp"]).same

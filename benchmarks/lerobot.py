"""Epochs of shuffled windows over two cameras, beside LeRobotDataset under a DataLoader.

Both sides give float32 frames at the stored size with the channels first, a chunk of actions, the state and the task.
"""

from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import bale
from bale.runtime.cores import core_count
from benchmarks.footage import footage, restart_with_lerobot
from benchmarks.harness import Results, chosen, drain, memory_backed_folder, race

FPS, BATCH_SIZE, ACTIONS = 30, 16, 16
CAMERAS = ("observation.images.top", "observation.images.wrist")


class Case(NamedTuple):
    episodes: int
    length: int
    size: tuple[int, int]
    frames: list[int]


CASES = {
    "640 x 480, 2 frames": Case(4, 80, (480, 640), [-1, 0]),
    "640 x 480, 1 frame": Case(4, 80, (480, 640), [0]),
    "96 x 96, 2 frames": Case(16, 125, (96, 96), [-1, 0]),
}


def write(path: Path, case: Case) -> None:
    """bale encodes with lerobot's default settings: AV1, with a key frame every two frames."""

    def episode(number: int) -> dict[str, Any]:
        rng = np.random.default_rng(number)
        steps: dict[str, Any] = {
            camera: np.stack(list(footage(case.length, *case.size, 2 * number + index)))
            for index, camera in enumerate(CAMERAS)
        }
        steps |= {name: rng.random((case.length, 14), np.float32) for name in ("action", "observation.state")}
        return {"steps": steps | {"task": ["fold the towel"] * case.length}}

    bale.write(path, map(episode, range(case.episodes)), format="lerobot", fps=FPS, cameras="av1")


def prepare(size: tuple[int, int], batch: dict[str, Any], rng: Any = None) -> dict[str, Any]:
    return batch | {
        name: bale.decode_images(batch[name], size, dtype="float32", channels_first=True) for name in CAMERAS
    }


def measure(name: str, results: Results) -> None:
    import torch
    from lerobot.datasets.lerobot_dataset import LeRobotDataset

    case = CASES[name]
    offsets = dict.fromkeys((*CAMERAS, "observation.state"), case.frames) | {"action": list(range(ACTIONS))}
    with memory_backed_folder() as folder:
        write(folder / "robot", case)
        windows = bale.open(folder / "robot").windows("steps", offsets | {"task": [0]})
        transform = partial(prepare, case.size)
        ours = bale.Loader(windows, BATCH_SIZE, shuffle=True, batch_transform=transform, arrays="torch")
        seconds = {field: [offset / FPS for offset in own] for field, own in offsets.items()}
        dataset = LeRobotDataset("bale/robot", folder / "robot", delta_timestamps=seconds, video_backend="torchcodec")
        theirs = torch.utils.data.DataLoader(
            dataset, BATCH_SIZE, shuffle=True, num_workers=core_count(), persistent_workers=True
        )
        times = race({"LeRobotDataset": partial(drain, theirs), "bale": partial(drain, ours)})
        # This comes last, because lerobot's decoders must not exist before its workers fork.
        expected, found = dataset[7], transform(bale.collate([windows[7]]))
        for field in offsets:
            np.testing.assert_allclose(found[field].squeeze(), expected[field].squeeze(), atol=0.02)
    results.ratio("LeRobot windows", name, times, "LeRobotDataset")


if __name__ == "__main__":
    restart_with_lerobot("benchmarks.lerobot")
    results = Results()
    for name in chosen(CASES):
        measure(name, results)

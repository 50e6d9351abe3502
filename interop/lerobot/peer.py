"""Runs one release of lerobot: `peer.py JOBS RESULTS`, both of which are pickles."""

import importlib.util
import os
import pickle
import re
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).absolute().parents[2]
OVERLAYS = {"v3.0": ["lerobot"], "v2.1": ["lerobot-v2", "lerobot"]}


def environment(version, folder):
    """torchcodec needs FFmpeg's libraries. It gets those of PyAV, through links in `folder` with their usual names."""
    libraries = Path(importlib.util.find_spec("av").origin).parents[1] / "av.libs"
    for library in libraries.iterdir():
        if match := re.match(r"(lib(?:av|sw)\w+)-\w+(\.so\.\d+)", library.name):
            Path(folder, match[1] + match[2]).symlink_to(library)
    overlays = [str(Path(sys.prefix, "overlays", name)) for name in OVERLAYS[version]]
    return os.environ | {
        "PYTHONPATH": os.pathsep.join([*overlays, str(ROOT / "tests"), *filter(None, [os.getenv("PYTHONPATH")])]),
        "LD_LIBRARY_PATH": os.pathsep.join([str(folder), str(libraries)]),
        "HF_HOME": str(Path(folder, "hub")),
        "HF_HUB_OFFLINE": "1",
        "SVT_LOG": "1",
    }


def run(version, jobs):
    """Each job is the name of a function below and its arguments."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "jobs").write_bytes(pickle.dumps(jobs))
        command = [sys.executable, __file__, "jobs", "results"]
        subprocess.run(command, cwd=folder, env=environment(version, folder), check=True, timeout=600)
        return pickle.loads(Path(folder, "results").read_bytes())


def write(path, camera_dtype):
    import lerobot_samples as samples
    from lerobot.datasets.lerobot_dataset import CODEBASE_VERSION, LeRobotDataset

    camera = {"dtype": camera_dtype, "shape": (*samples.SIZE, 3), "names": ["height", "width", "channels"]}
    features = {
        samples.TOP: camera,
        samples.WRIST: dict(camera),
        "action": {"dtype": "float32", "shape": (2,), "names": ["x", "y"]},
        "action.gripper": {"dtype": "int64", "shape": (1,), "names": None},
        "observation.pose": {"dtype": "float32", "shape": (2, 3), "names": None},
        "note": {"dtype": "string", "shape": (1,), "names": None},
    }
    dataset = LeRobotDataset.create("bale/sample", samples.FPS, features, path, "toy", camera_dtype == "video")
    for steps in samples.episodes():
        for step in steps:
            if CODEBASE_VERSION == "v3.0":
                dataset.add_frame(step)
            else:
                task = step.pop("task")
                dataset.add_frame(step, task)
        dataset.save_episode()
    if CODEBASE_VERSION == "v3.0":
        dataset.finalize()


def read(path, windows=None):
    """Return every step with arrays in place of tensors, and the statistics."""
    from lerobot.datasets.lerobot_dataset import LeRobotDataset

    dataset = LeRobotDataset("bale/sample", path, delta_timestamps=windows, video_backend="torchcodec")
    steps = [dataset[number] for number in range(len(dataset))]
    steps = [{name: value if isinstance(value, str) else value.numpy() for name, value in own.items()} for own in steps]
    return steps, dataset.meta.stats


if __name__ == "__main__":
    jobs = pickle.loads(Path(sys.argv[1]).read_bytes())
    Path(sys.argv[2]).write_bytes(pickle.dumps([globals()[name](*arguments) for name, *arguments in jobs]))

"""Footage for the video benchmarks, and the environment in which their peers run."""

import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator

import numpy as np
import PIL.Image

_IS_READY = "BALE_BENCHMARK_HAS_OVERLAY"


def restart_with_lerobot(module: str) -> None:
    """Run `module` in a process that can import lerobot and torchcodec, unless this is that process."""
    if _IS_READY not in os.environ:
        from interop.lerobot.peer import environment

        with tempfile.TemporaryDirectory() as folder:
            command = [sys.executable, "-m", module, *sys.argv[1:]]
            sys.exit(subprocess.run(command, env=environment("v3.0", folder) | {_IS_READY: "1"}).returncode)


def footage(count: int, height: int, width: int, seed: int) -> Iterator[np.ndarray]:
    """A camera that pans over a photograph, with a little noise from its sensor."""
    from matplotlib.cbook import get_sample_data

    with get_sample_data("grace_hopper.jpg") as file:
        photo = np.asarray(PIL.Image.open(file).resize((width, height)))
    canvas = np.pad(photo.clip(0, 250), ((0, height), (0, width), (0, 0)), "symmetric")
    rng = np.random.default_rng(seed)
    noise, phase = rng.integers(0, 5, (8, height, width, 1), np.uint8), rng.uniform(0, 6, 2)
    for number in range(count):
        top, left = ((1 + np.sin(phase + number / np.array([170, 130]))) / 2 * (height, width)).astype(int)
        yield canvas[top : top + height, left : left + width] + noise[number % len(noise)]

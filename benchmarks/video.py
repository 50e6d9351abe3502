"""Random clips of 16 frames, resized to 224 x 224, beside torchcodec. Each clip opens its file, as in training."""

from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import av
import numpy as np

import bale
from bale.runtime.cores import core_count
from benchmarks.footage import footage, restart_with_lerobot
from benchmarks.harness import Job, Results, chosen, drain, memory_backed_folder, race

FRAMES, SIZE, VIDEO_LENGTH = 16, (224, 224), 300
Clip = tuple[Path, list[int]]


class Case(NamedTuple):
    size: tuple[int, int]
    stride: int
    clips: int
    key_interval: int = 250


CASES = {
    "340 x 256, stride 4": Case((256, 340), 4, 24),
    "1280 x 720, stride 4": Case((720, 1280), 4, 8, key_interval=60),
    "640 x 360, spread out": Case((360, 640), 18, 12, key_interval=60),
}


def write(path: Path, case: Case) -> None:
    with av.open(path, "w") as file:
        options = {"preset": "veryfast", "g": str(case.key_interval)}
        stream: Any = file.add_stream("libx264", 30, options, height=case.size[0], width=case.size[1])
        for pixels in footage(VIDEO_LENGTH, *case.size, 0):
            file.mux(stream.encode(av.VideoFrame.from_ndarray(pixels)))
        file.mux(stream.encode())


def with_bale(clip: Clip) -> Any:
    return bale.Video.from_file(clip[0]).decode(frames=clip[1], size=SIZE)


def with_torchcodec(seek_mode: str, resizes: bool, threads: int, clip: Clip) -> Any:
    """`resizes` lets the decoder resize. Otherwise torchvision does, from the layout that is fastest for it."""
    from torchcodec.decoders import VideoDecoder
    from torchcodec.transforms import Resize
    from torchvision.transforms.v2.functional import resize

    transforms = [Resize(SIZE)] if resizes else None
    decoder = VideoDecoder(clip[0], seek_mode=seek_mode, num_ffmpeg_threads=threads, transforms=transforms)
    frames = decoder.get_frames_at(clip[1]).data
    return (frames if resizes else resize(frames, SIZE)).permute(0, 2, 3, 1)


def measure(name: str, results: Results) -> None:
    import torch

    torch.set_num_threads(1)
    case, cores = CASES[name], core_count()
    with memory_backed_folder() as folder, ThreadPoolExecutor(cores) as pool:
        write(folder / "video.mp4", case)
        span = (FRAMES - 1) * case.stride + 1
        starts = np.random.default_rng(0).integers(VIDEO_LENGTH - span, size=case.clips).tolist()
        clips = [(folder / "video.mp4", list(range(start, start + span, case.stride))) for start in starts]
        jobs: dict[str, Job] = {"bale": lambda: drain(pool.map(with_bale, clips))}
        for seek_mode in ("exact", "approximate"):
            for resizes in (True, False):
                # The cores decode either a clip each, or one clip together.
                for threads, mapper in ((1, pool.map), (cores, map)):
                    decode = partial(with_torchcodec, seek_mode, resizes, threads)
                    assert abs(decode(clips[0]).numpy() - with_bale(clips[0]).astype(float)).mean() < 3
                    jobs[f"torchcodec: {seek_mode} {resizes} {threads}"] = partial(run, mapper, decode, clips)
        times = race(jobs)
    results.ratio("Video clips", name, times, "torchcodec")


def run(mapper: Any, decode: Any, clips: list[Clip]) -> None:
    drain(mapper(decode, clips))


if __name__ == "__main__":
    restart_with_lerobot("benchmarks.video")
    results = Results()
    for name in chosen(CASES):
        measure(name, results)

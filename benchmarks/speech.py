"""Decoding clips for a speech model, and ranges of long recordings, beside soundfile and soxr."""

import io

import numpy as np
import soundfile
import soxr

import bale
from benchmarks.harness import Results, chosen, drain, race

FORMATS = ("WAV", "FLAC", "MP3")
RATE = 16_000


def recording(seconds: int, rate: int, format: str, seed: int = 0) -> bytes:
    """A tone with noise, in mono."""
    noise = np.random.default_rng(seed).normal(0, 0.02, seconds * rate)
    soundfile.write(file := io.BytesIO(), np.sin(np.arange(len(noise)) / 9) / 4 + noise, rate, format=format)
    return file.getvalue()


def measure_clips(format: str, results: Results) -> None:
    clips = [recording(7, 44_100, format, seed) for seed in range(20)]

    def ours() -> None:
        drain(bale.Audio(clip).decode(rate=RATE, channels=1) for clip in clips)

    def theirs() -> None:
        drain(soxr.resample(*soundfile.read(io.BytesIO(clip), dtype="float32"), RATE) for clip in clips)

    times = race({"bale": ours, "soundfile and soxr": theirs})
    results.ratio("Audio, 7 s to 16 kHz", format, times, "soundfile and soxr")


def measure_ranges(format: str, results: Results) -> None:
    data, starts = recording(300, RATE, format), np.random.default_rng(0).integers(0, 290, 20).tolist()

    # Each range has a new `Audio`, as in a shuffled epoch, so nothing is remembered from the range before.
    def ours() -> None:
        drain(bale.Audio(data).decode(start=start, duration=3) for start in starts)

    def theirs() -> None:
        drain(soundfile.read(io.BytesIO(data), 3 * RATE, start * RATE, dtype="float32") for start in starts)

    times = race({"bale": ours, "soundfile": theirs})
    results.ratio("Audio, 3 s of 5 minutes", format, times, "soundfile")


if __name__ == "__main__":
    results = Results()
    for format in chosen(FORMATS):
        measure_clips(format, results)
        measure_ranges(format, results)

"""Decoding a range of audio: choosing the decoder, mixing channels, resampling, and scaling the samples."""

import contextlib
import math
import numbers
from collections.abc import Iterator
from typing import Any

import numpy as np

from bale.aliases import Array
from bale.runtime.extras import require
from bale.values.audio import headers
from bale.values.audio.ffmpeg_source import FFmpegSource
from bale.values.audio.lossless import SoundFileSource, WavSource
from bale.values.audio.mp3 import Mp3Source
from bale.values.audio.source import END, AudioSource, check_samples, to_float
from bale.values.ffmpeg import open_container
from bale.values.image_files import translate_decoder_errors
from bale.values.media import Media

_DTYPES = ("float32", "float64", "int16", "stored")
_SOUNDFILE_FORMATS = ("flac", "aiff", "caf", "au", "sph")
# The resampler's filter reaches less far than this to each side, in samples at the lower of the two rates.
_FILTER_REACH = 256
# The weights in the left channel of a stereo mix, as in ITU-R BS.775. The order is front left and right, centre,
# low frequencies, and then pairs of surround channels.
_LEFT_WEIGHTS = {6: (1, 0, 0.5**0.5, 0, 0.5**0.5, 0), 8: (1, 0, 0.5**0.5, 0, 0.5**0.5, 0, 0.5**0.5, 0)}


@contextlib.contextmanager
def open_audio(media: Media) -> Iterator[AudioSource | None]:
    """Open the first audio stream of a recording, or give None if it has none."""
    format, uses_soundfile = media.format, False
    # A failed read of a lazy value is no fault of the file, so these parts run outside `translate_decoder_errors`.
    if format in ("wav", "w64"):
        header = headers.read_wav_header(media)
        if WavSource.can_read(header):
            yield WavSource(media, header)
            return
        uses_soundfile = header.encoding in (headers.WAV_A_LAW, headers.WAV_MU_LAW)
    elif format in _SOUNDFILE_FORMATS:
        headers.check_whole(media, format)
        uses_soundfile = True
    elif format == "mp3" and (mp3 := getattr(media, "_mp3", None) or Mp3Source.open(media)):
        media._mp3 = mp3  # type: ignore[attr-defined]
        yield mp3
        return
    if uses_soundfile:
        with media._reader() as reader, translate_decoder_errors("audio"):
            if source := SoundFileSource.open(reader):
                with contextlib.closing(source):
                    yield source
                return
    with open_container(media) as container:
        yield FFmpegSource(media, container) if container.streams.audio else None


def _checked_count(value: Any, name: str) -> int | None:
    if value is None:
        return None
    if isinstance(value, bool) or not isinstance(value, numbers.Real) or value % 1 != 0:
        raise TypeError(f"{name} must be a whole number, not {value!r}")
    if not 0 < float(value) < 2**31:
        raise ValueError(f"{name} must be positive and below 2**31, not {value}")
    return int(float(value))


def _checked_seconds(value: Any, name: str) -> float:
    if isinstance(value, bool) or not isinstance(value, numbers.Real):
        raise TypeError(f"{name} must be a number of seconds, not {value!r}")
    if not float(value) >= 0:
        raise ValueError(f"{name} must be 0 or more seconds, not {value}")
    return float(value)


def _checked_dtype(dtype: Any) -> str:
    name = dtype if isinstance(dtype, str) or dtype is None else np.dtype(dtype).name
    if name not in _DTYPES:
        raise ValueError(f"dtype must be one of {', '.join(map(repr, _DTYPES))}, not {dtype!r}")
    return str(name)


def decode_audio(
    media: Media, rate: Any, channels: Any, start: Any, duration: Any, dtype: Any, max_samples: int
) -> Array | None:
    """Do the work of `Audio.decode`. Return None if the recording has no audio stream."""
    rate, channels, dtype = _checked_count(rate, "rate"), _checked_count(channels, "channels"), _checked_dtype(dtype)
    start = _checked_seconds(start, "start")
    duration = math.inf if duration is None else _checked_seconds(duration, "duration")
    with open_audio(media) as source:
        if source is None:
            return None
        rate, channels = rate or source.rate, channels or source.channels
        first = round(min(start * rate, END))
        count = round(min(duration * rate, END))
        source_first, source_end, skipped = _source_range(first, count, source.rate, rate)
        # It is raised outside the block, where it is not taken for a decoder's complaint.
        refusal = _refusal(source, rate, channels, dtype)
        if not refusal:
            samples = source.read(source_first, source_end, max_samples, dtype == "stored")
    if refusal:
        raise ValueError(refusal)

    is_unchanged = (rate, channels) == (source.rate, source.channels)
    if dtype == "stored" or (is_unchanged and dtype == samples.dtype.name == "int16"):
        return np.require(samples, requirements=["C", "W"])
    # Rounding half up gives the resampler's own length.
    count = max(0, min(count, (2 * samples.shape[1] * rate + source.rate) // (2 * source.rate) - skipped))
    check_samples(count * channels, max_samples)
    may_overshoot = source.is_lossy if samples.dtype.kind == "f" else rate != source.rate
    samples = _mix_down(to_float(samples, np.float64 if dtype == "float64" else np.float32), channels)
    if rate != source.rate:
        samples = _resample(samples, source.rate, rate, skipped, count)
    samples = samples.repeat(channels, 0) if len(samples) < channels else np.require(samples, requirements=["C", "W"])
    if dtype == "int16":
        samples = np.nan_to_num(samples * 32768).round().clip(-32768, 32767).astype(np.int16)
    elif may_overshoot:
        samples.clip(-1, 1, out=samples)
    return samples


def _refusal(source: AudioSource, rate: int, channels: int, dtype: str) -> str | None:
    if dtype == "stored" and (rate, channels) != (source.rate, source.channels):
        return 'dtype="stored" cannot change the rate or the channels. Pass dtype="float32" or "int16"'
    if channels in (1, source.channels) or source.channels == 1 or (channels == 2 and source.channels in _LEFT_WEIGHTS):
        return None
    return f"There is no standard mix of {source.channels} channels to {channels}. Pass channels=1, or leave it out"


def _source_range(first: int, count: int, source_rate: int, rate: int) -> tuple[int, int, int]:
    """Return the range to decode for `count` samples from `first`, and how many resampled ones come before `first`.

    The range is wider by the filter's reach. It begins at an instant at which both rates have a sample, so that the
    resampled samples lie at the same instants as those of the whole file.
    """
    if rate == source_rate:
        return first, min(first + count, END), 0
    divisor = math.gcd(source_rate, rate)
    source_period, period = source_rate // divisor, rate // divisor
    margin = _FILTER_REACH * -(-source_rate // rate)
    periods = max(0, first * source_rate // rate - margin) // source_period
    end = (first + count) * source_rate // rate + margin
    return min(periods * source_period, END), min(end, END), first - periods * period


def _mix_down(samples: Array, channels: int) -> Array:
    if channels >= len(samples):
        return samples
    if channels == 1:
        # Adding rows is much faster than `mean` across interleaved channels.
        total: Array = sum(samples[1:], samples[0])
        return (total / len(samples))[None]
    left = np.array(_LEFT_WEIGHTS[len(samples)], samples.dtype)
    right = left[[1, 0, 2, 3, 5, 4, 7, 6][: len(left)]]
    return np.einsum("mc,cs->ms", np.stack([left, right]) / left.sum(), samples)  # type: ignore[no-any-return]


def _resample(samples: Array, source_rate: int, rate: int, skipped: int, count: int) -> Array:
    if not count:
        return samples[:, :0]
    soxr = require("soxr", "media", "Resampling audio")
    result: Array = soxr.resample(samples[0] if len(samples) == 1 else samples.T, source_rate, rate)
    result = result.reshape(-1, len(samples))[skipped : skipped + count].T
    # The resampler works out its length in floats, and may round an exact half down.
    return result if result.shape[1] == count else np.pad(result, ((0, 0), (0, count - result.shape[1])))

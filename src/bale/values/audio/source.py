"""What the audio decoders have in common: each reads a range of samples at the file's own rate.

A sample's position is its index in a decode of the whole file. Arrays have the shape (channels, samples).
"""

import abc

import numpy as np

from bale.aliases import Array
from bale.errors import CorruptError, LimitError
from bale.values.media import Media

MAX_SAMPLES = 2**29
# The end of a range that runs to the end of the file.
END = 1 << 62


class AudioSource(abc.ABC):
    """An open audio stream."""

    rate: int
    channels: int
    # Lossy decoders overshoot full scale, whereas a file of floats may exceed it on purpose.
    is_lossy = False

    @abc.abstractmethod
    def duration(self) -> float | None:
        """Return the length in seconds."""

    @abc.abstractmethod
    def read(self, first: int, end: int, max_samples: int, keeps_padding: bool) -> Array:
        """Return the samples from `first` up to `end`, or fewer if the file ends, in the codec's dtype.

        The array may be a read-only view. `keeps_padding` keeps the silence that fills an MP4 track's last frame.
        """


def check_samples(count: int, max_samples: int) -> None:
    if count > max_samples:
        raise LimitError(
            f"decoding would produce at least {count:,} samples, which exceeds max_samples={max_samples}. "
            "Pass start= and duration=, or raise max_samples="
        )


def cut_off(format: str, detail: str) -> CorruptError:
    return CorruptError(f"the {format} file is cut off: {detail}")


def skip_id3(media: Media, offset: int = 0) -> int:
    """Return the offset after any ID3v2 tags at `offset`."""
    while (header := media._read(offset, offset + 10)).startswith(b"ID3") and len(header) == 10:
        has_footer = bool(header[5] & 0x10)
        offset += 10 + 10 * has_footer + sum((byte & 0x7F) << (21 - 7 * i) for i, byte in enumerate(header[6:]))
    return offset


def to_float(samples: Array, dtype: type[np.floating] = np.float32) -> Array:
    """Scale integers so that full scale is 1. Floats keep their values, and may be returned without a copy."""
    if samples.dtype.kind == "f":
        return samples.astype(dtype, copy=False)
    result = samples.astype(dtype)
    if samples.dtype.kind == "u":
        result -= 128
    result *= 2.0 ** (1 - 8 * samples.itemsize)
    return result

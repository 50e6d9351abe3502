"""Audio in which any sample can be reached directly: plain WAV files with NumPy, and the rest with libsndfile."""

from typing import Any

import numpy as np

from bale.aliases import Array
from bale.errors import CorruptError
from bale.io.seekable import SeekableReader
from bale.runtime.extras import require
from bale.values.audio.headers import WAV_FLOATS, WAV_INTEGERS, WavHeader
from bale.values.audio.source import END, AudioSource, check_samples
from bale.values.media import Media

# The dtype for each encoding and number of bytes. Three bytes become the upper bytes of an int32.
_WAV_DTYPES = {
    (WAV_INTEGERS, 1): "u1",
    (WAV_INTEGERS, 2): "i2",
    (WAV_INTEGERS, 3): "i4",
    (WAV_INTEGERS, 4): "i4",
    (WAV_FLOATS, 4): "f4",
    (WAV_FLOATS, 8): "f8",
}
_SUBTYPE_DTYPES = dict.fromkeys(["PCM_S8", "PCM_U8", "PCM_16", "ULAW", "ALAW", "ALAC_16"], "int16") | {
    **dict.fromkeys(["PCM_24", "PCM_32", "ALAC_20", "ALAC_24", "ALAC_32"], "int32"),
    "FLOAT": "float32",
    "DOUBLE": "float64",
}


class WavSource(AudioSource):
    """Integer or float samples in a WAV file."""

    def __init__(self, media: Media, header: WavHeader) -> None:
        self._media, self._header = media, header
        self.rate, self.channels = header.rate, header.channels
        self._length = (header.end - header.start) // header.block_size

    @staticmethod
    def can_read(header: WavHeader) -> bool:
        return (header.encoding, header.block_size // header.channels) in _WAV_DTYPES

    def duration(self) -> float:
        return self._length / self.rate

    def read(self, first: int, end: int, max_samples: int, keeps_padding: bool) -> Array:
        header, first, end = self._header, min(first, self._length), min(end, self._length)
        check_samples((end - first) * self.channels, max_samples)
        data = self._media._read(header.start + first * header.block_size, header.start + end * header.block_size)
        width, order = header.block_size // self.channels, "<" if header.byte_order == "little" else ">"
        dtype = np.dtype(_WAV_DTYPES[header.encoding, width])
        if width == 3:
            # Each int32 takes in one byte of a neighbour, which the mask clears.
            padded = b"\0" + data if order == "<" else data + b"\0"
            samples: Array = np.ndarray(len(data) // 3, f"{order}i4", padded, strides=(3,)) & -256
        else:
            samples = np.frombuffer(data, dtype.newbyteorder(header.byte_order)).astype(dtype, copy=False)
        return samples.reshape(-1, self.channels).T


class SoundFileSource(AudioSource):
    """FLAC, ALAC in CAF, and plain or companded samples. libFLAC verifies each frame's checksum."""

    def __init__(self, file: Any) -> None:
        self._file, self.rate, self.channels = file, file.samplerate, file.channels

    @classmethod
    def open(cls, reader: SeekableReader) -> "SoundFileSource | None":
        """Return None for what is left to FFmpeg: other codecs, and FLAC that does not state its length."""
        soundfile = require("soundfile", "media", "Decoding audio")
        try:
            file = soundfile.SoundFile(reader)
        except soundfile.LibsndfileError:
            return None
        if file.subtype in _SUBTYPE_DTYPES and 0 < file.frames < END:
            return cls(file)
        file.close()
        return None

    def close(self) -> None:
        self._file.close()

    def duration(self) -> float:
        return int(self._file.frames) / self.rate

    def read(self, first: int, end: int, max_samples: int, keeps_padding: bool) -> Array:
        file, subtype = self._file, self._file.subtype
        count = max(0, min(end, file.frames) - first)
        check_samples(count * self.channels, max_samples)
        samples: Array = np.empty((count, self.channels), _SUBTYPE_DTYPES[subtype])
        try:
            if count and first:
                file.seek(first)
            found = file.buffer_read_into(samples, samples.dtype.name) if count else 0
        except RuntimeError as error:
            raise CorruptError(f"the {file.format} file is cut off or damaged ({error})") from error
        if found < count:
            raise CorruptError(f"the {file.format} file is cut off or damaged at {(first + found) / self.rate:g} s")
        if subtype in ("PCM_S8", "PCM_U8") and file.format != "FLAC":
            samples = ((samples >> 8) + 128).astype(np.uint8)
        return samples.T

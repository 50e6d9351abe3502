"""`Audio`: encoded audio that is decoded on request.

`decoder` chooses an `AudioSource` for the file's format, reads a range of samples from it, mixes the channels and
resamples. The sources are in `lossless`, `mp3` and `ffmpeg_source`. The other modules parse containers, to find exact
positions and to detect files that are cut off.
"""

from typing import Any, ClassVar

from bale.aliases import Array
from bale.errors import CorruptError
from bale.values.audio.source import MAX_SAMPLES, skip_id3
from bale.values.html_preview import player_figure_html
from bale.values.media import Media


class Audio(Media):
    """An encoded audio file, which is decoded only on request. Decoding needs the `media` extra.

    Args:
        data: The bytes of the file. To read a path, use `Audio.from_file`.

    Examples:
        >>> audio = bale.Audio.from_file("speech.wav")
        >>> audio.metadata
        {'duration': 2.0, 'sample_rate': 48000, 'channels': 2}
    """

    __module__ = "bale"

    # `_mp3` keeps the places of an MP3 file's frames from one range to the next.
    __slots__ = ("_mp3",)

    _signatures: ClassVar[dict[str, bytes]] = {
        "wav": rb"(RIFF|RIFX|RF64|BW64)....WAVE",
        "flac": rb"fLaC",
        "ogg": rb"OggS",
        "m4a": rb"....ftyp",
        "aiff": rb"FORM....AIF[FC]",
        "aac": rb"\xff[\xf0\xf1\xf8\xf9]",
        "mp3": rb"ID3|\xff[\xe2\xe3\xf2\xf3\xfa\xfb]",
        "w64": rb"riff\x2e\x91\xcf\x11",
        "caf": rb"caff\x00\x01",
        "au": rb"\.snd\x00\x00|dns\...\x00\x00",
        "sph": rb"NIST_1A\n",
        "mka": rb"\x1a\x45\xdf\xa3",
    }

    def __getstate__(self) -> tuple[None, dict[str, Any]]:
        return None, {"_data": self._data}

    def _repr_html_(self) -> str:
        return player_figure_html("audio", self)

    @property
    def format(self) -> str:
        """The format detected from the bytes, such as `"wav"` or `"flac"`, or `"unknown"`."""
        format = super().format
        if format == "mp3" and (start := skip_id3(self)):  # Taggers put ID3 before FLAC and AAC too.
            tagged = self._detect_format(self._read(start, start + 16))
            return tagged if tagged in ("flac", "aac") else format
        return format

    @property
    def metadata(self) -> dict[str, Any]:
        """The `duration` in seconds, the `sample_rate` and the number of `channels`. An unknown property is None."""
        from bale.values.audio.decoder import open_audio  # Imported late, to keep `import bale` fast.

        with open_audio(self) as source:
            if source is None:
                raise CorruptError("the file has no audio stream")
            return {"duration": source.duration(), "sample_rate": source.rate, "channels": source.channels}

    def decode(
        self,
        *,
        rate: int | None = None,
        channels: int | None = None,
        start: float = 0,
        duration: float | None = None,
        dtype: Any = "float32",
        max_samples: int = MAX_SAMPLES,
    ) -> Array:
        """Decode the audio, or a range of it, to an array of shape (channels, samples).

        A range has the same samples as the corresponding slice of the whole result. A range that extends past the end
        of the audio is therefore shorter than `duration`.

        Args:
            rate: The sample rate to resample to. By default, the stored rate is kept.
            channels: The number of channels. 1 averages the stored channels, and 2 downmixes 5.1 and 7.1 audio. Mono
                audio is repeated to any number of channels.
            start: The start of the range, in seconds.
            duration: The length of the range, in seconds. By default, the range extends to the end.
            dtype: `"float32"` or `"float64"` for samples in [-1, 1], `"int16"`, or `"stored"` for the codec's own type
                and scale.
            max_samples: The limit on the samples of all channels together, both before and after resampling. The
                default is `2**29`.

        Examples:
            >>> audio = bale.Audio.from_file("speech.wav")
            >>> audio.decode(rate=16_000, channels=1, start=0.5, duration=1).shape
            (1, 16000)
        """
        from bale.values.audio.decoder import decode_audio  # Imported late, to keep `import bale` fast.

        samples = decode_audio(self, rate, channels, start, duration, dtype, max_samples)
        if samples is None:
            raise CorruptError("the file has no audio stream")
        return samples

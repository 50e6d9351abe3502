"""Ranges, resampling, channels and damage, for every way that audio is decoded."""

import functools
import io
import pickle
import struct
import tarfile
import tracemalloc
from pathlib import Path

import av
import numpy as np
import pytest
import soundfile
import soxr
from media_samples import picture_file, video_file
from support import run_python

import bale

RATE = 24_000
LENGTH = 4 * RATE + 37
ID3V2, ID3V1 = b"ID3\3\0\0\0\0\0\x14" + bytes(20), b"TAG" + bytes(125)
TRAILERS = b"APETAGEX" + bytes(56) + b"LYRICSBEGININD0000211000021LYRICS200" + ID3V1


def signal(channels=1, length=LENGTH):
    """A rising tone, so that a shift shows, with bursts of noise, so that codecs change their block size."""
    time = np.arange(length) / RATE
    noise = np.random.default_rng(0).normal(0, 0.03, length) * (np.sin(9 * time) > 0.7)
    return np.float32([0.3 * np.sin(2 * np.pi * (200 + 50 * i + 40 * time) * time) + noise for i in range(channels)])


def with_soundfile(format, subtype=None, samples=None, **options):
    samples = signal(2) if samples is None else samples
    soundfile.write(file := io.BytesIO(), samples.T, RATE, subtype, format=format, **options)
    return file.getvalue()


def with_ffmpeg(format, codec, bit_rate=32_000, **options):
    with av.open(file := io.BytesIO(), "w", format=format, options=options) as container:
        # Without noise substitution, whose random numbers depend on where decoding began.
        stream = container.add_stream(codec, RATE, {"aac_pns": "0"} if codec == "aac" else {}, layout="mono")
        stream.codec_context.bit_rate = bit_rate
        frame = av.AudioFrame.from_ndarray(signal(), "fltp", "mono")
        frame.sample_rate, frame.pts = RATE, 0
        container.mux([*stream.encode(frame), *stream.encode()])
    return file.getvalue()


def flac_stating(length):
    data = file_of("flac")
    return data[:21] + (data[21] >> 4 << 36 | length).to_bytes(5) + data[26:]


# Each file's format, and how it is made.
FILES = {
    "wav": ("wav", lambda: with_soundfile("WAV")),
    "8 bits": ("wav", lambda: with_soundfile("WAV", "PCM_U8")),
    "24 bits": ("wav", lambda: with_soundfile("WAVEX", "PCM_24")),
    "rifx": ("wav", lambda: with_soundfile("WAV", "PCM_24", endian="BIG")),
    "rf64": ("wav", lambda: with_soundfile("RF64", "FLOAT")),
    "mu-law": ("wav", lambda: with_soundfile("WAV", "ULAW")),
    "w64": ("w64", lambda: with_soundfile("W64")),
    "aiff": ("aiff", lambda: with_soundfile("AIFF")),
    "caf": ("caf", lambda: with_soundfile("CAF", "ALAC_16")),
    "au": ("au", lambda: with_soundfile("AU")),
    "sphere": ("sph", lambda: with_soundfile("NIST")),
    "flac": ("flac", lambda: with_soundfile("FLAC")),
    "flac, tagged": ("flac", lambda: ID3V2 + file_of("flac") + ID3V1),
    "flac, no length": ("flac", lambda: flac_stating(0)),
    "mp3": ("mp3", lambda: with_soundfile("MP3")),
    "mp3, tagged": ("mp3", lambda: ID3V2 + file_of("mp3") + TRAILERS),
    "mp3, constant": ("mp3", lambda: with_ffmpeg("mp3", "libmp3lame", 8000)),
    "mp3, no header": ("mp3", lambda: with_ffmpeg("mp3", "libmp3lame", write_xing="0")),
    "vorbis": ("ogg", lambda: with_soundfile("OGG")),
    "opus": ("ogg", lambda: with_ffmpeg("ogg", "libopus")),
    "m4a": ("m4a", lambda: with_ffmpeg("mp4", "aac", movflags="frag_keyframe+empty_moov")),
    "m4a, edit list": ("m4a", lambda: with_ffmpeg("mp4", "aac", 64_000)),
    "adts": ("aac", lambda: with_ffmpeg("adts", "aac")),
    "matroska": ("mka", lambda: with_ffmpeg("matroska", "aac")),
    "webm": ("mka", lambda: with_ffmpeg("webm", "libopus")),
}
# These do not say how much the encoder added.
PADDED = {"mp3, no header", "m4a", "adts", "matroska"}


@functools.cache
def file_of(name):
    return FILES[name][1]()


@pytest.mark.parametrize("name", FILES)
def test_a_range_is_a_slice_of_the_whole(name, capfd):
    audio = bale.Audio(file_of(name))
    metadata, whole = audio.metadata, audio.decode()
    assert (audio.format, whole.dtype) == (FILES[name][0], np.float32)
    assert whole.shape == (metadata["channels"], round(metadata["duration"] * metadata["sample_rate"]))
    for rate in (metadata["sample_rate"], 22_050):
        whole = audio.decode(rate=rate)
        for start in (0, 0.013, 1.7001, 3.21, 3.9, 60):
            part = bale.Audio(audio.data).decode(rate=rate, start=start, duration=0.5)
            assert part.flags.carray
            np.testing.assert_allclose(part, whole[:, round(start * rate) :][:, : rate // 2], atol=1e-4)
    assert capfd.readouterr().err == ""


@pytest.mark.parametrize("name", sorted(FILES.keys() - PADDED - {"mp3, constant"}))
def test_the_samples_are_those_that_were_encoded(name):
    samples = bale.Audio(file_of(name)).decode(rate=RATE)
    assert samples.shape[1] == LENGTH
    assert np.abs(samples[0] - signal()[0]).mean() < 0.025


def test_an_mp3_file_is_trimmed_as_its_header_says():
    # The delay that FFmpeg writes there depends on its version, so another decoder is the reference.
    data = file_of("mp3, constant")
    np.testing.assert_allclose(bale.Audio(data).decode()[0], soundfile.read(io.BytesIO(data))[0], atol=1e-3)


@pytest.mark.parametrize("name", FILES)
def test_a_cut_file_is_an_error(name, capfd):
    data = file_of(name)
    for size in (5, 30, len(data) // 2 + 1, len(data) - 301):
        with pytest.raises(bale.CorruptError):
            bale.Audio(data[:size]).decode()
    assert capfd.readouterr().err == ""


@pytest.mark.parametrize("name", ["flac", "flac, no length", "vorbis", "opus"])
def test_a_changed_bit_is_an_error_where_there_are_checksums(name):
    data = file_of(name)
    for offset in range(len(data) // 2, len(data) * 7 // 8, len(data) // 16):
        audio = bale.Audio(data[:offset] + bytes([data[offset] ^ 16]) + data[offset + 1 :])
        for start in (0, 1.6):
            with pytest.raises(bale.CorruptError):
                audio.decode(start=start)


def test_a_missing_ogg_page_is_an_error():
    pages = file_of("opus").split(b"OggS")
    for kept in (pages[:-1], pages[:4] + pages[5:]):
        with pytest.raises(bale.CorruptError, match="page"):
            bale.Audio(b"OggS".join(kept)).decode()


@pytest.mark.parametrize(("name", "between"), [("mp3", ID3V1 + ID3V2), ("vorbis", b"")])
def test_joined_files_decode_whole(name, between):
    second = with_soundfile("OGG") if name == "vorbis" else file_of(name)
    audio = bale.Audio(file_of(name) + between + second)
    whole = audio.decode()
    assert 2 * LENGTH <= whole.shape[1] == round(audio.metadata["duration"] * RATE)
    np.testing.assert_allclose(audio.decode(start=6), whole[:, 6 * RATE :], atol=1e-4)


def test_a_wav_whose_sizes_are_zero_decodes():
    data = file_of("wav")
    streamed = data[:4] + bytes(4) + data[8:40] + bytes(4) + data[44:]
    assert np.array_equal(bale.Audio(streamed).decode(), bale.Audio(data).decode())


def test_an_edit_list_trims_audio():
    data = file_of("m4a, edit list")
    offset = data.index(b"elst") + 12
    (ticks_per_second,) = struct.unpack_from(">I", data, data.index(b"mvhd") + 16)
    edit = struct.pack(">Ii", 5 * ticks_per_second // 2, 1024 + RATE)
    trimmed = bale.Audio(data[:offset] + edit + data[offset + 8 :])
    expected = bale.Audio(data).decode(start=1, duration=2.5)
    np.testing.assert_allclose(trimmed.decode(), expected, atol=1e-4)
    np.testing.assert_allclose(trimmed.decode(start=2), expected[:, 2 * RATE :], atol=1e-4)


@pytest.mark.parametrize("name", ["wav", "8 bits", "24 bits", "rf64", "mu-law", "flac", "mp3", "m4a, edit list"])
def test_stored_samples_are_those_of_ffmpeg(name):
    with av.open(io.BytesIO(file_of(name))) as container:
        frames = list(container.decode(audio=0))
    expected = np.hstack(
        [f.to_ndarray() if f.format.is_planar else f.to_ndarray().reshape(f.samples, -1).T for f in frames]
    )
    np.testing.assert_array_equal(bale.Audio(file_of(name)).decode(dtype="stored"), expected, strict=True)


def test_resampling_is_that_of_soxr():
    audio = bale.Audio(file_of("flac"))
    np.testing.assert_allclose(audio.decode(rate=16_000), soxr.resample(audio.decode().T, RATE, 16_000).T, atol=1e-6)


def test_channels_are_mixed():
    def mixed(levels, channels):
        return bale.Audio(with_soundfile("WAV", "FLOAT", np.float32(levels)[:, None])).decode(channels=channels)[:, 0]

    assert mixed([0.5, 0.25], 1).tolist() == [0.375]
    assert mixed([0.5], 2).tolist() == [0.5, 0.5]
    assert mixed([1, 0, 1, 1, 1, 0], 2) == pytest.approx([1, 0.2929], abs=1e-4)
    with pytest.raises(ValueError, match="3 channels to 2"):
        mixed([0, 0, 0], 2)


def test_overshoot_is_clipped_but_a_file_of_floats_keeps_its_values():
    square = np.sign(signal(length=RATE)) * 0.999
    assert np.abs(bale.Audio(with_soundfile("MP3", samples=square)).decode()).max() == 1
    assert np.abs(bale.Audio(with_soundfile("WAV", samples=square)).decode(rate=16_000)).max() == 1
    loud = bale.Audio(with_soundfile("WAV", "FLOAT", np.float32([[-3, 0.5, 2]])))
    assert loud.decode(dtype=np.float64).tolist() == [[-3, 0.5, 2]]
    assert loud.decode(dtype="int16").tolist() == [[-32768, 16384, 32767]]


@pytest.mark.parametrize("name", ["wav", "flac", "mp3", "mp3, no header", "vorbis", "m4a, edit list"])
def test_max_samples_limits_the_range_and_the_result(name):
    audio = bale.Audio(file_of(name))
    assert audio.decode(start=2, duration=0.1, max_samples=5000).shape[1] == 2400
    for options in ({}, {"start": 2}, {"duration": 0.1, "rate": 96_000}):
        with pytest.raises(bale.LimitError, match="max_samples=5000"):
            audio.decode(max_samples=5000, **options)


def test_a_header_that_overstates_the_length_is_refused():
    with pytest.raises(bale.LimitError):
        bale.Audio(flac_stating(2**35)).decode()
    with pytest.raises(bale.CorruptError):
        bale.Audio(flac_stating(2 * LENGTH)).decode()


@pytest.mark.parametrize(
    "options",
    [
        {"start": -1},
        {"duration": np.nan},
        {"rate": 0},
        {"rate": 0.5},
        {"dtype": "int8"},
        {"dtype": "stored", "rate": 8},
    ],
    ids=str,
)
def test_wrong_options_are_named(options):
    with pytest.raises((TypeError, ValueError), match=next(iter(options))):
        bale.Audio(file_of("flac")).decode(**options)


def test_a_video_takes_the_same_options():
    assert bale.Video(video_file(has_sound=True)).audio(rate=16_000, channels=1, start=0.1, duration=0.2).shape == (
        1,
        3200,
    )


def test_what_is_remembered_of_an_mp3_is_not_pickled():
    audio = bale.Audio(file_of("mp3"))
    audio.decode(start=3)
    assert pickle.dumps(audio) == pickle.dumps(bale.Audio(audio.data))


@pytest.mark.parametrize("name", ["wav", "flac", "mp3, constant", "vorbis", "m4a, edit list", "webm"])
def test_a_value_that_refers_to_a_file_gives_the_same_range(name, monkeypatch):
    monkeypatch.setattr("bale.formats.media_folder.rows._MAX_LOADED_RECORDING", 0)
    Path("clips").mkdir()
    Path(f"clips/a.{FILES[name][0]}").write_bytes(file_of(name))
    lazy, loaded = bale.open("clips")[0]["audio"], bale.Audio(file_of(name))
    assert lazy._is_lazy
    assert np.array_equal(lazy.decode(start=3, duration=0.5), loaded.decode(start=3, duration=0.5))


def test_a_large_file_is_not_loaded_for_a_range_or_for_stats():
    Path("clips").mkdir()
    soundfile.write("clips/long.w64", np.zeros(20_000_000, np.int16), 8000)
    assert bale.stats("clips")["fields"]["audio"]["duration"]["max"] == 2500
    tracemalloc.start()
    try:
        assert bale.open("clips")[0]["audio"].decode(start=2000, duration=1).shape == (1, 8000)
        bale.stats("clips")
        assert tracemalloc.get_traced_memory()[1] < 5e6
    finally:
        tracemalloc.stop()


def test_stats_describe_recordings():
    video = bale.Video(video_file(has_sound=True))
    bale.write("a.bale", [{"audio": bale.Audio(data), "video": video} for data in (file_of("flac"), b"no audio")])
    fields = bale.stats("a.bale")["fields"]
    audio = fields["audio"]
    assert (audio["duration"]["max"], audio["sample_rate"]["max"], audio["unreadable"]) == (LENGTH / RATE, RATE, 1)
    assert [fields["video"][name]["max"] for name in ("fps", "frames", "height", "width")] == [10, 5, 16, 32]
    run_python(
        "import sys, bale; sys.modules['av'] = sys.modules['soundfile'] = None\n"
        "assert bale.stats('a.bale')['fields']['video']['formats'] == {'mp4': 2}"
    )


def test_webdataset_members_have_the_extension_of_their_media():
    image = bale.Image(picture_file("PNG"))
    records = [
        {"__key__": "a", "audio": bale.Audio(file_of("sphere")), "image": image, "au": b"bytes"},
        {"__key__": "b", "audio": bale.Audio(b"unknown"), "image": image, "image.png": image},
    ]
    bale.write("a.tar", records)
    with tarfile.open("a.tar") as tar:
        assert tar.getnames() == ["a.audio.sph", "a.image.png", "a.au", "b.audio", "b.image", "b.image.png"]
    assert list(bale.open("a.tar")) == records

"""Audio and video files that are valid but look damaged must decode, and damaged ones must still raise."""

import io
import struct
import wave

import av
import numpy as np
import pytest

import bale

SAMPLES = np.arange(5001, dtype=np.int16)[None]


def wav_file():
    file = io.BytesIO()
    with wave.open(file, "wb") as writer:
        writer.setparams((1, 2, 16000, 0, "NONE", ""))
        writer.writeframes(SAMPLES.tobytes())
    return file.getvalue()


@pytest.mark.parametrize("size", [0xFFFFFFFF, 0x7FFFF000, 0x7FFFFFFF, 0x80000000], ids=hex)
def test_a_wav_that_was_written_to_a_pipe_decodes(size):
    data = wav_file()
    streamed = (
        data[:4] + struct.pack("<I", min(size + 36, 2**32 - 1)) + data[8:40] + struct.pack("<I", size) + data[44:]
    )
    assert np.array_equal(bale.Audio(streamed).decode(dtype="stored"), SAMPLES)
    with pytest.raises(bale.CorruptError, match="cut off"):
        bale.Audio(data[:-100]).decode()


def test_a_title_that_is_not_utf8_is_tolerated():
    data = wav_file()
    titled = bale.Audio(data[:36] + b"LIST\x12\0\0\0INFOINAM\x06\0\0\0Caf\xe9\0\0" + data[36:])
    assert np.array_equal(titled.decode(dtype="stored"), SAMPLES)
    assert titled.metadata["sample_rate"] == 16000


def test_an_edit_list_trims_a_video_and_truncation_is_still_detected():
    with av.open("x.mp4", "w", options={"movflags": "faststart"}) as container:
        stream = container.add_stream("mpeg4", 10, width=32, height=16, options={"g": "5"})
        for i in range(30):
            container.mux(stream.encode(av.VideoFrame.from_ndarray(np.full((16, 32, 3), 8 * i, np.uint8))))
        container.mux(stream.encode())
    data = bale.Video.from_file("x.mp4").data
    offset = data.index(b"elst") + 12
    trimmed = data[:offset] + struct.pack(">Ii", 1000, 10 * 1024) + data[offset + 8 :]
    assert np.array_equal(bale.Video(trimmed).decode(), bale.Video(data).decode()[10:20])
    with av.open("x.mp4") as container:
        between_packets = [packet.pos for packet in container.demux()][20]
    with pytest.raises(bale.CorruptError, match="cut off"):
        bale.Video(data[:between_packets]).decode()

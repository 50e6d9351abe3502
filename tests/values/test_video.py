"""Chosen frames of a video equal those of FFmpeg's own full decode, and cost no more than they must."""

import functools
import io
import os
import pickle
import struct
from fractions import Fraction
from pathlib import Path
from unittest.mock import patch

import av
import numpy as np
import pytest
from servers import serving

import bale
from bale.values.video_frames import FrameReference
from bale.values.video_reader import VideoReader

COUNT = 50
CANVAS = np.random.default_rng(0).integers(0, 256, (8, 40, 3), np.uint8).repeat(8, 0).repeat(8, 1)
UNEVEN = np.random.default_rng(0).integers(10, 90, COUNT).cumsum().tolist()
B_FRAMES = {"g": "12", "bf": "3", "b_strategy": "0"}
X265 = "log-level=none:keyint=12:pools=none:frame-threads=1"


def encoded(
    container="mp4", codec="libx264", options=B_FRAMES, stamps=range(COUNT), rate=25, pix_fmt="yuv420p", **muxing
):
    with av.open(file := io.BytesIO(), "w", container, options=muxing) as output:
        stream = output.add_stream(codec, rate, dict(options), width=96, height=64, pix_fmt=pix_fmt)
        for i, stamp in enumerate(stamps):
            frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(CANVAS[:, 3 * i : 3 * i + 96]))
            frame.pts = stamp
            output.mux(stream.encode(frame))
        output.mux(stream.encode())
    return file.getvalue()


def with_edit(data, milliseconds, first_frame):
    at = data.index(b"elst") + 12
    [delay] = struct.unpack_from(">i", data, at + 4)
    return data[:at] + struct.pack(">Ii", milliseconds, delay + int(512 * first_frame)) + data[at + 8 :]


def without_first_packets(data, count):
    with av.open(io.BytesIO(data)) as source, av.open(file := io.BytesIO(), "w", "matroska") as output:
        stream = output.add_stream_from_template(source.streams.video[0])
        for packet in list(source.demux())[count:-1]:
            packet.stream = stream
            output.mux(packet)
    return file.getvalue()


def encoded_av1():
    # The encoder reads its log level once in each process, and a test of LeRobot checks that it stays quiet.
    with patch.dict(os.environ, SVT_LOG="1"):
        return encoded(codec="libsvtav1", options={"g": "8", "preset": "12"})


KINDS = {
    "B-frames": encoded,
    "no B-frames": lambda: encoded(options={"g": "7", "bf": "0"}),
    "open GOPs": lambda: encoded(options={"x264-params": "open-gop=1:keyint=10:bframes=3:b-adapt=0:scenecut=0"}),
    "intra refresh": lambda: encoded(options={"x264-params": "intra-refresh=1:keyint=10"}),
    "variable rate": lambda: encoded(stamps=UNEVEN, rate=1000),
    "negative start": lambda: encoded(stamps=range(-15, COUNT - 15)),
    "late start": lambda: encoded(stamps=range(30, COUNT + 30)),
    "edit": lambda: with_edit(encoded(), 1000, 17),
    "edit between frames": lambda: with_edit(encoded(), 1010, 14.5),
    "negative offsets": lambda: encoded(movflags="negative_cts_offsets"),
    "B-frames without their times": lambda: encoded().replace(b"ctts", b"free").replace(b"edts", b"free"),
    "fragments": lambda: encoded(movflags="frag_keyframe+empty_moov"),
    "NTSC": lambda: encoded(rate=Fraction(30000, 1001)),
    "HEVC": lambda: encoded(codec="libx265", options={"x265-params": X265}),
    "HEVC layers": lambda: encoded(codec="libx265", options={"x265-params": f"{X265}:temporal-layers=3"}),
    "AV1": encoded_av1,
    "MPEG-4": lambda: encoded(codec="mpeg4", options={"g": "9", "bf": "2"}),
    "Motion JPEG": lambda: encoded("mov", "mjpeg", {}, pix_fmt="yuvj420p"),
    "Matroska": lambda: encoded("matroska", rate=30),
    "cut inside a GOP": lambda: without_first_packets(encoded(), 5),
    "VP9": lambda: encoded("webm", "libvpx-vp9", {"g": "12", "cpu-used": "8"}),
    "VP8": lambda: encoded("webm", "libvpx", {"g": "12"}),
    "AVI": lambda: encoded("avi", "mpeg4", {"g": "9", "bf": "2"}),
    "AVI with H.264": lambda: encoded("avi"),
    "transport stream": lambda: encoded("mpegts"),
    "bare H.264": lambda: encoded("h264"),
}
WITHOUT_COUNT = ("cut inside a GOP", "VP8", "transport stream", "bare H.264")


@functools.cache
def sample(kind):
    """A file, and the frames that PyAV decodes from it."""
    data = KINDS[kind]()
    with av.open(io.BytesIO(data)) as container:
        return data, np.stack([frame.to_ndarray(format="rgb24") for frame in container.decode(video=0)])


@pytest.fixture
def decoded_packets(monkeypatch):
    """The packets that went to a decoder, each with whether it was allowed to skip it."""
    packets, decode = [], VideoReader._decode

    def counting(reader, packet):
        packets.append(reader._codec.skip_frame == "NONREF")
        return decode(reader, packet)

    monkeypatch.setattr(VideoReader, "_decode", counting)
    return packets


@pytest.mark.parametrize("kind", KINDS)
def test_chosen_frames_equal_those_of_a_full_decode(kind):
    data, expected = sample(kind)
    video, count, rng = bale.Video(data), len(expected), np.random.default_rng(0)
    assert np.array_equal(video.decode(), expected)
    assert video.metadata["frames"] == (None if kind in WITHOUT_COUNT else count)
    choices = [*([number] for number in range(count)), range(3, count, 4), [-1, 0, 7, 7, -count], []]
    for frames in [*choices, *rng.integers(0, count, (5, 6))]:
        assert np.array_equal(bale.Video(data).decode(frames=frames), expected[list(frames)])
    for beyond in (count, -count - 1):
        with pytest.raises(IndexError, match=f"no frame {beyond}"):
            video.decode(frames=[0, beyond])


@pytest.mark.parametrize(
    ("kind", "rate"),
    [
        ("B-frames", 25),
        ("late start", 25),
        ("edit", 25),
        ("NTSC", 30000 / 1001),
        ("Matroska", 30),
        ("AVI", 25),
        ("bare H.264", 25),
    ],
)
def test_a_time_picks_the_frame_that_is_shown_then(kind, rate):
    data, expected = sample(kind)
    video, starts = bale.Video(data), np.arange(len(expected)) / rate
    for times in (starts, starts.astype(np.float32), starts + 0.9 / rate):
        assert np.array_equal(video.decode(times=times), expected)
    for time in (-0.1, len(expected) / rate + 0.01, np.nan):
        with pytest.raises(IndexError, match="lasts"):
            video.decode(times=[time])


def test_times_follow_a_variable_rate():
    data, expected = sample("variable rate")
    starts = (np.array(UNEVEN) - UNEVEN[0]) / 1000
    assert np.array_equal(bale.Video(data).decode(times=starts[1:] - 0.002), expected[:-1])


@pytest.mark.parametrize(
    "kind",
    [
        "B-frames",
        "open GOPs",
        "variable rate",
        "negative start",
        "late start",
        "fragments",
        "HEVC",
        "AV1",
        "Matroska",
        "VP9",
        "negative offsets",
    ],
)
def test_a_late_frame_is_decoded_from_its_key_frame(kind, decoded_packets):
    data, expected = sample(kind)
    bale.Video(data).decode(frames=[len(expected) - 4])
    assert len(decoded_packets) <= 14


@pytest.mark.parametrize("kind", ["B-frames", "HEVC"])
def test_unwanted_frames_may_be_skipped(kind, decoded_packets):
    bale.Video(sample(kind)[0]).decode(frames=range(0, COUNT, 4))
    assert sum(decoded_packets) > len(decoded_packets) / 3


def test_crop_and_size_are_those_of_images():
    data, expected = sample("B-frames")
    video, crop = bale.Video(data), (5, 7, 40, 51)
    assert np.array_equal(video.decode(frames=[9], crop=crop), expected[[9], 5:45, 7:58])
    image = bale.Image.from_pil(av.VideoFrame.from_ndarray(expected[9]).to_image())
    for options in ({"size": (20, 30)}, {"size": (20, 30), "crop": crop}):
        assert np.array_equal(video.decode(frames=[9], **options)[0], image.decode(**options))
        assert np.array_equal(video.decode(**options)[9], image.decode(**options))


def test_wrong_arguments_are_named():
    video = bale.Video(sample("B-frames")[0])
    with pytest.raises(ValueError, match="not both"):
        video.decode(frames=[0], times=[0])
    with pytest.raises(TypeError, match="frames must be a list of whole numbers"):
        video.decode(frames=[0.5])
    with pytest.raises(ValueError, match="within 64 x 96"):
        video.decode(crop=(0, 0, 65, 1))
    with pytest.raises(bale.LimitError, match="Pass frames="):
        video.decode(max_pixels=20_000)
    assert len(video.decode(frames=[1, 2], max_pixels=20_000)) == 2


@pytest.mark.parametrize(
    ("matrix", "turn"),
    [
        ((0, 1, -1, 0), lambda frames: np.rot90(frames, -1, (1, 2))),
        ((0, -1, 1, 0), lambda frames: np.rot90(frames, 1, (1, 2))),
        ((-1, 0, 0, -1), lambda frames: frames[:, ::-1, ::-1]),
        ((-1, 0, 0, 1), lambda frames: frames[:, :, ::-1]),
        ((0, 1, 1, 0), lambda frames: frames.swapaxes(1, 2)),
    ],
)
def test_the_display_matrix_is_applied(matrix, turn):
    data, stored = sample("B-frames")
    at, (a, b, c, d) = data.index(b"tkhd") + 44, (value << 16 for value in matrix)
    data = data[:at] + struct.pack(">9i", a, b, 0, c, d, 0, 0, 0, 1 << 30) + data[at + 36 :]
    assert np.array_equal(bale.Video(data).decode(frames=[30], crop=(1, 2, 30, 40)), turn(stored)[[30], 1:31, 2:42])
    video = bale.Video(data)
    assert (video.metadata["height"], video.metadata["width"]) == turn(stored).shape[1:3]
    assert np.array_equal(video.decode(), turn(stored))
    assert np.array_equal(video.decode(upright=False), stored)


def test_a_video_that_changes_its_size_is_scaled_to_its_first():
    with av.open(file := io.BytesIO(), "w", "h264") as output:
        stream = output.add_stream("libx264", 25, width=32, height=16)
        output.mux(stream.encode(av.VideoFrame.from_ndarray(CANVAS[:16, :32].copy())) + stream.encode())
    data = file.getvalue() + sample("bare H.264")[0]
    assert bale.Video(data).decode().shape == (COUNT + 1, 16, 32, 3)
    assert bale.Video(data).decode(frames=[20]).shape == (1, 16, 32, 3)


@pytest.fixture(scope="module")
def large_file():
    noise = np.random.default_rng(0).integers(0, 256, (240, 128, 128, 3), np.uint8)
    with av.open(file := io.BytesIO(), "w", "mp4") as output:
        stream = output.add_stream("libx264", 25, {"g": "4", "qp": "1", "preset": "ultrafast"}, width=128, height=128)
        for pixels in noise:
            output.mux(stream.encode(av.VideoFrame.from_ndarray(pixels)))
        output.mux(stream.encode())
    assert len(file.getvalue()) > 4e6
    return file.getvalue()


def test_a_large_file_in_a_folder_is_referred_to_and_written_whole(large_file):
    Path("clips").mkdir()
    Path("clips/a.mp4").write_bytes(large_file)
    [record] = dataset = bale.open("clips", max_record_size=2_000_000)
    video, loaded = record["video"], bale.Video(large_file)
    assert len(pickle.dumps(video)) < 1000
    assert (video.format, video.metadata, video, hash(video)) == ("mp4", loaded.metadata, loaded, hash(loaded))
    assert np.array_equal(pickle.loads(pickle.dumps(video)).decode(frames=[200]), loaded.decode(frames=[200]))
    for name in ("a.bale", "a.parquet", "a.tar", "a.jsonl", "a.tfrecord"):
        bale.convert(bale.open("clips"), name, check=True)
    bale.write("b.bale", dataset)
    Path("clips/a.mp4").write_bytes(b"other")
    assert bale.open("a.bale")[0]["video"] == bale.open("b.bale")[0]["video"] == loaded
    with pytest.raises(bale.CorruptError, match=r"a\.mp4"):
        video.decode(frames=[0])
    os.remove("clips/a.mp4")
    with pytest.raises(FileNotFoundError):
        pickle.loads(pickle.dumps(video)).decode(frames=[0])


def test_a_large_remote_file_is_read_by_ranges(large_file):
    Path("a.mp4").write_bytes(large_file)
    Path("clips.csv").write_text("path,label\na.mp4,1\n")
    with serving(lambda request: request.send_file(Path(request.name[1:]))) as server:
        video = bale.open(f"{server.url}/clips.csv", format="images")[0]["video"]
        assert np.array_equal(video.decode(frames=[120, 121]), bale.Video(large_file).decode(frames=[120, 121]))
        assert server.sent < len(large_file) / 5
        # A server's failure is no damage to the video.
        server.answer = lambda request: request.reply(403)
        with pytest.raises(PermissionError):
            video.decode(frames=[60])


def frames_of(video, numbers, rate=25):
    return [bale.Image._referring_to(FrameReference(video, number / rate, 1e-4, "episode 3")) for number in numbers]


@pytest.mark.parametrize("kind", ["B-frames", "AV1", "AVI"])
def test_frames_that_stand_for_images_share_their_decoding(kind, decoded_packets):
    data, expected = sample(kind)
    images = frames_of(bale.Video(data), range(COUNT))
    assert images[0].decode().shape == images[0].shape == (64, 96, 3)
    decoded_packets.clear()
    assert np.array_equal([image.decode() for image in images], expected)
    assert len(decoded_packets) <= COUNT + 12
    windows = [[31, 31, 32], [2, 1, 0], [30, 31, 32]]
    pixels = bale.decode_images([[images[number] for number in window] for window in windows], (64, 96))
    assert np.array_equal(pixels, expected[windows])


def test_a_frame_behaves_like_any_image():
    data, expected = sample("B-frames")
    [frame, missing] = frames_of(bale.Video(data), [20, 20.5])
    stored = bale.loads(bale.dumps(frame))
    assert (stored, stored.format, pickle.loads(pickle.dumps(frame))) == (frame, "png", frame)
    assert np.array_equal(stored.decode(), expected[20])
    assert np.array_equal(frame.decode("L", (9, 9)), stored.decode("L", (9, 9)))
    with pytest.raises(bale.CorruptError, match=r"episode 3: .* within 0.0001 s of 0.8200 s"):
        bale.decode_images([frame, missing], (8, 8))


def test_a_damaged_header_raises_only_bales_errors():
    data, rng = sample("edit")[0], np.random.default_rng(0)
    outcomes = set()
    for at in rng.integers(data.index(b"moov"), len(data), 150).tolist():
        video = bale.Video(data[:at] + bytes([data[at] ^ 1 << at % 8]) + data[at + 1 :])
        try:
            video.decode(frames=[5, -1], size=(8, 8))
            outcomes.add("decoded")
        except (bale.BaleError, IndexError):
            outcomes.add("refused")
    assert outcomes == {"refused", "decoded"}

"""Decoding of images, video and audio, and sparse arrays."""

import io
import pickle
import struct
import wave
import zlib
from pathlib import Path

import numpy as np
import PIL.Image
import pytest
import tifffile
from media_samples import PIXELS, picture_file, video_file
from support import assert_same, run_python

import bale

BILINEAR = PIL.Image.Resampling.BILINEAR


@pytest.mark.parametrize(
    ("format", "mode", "channels"),
    [
        ("jpeg", "RGB", 3),
        ("jpeg", "L", 1),
        ("jpeg", "CMYK", 4),
        ("png", "RGBA", 4),
        ("png", "P", 3),
        ("png", "1", 1),
        ("webp", "RGB", 3),
        ("gif", "P", 3),
        ("tiff", "CMYK", 4),
        ("bmp", "RGB", 3),
    ],
)
def test_images_decode_as_stored_or_with_a_mode_size_and_crop(format, mode, channels):
    Path("image.jpg").write_bytes(picture_file(format, mode))
    image = pickle.loads(pickle.dumps(bale.Image.from_file("image.jpg")))
    pixels = image.decode()
    assert image.format == format
    assert (pixels.shape, pixels.dtype) == ((6, 8, channels), np.uint8)
    assert pixels.flags.writeable
    assert image.shape == pixels.shape
    assert_same(image.decode(crop=(1, 2, 4, 5)), pixels[1:5, 2:7])
    with PIL.Image.open("image.jpg") as expected:
        cropped = expected.convert("RGB").crop((2, 1, 7, 5)).resize((9, 3), BILINEAR)
        assert np.abs(image.decode("RGB", (3, 9), crop=(1, 2, 4, 5)) - np.array(cropped, int)).max() <= 1
        assert_same(image.decode("RGB"), np.array(expected.convert("RGB")))
        assert_same(image.decode("RGB", size=(3, 5)), np.array(expected.convert("RGB").resize((5, 3), BILINEAR)))


def test_resizing_matches_pillow():
    rng = np.random.default_rng(0)
    for height, width, new_height, new_width in [
        (375, 500, 224, 224),
        (9, 2000, 3, 2),
        *rng.integers(1, 60, (300, 4)).tolist(),
    ]:
        pil_image = PIL.Image.fromarray(rng.choice(np.uint8([0, 255, 255, 77]), (height, width, 3)))
        # Pillow may run its two passes in either order, which can change a value by 1. Two calls fix the order.
        expected = np.array(pil_image.resize((new_width, height), BILINEAR).resize((new_width, new_height), BILINEAR))
        assert_same(bale.Image.from_pil(pil_image).decode(size=(new_height, new_width)), expected)


def encode_png16(pixels, color_type, size=None):
    """Encode a 16-bit PNG, which Pillow cannot write. `size` overrides the width and height in the header."""

    def chunk(body):
        return struct.pack(">I", len(body) - 4) + body + struct.pack(">I", zlib.crc32(body))

    header = struct.pack(">IIBB3x", *(size or pixels.shape[1::-1]), 16, color_type)
    rows = zlib.compress(b"".join(b"\0" + row.astype(">u2").tobytes() for row in pixels))
    return b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR" + header) + chunk(b"IDAT" + rows) + chunk(b"IEND")


@pytest.mark.parametrize(("channels", "color_type"), [(1, 0), (2, 4), (3, 2)])
def test_sixteen_bits_are_kept_and_scaled_only_when_asked(channels, color_type):
    pixels = PIXELS[:, :, :channels].astype(np.uint16) * 256 + 7
    image = bale.Image(encode_png16(pixels, color_type))
    assert_same([image.decode(), image.decode(crop=(1, 0, 2, 3)), image.shape], [pixels, pixels[1:3, :3], pixels.shape])
    assert_same(image.decode("RGB")[:, :, 0], PIXELS[:, :, 0])


@pytest.mark.parametrize("dtype", ["uint16", "int16", "float64"])
@pytest.mark.parametrize("channels", [1, 3])
def test_tiffs_keep_their_depth(dtype, channels):
    file, pixels = io.BytesIO(), PIXELS[:, :, :channels].astype(dtype) * 100
    tifffile.imwrite(file, pixels.squeeze(), photometric="rgb" if channels == 3 else "minisblack")
    assert_same([bale.Image(file.getvalue()).decode(), bale.Image(file.getvalue()).shape], [pixels, pixels.shape])


@pytest.mark.parametrize("options", [{}, {"subsampling": 0}, {"progressive": True}, {"restart_marker_blocks": 3}])
def test_decoding_a_jpeg_only_down_to_the_crop_gives_the_same_pixels(options):
    file, noise = io.BytesIO(), np.random.default_rng(0).integers(0, 256, (70, 45, 3), np.uint8)
    PIL.Image.fromarray(noise).save(file, "JPEG", comment=b"\xff\xc0", **options)
    image = bale.Image(file.getvalue())
    for bottom in range(1, 71):
        assert_same(image.decode("RGB", (bottom, 40), crop=(0, 3, bottom, 40)), image.decode()[:bottom, 3:43])
    with pytest.raises(bale.CorruptError):
        bale.Image(image.data[:-300]).decode("RGB", (70, 45))


def test_a_large_jpeg_is_cropped_correctly_when_the_decoder_downscales_it():
    file, ramp = io.BytesIO(), np.linspace(0, 255, 1201).astype(np.uint8)
    PIL.Image.fromarray(np.stack(np.broadcast_arrays(ramp, ramp[:, None], np.uint8(9)), 2)).save(file, "JPEG")
    image = bale.Image(file.getvalue())
    for top, left, height, width in [(101, 333, 1100, 868), (0, 1200, 1201, 1), (7, 0, 90, 1201)]:
        cropped = image.to_pil().crop((left, top, left + width, top + height)).resize((20, 20), BILINEAR)
        assert (
            np.abs(image.decode("RGB", (20, 20), crop=(top, left, height, width)) - np.array(cropped, int)).max() <= 3
        )
    assert bale.Image(file.getvalue()[:700]).shape == (1201, 1201, 3)
    for crop in [(-1, 0, 5, 5), (0, 0, 0, 5), (1200, 0, 2, 2), (1, 2)]:
        with pytest.raises(ValueError, match="within 1201 x 1201"):
            image.decode(crop=crop)


def test_oversized_truncated_and_unknown_images_raise():
    with pytest.raises(bale.LimitError, match="max_pixels"):
        bale.Image(encode_png16(PIXELS, 2, (60_000, 60_000))).decode()
    with pytest.raises(bale.CorruptError):
        bale.Image(picture_file("jpeg")[:-40]).decode()
    with pytest.raises(bale.FormatError):
        bale.Image(b"%!PS-Adobe-3.0").decode()
    with pytest.raises(TypeError, match="from_file"):
        bale.Image("image.jpg")


def test_an_unmodified_pil_image_keeps_its_file_and_a_modified_one_keeps_its_pixels():
    Path("image.jpg").write_bytes(picture_file("jpeg"))
    with PIL.Image.open("image.jpg") as pil_image:
        assert bale.loads(bale.dumps(pil_image)).data == picture_file("jpeg")
        pil_image.load()
        assert bale.loads(bale.dumps(pil_image)).data == picture_file("jpeg")
        pil_image.putpixel((0, 0), (1, 2, 3))
        assert_same(bale.loads(bale.dumps(pil_image)).decode(), np.array(pil_image))


# Before 13, Pillow cannot read the YCbCr TIFF that it writes.
@pytest.mark.parametrize("mode", ["1", "P", "LA", "CMYK", "F", "I", "HSV"] + ["YCbCr"] * (PIL.__version__ >= "13"))
def test_any_pil_image_is_kept_losslessly(mode):
    pil_image = PIL.Image.fromarray(PIXELS).convert(mode)
    restored = bale.loads(bale.dumps(pil_image)).to_pil()
    assert restored.mode == mode
    assert restored.tobytes() == pil_image.tobytes()
    assert restored.convert("RGB").tobytes() == pil_image.convert("RGB").tobytes()


def test_images_round_trip_through_tfrecord():
    image = bale.Image(picture_file("png"))
    bale.write("x.tfrecord", [{"one": image, "many": [image] * 2}])
    for schema in ("infer", {"one": bale.Image, "many": bale.Field(bale.Image, (None,))}):
        assert bale.open("x.tfrecord", schema=schema)[0] == {"one": image, "many": [image] * 2}
        assert next(bale.open("x.tfrecord", schema=schema).batches(1))["one"] == [image]


def test_video_decodes_with_and_without_an_audio_track():
    video = bale.Video(video_file(has_sound=True))
    frames = video.decode()
    assert (video.format, frames.shape, video.audio().shape[0]) == ("mp4", (5, 16, 32, 3), 2)
    assert np.allclose(frames.mean(axis=(1, 2, 3)), [0, 50, 100, 150, 200], atol=4)
    assert {"fps": 10, "frames": 5, "sample_rate": 8000}.items() <= video.metadata.items()
    assert bale.Video(video_file(has_sound=False)).audio() is None
    with pytest.raises(bale.LimitError):
        video.decode(max_pixels=1000)
    with pytest.raises(bale.CorruptError):
        bale.Video(video.data[:200]).decode()


def test_a_playlist_cannot_reach_other_files():
    Path("secret.mp4").write_bytes(video_file(has_sound=False))
    with pytest.raises(bale.CorruptError):
        bale.Video(b"ffconcat version 1.0\nfile secret.mp4\n").decode()


def test_audio_decodes_to_channels_and_samples():
    file, samples = io.BytesIO(), np.arange(20, dtype=np.int16).reshape(10, 2)
    with wave.open(file, "wb") as writer:
        writer.setparams((2, 2, 8000, 0, "NONE", ""))
        writer.writeframes(samples.tobytes())
    audio = bale.Audio(file.getvalue())
    assert (audio.format, audio.metadata["sample_rate"]) == ("wav", 8000)
    assert_same(audio.decode(dtype="stored"), samples.T)


def test_a_missing_extra_says_how_to_install_it():
    result = run_python("import sys, bale; sys.modules['av'] = None; bale.Video(b'').decode()", check=False)
    assert "pip install '.[media]'" in result.stderr


def test_sparse_adds_up_repeated_indices_and_checks_bounds():
    assert_same(bale.Sparse([[0, 1], [0, 1]], [1.0, 2.0], (1, 2)).to_dense(), np.array([[0.0, 3.0]]))
    assert_same(bale.Sparse([], [], (2, 1)).to_dense(), np.zeros((2, 1)))
    with pytest.raises(ValueError, match="outside"):
        bale.Sparse([[0, 2]], [1], (1, 2))

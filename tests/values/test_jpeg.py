"""The core's JPEG decoder, against libjpeg-turbo in Pillow."""

import io
from fractions import Fraction
from unittest import mock

import av
import numpy as np
import PIL.Image
import PIL.ImageFile
import PIL.ImageOps
import pytest
from support import assert_same

import bale
from bale import _core
from bale.values import image_files

BILINEAR = PIL.Image.Resampling.BILINEAR


def scene(rng, height, width, grain):
    """Detail at all scales, hard edges and some grain, as in a photograph."""
    pixels = np.full((height, width, 3), 128.0) + rng.normal(0, grain, (height, width, 1))
    for cells, method in [(3, 3), (12, 0), (50, 3), (200, 1)]:
        coarse = PIL.Image.fromarray(rng.integers(0, 256, (cells, cells, 3), np.uint8))
        pixels += (np.asarray(coarse.resize((width, height), method)) - 128.0) / cells**0.25
    return PIL.Image.fromarray(pixels.clip(0, 255).astype(np.uint8))


def encode(image, **options):
    # With optimize=True, the whole file must fit Pillow's buffer.
    with mock.patch.object(PIL.ImageFile, "MAXBLOCK", 8 << 20):
        image.save(file := io.BytesIO(), "JPEG", **options)
    return file.getvalue()


def random_jpeg(rng, height, width):
    options = {"subsampling": int(rng.integers(3)), "optimize": bool(rng.integers(2))}
    if rng.random() < 0.8:
        options["quality"] = int(rng.choice([1, 30, 75, 90, 95, 100]))
    else:
        options["qtables"] = rng.integers(1, rng.choice([4, 40, 256]), (int(rng.integers(1, 4)), 64)).tolist()
    options |= [{}, {"restart_marker_blocks": int(rng.integers(1, 20))}, {"restart_marker_rows": 1}][rng.integers(3)]
    image = scene(rng, height, width, rng.choice([0, 5, 60]))
    return encode(image.convert("L") if rng.random() < 0.2 else image, **options)


def random_crop(rng, height, width, least=1):
    rows, columns = int(rng.integers(least, height + 1)), int(rng.integers(least, width + 1))
    return int(rng.integers(height - rows + 1)), int(rng.integers(width - columns + 1)), rows, columns


def pillows(data, crop=None, size=None, mode=None):
    image = PIL.ImageOps.exif_transpose(PIL.Image.open(io.BytesIO(data)))
    image = image.convert(mode) if mode else image
    image = image.crop((crop[1], crop[0], crop[1] + crop[3], crop[0] + crop[2])) if crop else image
    return np.atleast_3d(image.resize(size[::-1], BILINEAR) if size else image)


@pytest.fixture
def only_the_core(monkeypatch):
    monkeypatch.setattr(image_files.ImageFile, "__init__", lambda *_: pytest.fail("Pillow was asked"))


@pytest.mark.parametrize("seed", range(8))
def test_pixels_at_full_scale_equal_libjpegs(seed, only_the_core):
    rng = np.random.default_rng(seed)
    for _ in range(50):
        height, width = rng.integers(1, rng.choice([6, 40, 150]), 2).tolist()
        image = bale.Image(data := random_jpeg(rng, height, width))
        assert_same([image.decode(), image.shape], [pillows(data), pillows(data).shape])
        for mode in (None, "RGB", "L"):
            crop = random_crop(rng, height, width)
            assert_same(image.decode(mode, crop=crop), pillows(data, crop, None, mode))


@pytest.mark.parametrize(
    ("layout", "width"),
    [("yuvj440p", 3), ("yuvj411p", 3), *((f"yuvj{factors}p", 45) for factors in (440, 411, 422, 444))],
)
def test_other_sampling_factors(layout, width, only_the_core):
    """FFmpeg has factors of its own. For two more, a header is changed to another layout of as many blocks."""
    rng = np.random.default_rng(0)
    if layout in ("yuvj440p", "yuvj411p"):
        data = bytearray(encode(scene(rng, 64, 64, 9), subsampling=1 if layout == "yuvj440p" else 2))
        frame = data.index(b"\xff\xc0")
        height, width = (61, 59) if width > 3 else (16 * 32 - 3 if layout == "yuvj440p" else 8 * 16 - 3, 3)
        data[frame + 5 : frame + 9] = height.to_bytes(2) + width.to_bytes(2)
        data[frame + 11] = 0x12 if layout == "yuvj440p" else 0x41
    else:
        codec = av.CodecContext.create("mjpeg", "w")
        height = 37
        codec.height, codec.width, codec.pix_fmt, codec.time_base = height, width, layout, Fraction(1, 25)
        data = codec.encode(av.VideoFrame.from_image(scene(rng, height, width, 9)))[0]
    for crop in [None, *(random_crop(rng, height, width) for _ in range(20))]:
        assert_same(bale.Image(bytes(data)).decode(crop=crop), pillows(bytes(data), crop))


@pytest.mark.parametrize("seed", range(4))
def test_scaling_in_the_dct_stays_close_to_pillow(seed, only_the_core):
    rng = np.random.default_rng(seed)
    for _ in range(12):
        height, width = rng.integers(200, 700, 2).tolist()
        image = bale.Image(data := random_jpeg(rng, height, width))
        for factor in (2, 3.2, 4, 6.4, 8, 16, 20, 26):
            crop = random_crop(rng, height, width, 200)
            size = int(crop[2] / factor), int(crop[3] / factor)
            difference = image.decode("RGB", size, crop=crop) - pillows(data, crop, size, "RGB").astype(int)
            assert np.abs(difference).mean() < 1.5


@pytest.mark.parametrize("progressive", [False, True])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_crops_are_of_the_upright_image(orientation, progressive):
    rng, exif = np.random.default_rng(orientation), PIL.Image.Exif()
    exif[0x0112] = orientation
    image = bale.Image(data := encode(scene(rng, 301, 403, 0), exif=exif, progressive=progressive))
    assert_same([image.decode(), image.shape], [pillows(data), pillows(data).shape])
    assert_same(image.decode(upright=False), np.array(image.to_pil()))
    crop = (7, 100, 290, 201)
    assert_same(image.decode(size=(200, 150), crop=crop), pillows(data, crop, (200, 150)))
    assert np.abs(image.decode(size=(21, 15), crop=crop) - pillows(data, crop, (21, 15)).astype(int)).mean() < 1.5


def test_an_orientation_in_xmp_counts_too():
    data = encode(scene(np.random.default_rng(0), 10, 20, 0), xmp=b'<rdf:Description tiff:Orientation="6"/>')
    assert_same([bale.Image(data).decode(), bale.Image(data).shape], [pillows(data), (20, 10, 3)])


@pytest.mark.parametrize("options", [{"progressive": True}, {"keep_rgb": True}, {"qtables": [[300] * 64]}])
def test_unusual_files_go_to_pillow(options):
    data = encode(scene(np.random.default_rng(0), 30, 40, 5), **options)
    assert not _core.jpeg_shapes([data], True).any()
    assert_same(bale.Image(data).decode("RGB", (20, 25)), pillows(data, None, (20, 25)))


def test_a_truncated_file_is_noticed_whatever_the_crop(monkeypatch):
    data = encode(scene(np.random.default_rng(0), 200, 200, 20))
    for cut in range(700, len(data) - 100, 499):
        with pytest.raises(bale.CorruptError):
            bale.Image(data[:cut]).decode(crop=(0, 0, 8, 8))
    monkeypatch.setattr(PIL.ImageFile, "LOAD_TRUNCATED_IMAGES", True)
    for size in (None, (10, 10), (150, 150)):
        assert bale.Image(data[:-3000]).decode(size=size).shape == (*(size or (200, 200)), 3)


def test_a_changed_byte_gives_an_error_or_pixels_of_the_right_shape():
    data = encode(scene(np.random.default_rng(0), 24, 40, 20), restart_marker_blocks=2, optimize=True)
    outcomes = set()
    for at in range(2, len(data)):
        image = bale.Image(data[:at] + bytes([data[at] ^ 1 << at % 8]) + data[at + 1 :])
        try:
            outcomes.add(image.decode("RGB", (5, 7), max_pixels=100_000).shape)
        except bale.BaleError:
            outcomes.add("refused")
    assert outcomes == {(5, 7, 3), "refused"}

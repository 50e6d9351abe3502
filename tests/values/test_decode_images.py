"""`decode_images`, and the depth and the bands of unusual files."""

import io

import av
import ml_dtypes
import numpy as np
import PIL.Image
import pytest
import tifffile
import torch
from support import assert_same

import bale
from bale.values.crops import random_crops

MEAN, STD = (0.5, 0.4, 0.3), (0.2, 0.25, 0.3)
PIXELS = np.random.default_rng(0).integers(0, 256, (40, 60, 3), np.uint8)


def saved(format="JPEG", mode="RGB", pixels=PIXELS, **options):
    PIL.Image.fromarray(pixels).convert(mode).save(file := io.BytesIO(), format, **options)
    return bale.Image(file.getvalue())


def tiff(pixels, **options):
    tifffile.imwrite(file := io.BytesIO(), pixels, **options)
    return bale.Image(file.getvalue())


KINDS = [saved(), saved(mode="L"), saved(progressive=True), saved(mode="CMYK"), saved("PNG"), saved("PNG", "P")]
KINDS += [saved("PNG", "RGBA"), saved("WEBP"), saved("PPM"), saved("GIF"), saved("BMP"), saved("TIFF")]


@pytest.mark.parametrize("resample", ["nearest", "bilinear", "bicubic", "lanczos"])
@pytest.mark.parametrize("size", [(23, 31), (50, 67), (30, 41)])
def test_every_kind_of_image_gets_pillows_pixels(resample, size):
    boxes = [(index % 5, index, 30, 41) for index in range(len(KINDS))]
    expected = [
        image.to_pil()
        .convert("RGB")
        .crop((left, top, left + 41, top + 30))
        .resize(size[::-1], PIL.Image.Resampling[resample.upper()])
        for image, (top, left, _, _) in zip(KINDS, boxes, strict=True)
    ]
    assert_same(bale.decode_images(KINDS, size, crop=boxes, resample=resample), np.stack(expected))


@pytest.mark.parametrize("channels_first", [False, True])
@pytest.mark.parametrize("dtype", [None, "float16", ml_dtypes.bfloat16, torch.float16, np.float32])
def test_flipping_normalizing_and_the_layout(dtype, channels_first):
    images, flips = [saved(), saved(mode="L"), saved("PNG").data], [True, False, True]
    plain = bale.decode_images(images, (33, 45))
    result = bale.decode_images(
        images, (33, 45), flip=flips, mean=MEAN, std=STD, dtype=dtype, channels_first=channels_first
    )
    expected = (np.stack([plain[0, :, ::-1], plain[1], plain[2, :, ::-1]]) / 255 - MEAN) / STD
    assert (result.flags.c_contiguous, result.flags.writeable) == (True, True)
    assert result.dtype.itemsize == (4 if dtype in (None, np.float32) else 2)
    expected = (expected.transpose(0, 3, 1, 2) if channels_first else expected).astype(result.dtype)
    np.testing.assert_allclose(result.astype(float), expected.astype(float), atol=1e-6)


def test_nested_lists_share_a_crop_and_a_flip():
    clips = [[saved("PNG")] * 3] * 6
    result = bale.decode_images(clips, (8, 8), crop="random", flip=True, rng=np.random.default_rng(0))
    assert result.shape == (6, 3, 8, 8, 3)
    assert (result == result[:, :1]).all()
    assert len({clip.tobytes() for clip in result}) == 6
    assert_same(result, bale.decode_images(clips, (8, 8), crop="random", flip=True, rng=0))
    assert bale.decode_images([[], []], (8, 9), mean=0.5).shape == (2, 0, 8, 9, 3)
    with pytest.raises(ValueError, match="Item 1 must be a list of 3"):
        bale.decode_images([clips[0], clips[0][:2]], (8, 8))


def test_random_crops_have_the_asked_areas_and_ratios():
    sizes = np.array([[375, 500]] * 20_000 + [[10, 1000], [1000, 10], [1, 1]])
    boxes = random_crops(sizes, (0.08, 1), (3 / 4, 4 / 3), np.random.default_rng(0))
    assert boxes[-3:].tolist() == [[0, 493, 10, 13], [493, 0, 13, 10], [0, 0, 1, 1]]
    top, left, height, width = boxes[:-3].T
    assert (top.min(), left.min(), (top + height).max(), (left + width).max()) == (0, 0, 375, 500)
    areas, ratios = height * width / (375 * 500), width / height
    assert (0.079 < areas.min() < 0.081, 0.74 < ratios.min() < 0.76, 1.32 < ratios.max() < 1.35) == (True,) * 3
    assert abs(np.corrcoef(top / (376 - height), left / (501 - width))[0, 1]) < 0.03


@pytest.mark.parametrize("resample", ["bilinear", "nearest"])
@pytest.mark.parametrize(
    ("size", "fraction", "resized", "corner"),
    [((28, 28), 0.875, (32, 48), (2, 10)), ((21, 21), 0.9, (23, 34), (1, 6)), ((10, 50), 1, (33, 50), (12, 0))],
)
def test_a_central_crop_equals_resizing_and_then_cropping(size, fraction, resized, corner, resample):
    images, method = [*KINDS, tiff(PIXELS.astype(np.uint16) * 257)], PIL.Image.Resampling[resample.upper()]
    whole = np.stack([image.to_pil().convert("RGB").resize(resized[::-1], method) for image in images])
    expected = whole[:, corner[0] : corner[0] + size[0], corner[1] : corner[1] + size[1]]
    result = bale.decode_images(images, size, crop="center", fraction=fraction, resample=resample)
    # The outermost pixels are blended from the crop alone, and nearest pixels may lie on a tie.
    is_close = np.abs(result - expected.astype(int))[:, 1:-1, 1:-1] <= 1
    assert is_close.mean((1, 2, 3)).min() >= (0.8 if resample == "nearest" else 1)


def test_a_central_crop_of_a_single_pixel():
    result = bale.decode_images([saved(pixels=np.full((1, 1, 3), 128, np.uint8))], (900, 2), crop="center")
    assert (result == 128).all()


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"size": 224}, ValueError, "size must be"),
        ({"crop": "middle"}, ValueError, "crop must be"),
        ({"crop": [(0, 0, 5, 5), (0, 1, 40, 60)]}, ValueError, "of image 1 .* within its 40 x 60"),
        ({"crop": [(0, 0, 5, 5)] * 3}, ValueError, "crop is given for"),
        ({"flip": 0.5}, TypeError, "flip must be"),
        ({"mean": (0.5, 0.5)}, ValueError, "each of the 3 channels"),
        ({"std": 0}, ValueError, "std must not"),
        ({"dtype": "int32"}, ValueError, "dtype must be"),
        ({"resample": "sharp"}, ValueError, "resample must be"),
        ({"mode": None}, ValueError, "differ in their channels"),
        ({"max_pixels": 100}, bale.LimitError, "image 0 of the batch"),
    ],
)
def test_wrong_arguments_are_named(options, error, message):
    with pytest.raises(error, match=message):
        bale.decode_images(KINDS[:2], **{"size": (8, 8)} | options)


@pytest.mark.parametrize("bad", [saved().data[:-200], saved("PNG").data[:-200], b"text"])
def test_a_bad_image_is_named_by_its_index_and_its_record(bad):
    with pytest.raises(bale.BaleError, match=r"image \[1, 0\] of the batch"):
        bale.decode_images([[saved()], [bad]], (8, 8))
    bale.write(
        "a.bale", ({"image": bale.Image(bad) if number == 13 else saved()} for number in range(20)), shard_size=10
    )

    def prepare(batch, rng):
        batch["image"] = bale.decode_images(batch.pop("image")[::-1], (8, 8))

    with pytest.raises(bale.BaleError, match="from record 13") as caught:
        list(bale.Loader(bale.open("a.bale"), 8, shuffle=True, batch_transform=prepare))
    assert (caught.value.path, caught.value.record) == ("a-00001-of-00002.bale", 3)


@pytest.mark.parametrize("byteorder", "<>")
@pytest.mark.parametrize("channels", [1, 3, 5])
def test_resizing_keeps_depth_and_bands(channels, byteorder):
    pixels = np.broadcast_to(
        np.arange(8, dtype=np.uint16)[:, None, None] * 1000 + np.arange(channels, dtype=np.uint16), (8, 6, channels)
    )
    image = tiff(
        pixels.squeeze(),
        photometric="rgb" if channels == 3 else "minisblack",
        planarconfig="contig" if channels > 1 else None,
        byteorder=byteorder,
    )
    resized = image.decode(size=(4, 3))
    assert_same(resized[1:3], np.ascontiguousarray(pixels[2:6:2, :3] + 500))
    assert_same(image.decode(size=(4, 3), resample="nearest"), np.ascontiguousarray(pixels[1::2, 1::2]))
    scaled = bale.decode_images([image], (4, 3), mode=None, dtype="float32", channels_first=True)
    np.testing.assert_allclose(scaled[0], resized.transpose(2, 0, 1) / 65535, rtol=1e-6)


def test_sixteen_bits_in_ppm_and_lzw_tiff():
    pixels = PIXELS.astype(np.uint16) * 256 + 3
    codec = av.CodecContext.create("tiff", "w")
    codec.height, codec.width, codec.pix_fmt, codec.options = 40, 60, "rgb48le", {"compression_algo": "lzw"}
    lzw = bytes(codec.encode(av.VideoFrame.from_ndarray(pixels, format="rgb48le"))[0])
    for data in (lzw, b"P6\n# made by hand\n60 40\n65535\n" + pixels.astype(">u2").tobytes()):
        assert_same([bale.Image(data).decode(), bale.Image(data).decode("RGB")], [pixels, PIXELS])


def test_palette_indices_are_never_blended():
    mask = np.kron(np.eye(4, dtype=np.uint8) * 20, np.ones((5, 5), np.uint8))
    stored = PIL.Image.frombytes("P", (20, 20), mask.tobytes())
    stored.putpalette(range(90))
    raw = bale.Image._from_pixels(mask.tobytes(), "P", 20, 20)
    assert_same([raw.decode()[:, :, 0], raw.shape], [mask, (20, 20, 1)])
    for pixels in (raw.decode(size=(7, 7)), bale.decode_images([stored], (7, 7), mode="P")):
        assert set(np.unique(pixels)) == {0, 20}


@pytest.mark.parametrize("format", ["PNG", "WEBP", "TIFF"])
def test_other_formats_are_upright_too(format):
    exif = PIL.Image.Exif()
    exif[0x0112] = 6
    image = saved(format, exif=exif, lossless=True)
    assert_same([image.decode(), image.shape], [np.ascontiguousarray(np.rot90(PIXELS, -1)), (60, 40, 3)])

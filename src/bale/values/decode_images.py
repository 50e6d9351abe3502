"""`bale.decode_images`: its arguments, and the nesting of its images."""

import math
from collections.abc import Sequence
from typing import Any, Literal

import numpy as np

from bale.aliases import Array, Int64s
from bale.errors import BaleError
from bale.values.crops import center_crops, first_outside, random_crops, whole_images
from bale.values.image import MAX_PIXELS, Image, is_pil_image
from bale.values.image_batch import ImageBatch, Target, checked_target
from bale.values.tensors import dtype_from_name

_FLOAT_TYPES = ("float32", "float16", "bfloat16")


def decode_images(
    images: Sequence[Any],
    size: tuple[int, int],
    *,
    crop: Any = None,
    flip: Any = False,
    rng: "np.random.Generator | int | None" = None,
    mode: str | None = "RGB",
    resample: Literal["nearest", "bilinear", "bicubic", "lanczos"] = "bilinear",
    mean: Any = None,
    std: Any = None,
    dtype: Any = None,
    channels_first: bool = False,
    upright: bool = True,
    scale: tuple[float, float] = (0.08, 1.0),
    ratio: tuple[float, float] = (3 / 4, 4 / 3),
    fraction: float = 0.875,
    max_pixels: int = MAX_PIXELS,
) -> Array:
    """Decode, crop, resize, flip and normalize a batch of images into one array.

    With `mean`, `std` or a float `dtype`, the result is `(pixels / 255 - mean) / std`. The GIL is released while JPEGs
    are decoded.

    Args:
        images: A list of `Image`s or encoded bytes. Nested lists add leading axes, and the images of an inner list
            share one crop and flip.
        size: The (height, width) of the result.
        crop: A (top, left, height, width) for each image, `"random"` for torchvision's `RandomResizedCrop`, or
            `"center"`. By default, the whole image is resized.
        flip: A bool for each image that says whether to flip it horizontally, or True to flip a random half.
        rng: The NumPy generator or the seed for random crops and flips.
        mode: A Pillow mode, or None to keep the stored channels and bit depth.
        resample: The filter for resizing.
        mean: The mean to subtract, as one number or one for each channel.
        std: The standard deviation to divide by, as one number or one for each channel.
        dtype: The type of a normalized result: float32 (the default), float16 or bfloat16.
        channels_first: Put the channel axis before the height and the width.
        upright: Apply the EXIF orientation before cropping.
        scale: For `crop="random"`, the range of the crop's area as a fraction of the image's area.
        ratio: For `crop="random"`, the range of the crop's aspect ratio.
        fraction: For `crop="center"`, the fraction of the shorter side to keep.
        max_pixels: Raise `LimitError` for an image with more pixels than this. The default is `2**27`.

    Returns:
        An array of shape (batch, height, width, channels), or (batch, channels, height, width) with `channels_first`.

    Examples:
        >>> images = [bale.Image.from_file("photo.jpg")] * 4
        >>> pixels = bale.decode_images(images, (224, 224), crop="random", flip=True, rng=0, mean=0.5, std=0.25)
        >>> pixels.shape, pixels.dtype.name
        ((4, 224, 224, 3), 'float32')
    """
    if size is None:
        raise ValueError("size must be (height, width), since all images go into one array")
    target = _with_conversion(checked_target(size, mode, resample), channels_first, mean, std, dtype)
    assert target.size is not None
    values, axes = _flattened(images)
    if not values:
        return _empty(target, axes)
    count, each = axes[0], math.prod(axes[1:])

    def locate(error: BaleError, index: int) -> None:
        error.cause = f"{error.cause} (image {_index_text(index, axes)} of the batch)"
        error._value = values[index]

    as_images = values if set(map(type, values)) == {Image} else list(map(_as_image, values))
    files = [image._stored_file for image in as_images]
    batch = ImageBatch(files, lambda index: as_images[index]._open_file(upright), locate, mode, upright)
    sizes = batch.shapes[:, :2]

    is_random = isinstance(crop, str) and crop == "random"
    flips_at_random = isinstance(flip, bool | np.bool_) and bool(flip)
    generator = np.random.default_rng(rng) if is_random or flips_at_random else None
    if crop is None:
        boxes = whole_images(sizes)
    elif not isinstance(crop, str):
        boxes = _given_crops(crop, axes)
    elif crop == "center":
        boxes = center_crops(sizes, fraction, target.size)
    elif is_random and generator:
        boxes = _shared(random_crops(sizes[::each], scale, ratio, generator), sizes, each)
    else:
        raise ValueError(f'crop must be "random", "center" or an array of (top, left, height, width), not {crop!r}')
    if (index := first_outside(boxes, sizes)) is not None:
        raise ValueError(
            f"The crop {tuple(boxes[index].tolist())} of image {_index_text(index, axes)} must be (top, left, height, "
            f"width) within its {sizes[index, 0]} x {sizes[index, 1]} pixels"
        )
    flips = generator.random(count) < 0.5 if generator and flips_at_random else np.asarray(flip)
    if flips.dtype != bool:
        raise TypeError(f"flip must be True, False or an array of bools, not of {flips.dtype}")
    result = batch.decode(target, boxes, _for_each_image(flips[..., None], axes, "flip").ravel(), max_pixels)
    return result.reshape(*axes, *result.shape[1:])


def _with_conversion(target: Target, channels_first: bool, mean: Any, std: Any, dtype: Any) -> Target:
    mean, std = (None if given is None else np.asarray(given, np.float64).ravel() for given in (mean, std))
    if std is not None and not std.all():
        raise ValueError("std must not be 0")
    is_normalized = mean is not None or std is not None
    name = "float32" if is_normalized else None
    if dtype is not None:
        # A torch dtype prints as torch.float16.
        is_named = isinstance(dtype, str) or type(dtype).__module__ == "torch"
        name = str(dtype).removeprefix("torch.") if is_named else np.dtype(dtype).name
    if name == "uint8" and not is_normalized and target.mode in ("RGB", "RGBA", "L", "LA"):
        name = None
    if name is not None and name not in _FLOAT_TYPES:
        raise ValueError(
            f"dtype must be one of {', '.join(_FLOAT_TYPES)}, or None for the pixels' own type, not {name}"
        )
    result_dtype = None if name is None else dtype_from_name(name)
    return target._replace(channels_first=bool(channels_first), dtype=result_dtype, mean=mean, std=std)


def _is_list(value: Any) -> bool:
    return isinstance(value, list | tuple) or (isinstance(value, np.ndarray) and value.dtype == object)


def _flattened(images: Any) -> tuple[list[Any], tuple[int, ...]]:
    """Return the images in one list, and the length of each level of their nesting."""
    if not _is_list(images):
        raise TypeError(f"images must be a list of bale.Image or bytes, not {type(images).__name__}")
    values, axes = list(images), [len(images)]
    while values and _is_list(values[0]):
        length = len(values[0])
        for index, inner in enumerate(values):
            if not _is_list(inner) or len(inner) != length:
                place = _index_text(index, axes)
                raise ValueError(f"Item {place} must be a list of {length} like the first, since all go into one array")
        values = [value for inner in values for value in inner]
        axes.append(length)
    for index, value in enumerate(values) if not set(map(type, values)) <= {Image, bytes} else ():
        if not isinstance(value, Image | bytes | bytearray | memoryview) and not is_pil_image(value):
            kind = "None" if value is None else type(value).__name__
            raise TypeError(
                f"Image {_index_text(index, axes)} must be a bale.Image or an image file's bytes, not {kind}"
            )
    return values, tuple(axes)


def _as_image(value: Any) -> Image:
    return value if isinstance(value, Image) else Image.from_pil(value) if is_pil_image(value) else Image(value)


def _index_text(index: int, axes: Sequence[int]) -> str:
    return str(index) if len(axes) == 1 else str([int(own) for own in np.unravel_index(index, axes)])


def _for_each_image(values: Array, axes: tuple[int, ...], name: str) -> Array:
    """Repeat rows that are given once, or for the leading axes of the nesting, so that each image has one."""
    given, width = values.shape[:-1], values.shape[-1]
    if given != axes[: len(given)]:
        raise ValueError(f"{name} is given for {given} images, but the batch has {axes}")
    return values.reshape(-1, width).repeat(math.prod(axes[len(given) :]), 0)


def _given_crops(crop: Any, axes: tuple[int, ...]) -> Int64s:
    boxes = np.asarray(crop)
    if boxes.dtype.kind not in "iu" or boxes.shape[-1:] != (4,):
        raise ValueError(f"crop must be whole numbers (top, left, height, width), not {boxes.dtype} of {boxes.shape}")
    return _for_each_image(boxes.astype(np.int64), axes, "crop")


def _shared(boxes: Int64s, sizes: Int64s, each: int) -> Int64s:
    """Give every image of an inner list the crop of its first one, scaled if it has another size."""
    if each == 1:
        return boxes
    factors = np.tile(sizes / sizes[::each].repeat(each, 0), 2)
    scaled = (boxes.repeat(each, 0) * factors).round().astype(np.int64)
    lengths = scaled[:, 2:].clip(1, sizes)
    return np.concatenate([np.minimum(scaled[:, :2], sizes - lengths), lengths], 1)


def _empty(target: Target, axes: tuple[int, ...]) -> Array:
    import PIL.Image

    assert target.size is not None
    channels = PIL.Image.getmodebands(target.mode or "RGB")
    shape = (channels, *target.size) if target.channels_first else (*target.size, channels)
    return np.empty((*axes, *shape), target.dtype or np.uint8)

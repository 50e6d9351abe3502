"""Epochs of normalized image batches, beside torchvision, DALI's CPU pipeline and tf.data."""

import io
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import PIL.Image
import torch
from sklearn.datasets import load_sample_images
from torchvision.io import decode_image
from torchvision.transforms import v2

import bale
from bale.runtime.cores import core_count
from benchmarks.harness import Job, Results, chosen, drain, memory_backed_folder, race

BATCH_SIZE = 64
MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


class Case(NamedTuple):
    images: int
    stored_size: tuple[int, int]
    size: int = 224
    crop: str | None = "random"
    mode: str = "RGB"
    format: str = "JPEG"


CASES = {
    "500 x 375": Case(1536, (375, 500)),
    "1600 x 1200": Case(256, (1200, 1600)),
    "centre crops": Case(768, (375, 500), crop="center"),
    "greyscale": Case(768, (375, 500), mode="L"),
    "PNG": Case(256, (375, 500), format="PNG"),
    "32 x 32": Case(8192, (32, 32), size=32, crop=None),
    "32 x 32, PNG": Case(8192, (32, 32), size=32, crop=None, format="PNG"),
}


def photographs(case: Case) -> list[bytes]:
    """Cut files from scikit-learn's two photographs. Mirroring them at their edges keeps their detail at any size."""
    rng, (height, width) = np.random.default_rng(0), case.stored_size
    canvases = [np.pad(photo, ((0, height), (0, width), (0, 0)), "symmetric") for photo in load_sample_images().images]
    files = []
    for number in range(case.images):
        top, left = rng.integers(0, 400, 2)
        image = PIL.Image.fromarray(canvases[number % 2][top : top + height, left : left + width]).convert(case.mode)
        image.save(file := io.BytesIO(), case.format, quality=90, subsampling=(0, 2)[number // 2 % 2])
        files.append(file.getvalue())
    return files


def prepare(case: Case, batch: dict[str, Any], rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    size, flip = (case.size, case.size), case.crop != "center"
    pixels = bale.decode_images(
        batch["image"], size, crop=case.crop, flip=flip, rng=rng, mean=MEAN, std=STD, channels_first=True
    )
    return pixels, batch["label"]


class Transformed(torch.utils.data.Dataset[tuple[Any, int]]):
    def __init__(self, files: list[bytes], decode: Callable[[bytes], Any], case: Case) -> None:
        steps = {
            "random": [v2.RandomResizedCrop(case.size), v2.RandomHorizontalFlip()],
            "center": [v2.Resize(256), v2.CenterCrop(case.size)],
            None: [v2.RandomHorizontalFlip()],
        }[case.crop]
        finish = [v2.ToImage(), v2.ToDtype(torch.float32, scale=True), v2.Normalize(MEAN, STD, inplace=True)]
        self.files, self.transform = files, v2.Compose([decode, *steps, *finish])

    def __len__(self) -> int:
        return len(self.files)

    def __getitem__(self, index: int) -> tuple[Any, int]:
        return self.transform(self.files[index]), index


def torchvision_epochs(case: Case, files: list[bytes]) -> dict[str, Job]:
    decoders = {
        "decode_image": lambda data: decode_image(torch.frombuffer(bytearray(data), dtype=torch.uint8), "RGB"),
        "Pillow": lambda data: PIL.Image.open(io.BytesIO(data)).convert("RGB"),
    }
    loader = partial(torch.utils.data.DataLoader, shuffle=True, num_workers=core_count(), persistent_workers=True)
    return {
        f"torchvision: {name}": partial(drain, loader(Transformed(files, decode, case), BATCH_SIZE))
        for name, decode in decoders.items()
    }


def dali_epoch(case: Case, files: list[bytes]) -> Job:
    from nvidia.dali import fn, pipeline_def

    arrays = [np.frombuffer(data, np.uint8) for data in files]
    batches = [arrays[start : start + BATCH_SIZE] for start in range(0, len(arrays), BATCH_SIZE)]

    def define() -> Any:
        encoded = fn.external_source(batches, cycle=True, no_copy=True)
        images = fn.decoders.image_random_crop(encoded, random_area=[0.08, 1], random_aspect_ratio=[3 / 4, 4 / 3])
        images = fn.resize(images, size=[case.size, case.size])
        mean, std = ([255 * value for value in values] for values in (MEAN, STD))
        return fn.crop_mirror_normalize(images, mean=mean, std=std, mirror=fn.random.coin_flip())

    # A deeper queue would let DALI work ahead while the other side is timed.
    options = {"exec_async": False, "exec_pipelined": False, "exec_dynamic": False, "prefetch_queue_depth": 1}
    pipeline = pipeline_def(define)(batch_size=BATCH_SIZE, num_threads=core_count(), device_id=None, **options)
    return lambda: drain(pipeline.run() for _ in batches)


def tensorflow_epoch(case: Case, files: list[bytes]) -> Job:
    import tensorflow as tf

    def decode(data: Any) -> Any:
        start, lengths, _ = tf.image.sample_distorted_bounding_box(
            tf.image.extract_jpeg_shape(data),
            tf.zeros([0, 0, 4]),
            min_object_covered=0,
            area_range=(0.08, 1),
            use_image_if_no_bounding_boxes=True,
        )
        image = tf.image.decode_and_crop_jpeg(data, tf.concat([start[:2], lengths[:2]], 0), channels=3)
        image = tf.image.random_flip_left_right(tf.image.resize(image, (case.size, case.size)))
        return (image - 255 * tf.constant(MEAN)) / (255 * tf.constant(STD))

    shuffled = tf.data.Dataset.from_tensor_slices(files).shuffle(len(files))
    return partial(drain, shuffled.map(decode, tf.data.AUTOTUNE).batch(BATCH_SIZE).prefetch(tf.data.AUTOTUNE))


def measure(name: str, results: Results) -> None:
    case = CASES[name]
    files = photographs(case)
    with memory_backed_folder() as folder:
        bale.write(folder / "images.bale", ({"image": bale.Image(data), "label": i} for i, data in enumerate(files)))
        dataset, transform = bale.open(folder / "images.bale"), partial(prepare, case)
        loader = bale.Loader(dataset, BATCH_SIZE, shuffle=True, batch_transform=transform, arrays="torch")
        jobs = {"bale": partial(drain, loader), **torchvision_epochs(case, files)}
        if (case.crop, case.mode, case.format) == ("random", "RGB", "JPEG"):
            jobs |= {"DALI": dali_epoch(case, files), "tf.data": tensorflow_epoch(case, files)}
        times = race(jobs)
    for peer in list(times)[1:]:
        results.ratio("Image batches", name, times, peer)


if __name__ == "__main__":
    results = Results()
    for name in chosen(CASES):
        measure(name, results)

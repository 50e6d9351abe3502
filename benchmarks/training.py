"""A shuffled epoch in torch batches, beside litdata and torchvision at their best numbers of workers."""

import io
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import PIL.Image
import torch
from litdata import StreamingDataLoader, StreamingDataset
from torchvision import datasets
from torchvision.io import decode_image, decode_jpeg
from torchvision.transforms.v2.functional import resize, resized_crop

import bale
from benchmarks import workloads
from benchmarks.harness import Results, drain, memory_backed_folder, race

WORKERS = (0, 1, 2)


def measure_embeddings(folder: Path, results: Results) -> None:
    records = [{**row, "text": row["text"].decode()} for row in workloads.records(workloads.columns("embeddings"))]
    jobs = {}
    for name, file in {"bale": "data.bale", "same files": "data.litdata"}.items():
        bale.write(folder / file, records)
        jobs[name] = partial(drain, bale.Loader(bale.open(folder / file), 256, shuffle=True, arrays="torch"))
    for workers in WORKERS:
        dataset = StreamingDataset(str(folder / "data.litdata"), shuffle=True)
        jobs[f"litdata: {workers}"] = partial(drain, StreamingDataLoader(dataset, batch_size=256, num_workers=workers))
    times = race(jobs)
    results.ratio("Shuffled epoch, .bale", "embeddings", times, "litdata", 5)
    results.ratio("Shuffled epoch, LitData", "embeddings", times, "litdata", ours="same files")


def photograph(rng: np.random.Generator) -> bytes:
    """Smooth shapes and some grain, which take about as many bytes as a photograph."""
    size = (int(rng.integers(470, 530)), int(rng.integers(350, 400)))
    shapes = np.asarray(PIL.Image.fromarray(rng.integers(0, 230, (24, 32, 3), np.uint8)).resize(size))
    file = io.BytesIO()
    PIL.Image.fromarray(shapes.clip(0, 230) + rng.integers(0, 25, shapes.shape, np.uint8)).save(
        file, "JPEG", quality=90
    )
    return file.getvalue()


def prepare(record: dict[str, Any], rng: np.random.Generator) -> tuple[np.ndarray, int]:
    return record["image"].decode("RGB", size=(224, 224)).transpose(2, 0, 1), record["label"]


def measure_pictures(folder: Path, results: Results) -> None:
    rng = np.random.default_rng(0)
    for number in range(1024):
        (folder / "pictures" / str(number % 8)).mkdir(parents=True, exist_ok=True)
        (folder / "pictures" / str(number % 8) / f"{number}.jpg").write_bytes(photograph(rng))
    bale.convert(folder / "pictures", folder / "pictures.bale")
    loader = bale.Loader(bale.open(folder / "pictures.bale"), 64, shuffle=True, transform=prepare, arrays="torch")
    theirs = datasets.ImageFolder(folder / "pictures", partial(resize, size=[224, 224]), loader=decode_image)
    assert np.abs(theirs[0][0].numpy() - prepare(bale.open(folder / "pictures.bale")[0], rng)[0].astype(int)).max() <= 2
    jobs = {"bale": partial(drain, loader)}
    for workers in WORKERS:
        peer = torch.utils.data.DataLoader(
            theirs, 64, shuffle=True, num_workers=workers, persistent_workers=workers > 0
        )
        jobs[f"ImageFolder: {workers}"] = partial(drain, peer)
    results.ratio("Shuffled epoch, .bale", "JPEGs", race(jobs), "ImageFolder", 1.3)


def crop_box(rng: np.random.Generator, height: int, width: int) -> tuple[int, int, int, int]:
    rows, columns = (int(side * rng.uniform(0.3, 1)) for side in (height, width))
    return int(rng.integers(height - rows + 1)), int(rng.integers(width - columns + 1)), rows, columns


def crop(record: dict[str, Any], rng: np.random.Generator) -> tuple[np.ndarray, int]:
    image = record["image"]
    return image.decode("RGB", (224, 224), crop=crop_box(rng, *image.shape[:2])), record["label"]


def crop_in_torchvision(record: dict[str, Any]) -> tuple[torch.Tensor, int]:
    pixels = decode_jpeg(torch.frombuffer(bytearray(record["image"].data), dtype=torch.uint8))
    box = crop_box(np.random.default_rng(record["label"]), *pixels.shape[1:])
    return resized_crop(pixels, *box, [224, 224], antialias=True), record["label"]


def double(record: dict[str, Any], rng: np.random.Generator | None = None) -> tuple[np.ndarray, Any]:
    return record["x"] * 2, record["y"]


def epochs_in_torch(dataset: bale.Dataset, size: int) -> dict[str, Any]:
    loader = partial(torch.utils.data.DataLoader, dataset, size, shuffle=True)
    return {f"DataLoader: {n}": partial(drain, loader(num_workers=n, persistent_workers=n > 0)) for n in WORKERS}


def measure_transforms(folder: Path, results: Results) -> None:
    rng = np.random.default_rng(0)
    bale.write(folder / "photos.bale", ({"image": bale.Image(photograph(rng)), "label": i} for i in range(1024)))
    bale.write(folder / "small.bale", ({"x": np.full(64, i, np.float32), "y": i} for i in range(60_000)))
    photos, small = bale.open(folder / "photos.bale"), bale.open(folder / "small.bale")
    cases = [
        ("random crops", photos, 64, {"transform": crop}, crop_in_torchvision, 1.25),
        ("a transform", small, 256, {"transform": double}, double, 0.9),
        ("a batch_transform", small, 256, {"batch_transform": double}, double, 3),
    ]
    for case, dataset, size, options, theirs, floor in cases:
        jobs = {"bale": partial(drain, bale.Loader(dataset, size, shuffle=True, arrays="torch", **options))}
        times = race(jobs | epochs_in_torch(dataset.map(theirs), size))
        results.ratio("Shuffled epoch, .bale", case, times, "DataLoader", floor)


if __name__ == "__main__":
    results = Results("training")
    for measure in (measure_embeddings, measure_pictures, measure_transforms):
        with memory_backed_folder() as folder:
            measure(folder, results)

"""Train a small torch model on TFRecords of images: is the bright bar upright or lying?"""

import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import PIL.Image
import torch

import bale


def draw(number: int) -> dict[str, Any]:
    rng = np.random.default_rng(number)
    pixels = rng.integers(0, 80, (32, 32), np.uint8)
    pixels[rng.integers(0, 28) :][:4] = 255
    return {"image": PIL.Image.fromarray(pixels.T if number % 2 else pixels), "label": number % 2}


def prepare(batch: dict[str, Any], rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    pixels = bale.decode_images(
        batch["image"], (16, 16), flip=True, rng=rng, mode="L", dtype="float32", channels_first=True
    )
    return pixels, batch["label"]


def main(folder: Path) -> float:
    bale.write(folder / "bars.tfrecord", map(draw, range(600)), shard_size=200)
    dataset = bale.open(folder / "bars.tfrecord", schema={"image": bale.Image, "label": int})

    torch.manual_seed(0)
    layers = [torch.nn.Conv2d(1, 8, 5), torch.nn.ReLU(), torch.nn.AdaptiveMaxPool2d(1), torch.nn.Flatten()]
    model = torch.nn.Sequential(*layers, torch.nn.Linear(8, 2))
    optimizer = torch.optim.Adam(model.parameters(), 0.02)
    loader = bale.Loader(dataset[:500], 32, shuffle=True, batch_transform=prepare, arrays="torch")
    for _ in range(3):
        for images, labels in loader:
            optimizer.zero_grad()
            torch.nn.functional.cross_entropy(model(images), labels).backward()
            optimizer.step()

    [(images, labels)] = bale.Loader(dataset[500:], 100, batch_transform=prepare, arrays="torch")
    return (model(images).argmax(1) == labels).float().mean().item()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        print(f"Accuracy on unseen images: {main(Path(folder)):.0%}")

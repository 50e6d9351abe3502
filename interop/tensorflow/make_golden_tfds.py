"""Makes tests/golden/tfds with TFDS: scripts/peer tensorflow interop/tensorflow/make_golden_tfds.py"""

import shutil
from pathlib import Path

import numpy as np
import tensorflow_datasets as tfds

FOLDER = Path(__file__).absolute().parents[2] / "tests" / "golden" / "tfds"
STEP = {
    "image": tfds.features.Image(shape=(2, 2, 3)),
    "force": tfds.features.Tensor(shape=(2,), dtype=np.float64, encoding="zlib"),
    "contacts": tfds.features.Sequence(np.int32),
}
FEATURES = {
    "label": tfds.features.ClassLabel(names=["cat", "dog"]),
    "text": tfds.features.Text(),
    "grid": tfds.features.Tensor(shape=(None, None), dtype=np.int16, encoding="bytes"),
    "steps": tfds.features.Dataset(STEP),
}


def episode(i):
    steps = [
        {"image": np.full((2, 2, 3), i, np.uint8), "force": np.array([0.1, n]), "contacts": [7] * n} for n in range(2)
    ]
    return i, {"label": i % 2, "text": f"é{i}", "grid": np.full((1, 2), i, np.int16), "steps": steps}


class Robot(tfds.core.GeneratorBasedBuilder):
    VERSION = tfds.core.Version("1.0.0")

    def _info(self):
        return tfds.core.DatasetInfo(
            builder=self, features=tfds.features.FeaturesDict(FEATURES), disable_shuffling=True
        )

    def _split_generators(self, manager):
        return {"train": self._generate_examples(10), "test": self._generate_examples(2)}

    def _generate_examples(self, count):
        return map(episode, range(count))


if __name__ == "__main__":
    shutil.rmtree(FOLDER, ignore_errors=True)
    Robot(data_dir=FOLDER).download_and_prepare(
        download_config=tfds.download.DownloadConfig(num_shards=2, try_download_gcs=False)
    )
    shutil.rmtree(FOLDER / "downloads", ignore_errors=True)

"""Writes the files in this folder with megatron-core 0.16.1. `interop/training/test_megatron.py` checks them."""

from pathlib import Path

import numpy as np
import torch
from megatron.core.datasets.indexed_dataset import IndexedDatasetBuilder

# Each document is a list of sequences.
FILES = {
    "plain": (np.uint16, [[[1, 2, 3]], [[]], [[65535]]]),
    "sentences": (np.int32, [[[1, 2], [70000]], [], [[4], [], [5, 6]]]),
    "multimodal": (np.int64, [[[1, 2], [3]], [[4]]]),
}


def generate(folder):
    for name, (dtype, documents) in FILES.items():
        builder = IndexedDatasetBuilder(str(folder / f"{name}.bin"), dtype, multimodal=name == "multimodal")
        for document in documents:
            for mode, sequence in enumerate(document):
                builder.add_item(torch.tensor(sequence, dtype=torch.int64), mode)
            builder.end_document()
        builder.finalize(str(folder / f"{name}.idx"))


if __name__ == "__main__":
    generate(Path(__file__).parent)

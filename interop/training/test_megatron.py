"""megatron-core reads what bale writes, and the reverse."""

import runpy
import sys
import warnings
from pathlib import Path

import numpy as np
import pytest
import torch

import bale

sys.path.append(f"{sys.prefix}/overlays/megatron")
with warnings.catch_warnings(action="ignore"):  # It remarks on the GPU libraries that are missing.
    from megatron.core.datasets.indexed_dataset import IndexedDataset, IndexedDatasetBuilder

GOLDEN = Path(__file__).parents[2] / "tests" / "golden" / "megatron"
DTYPES = [np.uint8, np.int8, np.int16, np.int32, np.int64, np.float64, np.float32, np.uint16]


def documents_of(dtype):
    rng = np.random.default_rng(0)
    return [rng.integers(0, 127, length).astype(dtype) for length in rng.integers(0, 40, 300)]


@pytest.mark.parametrize("dtype", DTYPES)
def test_both_write_the_same_bytes_and_read_each_others(tmp_path, dtype):
    documents = documents_of(dtype)
    builder = IndexedDatasetBuilder(str(tmp_path / "theirs.bin"), dtype)
    for tokens in documents:
        builder.add_item(torch.tensor(tokens.astype(np.int64)))
        builder.end_document()
    builder.finalize(str(tmp_path / "theirs.idx"))
    bale.write(tmp_path / "ours.idx", ({"tokens": tokens} for tokens in documents))
    for suffix in ("idx", "bin"):
        assert (tmp_path / f"ours.{suffix}").read_bytes() == (tmp_path / f"theirs.{suffix}").read_bytes()
    theirs, ours = IndexedDataset(str(tmp_path / "ours")), bale.open(tmp_path / "theirs")
    assert len(theirs) == len(ours) == len(documents)
    for row, tokens in enumerate(documents):
        np.testing.assert_array_equal(theirs[row], tokens, strict=True)
        np.testing.assert_array_equal(ours[row]["tokens"], tokens, strict=True)


def test_megatron_merges_bales_shards(tmp_path):
    documents = documents_of(np.uint16)
    bale.write(tmp_path / "part.idx", ({"tokens": tokens} for tokens in documents), shard_size=128)
    builder = IndexedDatasetBuilder(str(tmp_path / "all.bin"), np.uint16)
    for index in sorted(tmp_path.glob("part-*.idx")):
        builder.add_index(str(index.with_suffix("")))
    builder.finalize(str(tmp_path / "all.idx"))
    assert [record["tokens"].tolist() for record in bale.open(tmp_path / "all")] == [own.tolist() for own in documents]


def test_the_golden_files_are_megatrons(tmp_path):
    runpy.run_path(str(GOLDEN / "generate.py"))["generate"](tmp_path)
    files = sorted(tmp_path.iterdir())
    assert len(files) == 6
    assert [file.read_bytes() for file in files] == [(GOLDEN / file.name).read_bytes() for file in files]

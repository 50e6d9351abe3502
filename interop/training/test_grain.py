"""Datasets and views as sources of Grain."""

import grain
import numpy as np

import bale


def test_a_dataset_and_a_packed_mix(tmp_path):
    bale.write(tmp_path / "a.tfrecord.gz", [{"id": np.full(1 + i % 5, i)} for i in range(60)], shard_size=9)
    dataset = bale.open(tmp_path / "a.tfrecord.gz")
    shuffled = [record["id"][0] for record in grain.MapDataset.source(dataset).shuffle(1).to_iter_dataset()]
    assert sorted(shuffled) == list(range(60)) != shuffled
    view = bale.mix([dataset.shuffle().pack("id", 8), dataset.select(range(30)).pack("id", 8, method="fit")], [2, 1])
    rows = grain.MapDataset.source(view).to_iter_dataset()
    assert [row["id"].tolist() for row in rows] == [row["id"].tolist() for row in view]

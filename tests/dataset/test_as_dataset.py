"""Arrays, tables and sequences as datasets."""

import pickle

import h5py
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import torch
import zarr
from support import assert_same

import bale

X, Y = np.arange(600, dtype=np.float32).reshape(100, 2, 3), np.arange(100)


def in_hdf5(**options):
    with h5py.File("a.h5", "w") as file:
        file.create_dataset("x", data=X, **options)
        file["y"] = Y
    return h5py.File("a.h5")


def in_zarr():
    group = zarr.open_group("a.zarr", mode="w")
    for name, values in {"x": X, "y": Y}.items():
        group.create_array(name, data=values, chunks=(16, *values.shape[1:]))
    return zarr.open_group("a.zarr", mode="r")


SOURCES = {
    "numpy": lambda: {"x": X, "y": Y.tolist()},
    "series": lambda: {"x": list(X), "y": pd.Series(Y, index=Y[::-1])},
    "hdf5": in_hdf5,
    "hdf5 in chunks": lambda: in_hdf5(chunks=(16, 2, 3), compression="gzip"),
    "zarr": in_zarr,
    "records": lambda: [{"x": x, "y": y} for x, y in zip(X, Y.tolist(), strict=True)],
}


@pytest.mark.parametrize("kind", SOURCES)
def test_every_source_reads_in_every_way(kind):
    data = SOURCES[kind]()
    dataset, rows = bale.as_dataset(data), [99, 3, 3, 50, 4]
    assert_same(dataset[-1], {"x": X[-1], "y": 99})
    assert_same(bale.collate(pickle.loads(pickle.dumps(dataset)).take(rows)), {"x": X[rows], "y": Y[rows]})
    assert_same(next(dataset.batches(100)), {"x": X, "y": Y})
    batches = list(bale.Loader(data, 16, shuffle=True))
    assert sorted(np.concatenate([batch["y"] for batch in batches])) == list(Y)
    assert all(np.array_equal(batch["x"], X[batch["y"]]) for batch in batches)
    bale.convert(data, "a.bale", check=True)
    assert bale.diff(data, "a.bale").same
    assert (bale.stats(data)["records"], len(bale.concat([data, dataset]))) == (100, 200)


def test_batches_share_no_memory_with_the_arrays():
    for dataset in (bale.as_dataset({"x": X}), bale.as_dataset(pa.table({"x": Y}))):
        for value in (next(dataset.batches(100))["x"], dataset.column("x")):
            value += 1
    bale.as_dataset(X)[0][:] = -1
    assert (X[0, 0, 0], Y[0]) == (0, 0)


def test_a_memory_map_is_pickled_by_its_place():
    np.arange(100_000, dtype=np.uint16).tofile("tokens.bin")
    rows = np.memmap("tokens.bin", np.uint16, "r", offset=10)[5:9005].reshape(-1, 100)[::-2]
    pickled = pickle.dumps(bale.as_dataset({"tokens": rows}))
    assert len(pickled) < 5000
    assert np.array_equal(pickle.loads(pickled).column("tokens"), rows)


def test_arrays_are_read_a_batch_at_a_time_and_only_if_used():
    reads = []

    class Stored:
        shape, dtype = Y.shape, Y.dtype

        def __getitem__(self, rows):
            reads.append(rows)
            return Y[rows]

    dataset = bale.as_dataset({"a": Stored(), "b": Stored()})
    assert len(list(dataset.select_fields("a").shuffle().batches(100))) == 1
    assert len(reads) <= 3


def test_nested_groups_text_and_tensors():
    with h5py.File("a.h5", "w") as file:
        file["obs/joints"], file["name"] = X[:2], ["é", "b"]
        assert_same(bale.as_dataset(file)[0], {"name": "é", "obs": {"joints": X[0]}})
    assert_same(next(bale.as_dataset({"x": torch.ones(4, 2)}).batches(3)), {"x": torch.ones(3, 2)})
    ragged = bale.Ragged(np.arange(3), [0, 1, 3])
    assert bale.as_dataset({"x": ragged})[1]["x"].tolist() == [1, 2]


def test_a_table_reads_like_its_parquet_file():
    frame = pd.DataFrame({"n": np.arange(40_000), "text": ["a", None] * 20_000, "list": [[1, 2], [3]] * 20_000})
    bale.write("a.parquet", frame)
    table, stored = bale.as_dataset(frame), bale.open("a.parquet")
    rows = [39_999, 0, 20_001, 0]
    assert_same(table.take(rows), stored.take(rows))
    assert_same(list(table[16_000:17_000]), list(stored[16_000:17_000]))
    assert_same(next(iter(bale.Loader(frame, 8))), next(stored.batches(8)))
    assert len(bale.as_dataset(frame[:0])) == len(list(bale.as_dataset(frame[:0]))) == 0


def test_a_sequence_with_batched_reads():
    subset = torch.utils.data.Subset(torch.utils.data.TensorDataset(torch.arange(9)), [7, 2, 5])
    assert_same(next(bale.as_dataset(subset).batches(3)), (torch.tensor([7, 2, 5]),))


def test_a_checkpoint_is_refused_for_other_arrays():
    state = bale.Loader({"y": Y}, 4).state_dict()
    with pytest.raises(ValueError, match="another dataset"):
        bale.Loader({"y": Y + 1}, 4).load_state_dict(state)


def test_unfit_data_is_named():
    with pytest.raises(ValueError, match="x has 100, y has 99"):
        bale.as_dataset({"x": X, "y": Y[1:]})
    with pytest.raises(TypeError, match="meta/fps must be an array"):
        bale.as_dataset({"x": X, "meta": {"fps": 30}})
    with pytest.raises(TypeError, match=r"use bale\.open"):
        bale.as_dataset("a.h5")

"""`.npy`, `.npz` and `.safetensors`. NumPy and safetensors themselves write the files."""

import gzip
import io
import json
import os
import pickle
import tracemalloc
import warnings
import zipfile
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
import safetensors.numpy
import safetensors.torch
import torch
from media_samples import picture_file
from servers import web_server
from support import assert_same, flipped, pipe_of, run_bale

import bale
from bale.formats.arrays import shard, stored

GOLDEN = Path(__file__).parent.parent / "golden" / "arrays"
X, Y = np.arange(300, dtype=np.float32).reshape(50, 3, 2), np.arange(50)
RECORDS = [{"x": x, "y": y} for x, y in zip(X, Y, strict=True)]
SAVERS = {
    "a.npz": lambda name, **arrays: np.savez(name, **arrays),
    "deflated.npz": lambda name, **arrays: np.savez_compressed(name, **arrays),
    "a.safetensors": lambda name, **arrays: safetensors.numpy.save_file(arrays, name),
}


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch):
    monkeypatch.setattr(shard, "_LOCAL_BLOCK_SIZE", 200)
    monkeypatch.setattr(shard, "_LARGE_BLOCK_SIZE", 400)


@pytest.fixture(params=SAVERS)
def path(request):
    SAVERS[request.param](request.param, x=X, y=Y)
    return request.param


def in_order(record):
    return dict(sorted(record.items())) if isinstance(record, dict) else record


def check_reads(dataset, records):
    order = [40, 2, -1, 2, 13]
    assert len(dataset) == len(records)
    assert_same(list(map(in_order, dataset)), records)
    assert_same(list(map(in_order, dataset[7:])), records[7:])
    assert_same(in_order(dataset[17]), records[17])
    assert_same(list(map(in_order, dataset.take(order))), [records[i] for i in order])
    assert_same(list(map(in_order, dataset.batches(16))), [bale.collate(records[i : i + 16]) for i in range(0, 50, 16)])
    assert_same(in_order(pickle.loads(pickle.dumps(dataset))[20]), records[20])
    assert_same(list(map(in_order, dataset.shuffle(3))), [records[i] for i in shuffled(dataset)])


def shuffled(dataset):
    def key(record):
        return str(in_order(record))

    rows = {key(record): row for row, record in enumerate(dataset)}
    order = [rows[key(record)] for record in dataset.shuffle(3)]
    assert sorted(order) == list(range(len(dataset))) != order
    return order


@pytest.mark.parametrize("name", ["fortran.npy", "stored.npz", "deflated.npz", "rows.safetensors"])
def test_golden_files(name):
    rows = [record if name.endswith("npy") else record["x"] for record in bale.open(GOLDEN / name)]
    assert [row.tolist() for row in rows] == [[0, 1], [2, 3], [4, 5]]


def test_a_dict_for_each_row(path):
    check_reads(bale.open(path), RECORDS)
    assert_same(bale.open(path, fields=["y"])[3], {"y": Y[3]})
    assert_same(bale.open(path, arrays="torch")[3]["x"], torch.tensor(X[3]))
    assert bale.open(path, schema={"y": "uint8"})[3]["y"].dtype == np.uint8
    with pytest.warns(bale.DataWarning, match="nearest name is 'y'"):
        list(bale.open(path, fields=["why"]))


@pytest.mark.parametrize("save", [np.save, np.savez, np.savez_compressed])
@pytest.mark.parametrize("array", [X, X.astype(">f8"), np.asfortranarray(X), np.asfortranarray(X.astype(">i2")), Y])
def test_any_order_of_axes_and_bytes(save, array, monkeypatch):
    monkeypatch.setattr(stored, "_MAX_READ_SIZE", 100)
    with open("no-suffix", "wb") as file:
        save(file, array)
    rows = list(array.astype(array.dtype.newbyteorder("=")))
    check_reads(bale.open("no-suffix"), rows if save is np.save else [{"arr_0": row} for row in rows])


def test_structured_strings_and_times():
    dtype = [("名", "U3"), ("b", "S2"), ("t", ">M8[s]"), ("in", [("v", "<f2", (2,)), ("ok", "?")])]
    array = np.array([("é", b"a", 5, ([1, 2], True)), ("abc", b"", 6, ([3, 4], False))], np.dtype(dtype, align=True))
    with warnings.catch_warnings(action="ignore"):  # NumPy remarks that this takes version 3.
        np.save("a.npy", array)
    inner = {"v": np.float16([1, 2]), "ok": np.True_}
    assert_same(bale.open("a.npy")[0], {"名": "é", "b": b"a", "t": np.datetime64(5, "s"), "in": inner})
    assert next(bale.open("a.npy", fields=["名"]).batches(2)) == {"名": ["é", "abc"]}
    bale.convert("a.npy", "a.bale")
    assert_same(list(bale.open("a.bale")), list(bale.open("a.npy")))
    np.save("words.npy", np.array([["a", "bc"], ["d", ""]]))
    assert bale.open("words.npy")[0].tolist() == ["a", "bc"]


@pytest.mark.parametrize("name", ["bfloat16", "float8_e4m3fn", "float8_e5m2"])
def test_narrow_floats(name):
    tensor = torch.tensor([[0.5, 2], [-1, 4]]).to(getattr(torch, name))
    safetensors.torch.save_file({"x": tensor}, "a.safetensors", {"from": "torch"})
    dataset = bale.open("a.safetensors")
    assert (dataset[1]["x"].dtype, dataset[1]["x"].tolist()) == (getattr(ml_dtypes, name), [-1, 4])
    assert dataset.metadata == {"from": "torch"}
    assert next(bale.open("a.safetensors", arrays="torch").batches(2))["x"].dtype == tensor.dtype


@pytest.mark.parametrize("name", SAVERS)
def test_unequal_arrays_need_fields(name):
    SAVERS[name](name, x=X, y=Y, mean=X[0], scale=np.array(2.0))
    with pytest.raises(bale.FormatError, match=r"mean has 3 rows.*fields="):
        len(bale.open(name))
    check_reads(bale.open(name, fields=["x", "y"]), RECORDS)


def test_arrays_without_rows():
    np.save("empty.npy", X[:0])
    np.savez("none.npz")
    np.save("hollow.npy", X[:, :0])
    assert list(bale.open("empty.npy")) == list(bale.open("none.npz")) == []
    assert bale.open("hollow.npy")[49].shape == next(iter(bale.open("hollow.npy"))).shape == (0, 2)
    np.save("scalar.npy", 3)
    with pytest.raises(bale.FormatError, match="no rows"):
        len(bale.open("scalar.npy"))


class Trap:
    def __reduce__(self):
        return os.mkdir, ("ran",)


def test_object_arrays_are_refused_and_no_pickle_runs():
    np.save("a.npy", np.array([Trap()]))
    np.savez("a.npz", y=Y[:1], objects=np.array([Trap()]))
    for name in ("a.npy", "a.npz"):
        with pytest.raises(bale.UnsafeError, match="Python objects"):
            list(bale.open(name, allow_pickle=True))
    assert list(bale.open("a.npz", fields=["y"])) == [{"y": 0}]
    assert not Path("ran").exists()


def test_zip64(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(zipfile, "ZIP64_LIMIT", 100)
        np.savez("a.npz", x=X, y=Y)
    assert b"PK\6\6" in Path("a.npz").read_bytes()
    check_reads(bale.open("a.npz"), RECORDS)


def test_other_sources(path):
    data = Path(path).read_bytes()
    assert_same(in_order(bale.open(io.BytesIO(data))[9]), RECORDS[9])
    with pipe_of(data) as pipe:
        assert len(list(bale.open(pipe))) == 50
    with web_server(Path.cwd()) as server:
        check_reads(bale.open(f"{server.url}/{path}"), RECORDS)
    bale.manifest(path, "a.manifest")
    check_reads(bale.open("a.manifest"), RECORDS)


def test_a_compressed_npy():
    np.save("a.npy", X)
    Path("a.npy.gz").write_bytes(gzip.compress(Path("a.npy").read_bytes()))
    check_reads(bale.open("a.npy.gz"), list(X))


def test_the_commands(path):
    bale.convert(path, "a.parquet")
    assert bale.diff(path, "a.parquet").same
    assert bale.verify(path).records == bale.stats(path)["records"] == 50
    if path == "a.npz":
        assert json.loads(run_bale("info", path, "--json").stdout)["format"] == "npz"


def test_arrays_are_the_callers_own(path):
    dataset = bale.open(path)
    first, again = dataset.take([1, 1])
    first["x"][:] = next(dataset.batches(5))["x"][:] = -1
    assert_same([again["x"], dataset[1]["x"]], [X[1], X[1]])


def test_a_shuffle_that_spills():
    np.savez_compressed("a.npz", x=np.arange(4000).repeat(64).reshape(-1, 64), y=np.arange(4000))
    batches = list(bale.Loader(bale.open("a.npz", memory="200KB").select(np.arange(4000) * 7 % 4000), 500))
    assert np.array_equal(np.concatenate([batch["x"][:, 5] for batch in batches]), np.arange(4000) * 7 % 4000)


def test_random_access_reads_only_its_rows():
    np.lib.format.open_memmap("a.npy", "w+", np.float32, (1 << 20, 256))[-1] = 7
    dataset = bale.open("a.npy")
    tracemalloc.start()
    rows = dataset.take([0, -1])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (rows[0][0], rows[1][0]) == (0, 7)
    assert peak < 5e6


def test_every_cut_and_changed_byte_is_an_error_of_bales(path):
    SAVERS[path](path, x=X[:2], y=Y[:2])
    data = Path(path).read_bytes()
    for at in range(1, len(data)):
        with pytest.raises(bale.BaleError):
            list(bale.open(io.BytesIO(data[:at]), format=path.split(".")[1]))
        try:
            records = list(bale.open(io.BytesIO(flipped(data, at)), format=path.split(".")[1]))
        except bale.BaleError:
            continue
        if path.endswith("npz") and records[0].keys() == {"x", "y"}:
            assert_same(records, RECORDS[:2])


def test_a_cut_off_npy_keeps_its_whole_rows():
    np.save("a.npy", X)
    os.truncate("a.npy", os.path.getsize("a.npy") - 25)
    with pytest.raises(bale.CorruptError, match=r"a\.npy.*cut off"):
        len(bale.open("a.npy"))
    with pytest.warns(bale.DamageWarning):
        assert_same(bale.open("a.npy", on_damage="skip").take([-1]), [X[47]])
    report = bale.repair("a.npy", "saved.bale")
    assert (report.records, report.damage[0].lost) == (48, 2)


def test_arrays_saved_one_after_another_are_not_dropped():
    with open("a.npy", "wb") as file:
        np.save(file, X)
        np.save(file, X)
    with pytest.raises(bale.CorruptError, match="bytes after"):
        list(bale.open("a.npy"))


@pytest.mark.parametrize("shape", [(10**12, 4), (1, 10**12), (10**15, 0), (-1, 4), (2**70,)])
def test_a_false_shape_allocates_nothing(shape):
    np.lib.format.write_array_header_1_0(file := io.BytesIO(), {"descr": "<f4", "fortran_order": False, "shape": shape})
    Path("a.npy").write_bytes(file.getvalue())
    with zipfile.ZipFile("a.npz", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.write("a.npy")
    for name in ("a.npy", "a.npz"):
        with pytest.raises((bale.CorruptError, bale.LimitError), match=name):
            len(bale.open(name))


def test_max_record_size(path):
    with pytest.raises(bale.LimitError, match="32 bytes"):
        bale.open(path, max_record_size=31)[0]


def test_folders_globs_and_sets():
    os.mkdir("data")
    for number in range(2):
        np.save(f"data/train-0000{number}-of-00002.npy", X[25 * number :][:25])
    Path("data/settings.json").write_text('{"scale": 2}')
    for source in ("data", "data/*.npy", "data/train@2.npy", "data/train.npy"):
        assert_same(list(bale.open(source)), list(X))


def test_unlike_arrays_in_a_folder_are_not_concatenated():
    os.mkdir("unlike")
    np.save("unlike/images.npy", X)
    np.save("unlike/labels.npy", Y)
    with pytest.raises(bale.FormatError, match="unlike data"):
        bale.open("unlike")


@pytest.mark.filterwarnings("ignore::bale.DataWarning")
@pytest.mark.parametrize("name", ["a.jsonl", "a.json", "a.txt", "a.csv", "cat/a.png"])
def test_arrays_beside_other_records_are_not_the_dataset(name):
    os.makedirs("data/cat")
    content = {"jsonl": b'{"a": 1}\n', "json": b'[{"a": 1}]', "txt": b"a\nb\n", "csv": b"a\n1\n"}
    Path("data", name).write_bytes(content.get(name.split(".")[1]) or picture_file("PNG"))
    before = list(bale.open("data"))
    np.save("data/mean.npy", X)
    SAVERS["a.safetensors"]("data/model.safetensors", x=X)
    assert_same(list(bale.open("data")), before)
    assert len(bale.open("data", format="npy")) == 50


@pytest.mark.filterwarnings("ignore::bale.DataWarning")
@pytest.mark.parametrize(("name", "format"), [("data/inner", "litdata"), ("data/records.dat", "tfrecord")])
def test_arrays_do_not_hide_a_dataset_whose_name_tells_no_format(name, format):
    bale.write(name, [{"a": 1}], format=format)
    np.save("data/inner/mean.npy" if format == "litdata" else "data/mean.npy", X)
    assert len(bale.open("data")) == 1


def test_hdf5_and_zarr_point_to_as_dataset():
    import h5py
    import zarr

    with h5py.File("a.h5", "w") as file:
        file["x"] = X
    zarr.save("a.zarr", x=X)
    for name, library in (("a.h5", "h5py"), ("a.zarr", "zarr")):
        with pytest.raises(bale.FormatError, match=rf"{library}, .*bale\.as_dataset"):
            bale.open(name)

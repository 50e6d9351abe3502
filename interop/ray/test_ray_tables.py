"""Ray Data's tables: its tensor columns in files, and its datasets written by columns."""

import datetime
import decimal
import os
import pickle
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import ray
from ray.data.extensions import ArrowPythonObjectArray, ArrowTensorArray, ArrowTensorType
from support import assert_same

import bale
from bale.integrations.ray import read, write

pytestmark = pytest.mark.filterwarnings("error::bale.DataWarning")


@pytest.fixture(scope="module", autouse=True)
def cluster():
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["RAY_TMPDIR"] = scratch
        ray.init("local", num_cpus=2, include_dashboard=False, object_store_memory=200 << 20)
        yield
        ray.shutdown()


def by_id(records):
    return sorted(records, key=lambda record: record["id"])


def without_ray(expression):
    """Evaluate it in a process in which pyarrow does not know Ray's types."""
    code = f"import bale, pickle, sys; value = {expression}; assert 'ray' not in sys.modules"
    code += "; sys.stdout.buffer.write(pickle.dumps(value))"
    return pickle.loads(subprocess.run([sys.executable, "-c", code], stdout=subprocess.PIPE, check=True).stdout)


TENSORS = [
    {
        "id": i,
        "image": np.full((2, 2, 3), i, "u1"),
        "mask": np.eye(3, dtype=bool),
        "words": np.array([["a", "bé"]]),
        "boxes": np.ones((i, i + 1), "f4"),
        "maybe": None if i == 1 else np.ones((1, 2), "f2"),
        "first": np.full((3, 2), i, "i2"),
        "native": np.full((2, 2), i, "i4"),
    }
    for i in range(4)
]


def tensor_table():
    columns = {name: [record[name] for record in TENSORS] for name in TENSORS[0]}
    arrays = {name: rows if name == "id" else ArrowTensorArray.from_numpy(rows) for name, rows in columns.items()}
    first = ArrowTensorType((3, 2), pa.int16())
    arrays["first"] = first.wrap_array(arrays["first"].storage.cast(first.storage_type))
    arrays["native"] = pa.FixedShapeTensorArray.from_numpy_ndarray(np.stack(columns["native"]))
    return pa.table(arrays)


def test_tensors_are_read_as_arrays(tmp_path):
    ray.data.from_arrow(tensor_table()).write_parquet(str(tmp_path))
    assert_same(list(bale.open(tmp_path)), TENSORS)
    assert_same(next(bale.open(tmp_path).batches(4)), bale.collate(TENSORS))
    assert_same(without_ray(f"list(bale.open('{tmp_path}'))"), TENSORS)


@pytest.mark.parametrize("is_imported", [True, False])
@pytest.mark.parametrize("between", ["b.bale", "b.arrow"])
def test_tensors_keep_their_types_from_table_to_table(tmp_path, between, is_imported):
    pq.write_table(tensor_table(), tmp_path / "a.parquet")
    for source, dest in [("a.parquet", between), (between, "c.parquet")]:
        if is_imported:
            bale.convert(tmp_path / source, tmp_path / dest, check=True)
        else:
            without_ray(f"bale.convert('{tmp_path / source}', '{tmp_path / dest}', check=True)")
    assert pq.read_table(tmp_path / "c.parquet").equals(pq.read_table(tmp_path / "a.parquet"))


WRITES_PICKLED_SHAPES = """
import numpy as np, pyarrow as pa, pyarrow.parquet as pq
from ray.data.extensions import ArrowTensorArray
rows = {"fixed": [np.ones((300, 2))] * 2, "variable": [np.ones((1, 2)), np.ones((2, 1))]}
table = pa.table({name: ArrowTensorArray.from_numpy(arrays) for name, arrays in rows.items()})
pq.write_table(table, "a.parquet")
for name, new in [("a.arrow", pa.ipc.new_file), ("a.arrows", pa.ipc.new_stream)]:
    with new(name, table.schema) as writer:
        writer.write(table)
"""


def test_shapes_that_ray_pickled_are_read_although_ray_refuses_them(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    environment = os.environ | {"RAY_DATA_ARROW_EXTENSION_SERIALIZATION_CLOUDPICKLE": "1"}
    subprocess.run([sys.executable, "-c", WRITES_PICKLED_SHAPES], env=environment, check=True)
    with pytest.raises(ValueError, match="Unable to deserialize"):
        pq.read_table("a.parquet")
    records = [{"fixed": np.ones((300, 2)), "variable": np.ones(shape)} for shape in [(1, 2), (2, 1)]]
    without_ray("bale.convert('a.parquet', 'a.bale')")
    for name in ("a.parquet", "a.arrow", "a.arrows", "a.bale"):
        assert_same(list(bale.open(name)), records)
        bale.convert(name, "b.parquet", overwrite=True)
        assert_same(pq.read_table("b.parquet").to_pylist(), records)


class Touches:
    def __reduce__(self):
        return open, ("touched", "w")


def test_the_python_objects_in_a_file_are_never_unpickled(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    objects = ArrowPythonObjectArray.from_objects([Touches()])
    file = pa.StructArray.from_arrays([objects, pa.array(["a"])], ["bytes", "path"])
    union = pa.UnionArray.from_sparse(pa.array([0], pa.int8()), [objects])
    table = pa.table({"top": objects, "file": file, "union": union})
    with pa.ipc.new_file("a.arrow", table.schema) as writer:
        writer.write(table)
    assert type(bale.open("a.arrow", fields=["top"])[0]["top"]) is bytes
    for name in ("file", "union"):
        with pytest.raises(bale.FormatError, match="arrow_pickled_object"):
            bale.open("a.arrow", fields=[name])[0]
    assert not Path("touched").exists()


TYPED = pa.table(
    {
        "id": pa.array(range(4), pa.int16()),
        "at": pa.array([1, 2, None, 4], pa.timestamp("ns", "Asia/Tokyo")),
        "price": pa.array([decimal.Decimal("1.50")] * 4, pa.decimal128(9, 2)),
        "tokens": pa.array([[1], [], [2, 3], None], pa.list_(pa.uint16())),
        "grade": pa.array(list("abab")).dictionary_encode(),
    }
)


@pytest.mark.parametrize("name", ["a.parquet", "a.bale"])
@pytest.mark.parametrize("make", [lambda: TYPED, tensor_table], ids=["plain", "tensors"])
def test_a_dataset_is_written_with_its_arrow_types(tmp_path, name, make):
    table = make()
    assert write(ray.data.from_arrow([table[:1], table[:0], table[1:]]), tmp_path / name) == 4
    bale.write(tmp_path / "direct.parquet", table)
    bale.convert(tmp_path / name, tmp_path / "b.parquet")
    assert pq.read_schema(tmp_path / "b.parquet").types == pq.read_schema(tmp_path / "direct.parquet").types
    assert_same(by_id(bale.open(tmp_path / name)), list(bale.open(tmp_path / "direct.parquet")))


def test_a_zoned_time_in_json_is_marked_as_utc(tmp_path):
    write(ray.data.from_arrow(TYPED), tmp_path / "a.jsonl")
    assert datetime.datetime.fromisoformat(bale.open(tmp_path / "a.jsonl")[0]["at"]).tzinfo == datetime.UTC


@pytest.mark.parametrize("shard_size", [None, 1])
@pytest.mark.parametrize("tasks", [1, 3])
def test_blocks_that_ray_typed_differently_become_one_table(tmp_path, tasks, shard_size):
    def batches(batch):
        for i in batch["id"].tolist():
            yield {
                "id": [i],
                "image": np.ones((1, i + 1, 2), "u1"),
                "late": [None] if i == 0 else np.int16([i]),
                "tags": pa.array([["a"] * i]),
                "meta": [{"boxes": [1, 2]} | ({"extra": "x"} if i == 2 else {})],
            }

    context = ray.data.DataContext.get_current().copy()
    with ray.data.DataContext.current(context):
        context.target_max_block_size = 1  # So that Ray does not join the blocks of one task.
        dataset = ray.data.from_blocks([pa.table({"id": part}) for part in np.array_split(np.arange(3), tasks)])
        write(dataset.map_batches(batches, batch_size=None), tmp_path / "a.parquet", shard_size=shard_size)
    records = by_id(bale.open(tmp_path / "a.parquet"))
    assert_same([record["image"] for record in records], [np.ones((i + 1, 2), "u1") for i in range(3)])
    assert [(record["late"], record["tags"]) for record in records] == [(None, []), (1, ["a"]), (2, ["a", "a"])]
    assert_same([record["meta"]["boxes"] for record in records], [np.array([1, 2])] * 3)
    [schema] = {pq.read_schema(path).remove_metadata() for path in tmp_path.glob("a*.parquet")}
    assert schema.field("image").type.extension_name == "ray.data.arrow_variable_shaped_tensor"
    assert (schema.field("late").type, schema.field("tags").type) == (pa.int16(), pa.list_(pa.string()))


def test_python_objects_go_along_with_typed_columns(tmp_path):
    pairs = ArrowPythonObjectArray.from_objects([(n, "a") for n in range(4)])
    write(ray.data.from_arrow(TYPED.add_column(1, "pair", pairs)), tmp_path / "a.parquet")
    assert pq.read_table(tmp_path / "a.parquet").drop_columns("pair").equals(TYPED)
    write(ray.data.from_arrow(pa.table({"pair": pairs})), tmp_path / "b.parquet")
    for name in ("a.parquet", "b.parquet"):
        assert [record["pair"] for record in bale.open(tmp_path / name)] == [(n, "a") for n in range(4)]


def test_pandas_blocks_and_an_empty_dataset_are_written(tmp_path):
    write(ray.data.from_pandas(pd.DataFrame({"n": np.float32([1, 2]), "t": ["a", None]})), tmp_path / "a.parquet")
    assert pq.read_schema(tmp_path / "a.parquet").field("n").type == pa.float32()
    assert list(bale.open(tmp_path / "a.parquet")) == [{"n": 1, "t": "a"}, {"n": 2, "t": None}]
    assert write(ray.data.range(4).filter(lambda row: False), tmp_path / "b.parquet") == 0
    assert list(bale.open(tmp_path / "b.parquet")) == []


@pytest.mark.parametrize("shard_size", [None, 4])
def test_the_keys_of_webdataset_are_unique_across_tasks(tmp_path, shard_size):
    write(ray.data.range(30, override_num_blocks=5), tmp_path / "a.tar", shard_size=shard_size)
    records = list(bale.open(tmp_path / "a.tar"))
    assert len({record["__key__"] for record in records}) == len({record["id"] for record in records}) == 30


def labelled(path, names):
    bale.write(
        path, [{"label": n, "name": name} for n, name in enumerate(names)], metadata={"classes": {"label": names}}
    )
    return path


@pytest.mark.parametrize("name", ["b.parquet", "b.bale"])
def test_class_names_go_through_ray(tmp_path, name):
    source = labelled(tmp_path / "a.parquet", ["cat", "dog"])
    for dataset in (read(source), read(source).random_shuffle()):
        write(dataset, tmp_path / name, overwrite=True, metadata={"origin": "here"})
        assert bale.open(tmp_path / name).metadata == {"classes": {"label": ["cat", "dog"]}, "origin": "here"}
    write(read(source).drop_columns(["label"]), tmp_path / name, overwrite=True)
    assert bale.open(tmp_path / name).metadata == {}


@pytest.mark.parametrize("name", ["c.parquet", "c.bale"])
def test_a_union_with_different_classes_gives_each_label_one_meaning(tmp_path, name):
    union = read(labelled(tmp_path / "a.bale", ["cat", "dog"])).union(
        read(labelled(tmp_path / "b.bale", ["dog", "fox"]))
    )
    write(union, tmp_path / name, shard_size=2)
    dataset = bale.open(tmp_path / name)
    assert [dataset.metadata["classes"]["label"][row["label"]] for row in dataset] == [row["name"] for row in dataset]
    with pytest.raises(bale.SchemaError, match="different lists of classes"):
        write(union, tmp_path / "c.jsonl")


def test_python_objects_stay_with_their_rows_in_a_block_of_several_megabytes(tmp_path):
    pairs = [(n, "a") for n in range(1000)]
    table = pa.table({"blob": [bytes(10_000)] * 1000, "pair": ArrowPythonObjectArray.from_objects(pairs)})
    write(ray.data.from_arrow(table), tmp_path / "a.parquet")
    assert [record["pair"] for record in bale.open(tmp_path / "a.parquet")] == pairs

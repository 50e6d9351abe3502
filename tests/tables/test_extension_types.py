"""The tensors of Ray and datasets, and datasets' JSON, in files as they write them. Neither library is imported.

`interop/ray` and `interop/tables` test the same with the real libraries.
"""

import json
import pickle
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support import assert_same

import bale

FIXED, VARIABLE = "ray.data.arrow_tensor_v2", "ray.data.arrow_variable_shaped_tensor"
GRID = np.arange(6, dtype="u1").reshape(2, 3)


def extension(name, storage, kind, parameters):
    parameters = parameters if isinstance(parameters, bytes) else json.dumps(parameters)
    return pa.field(name, storage, metadata={"ARROW:extension:name": kind, "ARROW:extension:metadata": parameters})


def fixed(name, shape=(2, 3), items=None):
    return extension(name, pa.large_list(items or pa.uint8()), FIXED, shape)


def variable(name):
    storage = pa.struct([("data", pa.large_list(pa.uint8())), ("shape", pa.list_(pa.int64()))])
    return extension(name, storage, VARIABLE, 2)


def array_2d(name, shape):
    kind = "datasets.features.features.Array2DExtensionType"
    return extension(name, pa.list_(pa.list_(pa.uint8())), kind, [shape, "uint8"])


def saved(name, columns, features=None):
    """`columns` are pairs of a field and its stored rows."""
    metadata = features and {"huggingface": json.dumps({"info": {"features": features}})}
    schema = pa.schema([field for field, _ in columns], metadata)
    arrays = [rows if isinstance(rows, pa.Array) else pa.array(rows, field.type) for field, rows in columns]
    table = pa.table(arrays, schema=schema)
    if name.endswith(".parquet"):
        pq.write_table(table, name)
    else:
        with (pa.ipc.new_stream if name.endswith("s") else pa.ipc.new_file)(name, schema) as writer:
            writer.write(table)
    return name


FLAT, WORDS = GRID.ravel().tolist(), np.array([["a", "bé"]])
# A field, its stored rows, and their values.
TENSORS = [
    (fixed("v2"), [FLAT, None, FLAT], [GRID, None, GRID]),
    (extension("v1", pa.list_(pa.uint8()), "ray.data.arrow_tensor", [3, 2]), [FLAT] * 3, [GRID.reshape(3, 2)] * 3),
    (fixed("empty", (0, 2)), [[]] * 3, [np.zeros((0, 2), "u1")] * 3),
    (fixed("flags", (1, 2), pa.bool_()), [[True, False]] * 3, [np.array([[True, False]])] * 3),
    (fixed("times", (1, 1), pa.timestamp("ms")), [[5]] * 3, [np.array([[5]], "M8[ms]")] * 3),
    (fixed("words", (1, 2), pa.binary(8)), [[word.tobytes().ljust(8, b"\0") for word in WORDS[0]]] * 3, [WORDS] * 3),
    (
        variable("variable"),
        [{"data": FLAT, "shape": [2, 3]}, {"data": [], "shape": [0, 5]}, None],
        [GRID, np.zeros((0, 5), "u1"), None],
    ),
    (array_2d("grid", [2, 3]), [GRID.tolist(), None, GRID.tolist()], [GRID, None, GRID]),
    (array_2d("rows", [None, 3]), [GRID.tolist(), [], GRID[:1].tolist()], [GRID, GRID[:0], GRID[:1]]),
    (array_2d("holes", [1, 2]), [[[1, None]], [[1, 2]], [None]], [[[1, None]], np.uint8([[1, 2]]), [None]]),
    (
        pa.field("nested", pa.list_(pa.struct([fixed("a"), ("b", pa.list_(array_2d("item", [2, 3])))]))),
        [[{"a": FLAT, "b": [GRID.tolist()]}], [], [{"a": None, "b": []}]],
        [[{"a": GRID, "b": [GRID]}], [], [{"a": None, "b": []}]],
    ),
]
RECORDS = [{field.name: values[row] for field, _, values in TENSORS} for row in range(3)]


@pytest.mark.parametrize("name", ["a.parquet", "a.arrow", "a.arrows"])
def test_tensors_are_arrays_of_their_shape(name):
    dataset = bale.open(saved(name, [column[:2] for column in TENSORS]))
    assert_same(list(dataset), RECORDS)
    assert_same([dataset[row] for row in range(3)], RECORDS)
    assert_same(dataset.take([2, 0]), RECORDS[::-2])
    assert_same(next(dataset.batches(3)), bale.collate(RECORDS))
    assert dataset[0]["v1"].flags.writeable
    stored = bale.open(name, schema="stored", fields=["v1", "v2", "variable", "rows"])
    assert_same(list(stored), [{name: row[name] for name in ["v2", "v1", "variable", "rows"]} for row in RECORDS])


@pytest.mark.parametrize("between", ["b.parquet", "b.bale", "b.arrows"])
def test_tensors_keep_their_types_from_table_to_table(between):
    bale.convert(saved("a.parquet", [column[:2] for column in TENSORS]), between, shard_size=2, check=True)
    bale.convert(between, "c.parquet", check=True)
    assert pq.read_table("c.parquet").equals(pq.read_table("a.parquet"), check_metadata=True)


def test_files_whose_tensors_differ_in_shape_are_joined_as_tensors_of_variable_shape():
    saved("1.parquet", [(fixed("t"), [FLAT])])
    saved("2.parquet", [(fixed("t", (3, 2)), [FLAT])])
    saved("3.parquet", [(variable("t"), [{"data": [7], "shape": [1, 1]}])])
    records = [{"t": GRID}, {"t": GRID.reshape(3, 2)}, {"t": np.uint8([[7]])}]
    assert_same(next(bale.open("?.parquet").batches(3)), bale.collate(records))
    bale.convert("?.parquet", "all.parquet")
    assert_same(list(bale.open("all.parquet")), records)
    assert pq.read_schema("all.parquet").field("t").metadata[b"ARROW:extension:name"] == VARIABLE.encode()


def test_an_array_of_another_shape_is_not_written_as_the_declared_tensor():
    bale.convert(saved("a.parquet", [(fixed("t"), [FLAT])]), "a.bale")
    bale.write("a.bale", [{"t": GRID.reshape(3, 2)}], append=True)
    bale.convert("a.bale", "b.parquet")
    assert_same(list(bale.open("b.parquet")), [{"t": GRID}, {"t": GRID.reshape(3, 2)}])


@pytest.mark.parametrize("name", ["a.parquet", "a.arrow", "a.arrows"])
def test_a_shape_that_ray_pickled_is_read(name):
    assert_same(bale.open(saved(name, [(fixed("t", pickle.dumps((2, 3))), [FLAT])]))[0], {"t": GRID})
    bale.convert(name, "b.parquet", check=True)


class Touches:
    def __reduce__(self):
        return open, ("touched", "w")


@pytest.mark.parametrize(
    ("field", "row"),
    [
        (fixed("t", pickle.dumps(Touches())), FLAT),
        (fixed("t", (-2, -3)), FLAT),
        (fixed("t", (2, 2)), FLAT),
        (extension("t", pa.int8(), FIXED, [1]), 1),
        (fixed("t", (1,), pa.binary(4)), [b"\xff" * 4]),
        (variable("t"), {"data": FLAT, "shape": [6]}),
        (variable("t"), {"data": [], "shape": [2**32, 2**32]}),
        (array_2d("t", [2, 3]), [[1, 2], [3, 4, 5, 6]]),
    ],
)
def test_a_tensor_that_contradicts_its_type_is_refused_and_no_code_runs(field, row):
    saved("a.parquet", [(field, [row]), (pa.field("n", pa.int8()), [1])])
    with pytest.raises(bale.CorruptError, match=r"a.parquet, record 0.*field t"):
        list(bale.open("a.parquet"))
    assert list(bale.open("a.parquet", fields=["n"])) == [{"n": 1}]
    assert not Path("touched").exists()


VALUES = [{"b": [1, 2.5, None], "a": {"$bytes": "é"}}, "text", 2**70, None]
TEXTS = [None if value is None else json.dumps(value, ensure_ascii=False, separators=(",", ":")) for value in VALUES]
JSON = {"_type": "Json"}


def with_json(name):
    texts = pa.array(TEXTS, pa.json_())
    turns = pa.ListArray.from_arrays([0, 4, 4, 4, 4], pa.StructArray.from_arrays([texts], ["content"]))
    columns = {"top": texts, "turns": turns, "undecoded": texts, "no feature": texts}
    features = {"top": JSON, "turns": {"feature": {"content": JSON}, "_type": "List"}}
    features["undecoded"] = JSON | {"decode": False}
    return saved(name, [(pa.field(name, array.type), array) for name, array in columns.items()], features)


def json_records():
    turns = [[{"content": value} for value in VALUES], [], [], []]
    names = ["top", "turns", "undecoded", "no feature"]
    return [dict(zip(names, row, strict=True)) for row in zip(VALUES, turns, TEXTS, TEXTS, strict=True)]


@pytest.mark.parametrize("name", ["a.parquet", "a.arrows"])
def test_a_json_feature_is_read_as_its_values(name):
    dataset = bale.open(with_json(name))
    assert list(dataset) == list(bale.open(name, schema="stored")) == json_records()
    assert next(dataset.batches(4))["top"] == VALUES


@pytest.mark.parametrize("between", ["b.parquet", "b.bale", "b.arrows"])
def test_a_json_feature_keeps_its_type_from_table_to_table(between):
    bale.convert(with_json("a.parquet"), between, shard_size=3, check=True)
    bale.convert(between, "c.parquet", check=True)
    assert pq.read_table("c.parquet").equals(pq.read_table("a.parquet"), check_metadata=True)
    bale.convert(between, "d.parquet", rename={"top": "renamed"}, check=True)
    assert [record["renamed"] for record in bale.open("d.parquet")] == VALUES


def test_a_json_feature_keeps_its_values_in_a_file_that_has_no_features():
    pq.write_table(pa.table({"n": [1]}), "1.parquet")
    bale.convert(["1.parquet", with_json("2.parquet")], "b.parquet")
    assert list(bale.open("b.parquet")) == [{"n": 1}, *json_records()]
    assert pq.read_schema("b.parquet").field("top").type == pa.json_()


def test_bad_json_is_named():
    saved("a.parquet", [(pa.field("j", pa.json_()), pa.array(["1", "{"], pa.json_()))], {"j": JSON})
    with pytest.raises(bale.CorruptError, match=r"record 1.*field j.*not JSON"):
        list(bale.open("a.parquet"))

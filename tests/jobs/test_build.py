import io
import json
import os
import tracemalloc
from collections import UserDict
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest

import bale
from bale.ops.build import plan


def stored(name, count=50, **options):
    bale.write(name, ({"id": i, "text": f"word {i}"} for i in range(count)), **options)
    return bale.open(name)


def ids(name):
    return [record["id"] for record in bale.open(name)]


def with_first(batch):
    return {"id": batch["id"], "first": np.full(len(batch["id"]), batch["id"][0])}


SOURCES = {
    "ranges": lambda: stored("a.bale", shard_size=12),
    "shuffled": lambda: stored("a.jsonl").shuffle(1),
    "compressed": lambda: stored("a.jsonl.gz", shard_size=30),
    "mapped stream": lambda: stored("a.jsonl.gz").map(lambda record: {"id": -record["id"]}),
    "filtered stream": lambda: stored("a.jsonl.gz").filter(lambda record: record["id"] % 3),
    "sliced stream": lambda: stored("a.jsonl")[5:40:2],
    "table": lambda: stored("a.parquet"),
    "mapped table": lambda: stored("a.parquet").map(lambda record: {"id": -record["id"]}),
    "file object": lambda: bale.open(io.BytesIO(stored("a.bale") and Path("a.bale").read_bytes())),
    "arrays": lambda: bale.as_dataset({"id": np.arange(50)}),
    "list": lambda: [{"id": i} for i in range(50)],
}


@pytest.mark.parametrize("kind", SOURCES)
def test_every_source_gives_its_records_in_whole_batches(kind):
    source = SOURCES[kind]()
    expected = [record["id"] for record in source]
    bale.build("batches.bale", with_first, source, workers=1, batched=True, batch_size=7)
    assert list(bale.open("batches.bale")) == [
        {"id": id, "first": expected[i // 7 * 7]} for i, id in enumerate(expected)
    ]
    bale.build("records.bale", dict, source, workers=1)
    assert list(bale.open("records.bale")) == list(source)


@pytest.mark.parametrize("kind", ["ranges", "mapped stream", "mapped table"])
def test_workers_load_the_function_once_and_write_the_same_files(kind):
    def load():
        with open("loads", "a") as file:
            print(os.getpid(), file=file)

    class Model:
        def __reduce__(self):
            return load, ()

    source, model = SOURCES[kind](), Model()
    for workers in (1, 2):
        function = partial(lambda _, batch: {"id": batch["id"][::2]}, model)
        bale.build(f"{workers}/b.bale", function, source, workers, batched=True, batch_size=4, shard_size=10)
    one, two = ({path.name: path.read_bytes() for path in Path(top).iterdir()} for top in "12")
    assert one == two
    loads = Path("loads").read_text().split()
    assert 1 <= len(loads) == len(set(loads)) <= 2


@pytest.mark.parametrize("wrap", [list, lambda items: bale.as_dataset(items).map(int)])
def test_each_item_of_a_list_goes_to_one_worker(wrap):
    class Item:
        def __reduce__(self):
            return load, ()

    def load():
        with open("loads", "a") as file:
            return file.write(".")

    assert bale.build("b.bale", int, wrap([Item() for _ in range(6)]), workers=2) == 6
    assert Path("loads").read_text() == "." * 6


def test_many_compressed_files_are_read_whole_by_the_workers(monkeypatch):
    monkeypatch.setattr(plan, "_MANY", 3)
    monkeypatch.setattr(plan, "_MIN_SHARD_SIZE", 0)
    source = stored("a.jsonl.gz", 15, shard_size=5).map(dict)
    bale.build("b.bale", with_first, source, workers=1, batched=True, batch_size=3)
    assert [record["first"] for record in bale.open("b.bale")] == [0, 0, 0, 3, 3, 5, 5, 5, 8, 8, 10, 10, 10, 13, 13]
    with pytest.raises(ZeroDivisionError, match=r"record 2 of .*a-00001"):
        bale.build("c.bale", lambda record: 1 / (record["id"] - 7), source, workers=1)


def test_a_pipe_and_a_table():
    reading, writing = os.pipe()
    os.write(writing, b'{"id": 0}\n{"id": 1}\n{"id": 2}\n')
    os.close(writing)
    with open(reading, "rb") as pipe:
        bale.build("a.bale", dict, bale.open(pipe, format="jsonl"), workers=2)
    bale.build("b.bale", dict, pa.table({"id": [0, 1, 2]}), workers=1)
    assert ids("a.bale") == ids("b.bale") == [0, 1, 2]


@pytest.mark.parametrize("batched", [False, True])
def test_no_inputs_make_an_empty_dataset(batched):
    for inputs in ([], iter(()), stored("a.bale", 0), stored("a.jsonl.gz", 0)):
        assert bale.build("b.bale", dict, inputs, batched=batched, overwrite=True) == len(bale.open("b.bale")) == 0


@pytest.mark.parametrize("name", ["b.bale", "b.parquet"])
@pytest.mark.parametrize(
    "result",
    [
        lambda: {"x": [[1, 2], [3]]},
        lambda: UserDict(x=[np.array([1, 2]), np.array([3])]),
        lambda: {"x": bale.Ragged(np.array([1, 2, 3]), np.array([0, 2, 3]))},
        lambda: pa.table({"x": [[1, 2], [3]]}),
        lambda: iter([{"x": [[1, 2]]}, {"x": []}, {"x": [[3]]}]),
    ],
)
def test_what_a_batched_function_may_return(result, name):
    bale.build(name, lambda batch: result() if batch[0] else None, range(3), workers=1, batched=True, batch_size=1)
    assert [list(record["x"]) for record in bale.open(name)] == [[1, 2], [3]] * 2


def test_columns_of_unequal_lengths_commit_nothing():
    with pytest.raises(ValueError, match=r"records 0 to 49.*\bid\b.*\bshort\b"):
        bale.build("b.bale", lambda batch: {"id": batch["id"], "short": [1]}, stored("a.bale"), batched=True)
    assert os.listdir() == ["a.bale"]


def test_an_error_names_its_record_or_else_its_batch():
    source = stored("a.jsonl.gz")

    def check(batch):
        if "word 23" in batch.pop("text"):
            raise ValueError("bad text")

    options = {"workers": 1, "batched": True, "batch_size": 10}
    with pytest.raises(ValueError, match="record 23, in the batch of records 20 to 29: bad text"):
        bale.build("b.bale", check, source, **options)
    with pytest.raises(ValueError, match=r"^records 0 to 9: cannot reshape"):
        bale.build("b.bale", lambda batch: batch["id"].reshape(3, 4), source, **options)
    with pytest.raises(ZeroDivisionError, match="record 23"):
        bale.build("b.bale", dict, source.map(lambda record: {"x": 1 / (record["id"] - 23)}), workers=1)


def test_a_damaged_line_is_named_by_its_file():
    Path("a.jsonl").write_text('{"id": 1}\n' * 30 + "{oops\n")
    with pytest.raises(bale.CorruptError, match=r"a\.jsonl, record 30 .*line 31"):
        bale.build("b.bale", dict, bale.open("a.jsonl"), workers=1, batched=True, batch_size=4)


def fail_at_33(form, batch):
    with open("seen", "a") as file:
        print(*batch["id"], file=file)
    if 33 in batch["id"] and not Path("fixed").exists():
        raise RuntimeError
    return form({"id": batch["id"]})


def interrupted(source, form=dict, **options):
    function = partial(fail_at_33, form)
    build = partial(bale.build, "b.bale", function, workers=1, batched=True, batch_size=10, resume=True, **options)
    with pytest.raises(RuntimeError):
        build(source)
    Path("seen").rename("fixed")
    return build


@pytest.mark.parametrize("kind", ["ranges", "compressed", "table", "arrays", "list"])
def test_resuming_runs_only_what_is_unfinished(kind):
    source = SOURCES[kind]()
    build = interrupted(source)
    with pytest.raises(ValueError, match=r"have changed: .*batch_size"):
        build(source, batch_size=5)
    build(source)
    assert ids("b.bale") == list(range(50))
    assert Path("seen").read_text().split() == list(map(str, range(30, 50)))


@pytest.mark.parametrize("form", [dict, pa.table])
def test_resuming_inside_a_batch(monkeypatch, form):
    monkeypatch.setattr(plan, "_CHUNKS", 1)
    source = stored("a.bale")
    interrupted(source, form, shard_size=7)(source)
    assert ids("b.bale") == list(range(50))


def test_a_build_that_the_first_release_began_is_finished():
    source = [{"id": i} for i in range(50)]

    def make(record):
        return fail_at_33(lambda _: record, {"id": [record["id"]]})

    with pytest.raises(RuntimeError):
        bale.build("b.bale", make, source, workers=1)
    Path("seen").rename("fixed")
    # Its notes had no digest, and its job had neither a batch size nor a digest of the code.
    for note in Path(".b.bale.partial").glob("part-*"):
        note.write_text(json.dumps(json.loads(note.read_text())[:2]))
    job = json.loads(Path(".b.bale.partial/job").read_text())
    del job["batch_size"]
    Path(".b.bale.partial/job").write_text(json.dumps(job | {"function": "make"}))
    with pytest.raises(ValueError, match="cannot be resumed"):
        bale.build("b.bale", make, iter(source), workers=1, resume=True, ignore_code_changes=True)
    bale.build("b.bale", make, source, workers=1, resume=True, ignore_code_changes=True)
    assert (ids("b.bale"), Path("seen").read_text().split()[0]) == (list(range(50)), "33")


def test_a_changed_source_is_refused():
    source = stored("a.jsonl.gz")
    build = interrupted(source)
    for other in (
        source[1:],
        source.shuffle(),
        bale.open("a.jsonl.gz", fields=["id"]),
        source.map(lambda record: record),
    ):
        with pytest.raises(ValueError, match="cannot be resumed"):
            build(other)
    with pytest.raises(ValueError, match="have changed: dataset"):
        build(stored("a.jsonl.gz", 51, overwrite=True))


def test_changed_inputs_that_are_in_no_file_are_refused():
    build = interrupted({"id": i} for i in range(50))
    for other in (range(1, 51), range(20)):
        with pytest.raises(ValueError, match="inputs have changed"):
            build({"id": i} for i in other)
    assert build({"id": i} for i in range(50)) == 50


def test_changed_arrays_are_refused():
    build = interrupted({"id": np.arange(50)})
    with pytest.raises(ValueError, match="inputs have changed"):
        build({"id": np.where(np.arange(50) == 15, 0, np.arange(50))})


@pytest.mark.parametrize("is_stored", [False, True])
def test_memory_does_not_hold_the_inputs(monkeypatch, is_stored):
    monkeypatch.setattr(plan, "_GROWTH", 1)
    monkeypatch.setattr(plan, "_MAX_SENT_SIZE", 1 << 20)
    inputs = ({"text": f"{i} " + "x" * 20_000} for i in range(2000))
    if is_stored:
        bale.write("a.jsonl.gz", inputs)
        inputs = bale.open("a.jsonl.gz")
    tracemalloc.start()
    try:
        assert bale.build("b.bale", lambda record: len(record["text"]), inputs, workers=1) == 2000
        assert tracemalloc.get_traced_memory()[1] < 15e6
    finally:
        tracemalloc.stop()


def test_progress_counts_the_records(capsys):
    bale.build("b.bale", dict, stored("a.jsonl.gz"), workers=1, batched=True, progress=True)
    assert "building: 50 records" in capsys.readouterr().err


def test_bad_arguments():
    with pytest.raises(ValueError, match="batch_size is 0"):
        bale.build("b.bale", dict, [], batched=True, batch_size=0)
    with pytest.raises(TypeError, match="needs a function"):
        bale.build("b.bale", [], dict)
    with pytest.raises(TypeError, match="address of a cluster"):
        bale.build("b.bale", dict, [], ray=2)


@pytest.mark.parametrize(("name", "workers"), [("a.bale", 2), ("a.parquet", 2), ("a.jsonl.gz", 1)])
def test_a_misspelt_field_is_reported(name, workers):
    bale.write(name, [{"id": i, "text": "a"} for i in range(8)])
    with pytest.warns(bale.DataWarning, match="'txet'.*'text'"):
        bale.build("b.bale", dict, bale.open(name, fields=["id", "txet"]), workers)

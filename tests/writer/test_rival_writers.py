"""A dataset never mixes the output of two writers, of an old and a new split, or of old and edited code."""

import os
import uuid
from pathlib import Path

import fsspec
import pytest
from support import run_python

import bale


@pytest.mark.parametrize("name", ["x.jsonl", "x.litdata"])
@pytest.mark.parametrize("closing", [(0, 1), (1, 0)])
def test_of_two_writers_to_one_remote_name_the_later_wins(closing, name):
    folder, writers = f"memory://{uuid.uuid4().hex}", []
    for number in range(2):
        writers.append(bale.Writer(f"{folder}/{name}", shard_size=2))
        for writer in writers * 3:
            writer.write({"writer": writers.index(writer)})
        assert len(writers) == number + 1
    for number in closing:
        if number:
            writers[number].close()
        else:
            with pytest.raises(FileExistsError, match="another writer"):
                writers[number].close()
    assert list(bale.open(f"{folder}/{name}")) == [{"writer": 1}] * 3
    assert not [path for path in fsspec.filesystem("memory").find(folder) if "partial" in path]


def test_a_refused_remote_writer_does_not_disturb_one_at_work():
    url = f"memory://{uuid.uuid4().hex}/x.jsonl"
    bale.write(url, [{"n": 0}])
    with bale.Writer(url, overwrite=True) as writer:
        writer.write({"n": 1})
        with pytest.raises(FileExistsError, match="overwrite"):
            bale.Writer(url)
    assert list(bale.open(url)) == [{"n": 1}]


SHARES = {"train": 0.8, "test": 0.2}


@pytest.fixture
def source():
    bale.write("all.bale", [{"id": i} for i in range(50)])
    return bale.open("all.bale")


def files_in(folder):
    return {path.name: path.read_bytes() for path in Path(folder).iterdir()}


def test_a_failed_split_leaves_the_old_parts(source):
    bale.convert(source, "out/data.jsonl", split_into=SHARES)
    before, bad = files_in("out"), source.split(SHARES, seed=1)["test"][-1]
    failing = source.map(lambda record: {"id": {1}} if record == bad else record)
    with pytest.raises(bale.SchemaError):
        bale.convert(failing, "out/data.jsonl", split_into=SHARES, seed=1, overwrite=True)
    assert files_in("out") == before


def test_a_crash_between_the_parts_leaves_no_old_one_and_repair_finishes_it(source):
    bale.convert(source, "out/data.jsonl", split_into=SHARES)
    code = f"""
        import os, bale
        replace = os.replace
        os.replace = lambda old, new: os._exit(0) if new.endswith("data-test.jsonl") else replace(old, new)
        bale.convert("all.bale", "out/data.jsonl", split_into={SHARES}, seed=1, overwrite=True)
    """
    run_python(code)
    assert not os.path.exists("out/data-test.jsonl")
    bale.repair("out/data-test.jsonl")
    for name, part in source.split(SHARES, seed=1).items():
        assert list(bale.open("out", split=name)) == list(part)


def test_names_that_would_let_test_records_into_training_are_refused(source):
    bale.convert(source, "out/data.jsonl", split_into={"train": 3, "val": 1, "test": 1})
    with pytest.raises(FileExistsError, match=r"data-val\.jsonl would stay"):
        bale.convert(source, "out/data.jsonl", split_into=SHARES, overwrite=True)
    with pytest.raises(ValueError, match="would be read as the split train"):
        bale.convert(source, "train.jsonl", split_into={"train": 4, "holdout": 1})


SCRIPT = """
import os, sys, bale
SCALE = {"by": 1}
class Maker:
    def __call__(self, number):
        return helper(number)
def helper(number):
    if number == 6 and not os.path.exists("go"):
        raise RuntimeError
    return {"n": number * SCALE["by"] + 0}
bale.build("a.bale", Maker(), range(9), workers=1, resume=True, ignore_code_changes="force" in sys.argv)
"""


@pytest.mark.parametrize(("old", "new"), [('"by": 1', '"by": 2'), ("+ 0", "+ 1"), ("helper(number)\n", "helper(0)\n")])
def test_a_build_does_not_resume_with_edited_code(old, new):
    assert "RuntimeError" in run_python(SCRIPT, check=False).stderr
    Path("go").touch()
    assert "code has changed" in run_python(SCRIPT.replace(old, new), check=False).stderr
    run_python(SCRIPT.replace(old, new), "force")
    assert [record["n"] for record in bale.open("a.bale")[:6]] == list(range(6))


def test_a_build_resumes_after_its_comments_changed():
    run_python(SCRIPT, check=False)
    Path("go").touch()
    run_python(f"# A comment\n{SCRIPT}")
    assert len(bale.open("a.bale")) == 9

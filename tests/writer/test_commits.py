"""A commit either completes or changes nothing, and never touches the files of another dataset."""

import json
import os
import shutil
import stat
from pathlib import Path

import pytest
from support import run_python

import bale

NAMES = ["x.bale", "x.tfrecord", "x.litdata", "x.parquet"]


def records(*numbers):
    return [{"id": number} for number in numbers]


def ids(source):
    return [record["id"] for record in bale.open(source, schema={"id": int})]


def mode_of(path):
    return stat.S_IMODE(os.stat(path).st_mode)


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("vanishing", ["shard-0-0", "shard-0-1", "lock", ""])
def test_the_old_dataset_stays_if_anything_staged_has_vanished(name, vanishing):
    bale.write(name, records(1, 2, 3), shard_size=1)
    before = sorted(os.listdir())
    writer = bale.Writer(name, shard_size=1, overwrite=True)
    writer.write_batch({"id": [4, 5, 6]})
    os.unlink(f".{name}.partial/{vanishing}") if vanishing else shutil.rmtree(f".{name}.partial")
    writer.write({"id": 7})
    with pytest.raises(FileNotFoundError, match="has vanished"):
        writer.close()
    assert (sorted(os.listdir()), ids(name)) == (before, [1, 2, 3])


def test_a_writer_whose_staging_was_deleted_leaves_its_successor_alone():
    first = bale.Writer("x.bale")
    first.write({"id": 1})
    shutil.rmtree(".x.bale.partial")
    with bale.Writer("x.bale") as second:
        second.write({"id": 2})
        with pytest.raises(FileNotFoundError, match="has vanished"):
            first.close()
    assert ids("x.bale") == [2]


def die_in_commit(steps):
    code = """
        import os, sys, bale
        steps = int(sys.argv[1])
        def exit_after_steps(event, arguments):
            global steps
            if event in ("os.rename", "os.remove") and os.path.exists(".x.bale.partial/plan"):
                steps -= 1
                if steps < 0:
                    os._exit(9)
        sys.addaudithook(exit_after_steps)
        bale.write("x.bale", [{"id": i} for i in (4, 5, 6)], shard_size=1, overwrite=True)
    """
    return run_python(code, steps, check=False).returncode


@pytest.mark.parametrize("steps", range(7))
def test_repair_never_takes_an_old_shard_for_one_that_was_moved(steps):
    bale.write("x.bale", records(1, 2, 3), shard_size=1)
    assert die_in_commit(steps) == 9
    max(Path(".x.bale.partial").glob("shard-*")).unlink()
    before = sorted(os.listdir())
    with pytest.raises(bale.CorruptError, match="has vanished"):
        bale.repair("x.bale")
    assert sorted(os.listdir()) == before


def test_a_commit_that_the_first_release_left_half_done_is_finished():
    bale.write("x.bale", records(1, 2), shard_size=1)
    bale.write("new/x.bale", records(3, 4), shard_size=1)
    first, second = (f"x-0000{number}-of-00002.bale" for number in range(2))
    os.unlink(first)
    os.replace(f"new/{second}", second)
    os.renames(f"new/{first}", ".x.bale.partial/shard-0-0")
    Path(".x.bale.partial/plan").write_text(json.dumps([[first], [["shard-0-1", second], ["shard-0-0", first]]]))
    assert (bale.repair("x.bale").ok, ids("x.bale")) == (True, [3, 4])


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("lost", [0, 2])
def test_repair_reports_a_flushed_shard_that_has_vanished(name, lost):
    code = f"""
        import os, bale
        writer = bale.Writer({name!r}, shard_size=1)
        for i in range(3):
            writer.write({{"id": i}})
            writer.flush()
        os._exit(0)
    """
    run_python(code)
    os.unlink(f".{name}.partial/shard-0-{lost}")
    damage = bale.repair(name).damage[-1]
    assert (Path(damage.path).name, ids(name)) == (f"shard-0-{lost}", [i for i in range(3) if i != lost])


@pytest.mark.parametrize(
    "plan",
    [
        [["../mine.txt"], [["shard-0-0", "x.bale"]]],
        [["notes.txt"], [["shard-0-0", "x.bale"]]],
        [["x-2019-of-2024.bale"], [["shard-0-0", "x.bale"]]],
        [[], [["shard-0-0", "../mine.txt"]]],
        [[], [["shard-0-0", "x.bale/../notes.txt"]]],
        [[], [["../notes.txt", "x.bale"]]],
        [[], [[1, 2]]],
        {"a": 1},
    ],
    ids=str,
)
def test_a_plan_that_reaches_beyond_the_dataset_is_refused(plan):
    staging = Path("download/.x.bale.partial")
    staging.mkdir(parents=True)
    (staging / "shard-0-0").write_text("theirs")
    (staging / "plan").write_text(json.dumps(plan))
    mine = [Path("mine.txt"), Path("download/notes.txt"), Path("download/x-2019-of-2024.bale")]
    for file in mine:
        file.write_text("mine")
    with pytest.raises(bale.CorruptError, match="did not write this note"):
        bale.repair("download/x.bale")
    assert [file.read_text() for file in mine] == ["mine"] * 3


@pytest.mark.parametrize(
    "change", [{"target": {"format": "litdata", "allow_pickle": True}}, {"shards": [{"name": "../mine.txt"}]}], ids=str
)
def test_a_note_can_neither_allow_pickles_nor_name_other_files(change):
    run_python("import os, bale; w = bale.Writer('x.litdata'); w.write({'id': 1}); w.flush(); os._exit(0)")
    note = Path(".x.litdata.partial/keep")
    honest = json.loads(note.read_text())
    shards = [honest["shards"][0] | shard for shard in change.get("shards", [{}])]
    note.write_text(json.dumps(honest | change | {"shards": shards}))
    with pytest.raises(bale.CorruptError, match="did not write this note"):
        bale.repair("x.litdata")


@pytest.mark.parametrize("link", ["", "lock", "shard-0-0", "hard"])
@pytest.mark.parametrize(
    "work",
    [
        lambda: bale.write("x.bale", [1]),
        lambda: bale.write("x.bale", [1], append=True),
        lambda: bale.repair("x.bale"),
        lambda: bale.build("x.bale", int, [1], resume=True),
    ],
    ids=["write", "append", "repair", "resume"],
)
def test_links_in_staging_are_not_followed(link, work):
    os.mkdir("mine")
    (mine := Path("mine/lock").absolute()).write_text("mine")
    if link:
        os.mkdir(".x.bale.partial")
        os.link(mine, ".x.bale.partial/lock") if link == "hard" else os.symlink(mine, f".x.bale.partial/{link}")
    else:
        os.symlink("mine", ".x.bale.partial")
    with pytest.raises(FileExistsError, match="did not make"):
        work()
    assert mine.read_text() == "mine"


@pytest.mark.parametrize("old", [None, 1])
@pytest.mark.parametrize("new", [None, 1])
def test_overwriting_spares_neighbours_and_keeps_the_permissions(old, new):
    bale.write("sales.jsonl", records(1, 2), shard_size=old)
    for name in os.listdir():
        os.chmod(name, 0o600)
    neighbours = ["sales-2019-of-2024.jsonl", "sa-00000-of-00001les.jsonl"]
    for name in neighbours:
        Path(name).write_text('{"id": 9}')
    with bale.Writer("sales.jsonl", shard_size=new, overwrite=True) as writer:
        writer.write_batch({"id": [3, 4, 5]})
        assert mode_of(".sales.jsonl.partial") & 0o077 == 0
    assert [ids(name) for name in ("sales.jsonl", *neighbours)] == [[3, 4, 5], [9], [9]]
    assert {mode_of(name) for name in os.listdir() if name not in neighbours} == {0o600}


def test_overwriting_a_file_spares_a_set_of_the_same_name():
    bale.write("x.bale", records(1, 2), shard_size=1)
    bale.write("y.bale", records(3))
    os.rename("y.bale", "x.bale")
    bale.write("x.bale", records(4), overwrite=True)
    assert (ids("x.bale"), ids("x@2.bale")) == ([4], [1, 2])


def test_overwriting_litdata_removes_only_what_its_index_lists():
    bale.write("x.litdata", records(1, 2), shard_size=1)
    for name in ("chunk-7-0.bin", "notes.txt"):
        Path("x.litdata", name).write_text("mine")
    for name in os.listdir("x.litdata"):
        os.chmod(f"x.litdata/{name}", 0o640)
    bale.write("x.litdata", records(3), overwrite=True, compression="zstd")
    assert sorted(os.listdir("x.litdata")) == ["chunk-0-0.zstd.bin", "chunk-7-0.bin", "index.json", "notes.txt"]
    assert set(map(mode_of, Path("x.litdata").iterdir())) == {0o640}


def test_another_programs_index_is_not_overwritten():
    os.mkdir("site")
    Path("site/index.json").write_text('{"pages": []}')
    with pytest.raises(FileExistsError, match="not LitData's"):
        bale.Writer("site", format="litdata", overwrite=True)


@pytest.mark.parametrize("names", [("x-00000-of-00002.bale", "x.bale"), ("x.bale", "x-00000-of-00002.bale")])
def test_repair_refuses_to_replace_a_dataset_by_one_of_its_shards_or_the_reverse(names):
    bale.write("x.bale", records(1, 2), shard_size=1)
    with pytest.raises(ValueError, match="share some shards"):
        bale.repair(*names, overwrite=True)
    assert (bale.repair("x.bale", "x.bale", overwrite=True).records, ids("x.bale")) == (2, [1, 2])

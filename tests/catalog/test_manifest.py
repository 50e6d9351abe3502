"""A manifest gives the dataset that its files do, without listing or scanning them."""

import json
import os
import pickle
import shutil
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from servers import web_server
from support import assert_same, run_bale

import bale
from bale.formats.base.scanned import ScannedShard
from bale.views import files

NAMES = ["a.bale", "a.tfrecord", "a.tfrecord.gz", "a.jsonl", "a.tar", "a.parquet", "a.arrow", "a.array_record"]
GOLDEN = Path(__file__).parents[1] / "golden"


def numbered(name, count=300, shard_size=40):
    bale.write(name, ({"id": number, "text": f"row {number}"} for number in range(count)), shard_size=shard_size)
    return name


def ids(batches):
    return [int(number) for batch in batches for number in np.ravel(batch["id"])]


@pytest.fixture
def scans(monkeypatch):
    """The files that are scanned for an index."""
    names, scan = [], ScannedShard._build_index_quickly
    monkeypatch.setattr(
        ScannedShard, "_build_index_quickly", lambda shard: names.append(shard.file.name) or scan(shard)
    )
    return names


@pytest.mark.parametrize("name", NAMES)
def test_records_orders_and_states_are_those_of_the_files(name, scans):
    plain = bale.open(numbered(name))
    assert bale.manifest(name, "a.manifest") == len(plain) == 300
    expected, batches = list(plain), iter(loader := bale.Loader(plain, 7, shuffle=True))
    next(batches)
    scans.clear()
    listed = pickle.loads(pickle.dumps(bale.open("a.manifest")))
    assert_same(
        [listed[299], listed.take([5, 250]), list(listed)], [expected[299], [expected[5], expected[250]], expected]
    )
    resumed = bale.Loader(listed, 7, shuffle=True)
    assert resumed.state_dict() | {"consumed": 7, "columns": 0} == loader.state_dict() | {"columns": 0}
    resumed.load_state_dict(loader.state_dict())
    assert ids(resumed) == ids(batches)
    assert (listed.format, scans) == (plain.format, [])
    assert not bale.diff("a.manifest", name)


def test_csv_columns_keep_the_types_of_all_files():
    Path("a1.csv").write_text("n;t\n1;x\n;\n")
    Path("a2.csv").write_text("n;t\n2,5;y\n")
    bale.manifest("a*.csv", "a.manifest")
    assert_same(bale.open("a.manifest").take([0, 1]), [{"n": 1.0, "t": "x"}, {"n": 2.5, "t": "y"}])
    assert_same(list(bale.open("a.manifest")), list(bale.open("a*.csv")))


def test_a_slice_of_a_tfds_split_keeps_its_features_and_classes():
    source = next(path.parent for path in sorted((GOLDEN / "tfds").rglob("features.json")))
    shutil.copytree(source, "data")
    split = json.loads(Path("data/dataset_info.json").read_text())["splits"][0]["name"] + "[1:]"
    bale.manifest("data", "a.manifest", split=split)
    plain, listed = bale.open("data", split=split), bale.open("a.manifest")
    assert_same([list(listed), listed[0], listed.metadata], [list(plain), plain[0], plain.metadata])


def test_partitions_labels_fields_and_the_schema_are_kept():
    for year, classes in ((2020, ["cat", "dog"]), (2021, ["dog"])):
        bale.write(f"data/year={year}/a.parquet", [{"label": 0, "x": 1}], metadata={"classes": {"label": classes}})
    bale.manifest("data", "a.manifest", fields=["label", "year"], schema={"year": "int16"})
    listed = bale.open("a.manifest")
    assert_same(list(listed), [{"label": 0, "year": np.int16(2020)}, {"label": 1, "year": np.int16(2021)}])
    assert listed.metadata["classes"] == {"label": ["cat", "dog"]}
    assert [record["x"] for record in bale.open("a.manifest", fields=["x"])] == [1, 1]


def test_the_stored_schema_needs_no_shard():
    pq.write_table(pa.table({"n": pa.array([1, None], pa.int8())}), "a.parquet")
    bale.manifest("a.parquet", "a.manifest")
    expected = bale.open("a.parquet", schema="stored").schema
    os.remove("a.parquet")
    assert bale.open("a.manifest", schema="stored").schema == expected


@pytest.mark.parametrize("name", ["a.tfrecord", "a.jsonl.gz", "a.parquet"])
def test_the_requests_for_a_first_batch_do_not_grow_with_the_shards(name, monkeypatch):
    monkeypatch.setattr(files, "_MIN_FILE_COST", 40_000_000)
    counts = []
    for shards in (40, 160):
        bale.manifest(numbered(f"{shards}/{name}", 5 * shards, 5), f"{shards}/a.manifest")
        with web_server(Path.cwd()) as server:
            dataset = bale.open(f"{server.url}/{shards}/a.manifest")
            assert len(dataset) == 5 * shards
            assert len(server.requests) <= 3
            next(iter(bale.Loader(dataset, 4, shuffle=True, rank=1, world_size=2, threads=0)))
            counts.append(len(server.requests))
    assert counts[1] <= counts[0] + 4 < 40


def test_the_folder_may_move():
    bale.manifest(numbered("old/data/a.jsonl"), "old/a.manifest")
    shutil.copytree("old", "new", copy_function=shutil.copy)
    shutil.rmtree("old")
    assert bale.open("new/a.manifest")[123]["id"] == 123


def test_a_shard_that_was_only_touched_still_opens():
    bale.manifest(numbered("a.jsonl"), "a.manifest")
    os.utime("a-00001-of-00008.jsonl", (1, 1))
    assert bale.open("a.manifest")[41]["id"] == 41


def change_the_middle(path):
    lines = path.read_bytes().splitlines(keepends=True)
    lines[500:502] = lines[500].replace(b"row", b"rows"), lines[501].replace(b"row", b"ro")
    path.write_bytes(b"".join(lines))


@pytest.mark.parametrize(
    "change", [Path.unlink, lambda path: path.write_text("{}\n"), change_the_middle], ids=["gone", "shorter", "middle"]
)
def test_a_shard_that_no_longer_matches_is_an_error_that_says_what_to_do(change):
    bale.manifest(numbered("a.jsonl", 2000, 1000), "a.manifest")
    change(Path("a-00001-of-00002.jsonl"))
    dataset = bale.open("a.manifest")
    assert dataset[0]["id"] == 0
    with pytest.raises(bale.CorruptError, match="Rebuild that with `bale manifest`") as caught:
        dataset[1501]
    assert caught.value.path == "a-00001-of-00002.jsonl"


def test_verify_reports_a_missing_shard():
    bale.manifest(numbered("a.bale"), "a.manifest")
    os.remove("a-00002-of-00008.bale")
    report = bale.verify("a.manifest")
    assert (report.records, [damage.path for damage in report.damage]) == (260, ["a-00002-of-00008.bale"])


def test_every_changed_byte_of_a_manifest_is_noticed():
    bale.manifest(numbered("a.jsonl", 6, 3), "a.manifest")
    intact = Path("a.manifest").read_bytes()
    for changed in [intact[:cut] for cut in range(8, len(intact), 7)] + [
        intact[:at] + bytes([intact[at] ^ 1]) + intact[at + 1 :] for at in range(8, len(intact), 3)
    ]:
        Path("b.manifest").write_bytes(changed)
        with pytest.raises(bale.CorruptError, match="manifest is damaged"):
            bale.open("b.manifest").take(range(6))


def test_shards_elsewhere_are_read_only_by_whoever_named_them(monkeypatch, tmp_path):
    result = run_bale("manifest", numbered("data/a.tar"), "lists/a.manifest")
    assert f"--root {tmp_path}/data" in result.stderr
    assert len(bale.open("lists/a.manifest").take([0, 299])) == 2
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "another user"))
    with pytest.raises(bale.FormatError, match="outside the manifest's folder"):
        bale.open("lists/a.manifest")
    os.rename("data", "moved")
    assert bale.open("lists/a.manifest", root="moved")[7]["id"] == 7


def test_a_link_may_not_lead_out_of_the_folder():
    bale.manifest(numbered("data/a.jsonl", 3, None), "data/a.manifest")
    os.rename("data/a.jsonl", "secret.jsonl")
    os.symlink("../secret.jsonl", "data/a.jsonl")
    with pytest.raises(bale.FormatError, match="leaves the folder"):
        list(bale.open("data/a.manifest"))


def test_workers_give_the_same_bytes():
    bale.manifest(numbered("a.tfrecord"), "one.manifest", workers=1)
    bale.manifest("a.tfrecord", "two.manifest", workers=2)
    assert Path("one.manifest").read_bytes() == Path("two.manifest").read_bytes()


def test_only_a_manifest_is_replaced_unasked():
    bale.manifest(numbered("a.bale"), "a.manifest")
    bale.manifest("a.bale", "a.manifest")
    with pytest.raises(FileExistsError):
        bale.manifest("a-00000-of-00008.bale", "a-00001-of-00008.bale")
    with pytest.raises(ValueError, match="index or a listing of its own"):
        bale.manifest(numbered("a.mds"), "a.manifest")


@pytest.mark.parametrize("name", ["a.jsonl", "a.tar.gz", "a.csv"])
def test_the_indexes_of_a_large_dataset_are_kept_for_the_user(name, scans, monkeypatch):
    monkeypatch.setattr("bale.dataset.opening._MIN_SIZE_FOR_USER_CACHE", 100)

    def write(count):
        if name == "a.csv":
            Path(name).write_text("id,text\n" + "".join(f"{number},row\n" for number in range(count)))
        else:
            bale.write(name, ({"id": number} for number in range(count)), overwrite=True)

    write(100)
    assert len(bale.open(name)) == 100
    with monkeypatch.context() as patch:
        patch.setattr(ScannedShard, "_build_index", None)
        patch.setattr("bale.formats.text.csv.shard.CsvShard._first_pass", None)
        scans.clear()
        assert (len(bale.open(name)), scans) == (100, [])
    write(101)
    assert len(bale.open(name)) == 101
    assert os.stat(Path(os.environ["XDG_CACHE_HOME"], "bale", "indexes")).st_mode & 0o077 == 0


def test_ranks_that_are_about_to_scan_much_remote_data_are_told_the_command(monkeypatch):
    monkeypatch.setattr(files, "_LARGE_SCAN", 1000)
    numbered("a.jsonl")
    with web_server(Path.cwd()) as server:
        source = f"{server.url}/a@8.jsonl"
        with pytest.warns(bale.DataWarning, match=f"`bale manifest {source} data.manifest`"):
            bale.Loader(bale.open(source), 4, rank=0, world_size=4)
        bale.manifest(source, "data.manifest")
        assert len(ids(bale.Loader(bale.open("data.manifest"), 4, rank=0, world_size=4))) == 75


def test_a_copy_that_the_cache_has_evicted_is_made_again():
    dataset = bale.open(numbered("a.jsonl.gz", 100, 1), cache_dir="cache", cache_size=1000)
    assert [ids(dataset.take(range(100))) for _ in range(2)] == [list(range(100))] * 2

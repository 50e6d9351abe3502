import decimal
import json
import os
import shutil
from pathlib import Path

import numpy as np
import pytest
from servers import web_server
from support import GOLDEN, assert_same, flipped, read_until_error

import bale

RECORDS = [{"n": i, "text": f"row {i}"} for i in range(30)]


def read_index(folder):
    return json.loads(Path(folder, "index.json").read_text())


def column_encodings(folder):
    [pairs] = {tuple(zip(s["column_names"], s["column_encodings"], strict=True)) for s in read_index(folder)["shards"]}
    return dict(pairs)


@pytest.mark.parametrize("name", ["plain", "zstd", "gz", "bz2", "br", "snappy"])
def test_reads_datasets_written_by_mosaic(name):
    dataset = bale.open(GOLDEN / "mds" / name)
    assert_same(list(dataset.batches(3)), [bale.collate(dataset.take(range(3)))])
    record = list(dataset)[1]
    pictures = [record.pop(kind) for kind in ("jpeg", "png", "pil")]
    pictures += [picture for kind in ("jpegs", "pngs", "pils", "jpeg_array") for picture in record.pop(kind)]
    assert [picture.decode().tolist() for picture in pictures] == [[[[10] * 3] * 4] * 3] * 7
    expected = {kind: np.dtype(kind).type(1) for kind in ("uint8", "int16", "uint64", "float16", "float64")}
    expected |= {"bytes": b"\1", "str": "récord 1", "int": -1, "str_int": 2**70 + 1, "str_float": 1 / 3}
    expected |= {"str_decimal": decimal.Decimal("0.125"), "json": {"list": [1, None], "x": float("inf")}}
    expected |= {"any_array": np.float32([0, 1]), "typed_array": np.arange(262, dtype=np.uint16).reshape(-1, 2)}
    assert_same(record, expected | {"fixed_array": np.ones((2, 2), np.float32), "pkl": {"pair": (1, np.ones(2))}})
    assert bale.verify(GOLDEN / "mds" / name).ok


def test_a_shard_opens_without_its_index_but_the_folder_does_not():
    bale.write("a.mds", RECORDS, shard_size=20, compression="zstd")
    os.remove("a.mds/index.json")
    with pytest.raises(bale.CorruptError, match="may not have finished"):
        bale.open("a.mds")
    assert list(bale.open("a.mds/shard.*")) == RECORDS


def test_a_merged_index_with_an_empty_shard_and_other_columns():
    bale.write("all/0", RECORDS, format="mds"), bale.write("all/1", [{"other": b"x"}], format="mds")
    shards = [read_index(f"all/{i}")["shards"][0] for i in (0, 0, 1)]
    for shard, name in zip(shards, ["0/shard.00000.mds", "0/empty.mds", "1/shard.00000.mds"], strict=True):
        shard["raw_data"]["basename"] = name
    shards[1]["samples"] = 0
    Path("all/index.json").write_text(json.dumps({"version": 2, "shards": shards}))
    assert list(bale.open("all")) == [*RECORDS, {"other": b"x"}]
    with pytest.raises(FileExistsError, match="merged"):
        bale.write("all", RECORDS, format="mds", overwrite=True)


def test_an_index_cannot_name_a_file_outside_its_folder():
    bale.write("a.mds", RECORDS), bale.write("b.mds", RECORDS)
    Path("a.mds/index.json").write_text(json.dumps(read_index("a.mds")).replace('"shard.0', '"../b.mds/shard.0'))
    with pytest.raises(bale.BaleError, match="leaves the folder"):
        bale.open("a.mds")


@pytest.mark.parametrize("hashes", [["xxh3_64"], ["md5", "xxh32"]])
def test_a_changed_shard_gives_no_record_and_the_others_are_saved(hashes):
    bale.write("a.mds", RECORDS, shard_size=10, hashes=hashes)
    shard = Path("a.mds/shard.00001.mds")
    shard.write_bytes(flipped(shard.read_bytes(), shard.stat().st_size - 1))
    records, error = read_until_error(bale.open("a.mds"))
    assert (records, error.path, "hash does not match" in error.cause) == (RECORDS[:10], str(shard), True)
    assert [damage.lost for damage in bale.repair("a.mds", "b.mds").damage] == [10]
    assert list(bale.open("b.mds")) == RECORDS[:10] + RECORDS[20:]


def changed_dataset(folder="a.mds", count=400):
    bale.write(folder, [{"text": f"row {i}", "blob": bytes(1000)} for i in range(count)], format="mds")
    shard = Path(folder, "shard.00000.mds")
    shard.write_bytes(shard.read_bytes().replace(b"row 7", b"cow 7", 1))
    return folder


@pytest.mark.parametrize(
    "read",
    [
        lambda dataset: list(bale.Loader(dataset, 8)),
        lambda dataset: list(bale.Loader(dataset, 8, shuffle=True)),
        lambda dataset: [dataset[i] for i in range(len(dataset))],
        lambda dataset: [dataset.take(range(100)) for _ in range(4)],
        lambda dataset: bale.convert(dataset, "b.bale", shuffle=True),
    ],
    ids=["loader", "shuffled", "indexing", "epochs of a subset", "conversion"],
)
def test_random_access_to_a_whole_shard_checks_its_hash(read):
    dataset = bale.open(changed_dataset())
    for _ in range(2):
        with pytest.raises(bale.CorruptError, match="hash does not match"):
            read(dataset)


def test_one_of_many_ranks_checks_the_hash():
    folder = changed_dataset()
    loaders = [bale.Loader(bale.open(folder), 5, shuffle=True, rank=rank, world_size=16) for rank in range(16)]
    assert any(read_until_error(loader)[1] for loader in loaders)


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::pytest.PytestUnraisableExceptionWarning")
@pytest.mark.parametrize("count", [2000, 12_000])
def test_a_remote_shard_is_checked_in_an_epoch_but_not_for_one_record(count):
    size = Path(changed_dataset("bucket", count), "shard.00000.mds").stat().st_size
    with web_server(".") as server:
        options = {"storage_options": {"anon": True, "endpoint_url": server.url}}
        assert bale.open("s3://bucket", **options)[count // 2]["text"] == f"row {count // 2}"
        assert server.sent < size / 2
        with pytest.raises(bale.CorruptError, match="hash does not match"):
            list(bale.Loader(bale.open("s3://bucket", **options), 100, shuffle=True))


@pytest.mark.parametrize("compression", [None, "gzip", "snappy"])
def test_a_truncated_or_missing_shard_is_detected_without_hashes(compression):
    bale.write("a.mds", RECORDS, shard_size=20, hashes=[], compression=compression)
    [shard] = Path("a.mds").glob("shard.00001.*")
    for damage, cause in ((lambda: os.truncate(shard, shard.stat().st_size - 2), "cut off"), (shard.unlink, "missing")):
        damage()
        for read in (list, lambda dataset: dataset[29]):
            with pytest.raises(bale.CorruptError, match=cause):
                read(bale.open("a.mds"))


def test_columns_widen_until_they_hold_every_record():
    records = [{"n": i, "same": np.float32(i), "array": np.ones(i, np.int8), "later": 1} for i in range(9)]
    records += [{"n": "text", "same": np.float32(1), "array": np.ones((1, 1)), "new": None}]
    bale.write("a.mds", records, shard_size=4)
    assert_same(list(bale.open("a.mds")), records)
    assert column_encodings("a.mds") == {
        "n": "json",
        "same": "float32",
        "array": "ndarray",
        "later": "json",
        "new": "json",
    }
    with pytest.warns(bale.DataWarning, match="pair: stored as pickles"):
        bale.write("b.mds", [{"pair": (1, 2)}])
    assert list(bale.open("b.mds")) == [{"pair": (1, 2)}]


def test_chosen_columns_are_kept_and_declared():
    columns = {"n": "uint8", "tokens": "ndarray:uint16"}
    with bale.Writer("a.mds", columns=columns) as writer:
        writer.write({"n": 3, "tokens": [1, 2]})
        with pytest.raises(bale.SchemaError) as caught:
            writer.write({"n": 256, "tokens": [1]})
    assert (caught.value.field, column_encodings("a.mds")) == ("n", columns)
    batch = next(bale.open("a.mds", schema="stored").batches(1))
    assert (batch["n"].dtype, type(batch["tokens"]), batch["tokens"][0].dtype) == (np.uint8, bale.Ragged, np.uint16)


def test_appending_keeps_the_shards_and_their_columns():
    shutil.copytree(GOLDEN / "mds/zstd", "a")
    records = list(bale.open("a"))
    with pytest.warns(bale.DataWarning, match="pickles"):
        bale.write("a", records, format="mds", append=True)
    assert_same(list(bale.open("a")), records * 2)
    with pytest.raises(bale.SchemaError, match="column"):
        bale.write("a", [records[0] | {"int": "text"}], format="mds", append=True)

"""mosaicml-streaming reads what bale writes, and the reverse."""

import json

import numpy as np
import PIL.Image
import pytest
from originals import mds_sample, write_mds
from streaming import LocalDataset, MDSWriter, StreamingDataset
from streaming.base.util import merge_index

import bale


def comparable(value):
    if isinstance(value, dict):
        return {name: comparable(item) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(comparable, value))
    if isinstance(value, bale.Image | PIL.Image.Image):
        return comparable(np.asarray(value.to_pil() if isinstance(value, bale.Image) else value))
    if isinstance(value, np.ndarray):
        return value.dtype.name, value.shape, value.tolist()
    return type(value), value


def theirs(path, **options):
    dataset = StreamingDataset(local=str(path), batch_size=1, allow_unsafe_types=True, **options)
    return [dataset[i] for i in range(dataset.size)]


@pytest.mark.parametrize("codec", [None, "zstd", "zstd:9", "gz", "bz2", "br:2", "snappy"])
def test_bale_decodes_each_encoding_as_streaming_does(tmp_path, codec):
    write_mds(tmp_path / "a", 24, compression=codec, hashes=["md5", "sha256", "xxh128", "xxh32"], size_limit=50_000)
    records, taken = list(bale.open(tmp_path / "a")), bale.open(tmp_path / "a").take([23, 0])
    assert bale.verify(tmp_path / "a").ok
    expected = comparable(theirs(tmp_path / "a"))
    assert (comparable(records), comparable(taken)) == (expected, [expected[23], expected[0]])
    assert comparable(list(bale.open(tmp_path / "a"))) == expected  # Now streaming has unpacked the shards.


@pytest.mark.filterwarnings("ignore::bale.DataWarning")
@pytest.mark.parametrize("codec", [None, "zstd", "gzip", "bz2", "brotli", "snappy"])
@pytest.mark.parametrize("names_encodings", [False, True])
def test_streaming_reads_each_value_and_accepts_the_hashes(tmp_path, codec, names_encodings):
    write_mds(tmp_path / "a", 20)
    records = [record for record in bale.open(tmp_path / "a") if record["jpegs"]]
    columns = {name: encoding for name, (encoding, _) in mds_sample(0).items()} if names_encodings else None
    bale.write(tmp_path / "b.mds", records, compression=codec, shard_size=5, columns=columns)
    copies = theirs(tmp_path / "cache", remote=str(tmp_path / "b.mds"), validate_hash="xxh3_64")
    if not names_encodings:
        records = [record | {"str_float": np.float64(record["str_float"])} for record in records]
    assert comparable(copies) == comparable(records)


def test_the_same_records_give_the_same_files(tmp_path):
    records = [{"a": np.arange(1 + 100 * i, dtype=np.int16), "n": i, "t": "hi", "x": i / 2} for i in range(9)]
    columns = {"a": "ndarray:int16", "n": "int", "t": "str", "x": "float64"}
    with MDSWriter(out=str(tmp_path / "a"), columns=columns, hashes=["xxh3_64"], size_limit=None) as writer:
        for record in records:
            writer.write(record)
    bale.write(tmp_path / "b.mds", records)
    for name in ("index.json", "shard.00000.mds"):
        assert (tmp_path / "b.mds" / name).read_bytes() == (tmp_path / "a" / name).read_bytes()


def test_what_streamings_writer_refuses_its_reader_takes(tmp_path):
    records = [{"a": np.int8([]), "b": np.array(1.5), "c": 1}, {"a": np.int8([1]), "b": np.array(2.5)}]
    bale.write(tmp_path / "a.mds", records)
    assert comparable(list(LocalDataset(str(tmp_path / "a.mds")))) == comparable([records[0], records[1] | {"c": None}])


def test_merged_indexes_and_empty_shards(tmp_path):
    with MDSWriter(out=str(tmp_path / "0"), columns={"t": "str"}, size_limit=300) as writer:
        for text in ("x" * 400, "a"):
            writer.write({"t": text})
    bale.write(tmp_path / "1", [{"t": "b"}], format="mds")
    merge_index([str(tmp_path / part / "index.json") for part in "01"], str(tmp_path), keep_local=True)
    assert json.loads((tmp_path / "index.json").read_text())["shards"][0]["samples"] == 0
    assert list(bale.open(tmp_path)) == [{"t": "x" * 400}, {"t": "a"}, {"t": "b"}] == theirs(tmp_path)

"""Megatron's `.idx` and `.bin`. The golden files are from megatron-core."""

import io
import os
import pickle
import shutil
import struct
from pathlib import Path

import fsspec
import numpy as np
import pytest
from servers import web_server
from support import assert_same, flipped

import bale
from bale.formats.megatron import index, shard, writer
from bale.io.staging import Staging

GOLDEN = Path(__file__).parent.parent / "golden" / "megatron"
RECORDS = [{"tokens": np.arange(i, i + i % 7, dtype=np.uint16)} for i in range(50)]


@pytest.fixture(autouse=True)
def small_pieces(monkeypatch):
    monkeypatch.setattr(shard, "_PAGE_RECORDS", 16)
    monkeypatch.setattr(index, "_ENTRIES_AT_ONCE", 3)
    monkeypatch.setattr(writer, "_COPY_SIZE", 40)


def tokens_of(source, **options):
    return [record["tokens"].tolist() for record in bale.open(source, **options)]


def files():
    return {file.name: file.read_bytes() for file in Path().iterdir() if file.is_file()}


def check_reads(dataset):
    assert len(dataset) == 50
    assert_same(list(dataset), RECORDS)
    assert_same(list(dataset[19:]), RECORDS[19:])
    assert_same([dataset[i] for i in range(50)], RECORDS)
    assert_same(dataset.take([40, 2, -1, 2, 0]), [RECORDS[i] for i in (40, 2, -1, 2, 0)])
    assert_same(list(dataset.batches(16)), [bale.collate(RECORDS[i : i + 16]) for i in range(0, 50, 16)])
    assert_same(pickle.loads(pickle.dumps(dataset))[20], RECORDS[20])
    with pytest.raises(IndexError):
        dataset[50]


def test_megatrons_own_files():
    assert tokens_of(GOLDEN / "plain") == [[1, 2, 3], [], [65535]]
    assert tokens_of(GOLDEN / "sentences") == [[1, 2, 70000], [], [4, 5, 6]]
    assert tokens_of(GOLDEN / "sentences", sequences=True) == [[1, 2], [70000], [4], [], [5, 6]]
    assert_same(bale.open(GOLDEN / "multimodal")[0], {"tokens": np.int64([1, 2, 3])})
    sequences = bale.open(GOLDEN / "multimodal", sequences=True)
    assert [record["mode"] for record in sequences.take([1, 2, 0])] == [1, 0, 0]
    assert next(sequences.batches(3))["mode"].tolist() == [0, 1, 0]
    bale.convert(GOLDEN / "plain.idx", "plain.idx")
    assert files() == {name: (GOLDEN / name).read_bytes() for name in ("plain.idx", "plain.bin")}


@pytest.mark.parametrize("shard_size", [None, 7, "50B"])
@pytest.mark.parametrize("source", ["d/a.idx", "d/a.bin", "d/a", "d", "d/*", "d/*.idx", "d/a*.???"])
def test_every_way_to_name_the_files(source, shard_size):
    assert bale.write("d/a.idx", RECORDS, shard_size=shard_size) == 50
    Path("d/tokenizer.json").write_text("{}")
    check_reads(bale.open(source))


def test_remote_files_and_manifests():
    bale.write("memory://megatron/a.idx", RECORDS, shard_size=20, overwrite=True)
    check_reads(bale.open("memory://megatron/a"))
    fsspec.filesystem("memory").rm("/megatron", recursive=True)
    bale.write("a.idx", RECORDS)
    with web_server(Path.cwd()) as server:
        for name in ("a.idx", "a.bin", "a"):
            check_reads(bale.open(f"{server.url}/{name}"))
        check_reads(bale.open(f"{server.url}/a.idx", cache_dir="cache"))
    bale.manifest("a.idx", "a.manifest")
    check_reads(bale.open("a.manifest"))


def test_tokens_that_look_like_another_format_or_like_nothing():
    for tokens in (np.frombuffer(b'PAR1{"a": 1}\n', np.uint8), np.uint8([])):
        bale.write("a.idx", [{"tokens": tokens}], overwrite=True)
        assert tokens_of("a.bin") == [tokens.tolist()]
    assert bale.write("none.idx", []) == len(bale.open("none")) == 0


def test_pairs_beside_their_source_are_left_out_with_a_warning():
    bale.write("d/a.jsonl", [{"text": "a"}])
    bale.write("d/a_text_document.idx", RECORDS)
    with pytest.warns(bale.DataWarning, match="a_text_document"):
        assert list(bale.open("d")) == [{"text": "a"}]
    assert len(bale.open("d", format="megatron")) == 50


@pytest.mark.parametrize(
    ("documents", "dtype"),
    [
        ([[1], [], [65535]], "uint16"),
        ([[1], [65536], [2]], "int32"),
        ([[65535], [-1]], "int32"),
        ([[1], [2**31]], "int64"),
        ([np.int32([1]), np.array([])], "int32"),
        ([np.uint32([2**32 - 1])], "int64"),
        ([np.uint16([65535]), np.int16([-1])], "int32"),
        ([np.array([1, 2], ">i4")], "int32"),
        ([np.float16([0.5])], "float32"),
        ([[0.1]], "float64"),
    ],
)
def test_the_dtype_holds_every_value(documents, dtype):
    bale.write("a.idx", [{"tokens": tokens} for tokens in documents], shard_size=1)
    assert tokens_of("a") == [list(tokens) for tokens in documents]
    assert {record["tokens"].dtype.name for record in bale.open("a")} == {dtype}


@pytest.mark.parametrize(
    ("record", "options", "message"),
    [
        ({"tokens": [1], "id": 3}, {}, "record 1, field id.*fields="),
        ({"input_ids": [1]}, {}, "input_ids"),
        ([1, 2], {}, "got list"),
        ({"tokens": None}, {}, "got NoneType"),
        ({"tokens": np.ones((2, 2), int)}, {}, "flat"),
        ({"tokens": np.uint64([2**63])}, {}, "does not fit"),
        ({"tokens": [65536]}, {"dtype": "uint16"}, "65536 does not fit uint16"),
        ({"tokens": [0.1]}, {"dtype": np.float32}, "round"),
        ({"tokens": [0.5]}, {}, "integers and others floats"),
    ],
)
def test_what_does_not_fit_is_refused_and_nothing_is_written(record, options, message):
    with pytest.raises(bale.SchemaError, match=message):
        bale.write("a.idx", [{"tokens": [1]}, record], **options)
    assert os.listdir() == []


def test_overwriting_replaces_both_files_and_old_shards():
    Path("a.bin").write_text("mine")
    with pytest.raises(FileExistsError, match=r"a\.bin"):
        bale.write("a.idx", RECORDS)
    bale.write("a.idx", RECORDS, shard_size=20, overwrite=True)
    assert len(files()) == 6
    bale.write("a", RECORDS[:3], format="megatron", overwrite=True)
    assert (sorted(files()), len(bale.open("a"))) == (["a.bin", "a.idx"], 3)
    with pytest.raises(ValueError, match="two files"):
        bale.write(io.BytesIO(), RECORDS, format="megatron")
    with pytest.raises(ValueError, match="append"):
        bale.Writer("a.idx", append=True)


def test_an_interrupted_commit_never_pairs_old_with_new(monkeypatch):
    def move_only_the_data(self, moves):
        (self.folder / moves[0][0]).move_to(self.dest.parent / moves[0][1])
        raise OSError("the disk went away")

    bale.write("a.idx", RECORDS[:3])
    with monkeypatch.context() as patch:
        patch.setattr(Staging, "move_new", move_only_the_data)
        with pytest.raises(OSError, match="went away"):
            bale.write("a.idx", RECORDS, overwrite=True)
    assert list(files()) == ["a.bin"]
    assert bale.repair("a.idx").records == 50


@pytest.mark.parametrize("dest", [None, "saved.idx"])
def test_flushed_documents_survive(dest):
    def fail():
        with bale.Writer("a.idx") as output:
            output.write_batch(bale.collate(RECORDS))
            output.flush()
            raise KeyError

    with pytest.raises(KeyError):
        fail()
    assert bale.repair("a.idx", dest).records == 50
    check_reads(bale.open(dest or "a.idx"))


def document(number):
    return {"tokens": [number * 2000] * (number % 3)}


def test_parallel_parts_become_the_same_pair():
    bale.write("in/a.jsonl", map(document, range(50)), shard_size=10)
    bale.write("one.idx", map(document, range(50)))
    bale.convert("in", "two.idx", workers=2)
    bale.build("three.idx", document, range(50), workers=2)
    written = files()
    for suffix in ("idx", "bin"):
        assert written[f"one.{suffix}"] == written[f"two.{suffix}"] == written[f"three.{suffix}"]
    assert bale.diff("in", "two.idx").same


def test_the_writer_keeps_no_reference_to_arrays():
    tokens = np.zeros((1, 4), np.int32)
    with bale.Writer("a.idx") as output:
        output.write({"tokens": tokens[0]})
        output.write_batch({"tokens": tokens})
        tokens[:] = 9
    assert tokens_of("a") == [[0] * 4] * 2


def test_a_missing_or_foreign_partner():
    bale.write("a.idx", RECORDS)
    shutil.copy(GOLDEN / "sentences.idx", "a.idx")
    with pytest.raises(bale.CorruptError, match=r"a\.bin.*does not match its index"):
        len(bale.open("a.idx"))
    os.remove("a.bin")
    with pytest.raises(FileNotFoundError, match=r"a\.bin does not exist"):
        bale.open("a.idx")


def test_a_cut_off_file_keeps_its_whole_documents():
    bale.write("a.idx", RECORDS)
    os.truncate("a.bin", os.path.getsize("a.bin") - 3)
    with pytest.raises(bale.CorruptError, match="cut off"):
        list(bale.open("a.idx"))
    report = bale.repair("a.idx", "b.idx")
    assert (report.records, report.damage[0].lost) == (48, 2)
    assert_same(list(bale.open("b.idx")), RECORDS[:48])


def test_no_cut_or_changed_byte_of_the_index_changes_a_token():
    shutil.copy(GOLDEN / "sentences.bin", "a.bin")
    data = (GOLDEN / "sentences.idx").read_bytes()
    for at in range(len(data)):
        for changed in (data[:at], flipped(data, at), flipped(data, at, 0x80)):
            Path("a.idx").write_bytes(changed)
            with pytest.raises(bale.BaleError):
                tokens_of("a.idx")


def test_false_counts_and_large_records():
    bale.write("a.idx", RECORDS)
    for read in (list, lambda dataset: dataset[6], lambda dataset: dataset.take([1, 6])):
        with pytest.raises(bale.LimitError, match="record 6"):
            read(bale.open("a.idx", max_record_size=11))
    Path("a.idx").write_bytes(index.MAGIC + struct.pack("<QBQQ", 1, 8, 2**60, 2**60))
    with pytest.raises(bale.CorruptError, match="has 34 bytes"):
        len(bale.open("a.idx"))


@pytest.mark.parametrize("method", ["concat", "fit"])
@pytest.mark.parametrize("change", [lambda ds: ds, lambda ds: ds[5:].shuffle(1), lambda ds: bale.concat([ds[:9], ds])])
def test_packing_is_planned_from_the_index(monkeypatch, method, change):
    bale.write("a.idx", RECORDS, shard_size=20)
    with monkeypatch.context() as patch:
        patch.setattr(shard, "decoder_for", None)
        packed = change(bale.open("a.idx", fields=["tokens"])).pack("tokens", 8, method=method)
    scanned = change(bale.open("a.idx")).map(dict).pack("tokens", 8, method=method)
    assert_same(list(packed), list(scanned))


@pytest.mark.parametrize("name", ["sentences", "multimodal"])
def test_a_conversion_that_would_lose_sentences_or_modes_is_refused(name):
    with pytest.raises(bale.FormatError, match="sequences=True"):
        bale.convert(GOLDEN / name, "a.idx")
    assert bale.write("a.idx", bale.open(GOLDEN / name)) == len(bale.open(GOLDEN / name))

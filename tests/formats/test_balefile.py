import io
import re
import struct
from pathlib import Path

import numpy as np
import pytest
import spec_reader
from hypothesis import given, settings
from hypothesis import strategies as st
from sample_values import make_object, make_tensor, version_1
from support import GOLDEN, assert_same, flipped, pipe_of

import bale
from bale.dataset.dataset import view_of

CODECS = ["none", "zstd", "lz4"]
VALUES = list(version_1().values())
METADATA = {"classes": ("cat", "dog"), "mean": np.ones(2)}


def write_version_1(path, compression):
    """How the golden files were made."""
    bale.write(path, VALUES[:5], compression=compression, metadata={"classes": METADATA["classes"]})
    bale.write(path, VALUES[5:], append=True, metadata={"mean": METADATA["mean"]})


@pytest.mark.parametrize("compression", CODECS)
@pytest.mark.parametrize("is_golden", [True, False])
def test_every_value_and_the_metadata_come_back(compression, is_golden):
    path = GOLDEN / "bale" / f"version-1-{compression}.bale" if is_golden else Path("x.bale")
    if not is_golden:
        write_version_1(path, compression)
    dataset = bale.open(path, arrays="stored")
    assert_same(
        [list(dataset), [dataset[i] for i in range(len(dataset))], dataset.metadata], [VALUES, VALUES, METADATA]
    )
    assert_same(dataset.take([9, 0, 9]), [VALUES[9], VALUES[0], VALUES[9]])
    messages, metadata = spec_reader.read_file(path.read_bytes())
    assert_same(
        [spec_reader.read_message(message, make_object, make_tensor) for message in [*messages, metadata]],
        [*VALUES, METADATA],
    )


def test_the_hex_dump_in_the_specification_is_a_real_file():
    dump = (GOLDEN.parents[1] / "docs" / "spec-bale.md").read_text().split("```")[-2]
    bale.write("x.bale", [{"a": 1}])
    assert (
        bytes.fromhex("".join(re.findall(r"^ *\d+  ((?:\w\w )+)", dump, re.MULTILINE))) == Path("x.bale").read_bytes()
    )


@pytest.mark.parametrize("compression", CODECS)
def test_many_pages_and_large_records(compression):
    records = [{"id": i, "data": np.full(400_000 if i % 3000 == 7 else 1, i, np.float32)} for i in range(9000)]
    bale.write("x.bale", records, compression=compression)
    dataset, rows = bale.open("x.bale"), [8999, 7, 7, 4096, 4095, 3007, 0]
    for found in (dataset.take(rows), [dataset[row] for row in rows]):
        found[1]["data"][0] = 7
        assert not np.shares_memory(found[1]["data"], found[2]["data"])
        assert_same(found, [records[row] for row in rows])
    assert_same(list(dataset[4090:4100]), records[4090:4100])
    assert_same(np.concatenate([batch["id"] for batch in dataset.batches(1000)]), np.arange(9000))


def test_a_pipe_has_its_metadata():
    bale.write("x.bale", [1], metadata=METADATA)
    with pipe_of(Path("x.bale").read_bytes()) as pipe:
        dataset = bale.open(pipe)
        assert_same([dataset.metadata, list(dataset)], [METADATA, [1]])


def test_fields_skip_the_rest_undecoded():
    record = {"skipped": (np.ones(3), range(3)), "a": {"b": np.arange(2), "c": 1}, "d": 2}
    bale.write("x.bale", [record], allow_pickle=True)
    dataset = bale.open("x.bale", fields=["a/b", "d"])
    assert_same(dataset[0], {"a": {"b": np.arange(2)}, "d": 2})
    assert_same(next(dataset.batches(1)), {"a": {"b": np.arange(2)[None]}, "d": np.array([2])})
    with pytest.raises(bale.UnsafeError, match=r"x\.bale, record 0"):
        bale.open("x.bale")[0]


LEAVES = st.sampled_from(
    [
        1,
        -(2**40),
        2**63,
        0.5,
        True,
        None,
        "é",
        "x" * 20_000,
        b"a",
        b"y" * 20_000,
        np.float32(1),
        np.int8(1),
        {},
        [1, 2],
        (1, "a"),
    ]
    + [np.arange(20) * step for step in (1, 300, -1)]
    + [np.arange(3), np.ones((2, 2)), np.ones((2, 2), order="F"), np.array(1.5), bale.Image(b"")]
)


@settings(derandomize=True, max_examples=500, deadline=None, database=None)
@given(st.data())
def test_batches_from_the_core_equal_collate(data):
    a, b = (
        st.sampled_from(range(len(pool))).map(pool.__getitem__)
        for pool in data.draw(st.tuples(*[st.lists(LEAVES, min_size=1, max_size=2)] * 2))
    )
    records = data.draw(
        st.lists(st.fixed_dictionaries({"a": a, "m": st.fixed_dictionaries({"b": b})}), min_size=1, max_size=4)
    )
    file = io.BytesIO()
    bale.write(file, records, format="bale")
    file.seek(0)
    assert_same(next(bale.open(file).batches(4)), bale.collate(records))


@pytest.mark.parametrize(("version", "required", "ignorable"), [(2, 0, 0), (1, 4, 0), (1, 0, 4)])
def test_newer_files_say_to_upgrade_unless_the_flag_is_ignorable(version, required, ignorable):
    bale.write("x.bale", [1])
    data = Path("x.bale").read_bytes()
    identity = data[:8] + struct.pack("<HBB", version, required, ignorable)
    Path("x.bale").write_bytes(identity + struct.pack("<I", spec_reader.crc32c(identity)) + data[16:])
    if ignorable:
        assert list(bale.open("x.bale")) == [1]
        return
    for attempt in (bale.open, bale.verify, lambda path: bale.Writer(path, append=True)):
        with pytest.raises(bale.FormatError, match="Upgrade"):
            attempt("x.bale")


def test_appending_overwrites_nothing_and_grows_by_a_constant():
    sizes, before = [], b""
    for i in range(30):
        bale.write("x.bale", [i], append=True)
        data = Path("x.bale").read_bytes()
        assert data.startswith(before)
        sizes, before = [*sizes, len(data) - len(before)], data
    assert len(set(sizes[1:])) == 1
    bale.write("x.bale", [], append=True)
    assert Path("x.bale").read_bytes() == before
    bale.write("x.bale", [30], append=True, compression="zstd")
    dataset = bale.open("x.bale")
    assert (
        list(dataset) == dataset.take(range(31)) == np.concatenate(list(dataset.batches(7))).tolist() == list(range(31))
    )


@pytest.mark.parametrize("options", [{"overwrite": True}, {"shard_size": 2}, {"format": "tfrecord"}])
def test_what_cannot_be_appended_to(options):
    with pytest.raises(ValueError, match="append"):
        bale.Writer("x.bale", append=True, **options)


@pytest.mark.parametrize("compression", CODECS)
def test_the_limit_on_a_records_size(compression):
    bale.write("x.bale", [b"", bytes(1000)], compression=compression)
    for read in (list, lambda dataset: dataset[1], lambda dataset: list(dataset.batches(2))):
        with pytest.raises(bale.LimitError):
            read(bale.open("x.bale", max_record_size=500))


@pytest.mark.large
def test_a_record_and_a_file_over_4_gib():
    array = np.zeros(2**32 + 1000, np.uint8)
    array[-1] = 7
    bale.write("x.bale", ["first", array, "last"])
    bale.write("x.bale", ["appended"], append=True)
    dataset = bale.open("x.bale", max_record_size=2**33)
    assert (dataset[2], dataset[3], dataset[1][-1], dataset[1].size) == ("last", "appended", 7, array.size)
    assert bale.verify("x.bale", max_record_size=2**33).records == 4
    Path("x.bale").unlink()


def records_with_large_blobs():
    rng = np.random.default_rng(0)
    return [
        {
            "first": rng.bytes(50_001 + i),
            "between": np.arange(i * 100.0),
            "m": [bale.Image(rng.bytes(60_000)), "é" * 40_000, bytearray(rng.bytes(55_000))],
            **[{}, {1: rng.bytes(70_000)}, {"long" * 300: 1}, {}][i % 4],
        }
        for i in range(8)
    ]


def test_large_blobs_are_read_straight_into_their_objects():
    records, rows = records_with_large_blobs(), [5, 0, 1, 2, 3, 3, 7]
    bale.write("x.bale", records)
    dataset = bale.open("x.bale")
    assert_same(dataset.take(rows), [records[row] for row in rows])
    assert_same(list(dataset[::-1]), records[::-1])
    for cut in (np.s_[:], np.s_[3::4]):
        assert_same(next(iter(bale.Loader(dataset[cut], 8))), bale.collate(records[cut]))
    [block] = view_of(dataset).shards[0].read(np.array([0]))
    assert next(block.records())["first"] is next(block.records())["first"]
    assert list(block.payloads()) == bale.open("x.bale", raw=True).take([0])


def test_damage_anywhere_around_large_blobs_is_found():
    bale.write("x.bale", records_with_large_blobs()[:1])
    intact = Path("x.bale").read_bytes()
    end = 48 + len(bale.open("x.bale", raw=True)[0])
    for at in [*range(16, 250), *range(250, end, 1999), end - 1]:
        Path("x.bale").write_bytes(flipped(intact, at))
        with pytest.raises(bale.CorruptError):
            bale.open("x.bale").take([0])

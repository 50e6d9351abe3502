import random
from pathlib import Path

import numpy as np
import pytest
from support import assert_same

import bale


def stored(name, records, **options):
    bale.write(name, records, **options)
    return bale.open(name)


def segments_of(rows, length):
    """The tokens of each segment in each row, once the marks have been checked."""
    found = []
    for row in rows:
        ids = row["segment_ids"].tolist()
        segments = [row["t"][row["segment_ids"] == number].tolist() for number in range(1, max(ids) + 1)]
        padding = [0] * ids.count(0)
        assert ids == [number for number, own in enumerate(segments, 1) for _ in own] + padding
        assert row["positions"].tolist() == [at for own in segments for at in range(len(own))] + padding
        assert row["t"].tolist()[length - len(padding) :] == [-1] * len(padding)
        assert all(segments)
        assert row["positions"].dtype == row["segment_ids"].dtype == np.int32
        found.append(segments)
    return found


@pytest.mark.parametrize("eos", [None, 0])
@pytest.mark.parametrize("length", [1, 7, 16])
@pytest.mark.parametrize("name", ["x.bale", "x.jsonl", "x.tfrecord.gz", "x.parquet"])
def test_packing_follows_its_definition(name, length, eos):
    rng = random.Random(length)
    documents = [[100 * i + at + 1 for at in range(rng.choice([0, 1, 2, 3, 5, 7, 16, 40]))] for i in range(150)]
    dataset = stored(name, [{"t": document, "other": "x"} for document in documents], shard_size=40)
    ended = [document + [0] * (eos is not None) for document in documents]

    expected, room = [], 0
    for rest in ended:
        while rest:
            if not room:
                expected.append([])
                room = length
            expected[-1].append(rest[:room])
            rest, room = rest[room:], room - len(rest[:room])
    joined = dataset.pack("t", length, eos=eos, pad=-1)
    assert segments_of(joined, length) == expected

    fitted = dataset.pack("t", length, method="fit", eos=eos, pad=-1)
    pieces = [document[at : at + length] for document in ended for at in range(0, len(document), length)]
    assert sorted(segment for row in segments_of(fitted, length) for segment in row) == sorted(pieces)

    for view in (joined, fitted):
        rows = list(view)
        assert_same(view.take([9, 2, 9]), [rows[9], rows[2], rows[9]])
        assert_same(next(view[3:].batches(6)), bale.collate(rows[3:9]))


def test_fit_wastes_little():
    lengths = np.random.default_rng(0).lognormal(5.9, 1.0, 5000).astype(int) + 2
    dataset = stored("x.bale", ({"t": np.ones(length, np.uint8)} for length in lengths))
    for length in (512, 2048, 8192):
        assert len(dataset.pack("t", length, method="fit")) * length < 1.01 * lengths.sum()


def test_several_fields_keep_their_types_and_take_their_own_tokens():
    records = [{"a": {"t": np.full(n, n, np.uint16)}, "m": [True] * n, "e": np.ones((n, 2), "f2")} for n in (2, 1)]
    [row] = stored("x.bale", records).pack(["a/t", "m", "e"], 6, eos={"a/t": 9, "m": True}, pad={"e": 0.5})
    assert_same(row["a/t"], np.array([2, 2, 9, 1, 9, 0], np.uint16))
    assert_same(row["m"], np.array([True] * 5 + [False]))
    assert_same(row["e"], np.array([1, 1, 0.5, 1, 0.5, 0.5], "f2").repeat(2).reshape(6, 2))


def test_what_cannot_be_packed_is_named():
    good = {"t": np.ones(3, np.uint16), "m": [1, 1, 1]}
    for bad, cause in [({"m": [1]}, "field t: the record lacks"), (good | {"t": "abc"}, "field t: only arrays")]:
        with pytest.raises(bale.SchemaError, match=rf"x\.bale, record 1.*{cause}"):
            stored("x.bale", [good, bad, good], overwrite=True).pack("t", 4)
    dataset = stored("y.bale", [good, good | {"m": [1]}])
    with pytest.raises(bale.SchemaError, match=r"record 1.*field m: the field's length"):
        dataset.pack(["t", "m"], 4)
    for options in ({"pad": -100}, {"eos": 70_000}, {"eos": 1.5}):
        with pytest.raises(ValueError, match="does not fit t, which is uint16"):
            dataset.pack("t", 4, **options)
    sizes = iter(range(1, 99))
    with pytest.raises(bale.CorruptError, match="another length"):
        dataset.map(lambda record: {"t": [1] * next(sizes)}).pack("t", 4)[0]


def test_the_lengths_are_kept_in_the_cache_for_every_seed(monkeypatch):
    bale.write("x.bale", [{"t": np.arange(n), "u": np.arange(2)} for n in range(20)])
    first = list(bale.open("x.bale", cache_dir="cache").pack("t", 8))
    with monkeypatch.context() as patch:
        patch.setattr("bale.views.pack._measure", lambda *_: pytest.fail("it was scanned again"))
        assert_same(list(bale.open("x.bale", cache_dir="cache").pack("t", 8)), first)
        assert len(bale.open("x.bale", cache_dir="cache").shuffle(5).pack("t", 8)) == len(first)
    assert len(list(Path("cache").glob("[!.]*"))) == 1
    dataset = bale.open("x.bale", cache_dir="cache")
    assert [len(dataset.pack("u", 8)), len(dataset[:5].pack("t", 8)), len(dataset.select([19]).pack("t", 8))] == [
        5,
        2,
        3,
    ]


def test_several_fields_need_an_eos_for_each():
    bale.write("chat.bale", [{"tokens": np.array([5, 6]), "mask": np.array([0, 1])}])
    with pytest.raises(ValueError, match=r"eos=\{'tokens': 9\}"):
        bale.open("chat.bale").pack(["tokens", "mask"], 4, eos=9)


@pytest.mark.parametrize("method", ["concat", "fit"])
def test_packed_rows_can_be_read_with_a_step(method):
    bale.write("steps.bale", [{"t": np.arange(i, i + 5)} for i in range(40)])
    packed = bale.open("steps.bale").pack("t", 8, method=method)
    assert [row["t"].tolist() for row in packed[1::2]] == [row["t"].tolist() for row in list(packed)[1::2]]


def test_tokens_of_different_widths_mix_into_arrays():
    bale.write("narrow.bale", [{"t": np.arange(8, dtype=np.uint16)}] * 6)
    bale.write("wide.jsonl", [{"t": list(range(70_000, 70_008))}] * 2)
    sources = [bale.open("narrow.bale"), bale.open("wide.jsonl")]
    packed = bale.mix([source.pack("t", 8) for source in sources], [3, 1])
    assert {batch["t"].dtype.name for batch in bale.Loader(packed, 2)} == {packed[0]["t"].dtype.name} == {"int64"}
    for view in (bale.mix(sources, [3, 1]), bale.mix([source.pack("t", 8).map(dict) for source in sources], [3, 1])):
        [batch] = bale.Loader(view, 8)
        assert (batch["t"].shape, batch["t"].max()) == ((8, 8), 70_007)

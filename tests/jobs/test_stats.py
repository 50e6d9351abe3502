import json
import tracemalloc
from collections import Counter
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
from generated import case
from media_samples import picture_file
from sample_values import version_1
from support import GOLDEN, pipe_of, run_bale

import bale

SHARES = [0.01, 0.25, 0.5, 0.75, 0.99]


def fields_of(records, name="a.bale", **options):
    bale.write(name, records, overwrite=True, **options)
    return bale.stats(name)["fields"]


def assert_like_numpy(figures, values):
    values = np.asarray(values)
    assert [figures[name] for name in ("min", "max")] == [values.min(0).tolist(), values.max(0).tolist()]
    np.testing.assert_allclose([figures["mean"], figures["std"]], [values.mean(0, float), values.std(0, float)], 1e-7)
    if "quantiles" not in figures["estimated"]:
        np.testing.assert_allclose(list(figures["quantiles"].values()), np.quantile(values.astype(float), SHARES, 0))


@pytest.mark.parametrize("suffix", ["bale", "tfrecord", "parquet", "jsonl", "tar", "mds", "array_record"])
def test_statistics_match_numpy_in_every_format(suffix):
    rng = np.random.default_rng(0)
    scores, actions, sizes = rng.normal(5, 2, 900).astype("f4"), rng.random((900, 3), "f4"), rng.integers(1, 9, 900)
    records = [
        {"score": float(score), "action": action, "tokens": np.arange(size), "word": "é" * (1 + row % 3)}
        | ({"rare": row} if row % 9 == 0 else {})
        for row, (score, action, size) in enumerate(zip(scores, actions, sizes, strict=True))
    ]
    fields = fields_of(records, f"a.{suffix}", shard_size=200)
    assert_like_numpy(fields["score"], scores)
    assert_like_numpy(fields["action"], actions.ravel())
    assert_like_numpy(fields["action"]["elements"], actions)
    assert_like_numpy(fields["tokens"]["length"], sizes)
    assert_like_numpy(fields["word"]["characters"], [1, 2, 3] * 300)
    histogram = fields["score"]["histogram"]
    assert histogram["counts"] == np.histogram(scores.astype(float), histogram["edges"])[0].tolist()
    assert (fields["word"]["type"], fields["word"]["commonest"][0]) == ("str", {"value": "é", "count": 300})
    assert (fields["rare"]["absent"], fields["action"]["shape"], fields["score"]["estimated"]) == (800, [3], [])
    assert "elements" not in fields["tokens"]


@pytest.mark.parametrize("order", ["random", "ascending"])
@pytest.mark.parametrize("kind", ["lognormal", "timestamps"])
def test_many_different_numbers_get_estimates_that_say_so(kind, order):
    rng = np.random.default_rng(0)
    values = rng.lognormal(0, 3, 2_000_000) if kind == "lognormal" else 17 * 10**14 + rng.integers(0, 10**9, 2_000_000)
    values[:200_000] = values[0]
    values = np.sort(values) if order == "ascending" else rng.permutation(values)
    found = bale.stats(pa.table({"x": values}).to_reader(5000))["fields"]["x"]
    assert_like_numpy(found, values)
    assert found["estimated"] == ["quantiles", "histogram", "commonest"]
    for share, quantile in zip(SHARES, found["quantiles"].values(), strict=True):
        assert (values < quantile).mean() - 0.002 < share < (values <= quantile).mean() + 0.002
    [common] = found["commonest"]
    assert common["count"] == pytest.approx(200_000, 0.02)


def test_the_commonest_texts_are_exact_among_many_rare_ones():
    words = [f"{'long ' * 70 * (rank == 2)}{rank}" for rank in np.random.default_rng(0).zipf(1.1, 200_000).tolist()]
    found = bale.stats(pa.table({"word": words}))["fields"]["word"]
    expected = [(word[:256], count) for word, count in Counter(words).most_common(10)]
    assert [(item["value"], item["count"]) for item in found["commonest"]] == expected
    assert (found["commonest"][1]["is_cut"], found["distinct"], found["estimated"]) == (True, None, [])


def test_memory_does_not_grow_with_the_data():
    def peak(count):
        rng, schema = np.random.default_rng(0), pa.schema({"x": pa.float64()})
        batches = (pa.record_batch([rng.random(50_000)], schema) for _ in range(count))
        tracemalloc.start()
        bale.stats(pa.RecordBatchReader.from_batches(schema, batches))
        size = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return size

    assert peak(200) < peak(20) + 4e6


def test_unusual_numbers_are_described():
    values = {
        "x": [1, 2.5, float("nan"), float("inf"), None],
        "id": [2**64 - 1, 2**64 - 2],
        "flag": [True, True, False],
    }
    values |= {"wide": [-1e308, 1e308], "ends": [-(2**63), 2**63 - 1], "day": list(np.arange(3).astype("M8[D]"))}
    fields = fields_of([{name: value} for name, own in values.items() for value in own])
    assert [fields["x"][name] for name in ("type", "nan", "infinite", "mean", "absent")] == [
        "float64 or int64",
        1,
        1,
        1.75,
        13,
    ]
    assert [fields[name]["max"] for name in ("id", "wide", "ends", "day")] == [
        2**64 - 1,
        1e308,
        2**63 - 1,
        "1970-01-03",
    ]
    assert fields["flag"]["commonest"][0] == {"value": True, "count": 2}
    assert all(sum(fields[name]["histogram"]["counts"]) == 2 for name in ("id", "wide", "ends"))


def test_steps_chats_and_lists_from_json():
    steps = [np.arange(7.0 * count).reshape(count, 7) for count in (2, 5, 9)]
    assert_like_numpy(fields_of([{"a": own} for own in steps], shard_size=1)["a"]["elements"], np.concatenate(steps))
    turns = [{"role": "user", "content": "hi"}, {"role": "tool"}]
    fields = fields_of(
        [{"turns": turns, "xy": [0, 0.5], "meta": {"n": 1}}, {"turns": turns[:1], "xy": [1.5, 2]}], "a.jsonl"
    )
    assert list(fields) == ["turns", "turns[]/role", "turns[]/content", "xy", "meta/n"]
    assert [field["absent"] for field in fields.values()] == [0, 0, 1, 0, 1]
    assert (fields["xy"]["elements"]["max"], fields["turns"]["length"]["mean"]) == ([1.5, 2], 1.5)


@pytest.mark.parametrize("name", ["a.bale", "a.tfrecord"])
def test_images_are_measured_by_their_headers(name):
    files = [picture_file("JPEG"), picture_file("PNG", pixels=np.zeros((20, 30, 3), np.uint8))[:-20], b"\xff\xd8\xff"]
    found = fields_of([{"image": bale.Image(file)} for file in files], name)["image"]
    assert (found["type"], found["formats"], found["unreadable"]) == ("Image", {"jpeg": 2, "png": 1}, 1)
    assert (found["width"]["min"], found["width"]["max"], found["height"]["max"]) == (8, 30, 20)


def test_any_value_can_be_described():
    values = [item for own in version_1().values() for item in (own if isinstance(own, list) else [own])]
    for records in ([version_1()] * 2, values, [{"x": [value]} for value in values], *(case(i)[0] for i in range(60))):
        json.dumps(fields_of(records), allow_nan=False)
    assert bale.stats(GOLDEN / "mds/plain")["fields"]["pil"]["formats"] == {"raw": 3}
    assert fields_of([]) == {}


def test_views_pipes_and_fields():
    bale.write("a.jsonl", [{"n": i, "text": "a"} for i in range(10)])
    assert bale.stats(bale.open("a.jsonl")[5:].map(dict), fields=["n"])["fields"]["n"]["min"] == 5
    with pipe_of(Path("a.jsonl").read_bytes()) as pipe:
        assert bale.stats(pipe, limit=4)["records"] == 4
    with pytest.warns(bale.DataWarning, match="nearest name is 'text'"):
        assert list(bale.stats("a.jsonl", fields=["n", "txet"])["fields"]) == ["n"]


def test_keys_that_are_data_end_in_a_warning():
    with pytest.warns(bale.DataWarning, match="first 5,000 fields"):
        assert len(fields_of([{f"key {i}": i} for i in range(6000)])) == 5000


def test_the_stats_command():
    bale.write("a.bale", [{"n": i * i, "name": "\x1b[2J", "xy": [i, 1]} for i in range(100)])
    assert json.loads(run_bale("stats", "a.bale", "--json").stdout) == bale.stats("a.bale")
    printed = run_bale("stats", "a.bale").stdout
    assert all(words in printed for words in ("100 records", "0 to 9,801, mean 3284", "█", r"'\x1b[2J' (100)", "[1]"))

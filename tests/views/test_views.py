"""Stacks of views against their definitions in plain Python."""

import os
import pickle
import random
from collections import Counter
from fractions import Fraction
from itertools import islice
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch
from servers import web_server
from support import assert_same

import bale

NAMES = ["x.bale", "x.tfrecord", "x.tfrecord.gz", "x.litdata", "x.parquet", "x.arrow", "x.jsonl", "x.pickle-array"]


def stored(name, records, **options):
    bale.write(name, records, **options)
    return bale.open(name)


def numbered(name, count, first=0, shard_size=7):
    bale.write(name, [{"granularity": first + i + 1} for i in range(count)], shard_size=shard_size)
    return bale.open(name, schema={"granularity": int}).map(lambda record: {"id": record["granularity"] - 1})


def plain_numbers(name, count, first=0, **options):
    return stored(name, [{"id": first + i} for i in range(count)], **options)


def ids(records):
    return [number for record in records for number in np.ravel(record["id"]).tolist()]


def check_every_way(view, expected):
    assert len(view) == len(expected)
    assert_same(list(view), expected)
    picks = random.Random(0).choices(range(len(expected)), k=min(len(expected), 9))
    assert_same([view.take(picks), [view[i] for i in picks]], [[expected[i] for i in picks]] * 2)
    assert_same(list(view[::-3]), expected[::-3])
    collated = [bale.collate(expected[at : at + 5]) for at in range(0, len(expected), 5)]
    for batches in (view.batches(5), bale.Loader(view, 5)):
        for batch, wanted in zip(batches, collated, strict=True):
            assert_same({name: batch[name] for name in wanted}, wanted)
    for beyond in (len(expected), -len(expected) - 1, 2**70):
        with pytest.raises(IndexError):
            view[beyond]


def sample(rng, number):
    record = {"id": number, "text": "é" * rng.randrange(20), "tokens": np.arange(rng.randrange(3), dtype=np.int16)}
    record["inner"] = {"words": ["a", "bb"][: rng.randrange(3)], "pair": (number, 0.5)}
    return record | rng.choice([{}, {"odd": None}, {"odd": 1}, {"odd": np.ones((rng.randrange(1, 3), 2))}])


def random_stack(rng, depth):
    """A view, and its records."""
    if depth == 0:
        first = rng.randrange(10**9)
        records = [sample(rng, first + i) for i in range(rng.choice([0, 1, 30, 60]))]
        return stored(f"{first}{rng.choice(['.bale', '.bale.zst'])}", records, shard_size=8), records
    view, records = random_stack(rng, depth - 1)
    by_id = {record["id"]: record for record in records}
    match rng.choice(["select", "filter", "shuffle", "split", "concat", "mix", "slice", "map"]):
        case "select":
            picks = rng.choices(range(-len(records), len(records)), k=len(records))
            return view.select(picks), [records[i] for i in picks]
        case "filter":
            kept = view.filter(lambda r: r["id"] % 3 > 0, fields=rng.choice([None, ["id"]]), batched=rng.random() < 0.5)
            return kept, [record for record in records if record["id"] % 3]
        case "shuffle":
            shuffled = view.shuffle(rng.randrange(9), blocks=rng.choice([None, True, False]))
            assert sorted(ids(shuffled)) == sorted(ids(records))
            return shuffled, [by_id[number] for number in ids(shuffled)]
        case "split":
            if len(by_id) < 10:
                return view, records
            part = view.split({"a": 0.7, "b": 0.3}, by="id")["a"]
            return part, [record for record in records if record["id"] in set(ids(part))]
        case "slice":
            cut = slice(rng.choice([None, 2]), rng.choice([None, -2]), rng.choice([1, 2, 20]))
            return view[cut], records[cut]
        case "map":
            return view.map(lambda record: record | {"text": 5}), [record | {"text": 5} for record in records]
        case kind:
            other, more = random_stack(rng, rng.randrange(depth))
            if kind == "concat" or not (records and more):
                return bale.concat([view, other]), records + more
            mixed = bale.mix([view, other], [1, 1], length=70, seed=None)
            return mixed, [(more if i % 2 else records)[i // 2 % len(more if i % 2 else records)] for i in range(70)]


@pytest.mark.parametrize("seed", range(60))
def test_any_stack_gives_its_records_in_every_way(seed):
    view, records = random_stack(random.Random(seed), 1 + seed % 4)
    check_every_way(view, records)
    assert sorted(ids(bale.Loader(view[:], 4, seed=seed, lanes=3))) == sorted(ids(records))
    assert bale.convert(view, "out.bale") == len(records)
    assert_same(list(bale.open("out.bale")), records)


@pytest.mark.parametrize("name", NAMES)
def test_over_every_format(name):
    dataset = numbered(name, 50)
    view = bale.concat([dataset.filter(lambda record: record["id"] % 2).shuffle(1), dataset.select([4, 2])])
    assert sorted(ids(view[:25])) == list(range(1, 50, 2)) != ids(view[:25])
    check_every_way(view, [{"id": number} for number in [*ids(view[:25]), 4, 2]])
    assert sorted(ids(bale.Loader(view, 4, shuffle=True))) == sorted(ids(view))


def test_orders_never_change():
    a, b = plain_numbers("a.bale", 100, shard_size=5), plain_numbers("b.bale", 100, 100, shard_size=5)
    documents = stored("c.bale", [{"t": np.full(1 + i * 7 % 11, i)} for i in range(12)])
    found = {
        "shuffle": ids(a.shuffle(1)[:8]),
        "blocks": ids(a.shuffle(1, blocks=True)[36:44]),
        "again": ids(a.shuffle(1, blocks=True).shuffle(2, blocks=True)[:8]),
        "split": ids(a.split({"train": 0.92, "test": 0.08}, seed=1)["test"]),
        "by": ids(a.split({"train": 0.92, "test": 0.08}, by=lambda record: record["id"] // 2)["test"]),
        "mix": ids(bale.mix([a, b, a[:2]], [5, 3, 2], length=14, seed=1)),
        "mix of blocks": ids(bale.mix([a, b], [1, 2], blocks=True)[:8]),
        "fit": [
            sorted(set(row["t"][row["segment_ids"] > 0].tolist())) for row in documents.pack("t", 10, method="fit")
        ],
    }
    assert found == {
        "shuffle": [93, 34, 37, 64, 60, 78, 18, 33],
        "blocks": [39, 52, 87, 65, 61, 60, 24, 1],
        "again": [91, 79, 45, 92, 47, 1, 76, 29],
        "split": [17, 19, 30, 54, 57, 60, 78, 95],
        "by": [24, 25, 52, 53, 60, 61, 74, 75],
        "mix": [70, 187, 59, 188, 65, 1, 24, 169, 38, 0, 13, 162, 84, 112],
        "mix of blocks": [13, 151, 196, 87, 137, 154, 42, 117],
        "fit": [[0, 9], [1, 8], [2, 7], [3], [3, 10, 11], [4, 5], [6]],
    }


def test_split_has_exact_shares_and_ignores_the_format():
    records = [{"id": i, "user": f"u{i % 40}"} for i in range(200)]
    datasets = [stored(name, records, shard_size=30) for name in ("x.bale", "x.parquet", "x.tfrecord")]
    for options in ({}, {"by": "user"}):
        first, *others = (
            {name: ids(part) for name, part in dataset.split({"a": 8, "b": 1, "c": 1}, seed=4, **options).items()}
            for dataset in datasets
        )
        assert others == [first] * 2
        assert [len(part) for part in first.values() if part == sorted(part)] == [160, 20, 20]
        assert sorted(number for part in first.values() for number in part) == list(range(200))
    assert len({number % 40 for number in first["b"]}) == 4
    with pytest.raises(ValueError, match="add up to 1"):
        datasets[0].split({"a": 0.8, "b": 0.1})
    with pytest.raises(bale.SchemaError, match="usr"):
        datasets[0].split({"a": 1}, by="usr")


@pytest.mark.parametrize("weights", [[0.6, 0.3, 0.1], [1 / 3, 0, 2 / 3], [7, 1, 1, 90, 2, 2, 17], [0.123456789, 1e-3]])
def test_a_mix_keeps_its_weights_in_every_prefix(weights):
    sources = [plain_numbers(f"{n}.bale", 30, 100 * n) for n in range(len(weights))]
    mixed, counts = bale.mix(sources, weights, length=1200), Counter()
    exact = [Fraction(weight).limit_denominator(10**9) for weight in weights]
    for length, number in enumerate(ids(mixed), 1):
        counts[number // 100] += 1
        shares = [length * weight / sum(exact) for weight in exact]
        errors = [abs(counts[n] - share) for n, share in enumerate(shares)]
        assert max(errors) < (len(weights) if any(share % 1 for share in shares) else 1e-9)
        assert mixed.counts(length) == [counts[n] for n in range(len(weights))]
    first = [number for number in ids(mixed) if number < 100]
    assert sorted(first[:30]) == sorted(first[30:60]) == list(range(30))
    assert first[:30] != first[30:60]


def test_a_mix_ends_before_a_repeat_and_goes_on_with_new_weights():
    sources = [plain_numbers(f"{n}.bale", 20, 100 * n) for n in range(3)]
    assert sorted(ids(bale.mix(sources, [1, 1, 1]))) == ids(bale.concat(sources))
    mixed = bale.mix(sources, [2, 1, 1], seed=3)
    rest = bale.mix(sources, [0, 1, 1], seed=3, start=mixed.counts(20))
    assert (len(mixed), len(rest), rest.counts(30)) == (40, 30, [10, 20, 20])
    assert len({*ids(mixed[:20]), *ids(rest)}) == 50
    for weights in ([1, 1], [0, 0, 0], [1, -1, 1], [1, float("nan"), 1]):
        with pytest.raises(ValueError, match="weight"):
            bale.mix(sources, weights)
    with pytest.raises(ValueError, match="Dataset 1 has no records"):
        bale.mix([sources[0], sources[1][:0]], [1, 1])
    with pytest.warns(bale.DataWarning, match="shuffled already"):
        bale.Loader(mixed, 2, shuffle=True)


def test_a_record_that_comes_twice_is_not_shared():
    dataset = stored("x.tfrecord.gz", [{"x": np.zeros(4, np.float32)}] * 3)
    bale.write("x.bale", dataset)

    def bump(record, rng):
        record["x"] += 1
        return record

    with web_server(".") as server:
        for source in (dataset, bale.open(f"{server.url}/x.bale")):
            assert {
                batch["x"].max() for batch in bale.Loader(bale.mix([source], [1], length=12), 2, transform=bump)
            } == {1}


def test_a_filter_names_its_record_and_checks_its_mask():
    dataset = plain_numbers("x.bale", 9)
    with pytest.raises(ZeroDivisionError, match="record 4"):
        dataset.filter(lambda record: 1 / (record["id"] - 4))
    with pytest.raises(TypeError, match="9 bools"):
        dataset.filter(lambda batch: batch["id"], batched=True)
    with pytest.warns(bale.DataWarning, match="nearest name is 'id'"):
        dataset.filter(bool, fields=["di"])
    with pytest.raises(IndexError, match="record 9"):
        dataset.select([0, 9])


def test_views_keep_types_metadata_and_places():
    table = pa.table({"id": pa.array(range(40), pa.int8()), "day": pa.array(range(40), pa.date32())})
    pq.write_table(table, "x.parquet", row_group_size=6)
    dataset = bale.open("x.parquet")
    for number, view in enumerate([dataset.shuffle(), bale.concat([dataset[20:], dataset[:20]])]):
        bale.convert(view, f"{number}.parquet")
        assert pq.read_table(f"{number}.parquet") == pa.table(view) == table.take(ids(view))
    named = [stored(f"{n}.bale", [{"y": 0}], metadata={"classes": {"y": [n]}, "by": "me"}) for n in "ab"]
    assert bale.concat([named[0]] * 2).metadata == named[0].metadata
    Path("bad.jsonl").write_text('{"id": 1}\n{"id": "x"}\n')
    bad = bale.concat([dataset, bale.open("bad.jsonl", schema={"id": int})]).shuffle()
    for read in (list, lambda view: list(view.batches(50))):
        with pytest.raises(bale.SchemaError, match=r"bad\.jsonl, record 1"):
            read(bad)


@pytest.mark.filterwarnings("ignore:This DataLoader will create", "ignore:.*fork:DeprecationWarning")
def test_views_pickle_close_and_serve_other_loaders():
    dataset = stored("x.tfrecord.gz", [{"id": np.full(1 + i % 5, i)} for i in range(60)], shard_size=9)
    view = bale.mix([dataset.shuffle().pack("id", 8), dataset.select(range(30)).pack("id", 8, method="fit")], [2, 1])
    expected = ids(view)
    assert ids(pickle.loads(pickle.dumps(view))) == expected
    assert ids(torch.utils.data.DataLoader(view, 4, num_workers=2)) == expected
    dataset.close()
    with pytest.raises(ValueError, match="closed"):
        view[0]


@pytest.mark.parametrize("suffix", [".bale", ".parquet"])
def test_a_pass_over_remote_views_reads_each_byte_about_once(suffix):
    rng = np.random.default_rng(0)
    records = [{"id": rng.integers(0, 2**62, rng.integers(50, 450)), "n": n} for n in range(4000)]
    bale.write(f"data/x{suffix}", records, shard_size=200)
    size = sum(entry.stat().st_size for entry in os.scandir("data"))
    with web_server("data") as server:
        dataset = bale.open(f"{server.url}/x@20{suffix}")
        odd = dataset.filter(lambda batch: batch["n"] % 2 > 0, fields=["n"], batched=True)
        assert server.sent < (0.3 if suffix == ".parquet" else 1.2) * size
        packed = dataset.shuffle().pack("id", 512, method="fit")
        views = [
            odd,
            dataset.shuffle().shuffle(1),
            packed,
            bale.mix([dataset[:2000], dataset[2000:]], [1, 1]).shuffle(),
        ]
        for view in views:
            for batches in (view.batches(8), bale.Loader(view, 8, shuffle=True)):
                server.forget()
                assert sum(len(batch["id"]) for batch in batches) == len(view)
                assert server.sent < 1.2 * size
                assert len(server.requests) < 100
        assert len(list(islice(packed, 3))) == 3

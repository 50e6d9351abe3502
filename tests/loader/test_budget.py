import io
import json
import os
import pickle
import wave
from itertools import islice, zip_longest

import numpy as np
import pytest
from servers import web_server

import bale

RNG = np.random.default_rng(0)
TEXT = RNG.lognormal(5, 0.9, 3000).astype(int).clip(1, 2000)
SPEECH = RNG.uniform(0.5, 30, 3000)


def stored(lengths, name="x.bale", **options):
    bale.write(name, [{"id": i, "n": n} for i, n in enumerate(np.asarray(lengths).tolist())], **options)
    return bale.open(name)


def ids(batches):
    return [batch["id"].tolist() for batch in batches]


def in_turn(loaders, steps=None):
    parts = [ids(islice(loader, steps)) for loader in loaders]
    assert len(set(map(len, parts))) == 1
    return [batch for turn in zip_longest(*parts) for batch in turn]


def flat(batches):
    return [number for batch in batches for number in batch]


def ranks(count, dataset, budget, state=None, **options):
    loaders = [bale.Loader(dataset, budget, rank=rank, world_size=count, **options) for rank in range(count)]
    for loader in loaders if state else ():
        loader.load_state_dict(json.loads(json.dumps(state)))
    return loaders


@pytest.mark.parametrize("blocks", [None, 3])
@pytest.mark.parametrize(
    ("lengths", "total", "most"),
    [
        (TEXT, 4096, None),
        (TEXT, 4096, 8),
        (TEXT, 10**7, None),
        (TEXT[:100], 4096, None),
        (SPEECH, 200.5, None),
        (SPEECH, 3000, 64),
        (SPEECH[:60], 600, None),
    ],
)
def test_batches_fit_pad_little_and_differ_between_epochs(lengths, total, most, blocks):
    dataset = stored(lengths, shard_size=250)
    loader = bale.Loader(dataset, bale.Budget(total, "n", max_records=most), shuffle=True, blocks=blocks)
    count, epochs = len(loader), [ids(loader) for _ in range(3)]
    for batches in epochs:
        sizes = [len(batch) * lengths[batch].max() for batch in batches]
        assert len(batches) == count
        assert sorted(flat(batches)) == list(range(len(lengths)))
        assert max(sizes) <= total
        assert max(map(len, batches)) <= (most or len(lengths))
        assert sum(sizes) < 1.1 * lengths.sum()
    first, second = (set(map(frozenset, batches)) for batches in epochs[:2])
    assert len(first & second) < (0.3 if len(lengths) > 100 else 0.9) * count


@pytest.mark.parametrize("blocks", [None, 4])
def test_batches_are_nearly_full(blocks):
    loader = bale.Loader(stored(TEXT, shard_size=250), bale.Budget(4096, "n"), shuffle=True, blocks=blocks)
    assert TEXT.sum() / len(loader) > 0.75 * 4096


@pytest.mark.parametrize("seed", range(12))
def test_every_window_gets_a_possible_number_of_batches(seed):
    rng = np.random.default_rng(seed)
    lengths = rng.choice(rng.choice([0, 0.1, 1, 3, 30, 51, 100], 3), 90)
    lengths = np.sort(lengths) if seed % 2 else lengths
    loader = bale.Loader(stored(lengths, shard_size=7), bale.Budget(100, "n"), shuffle=True, blocks=seed % 3 + 1)
    batches = ids(loader)
    assert len(batches) == len(loader)
    assert sorted(flat(batches)) == list(range(90))
    assert all(len(batch) * lengths[batch].max() <= 100 for batch in batches)


def test_without_a_shuffle_every_epoch_is_the_same():
    loader = bale.Loader(stored([4] * 10), bale.Budget(16, "n"))
    assert ids(loader) == ids(loader) == [[0, 1, 2, 3], [4, 5, 6, 7], [8, 9]]
    assert list(bale.Loader(bale.open("x.bale")[:0], bale.Budget(16, "n"), shuffle=True)) == []


@pytest.mark.parametrize("options", [{}, {"shuffle": True}, {"shuffle": True, "blocks": 2, "lanes": 3}])
@pytest.mark.parametrize("name", ["x.bale", "x.parquet"])
def test_ranks_take_batches_in_turn_and_resume_on_any_number(name, options):
    dataset, budget = stored(TEXT[:600], name, shard_size=100), bale.Budget(4096, "n")
    expected = ids(bale.Loader(dataset, budget, **options))
    before = ranks(4, dataset, budget, **options)
    assert in_turn(before, 3) == expected[:12]
    for count in (1, 3, 7):
        rest = in_turn(ranks(count, dataset, budget, before[2].state_dict(), shuffle=bool(options)))
        assert flat(rest) == flat(expected[12:])
        assert rest[:8] == expected[12:20]
    assert len(in_turn(loaders := ranks(7, dataset, budget, **options))) == 7 * len(loaders[0])
    assert in_turn(ranks(7, dataset, budget, drop_last=True, **options)) == expected[: len(expected) // 7 * 7]


def test_a_state_from_inside_a_split_batch_resumes():
    dataset, budget = stored([60, 60, 60, 10, 10, 10, 10, 60]), bale.Budget(100, "n")
    before = ranks(4, dataset, budget)
    assert in_turn(before, 1) == [[0], [1], [2], [3]]
    for count in (1, 2, 4):
        assert flat(in_turn(ranks(count, dataset, budget, before[0].state_dict()))) == [4, 5, 6, 7]


def test_repeats_are_marked_or_refused():
    dataset, budget = stored([60] * 5), bale.Budget(100, "n")
    with pytest.raises(ValueError, match="Pass mask="):
        list(ranks(3, dataset, budget)[0])
    parts = [list(loader) for loader in ranks(3, dataset, budget, mask="valid")]
    assert [[batch["id"][batch["valid"]].tolist() for batch in part] for part in parts] == [
        [[0], [3]],
        [[1], [4]],
        [[2], []],
    ]


def test_a_state_refuses_another_budget_or_other_lengths():
    dataset, budget = stored(TEXT[:50]), bale.Budget(4096, "n")
    state = bale.Loader(dataset, budget).state_dict()
    bale.Loader(dataset, bale.Budget(np.float32(4096), "n")).load_state_dict(state)
    for other in (8, bale.Budget(4095, "n"), bale.Budget(4096, "id"), bale.Budget(4096, "n", max_records=9)):
        with pytest.raises(ValueError, match=r"saved with Budget\(total=4096"):
            bale.Loader(dataset, other).load_state_dict(state)
    with pytest.raises(ValueError, match="saved with a batch size"):
        bale.Loader(dataset, budget).load_state_dict(bale.Loader(dataset, 8).state_dict())
    with pytest.raises(ValueError, match="other lengths"):
        bale.Loader(dataset.map(lambda record: {"n": record["n"] + 1}), budget).load_state_dict(state)
    with pytest.raises(ValueError, match="damaged"):
        bale.Loader(dataset, budget).load_state_dict(state | {"consumed": 49})


def with_noise(record, rng):
    return {"id": record["id"], "noise": rng.random()}


def test_a_transform_draws_the_same_on_any_ranks_and_in_workers():
    dataset, budget = stored(TEXT[:60]), bale.Budget(4096, "n")

    def noise(count, **options):
        loaders = ranks(count, dataset, budget, shuffle=True, transform=with_noise, **options)
        batches = [batch for loader in pickle.loads(pickle.dumps(loaders)) for batch in loader]
        return dict(zip(flat(ids(batches)), flat(batch["noise"].tolist() for batch in batches), strict=True))

    assert noise(1) == noise(3) == noise(1, workers=1)
    assert len(set(noise(1).values())) == 60


def test_batch_functions_and_devices():
    records = [{"tokens": np.ones(n, "i4")} for n in TEXT[:40]]
    options = {"batch_transform": lambda batch, rng: bale.pad(batch["tokens"]), "device": "cpu"}
    batches = list(bale.Loader(records, bale.Budget(4096, "tokens"), **options))
    assert sum(int(batch.sum()) for batch in batches) == TEXT[:40].sum()
    assert max(b.numel() for b in batches) <= 4096


def silence(seconds):
    with wave.open(buffer := io.BytesIO(), "wb") as file:
        file.setparams((1, 2, 100, 0, "NONE", ""))
        file.writeframes(bytes(200 * seconds))
    return bale.Audio(buffer.getvalue())


@pytest.mark.parametrize("shard_size", [1, 9])
@pytest.mark.parametrize(
    "make",
    [
        np.ones,
        np.float32,
        silence,
        lambda n: "é" * n,
        lambda n: [{"role": "user"}] * n,
        lambda n: [[0.5] * n] * 2,
        lambda n: np.ones((2, n)),
        lambda n: np.ones((n, 80)),
    ],
)
def test_what_a_length_is(make, shard_size):
    bale.write(
        "x.bale", [{"id": i, "a": {"x": make(n)}} for i, n in enumerate([3, 6, 3, 6, 3, 3])], shard_size=shard_size
    )
    assert ids(bale.Loader(bale.open("x.bale"), bale.Budget(12, "a/x")))[0][0] in (0, 1)
    with pytest.raises(ValueError, match=r"record 1, field a/x: the length 6 is over the budget of 5, like 1 other"):
        bale.Loader(bale.open("x.bale"), bale.Budget(5, "a/x"))


@pytest.mark.parametrize(
    "bad", [{}, {"n": None}, {"n": -1}, {"n": np.nan}, {"n": np.inf}, {"n": True}, {"n": {"a": 1}}]
)
def test_a_record_without_a_length_is_named(bad):
    records = [{"n": 1}, {"n": 2.5}, bad, {"n": 1}]
    bale.write("x.bale", records)
    for dataset in (bale.open("x.bale"), records):
        with pytest.raises(bale.SchemaError, match=r"record 2\b.*field n"):
            bale.Loader(dataset, bale.Budget(9, "n"))


def test_arrays_that_vary_on_two_axes_and_wrong_budgets_are_refused():
    with pytest.raises(bale.SchemaError, match="several axes"):
        bale.Loader([{"x": np.ones((1, 2))}, {"x": np.ones((2, 3))}], bale.Budget(9, "x"))
    for total, field, most in [(0, "n", 1), (np.nan, "n", 1), (9, "n", 0), ("n", 9, 1), (9, "n", 1.5)]:
        with pytest.raises((TypeError, ValueError)):
            bale.Budget(total, field, max_records=most)


@pytest.mark.parametrize(("options", "share"), [({}, 1.1), ({"lanes": 4, "rank": 1, "world_size": 4}, 0.4)])
def test_remote_blocks_are_read_once(options, share):
    bale.write("data/x.bale", ({"n": n, "blob": bytes(2000)} for n in TEXT.tolist()), shard_size=100)
    size = sum(entry.stat().st_size for entry in os.scandir("data"))
    with web_server("data") as server:
        loader = bale.Loader(
            bale.open(f"{server.url}/x@30.bale"), bale.Budget(4096, "n"), shuffle=True, blocks=2, **options
        )
        server.forget()
        assert len(list(loader)) == len(loader)
    assert server.sent < share * size

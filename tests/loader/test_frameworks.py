"""What the Loader does for training frameworks, and for the caller's functions."""

import json
import os
import pickle
import random
from collections import UserDict
from itertools import islice
from pathlib import Path

import numpy as np
import pytest
import torch
from support import assert_same, example, run_python

import bale


def numbered(count, name="x.bale"):
    bale.write(name, [{"id": i} for i in range(count)], shard_size=1000, overwrite=True)
    return bale.open(name)


def ids(batches):
    return [number for batch in batches for number in np.ravel(batch["id"]).tolist()]


@pytest.mark.parametrize("variable", ["RANK", "LOCAL_RANK"])
def test_the_rank_is_found_when_iteration_begins(monkeypatch, variable):
    loader = bale.Loader(numbered(8), 2)
    monkeypatch.setenv("WORLD_SIZE", "2")
    with pytest.raises(ValueError, match="nothing tells the rank"):
        ids(loader)
    monkeypatch.setenv(variable, "1")
    assert (len(loader), ids(loader)) == (2, [2, 3, 6, 7])


@pytest.mark.parametrize("variable", ["SLURM_STEP_NUM_TASKS", "OMPI_COMM_WORLD_SIZE", "PMI_SIZE"])
def test_several_tasks_without_a_process_group_are_refused(monkeypatch, variable):
    monkeypatch.setenv("SLURM_NTASKS", "4")  # sbatch alone runs one task.
    loader = bale.Loader(numbered(4), 2)
    assert (len(list(loader)), loader.batch_size, loader.batch_sampler) == (2, 2, None)
    monkeypatch.setenv(variable, "4")
    with pytest.raises(ValueError, match=r"4 tasks.*pass rank= and world_size="):
        next(iter(loader))
    assert len(list(bale.Loader(numbered(4), 2, world_size=1))) == 2


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_loader_refuses_to_run_in_a_data_loaders_worker():
    class Batches(torch.utils.data.IterableDataset):
        def __iter__(self):
            return iter(bale.Loader(range(4), 2))

    with pytest.raises(RuntimeError, match="Iterate the Loader directly"):
        list(torch.utils.data.DataLoader(Batches(), None, num_workers=1, multiprocessing_context="fork"))


@pytest.mark.parametrize("lanes", [None, 6])
@pytest.mark.parametrize("count", [1, 12, 13, 23])
@pytest.mark.parametrize("name", ["x.bale", "x.parquet"])
def test_a_mask_gives_full_batches_and_each_record_once(name, count, lanes):
    dataset, options = numbered(count, name), {"mask": "valid", "shuffle": True, "lanes": lanes, "world_size": 3}
    batches = [batch for rank in range(3) for batch in bale.Loader(dataset, 4, rank=rank, **options)]
    assert [len(batch["id"]) for batch in batches] == [4] * 3 * -(-count // 12)
    assert sorted(number for batch in batches for number in batch["id"][batch["valid"]]) == list(range(count))


def test_a_mask_that_cannot_work_is_refused():
    with pytest.raises(ValueError, match="drop_last"):
        bale.Loader(numbered(3), 2, mask="valid", drop_last=True)
    with pytest.raises(ValueError, match="another name"):
        list(bale.Loader(numbered(3), 2, mask="id"))
    with pytest.raises(TypeError, match="must be a dict"):
        list(bale.Loader([1, 2], 2, mask="valid"))


def test_the_steps_come_in_order_for_any_sequence():
    def last(batch, rng):
        return batch | {"kept": batch["x"][batch["valid"]], "chance": np.array(rng.random())}

    source = torch.utils.data.ConcatDataset([[1, 2], range(3, 6)])
    options = {"transform": lambda x, rng: x * 10, "collate": lambda xs: {"x": np.array(xs)}, "batch_transform": last}
    first, again = (list(bale.Loader(source, 3, mask="valid", arrays="torch", threads=n, **options)) for n in (0, 3))
    assert_same([batch["kept"] for batch in first], [torch.tensor([10, 20, 30]), torch.tensor([40, 50])])
    assert_same(first, again)
    assert first[0]["chance"] != first[1]["chance"]
    with pytest.raises(TypeError, match="not str"):
        bale.Loader("x.bale", 2)


def test_mappings_collate_like_dicts_and_ragged_moves():
    def tokenize(record, rng):
        return UserDict(input_ids=[1] * (record["id"] + 1), inner=UserDict(n=1))

    for schema in (None, {"input_ids": bale.Field("int32", (None,))}):
        [batch] = bale.Loader(numbered(2), 2, transform=tokenize, schema=schema)
        assert (batch["input_ids"].pad().tolist(), batch["inner"]["n"].tolist()) == ([[1, 0], [1, 1]], [1, 1])
    moved = bale.Ragged(batch["input_ids"], [0, 2]).to("meta", torch.float16)
    assert [part.device.type for part in (moved.offsets, moved.values.offsets, moved.values.values)] == ["meta"] * 3
    assert (moved.offsets.dtype, moved.values.values.dtype) == (torch.int64, torch.float16)


def test_a_records_generator_is_numpys_own_for_its_key_and_position():
    from bale._core import seed_words

    for key in (0, 5, 2**32, 2**64 - 1):
        positions = [0, 1, 2**32 - 1, 2**32, 2**62]
        expected = [np.random.SeedSequence([key, position]).generate_state(4, np.uint64) for position in positions]
        assert_same(seed_words(key, np.array(positions)), np.array(expected))

    def draw(record, rng):
        real = np.random.default_rng(rng.bit_generator.seed_seq.entropy)
        return [[g.spawn(1)[0].random(), pickle.loads(pickle.dumps(g)).random(), g.random()] for g in (rng, real)]

    [batch] = bale.Loader(numbered(3), 3, transform=draw)
    assert_same(batch[:, 0], batch[:, 1])


def test_workers_repeat_every_generator_and_return_large_arrays():
    def augment(record, rng):
        chances = [rng.random(), random.random(), np.random.random(), torch.rand(()).item()]
        return {"chances": chances, "pid": os.getpid(), "large": np.full(20_000, record["id"])}

    def epoch(workers):
        return list(bale.Loader(dataset, 4, transform=augment, workers=workers))

    dataset = numbered(16)
    here, one, two = epoch(0), epoch(1), epoch(2)
    for name in ("chances", "large"):
        assert_same([[batch[name] for batch in own] for own in (here, one)], [[batch[name] for batch in two]] * 2)
    assert len(np.unique([batch["chances"] for batch in two])) == 64
    assert os.getpid() not in two[0]["pid"]
    assert two[3]["large"][:, -1].tolist() == [12, 13, 14, 15]


def test_a_workers_error_or_death_is_raised_and_nothing_is_left():
    code = """
        import os, tempfile, bale, pytest
        tempfile.tempdir = "."
        def transform(number, rng):
            return os._exit(1) if number == 30 else 1 / (number - 5)
        loader = bale.Loader(range(40), 2, transform=transform, workers=2)
        with pytest.raises(ZeroDivisionError, match="record 5"):
            list(loader)
        loader.load_state_dict(loader.state_dict() | {"consumed": 6})
        with pytest.raises(ChildProcessError, match="died"):
            list(loader)
        loader.load_state_dict(loader.state_dict() | {"consumed": 32})
        next(iter(loader))
    """
    assert (run_python(code).stderr, os.listdir()) == ("", [])


def test_a_state_is_refused_by_data_that_differs_in_the_middle_but_released_ones_load():
    order = [*range(500), *reversed(range(500, 4500)), *range(4500, 5000)]
    bale.write("a.tfrecord", ({"id": i} for i in range(5000)))
    bale.write("b.tfrecord", ({"id": i} for i in order))
    state, other = bale.Loader(bale.open("a.tfrecord"), 4).state_dict(), bale.Loader(bale.open("b.tfrecord"), 4)
    with pytest.raises(ValueError, match="another dataset"):
        other.load_state_dict(state)
    del state["sample"]
    other.load_state_dict(state)


def test_a_state_names_its_views():
    dataset = numbered(20)
    views = [dataset, dataset.shuffle(1), dataset.shuffle(2), dataset.select(range(19, -1, -1)), bale.concat([dataset])]
    for saved in views:
        for view in (view for view in views if view is not saved):
            with pytest.raises(ValueError, match="another dataset"):
                bale.Loader(view, 2).load_state_dict(bale.Loader(saved, 2).state_dict())
    with pytest.raises(ValueError, match="Pass blocks=True"):
        bale.Loader(views[1], 2).load_state_dict(bale.Loader(dataset.shuffle(1, blocks=True), 2).state_dict())


def test_a_filtered_packed_mix_resumes_from_four_ranks_on_three():
    def ranks(count):
        sources = [bale.open(name).filter(lambda record: record["id"][0] % 3).shuffle(1) for name in names]
        mixed = bale.mix([source.pack("id", 16, method="fit", eos=0) for source in sources], [0.7, 0.3], length=240)
        return [bale.Loader(mixed, 12 // count, rank=rank, world_size=count) for rank in range(count)]

    names = ["a.bale", "b.tfrecord.gz"]
    for first, name in enumerate(names):
        bale.write(name, [{"id": np.full(1 + i % 23, first * 1000 + i)} for i in range(300)], shard_size=20)
    before, after = ranks(4), ranks(3)
    seen = ids(batch for step in zip(*(islice(loader, 7) for loader in before), strict=True) for batch in step)
    for loader in after:
        loader.load_state_dict(json.loads(json.dumps(before[0].state_dict())))
    assert seen + ids(batch for step in zip(*after, strict=True) for batch in step) == ids(ranks(1)[0])


def test_the_imitation_example_lowers_its_loss():
    first, last = example("imitate").main(Path())
    assert last < first / 2

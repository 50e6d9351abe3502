import json
import subprocess
import sys
from itertools import islice
from pathlib import Path

import numpy as np
import pytest
import torch
from support import example, run_python

import bale

NAMES = ["x.bale", "x.tfrecord", "x.tfrecord.gz", "x.litdata", "x.parquet", "x.jsonl", "x.pickle-array"]


def dataset_of(name="x.bale", count=103):
    bale.write(name, [{"granularity": i + 1} for i in range(count)], shard_size=9, overwrite=True)
    return bale.open(name, schema={"granularity": int})


def augment(record, rng):
    return record["granularity"] - 1, int(rng.integers(2**60))


def steps(dataset, world_size, batch_size, *, state=None, count=None, **options):
    """What all ranks get, step by step, and their state afterwards."""
    loaders = [
        bale.Loader(dataset, batch_size, rank=rank, world_size=world_size, shuffle=True, transform=augment, **options)
        for rank in range(world_size)
    ]
    for loader in loaders if state else ():
        loader.load_state_dict(json.loads(json.dumps(state)))
    found = [
        pair
        for step in zip(*(islice(loader, count) for loader in loaders), strict=True)
        for batch in step
        for pair in zip(*batch, strict=True)
    ]
    assert all(loader.state_dict() == loaders[0].state_dict() for loader in loaders)
    return found, loaders[0].state_dict()


@pytest.mark.parametrize("name", NAMES)
def test_resuming_on_another_number_of_ranks_repeats_and_skips_nothing(name):
    dataset = dataset_of(name)
    options = {"lanes": 2} if name.endswith(("gz", "parquet")) else {}
    whole, end = steps(dataset, 1, 8, threads=0, **options)
    numbers = [number for number, _ in whole]
    assert sorted(numbers) == list(range(103)) != numbers
    assert end["shuffle"] == ("blocks" if name.endswith(("gz", "parquet")) else "global")
    first, state = steps(dataset, 2, 4, count=5)
    rest = steps(dataset, 3, 5, state=state)[0]
    assert (sorted(first), sorted(rest)) == (sorted(whole[:40]), sorted(whole[40:]))
    assert options or first + rest == whole
    second = steps(dataset, 1, 8, state=end)[0]
    assert second != whole
    assert steps(dataset, 1, 5, state=steps(dataset, 1, 8, count=13, **options)[1])[0] == second


@pytest.mark.parametrize("name", ["x.bale", "x.tfrecord.gz"])
@pytest.mark.parametrize("cut", [np.s_[:], np.s_[5:90:4], np.s_[::-3]])
def test_slices_in_order_and_shuffled(name, cut):
    view, expected = dataset_of(name)[cut], list(range(1, 104))[cut]
    ordered, shuffled = (
        [n for batch in bale.Loader(view, 7, shuffle=s, arrays="torch") for n in batch["granularity"].tolist()]
        for s in (False, True)
    )
    assert (ordered, sorted(shuffled)) == (expected, sorted(expected))


def test_the_order_never_changes_and_mixes_well():
    from bale._core import permuted
    from bale.views.order import key_of

    assert permuted(np.arange(8), 1000, key_of(0, 0)).tolist() == [133, 260, 217, 718, 130, 667, 829, 779]
    firsts = [permuted(np.arange(1), 5, key_of(seed, 0))[0] for seed in range(1000)]
    assert np.bincount(firsts).min() > 150


@pytest.mark.parametrize(
    ("count", "drop_last", "sizes"),
    [
        (9, False, [[2, 1]] * 3),
        (7, False, [[1, 2], [1, 1], [1, 1]]),
        (11, False, [[2, 2], [2, 2], [2, 1]]),
        (11, True, [[2]] * 3),
        (0, False, [[]] * 3),
    ],
)
def test_every_rank_gets_as_many_batches(count, drop_last, sizes):
    dataset = dataset_of(count=count)
    loaders = [bale.Loader(dataset, 2, rank=rank, world_size=3, drop_last=drop_last) for rank in range(3)]
    assert [[len(batch["granularity"]) for batch in loader] for loader in loaders] == sizes
    assert len(loaders[0]) == len(sizes[0])


def test_states_of_other_loaders_are_refused():
    loader = bale.Loader(dataset_of(), 50)
    with pytest.raises(ValueError, match="another dataset"):
        bale.Loader(dataset_of("y.bale", 104), 50).load_state_dict(loader.state_dict())
    with pytest.raises(ValueError, match="shuffle"):
        bale.Loader(dataset_of(), 50, shuffle=True).load_state_dict(loader.state_dict())


def test_an_error_names_its_record():
    with pytest.raises(ZeroDivisionError, match="record 41"):
        list(bale.Loader(dataset_of(), 8, shuffle=True, transform=lambda record, rng: 1 / (record["granularity"] - 42)))


@pytest.mark.filterwarnings("ignore:This DataLoader will create", "ignore:.*fork:DeprecationWarning")
@pytest.mark.parametrize("context", ["fork", "spawn"])
def test_torchs_data_loader(context):
    loader = torch.utils.data.DataLoader(
        dataset_of("x.tfrecord.gz"), 16, shuffle=True, num_workers=2, multiprocessing_context=context
    )
    assert sorted(torch.cat([batch["granularity"] for batch in loader]).tolist()) == list(range(1, 104))


def test_threads_may_be_the_first_to_import_torch():
    dataset_of()
    assert (
        run_python(
            "import bale; print(len(list(bale.Loader(bale.open('x.bale'), 9, arrays='torch', threads=4))))"
        ).stdout
        == "12\n"
    )


RANK = """
import json, os, sys, torch, torch.distributed as dist, bale
store = f"file://{os.getcwd()}/store{sys.argv[2]}"
dist.init_process_group("gloo", init_method=store, rank=int(sys.argv[1]), world_size=2)
loader = bale.Loader(bale.open("x.bale"), 4, shuffle=True, arrays="torch")
if sys.argv[2] == "resume":
    loader.load_state_dict(json.load(open("state")))
for step, batch in enumerate(loader):
    gathered = [None, None]
    dist.all_gather_object(gathered, batch["granularity"].tolist())
    print(*gathered[0], *gathered[1])
    if sys.argv[2] == "stop" and step == 4:
        break
if sys.argv[1:] == ["0", "stop"]:
    json.dump(loader.state_dict(), open("state", "w"))
dist.destroy_process_group()
"""


def test_two_processes_stop_and_resume(monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo0" if sys.platform == "darwin" else "lo")
    expected, seen = [n for batch in bale.Loader(dataset_of(), 8, shuffle=True) for n in batch["granularity"]], []
    for phase in ("stop", "resume"):
        ranks = [
            subprocess.Popen([sys.executable, "-c", RANK, rank, phase], stdout=subprocess.PIPE, text=True)
            for rank in "01"
        ]
        outputs = [rank.communicate(timeout=200)[0] for rank in ranks]
        seen += [int(word) for line in outputs[0].splitlines() if line[:1].isdigit() for word in line.split()]
    assert seen == expected


def test_the_example_learns():
    assert example("train").main(Path()) > 0.9

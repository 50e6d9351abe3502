"""The Loader and views inside real Lightning, Accelerate and the Hugging Face Trainer."""

import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import bale

RUNS = Path(__file__).with_name("runs.py")


@pytest.fixture(autouse=True)
def data(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    bale.write("x.bale", [{"id": i, "tokens": np.full(1 + i % 7, i)} for i in range(24)])


def run(framework, phase, ranks=1, launcher=(), **variables):
    environment = os.environ | {"GLOO_SOCKET_IFNAME": "lo", "HF_HUB_OFFLINE": "1", "OMP_NUM_THREADS": "1"} | variables
    subprocess.run([sys.executable, *launcher, RUNS, framework, phase], env=environment, check=True, timeout=300)
    return [json.loads(Path(f"{phase}-{rank}.json").read_text()) for rank in range(ranks)]


def epochs(dataset, count):
    loader = bale.Loader(dataset, 4, shuffle=True)
    return [number for _ in range(count) for batch in loader for number in batch["id"].tolist()]


@pytest.mark.parametrize("stop", [8, 12], ids=["within an epoch", "at its end"])
def test_lightning_on_two_processes_stops_and_resumes(stop):
    trained = []
    for phase in ("stopped", "resumed"):
        first, second = run("lightning", phase, 2, STOP=str(stop))
        trained += [n for step in zip(first["trained"], second["trained"], strict=True) for own in step for n in own]
        assert first["validated"] == list(range(13)) * (len(first["validated"]) // 13) != []
    assert trained == epochs(bale.open("x.bale"), 3)


def torchrun(ranks):
    return [
        "-m",
        "torch.distributed.run",
        f"--nproc-per-node={ranks}",
        "--master-addr=127.0.0.1",
        "--master-port=29517",
    ]


def test_accelerate_gathers_and_resumes_and_its_schedule_ends_with_the_epoch():
    stopped, resumed = (run("accelerate", phase, 2, torchrun(2))[1] for phase in ("stopped", "resumed"))
    assert len(stopped["trained"]) == 8
    assert stopped["trained"] + resumed["trained"] == epochs(bale.open("x.bale")[:23], 1)
    assert stopped["rates"] + resumed["rates"] == pytest.approx([5 / 6, 4 / 6, 3 / 6, 2 / 6, 1 / 6, 0])


def test_the_ranks_of_one_tensor_parallel_group_get_the_same_batches():
    seen = [own["trained"] for own in run("tensor_parallelism", "whole", 4, torchrun(4))]
    assert (seen[0], seen[2]) == (seen[1], seen[3])
    assert sorted(seen[0] + seen[2]) == list(range(24))


def test_the_processes_of_jax_share_the_data():
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(lambda process: run("jax", "whole", 0, PROCESS=process, JAX_PLATFORMS="cpu"), "01"))
    first, second = (json.loads(Path(f"whole-{rank}.json").read_text())["trained"] for rank in range(2))
    assert (len(first), sorted(first + second)) == (12, list(range(24)))


def test_the_trainer_trains_on_packed_rows_and_resumes():
    [whole], [resumed] = run("the_trainer", "whole"), run("the_trainer", "resumed")
    assert (len(whole["trained"]), resumed["trained"]) == (6, whole["trained"][3:])
    assert 0 < whole["loss"] < 5

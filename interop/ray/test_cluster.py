"""A real cluster of two nodes on loopback."""

import contextlib
import json
import os
import pickle
import runpy
import signal
import tempfile
import time
import urllib.error
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import ml_dtypes
import numpy as np
import psutil
import pytest
import ray
import torch
from ray import serve
from ray.cluster_utils import Cluster
from support import assert_same, flipped, run_bale

import bale
from bale.integrations.ray import read, wrap, write

RECORDS = [
    {"id": i, "text": f"é{i}", "grid": np.full((2, 2), i, "f4"), "tokens": np.arange(i % 3 + 1)} for i in range(40)
]


@pytest.fixture(scope="module")
def address():
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["RAY_TMPDIR"] = scratch
        node = {"num_cpus": 1, "node_ip_address": "127.0.0.1", "object_store_memory": 200 << 20}
        cluster = Cluster(initialize_head=True, head_node_args={**node, "include_dashboard": False})
        cluster.add_node(**node)
        cluster.wait_for_nodes()
        ray.init(cluster.address, _node_ip_address="127.0.0.1")
        yield cluster.address
        ray.shutdown()
        cluster.shutdown()


@pytest.mark.parametrize("name", ["x.bale", "x.tfrecord", "x.litdata", "x.parquet"])
def test_ray_data_reads_and_writes(address, tmp_path, name):
    schema = {"id": int, "text": str, "grid": bale.Field("float32", (2, 2)), "tokens": bale.Field(int, (None,))}
    bale.write(tmp_path / name, RECORDS, shard_size=15)
    assert write(read(tmp_path / name, schema=schema), tmp_path / f"copy-{name}") == 40
    assert_same(sorted(bale.open(tmp_path / f"copy-{name}", schema=schema), key=lambda record: record["id"]), RECORDS)


def test_ray_data_reads_a_view(address, tmp_path):
    bale.write(tmp_path / "x.parquet", [{"t": np.arange(1 + i % 9)} for i in range(200)], shard_size=30)
    view = bale.mix([bale.open(tmp_path / "x.parquet").shuffle().pack("t", 16)], [1], length=90)
    for part in (view, view[::-2]):
        assert sorted(row["t"].tolist() for row in read(part).iter_rows()) == sorted(row["t"].tolist() for row in part)


def test_arrays_that_arrow_has_no_type_for_stay_arrays(address, tmp_path):
    records = [
        {
            "id": i,
            "half": np.full(3, i, ml_dtypes.bfloat16),
            "waves": np.full((2, 2), 1j, "c8"),
            "days": np.arange(2).astype("M8[D]"),
            "nested": {"vector": np.ones(2, "f4"), "name": "a"},
            "rows": [np.ones(length, "u1") for length in (1, i + 2)],
            "steps": [{"action": np.ones(2, "i2")}],
        }
        for i in range(4)
    ]
    bale.write(tmp_path / "x.bale", records, shard_size=2)
    dataset = read(tmp_path / "x.bale")
    write(dataset, tmp_path / "y.bale")
    for found in (dataset.take_all(), bale.open(tmp_path / "y.bale")):
        assert_same(sorted(found, key=lambda record: record["id"]), records)


def workers_writing(prefix):
    for process in psutil.Process().children(recursive=True):
        # Ray ends idle workers at any moment, and the files of one that is exiting cannot be listed.
        with contextlib.suppress(psutil.NoSuchProcess, psutil.AccessDenied):
            if process.name().startswith("ray::") and any(prefix in file.path for file in process.open_files()):
                yield process


def test_a_conversion_whose_worker_is_killed_equals_one_on_a_single_machine(address, tmp_path):
    bale.write(tmp_path / "x.bale", ({"id": i, "text": "word " * 20} for i in range(1_200_000)), shard_size=300_000)
    bale.convert(tmp_path / "x.bale", tmp_path / "local/y.jsonl", shard_size=70_000, workers=1)
    with ThreadPoolExecutor() as pool:
        run = pool.submit(
            run_bale, "convert", tmp_path / "x.bale", tmp_path / "ray/y.jsonl", "--shard-size", 70_000, "--ray", address
        )
        writers = []
        while not writers and not run.done():
            time.sleep(0.01)
            writers = list(workers_writing(f"{tmp_path}/ray/.y.jsonl.partial/shard"))
        writers[0].send_signal(signal.SIGKILL)
        run.result()
    local, remote = ({path.name: path.read_bytes() for path in (tmp_path / top).iterdir()} for top in ("local", "ray"))
    assert local == remote


@pytest.mark.parametrize("name", ["x.bale", "x.jsonl.gz"])
def test_a_build_equals_one_on_a_single_machine_and_loads_its_function_once(address, tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    bale.write(name, ({"id": i} for i in range(600)))
    log = str(tmp_path / "loads")

    def load_model():
        with open(log, "a") as file:
            print(ray.get_runtime_context().get_node_id(), os.getpid(), file=file)
        return 3

    class Model:
        def __reduce__(self):
            return load_model, ()

    def make(model, batch):
        return {"id": batch["id"][::model], "first": [int(batch["id"][0])] * len(batch["id"][::model])}

    options = {"batched": True, "batch_size": 20, "shard_size": 100}
    bale.build("local/y.bale", partial(make, 3), bale.open(name), workers=1, **options)
    assert bale.build("ray/y.bale", partial(make, Model()), bale.open(name), ray=address, **options) == 210
    local, remote = ({path.name: path.read_bytes() for path in Path(top).iterdir()} for top in ("local", "ray"))
    assert local == remote
    loads = Path(log).read_text().splitlines()
    assert len(loads) == len(set(loads))
    assert len({line.split()[0] for line in loads}) == 2


def test_a_build_names_the_failing_record_and_resumes_elsewhere(address, tmp_path):
    bale.write(tmp_path / "x.jsonl.gz", ({"id": i} for i in range(100)))

    def make(batch):
        if 77 in batch["id"] and not (tmp_path / "fixed").exists():
            raise ValueError("bad text")
        return batch

    build = partial(
        bale.build, tmp_path / "y.bale", make, bale.open(tmp_path / "x.jsonl.gz"), batched=True, batch_size=10
    )
    with pytest.raises(ValueError, match=r"record 77, .*bad text"):
        build(ray=True)
    (tmp_path / "fixed").touch()
    build(resume=True, workers=1)
    assert [record["id"] for record in bale.open(tmp_path / "y.bale")] == list(range(100))


def test_verify_reports_the_same(address, tmp_path):
    bale.write(tmp_path / "x.bale", RECORDS, shard_size=10)
    shard = tmp_path / "x-00002-of-00004.bale"
    shard.write_bytes(flipped(shard.read_bytes(), 100))
    options = {"status": 1, "env": {**os.environ, "RAY_ADDRESS": address}}
    local, remote = (
        json.loads(run_bale("verify", *flag, tmp_path / "x.bale", "--json", **options).stdout)
        for flag in ([], ["--ray"])
    )
    assert (local, local["records"]) == (remote, 39)


def test_the_serve_example_and_a_client_that_sends_a_pickle(address):
    example = runpy.run_path(str(Path(__file__).parents[2] / "examples" / "serve.py"))
    serve.start(proxy_location="HeadOnly", http_options={"host": "127.0.0.1", "port": 8123})
    serve.run(example["app"])
    try:
        assert_same(
            example["ask"]({"vectors": np.float32([[0, 2]])}, "http://127.0.0.1:8123"),
            {"vectors": np.float32([[0, 1]])},
        )
        for body in (pickle.dumps(1), bale.dumps(range(1), allow_pickle=True)):
            with pytest.raises(urllib.error.HTTPError, match="400"):
                urllib.request.urlopen("http://127.0.0.1:8123", body)
    finally:
        serve.shutdown()


@pytest.mark.parametrize("by_reference", [True, False], ids=["actor calls", "gRPC"])
def test_wrapped_values_arrive_as_themselves(address, by_reference):
    @serve.deployment(ray_actor_options={"num_cpus": 0})
    def double(value, *, scale):
        value["tensor"] *= scale
        return wrap(value)

    value = {
        "tensor": torch.ones(300, 300, dtype=torch.bfloat16).T,
        "days": np.arange(9).astype("M8[D]")[::2],
        "t": (1,),
    }
    serve.start(proxy_location="Disabled")
    handle = serve.run(double.bind(), route_prefix=None).options(_by_reference=by_reference)
    try:
        answer = handle.remote(handle.remote(wrap(value), scale=wrap(2)), scale=3).result()
        assert_same(answer, {**value, "tensor": value["tensor"] * 6})
    finally:
        serve.shutdown()

"""The next compressed shards are inflated while one is in use."""

import os
import threading

import pytest
from support import read_until_error

import bale
from bale.engine import shard_prefetch
from bale.formats.example.tfrecord.shard import TFRecordShard


@pytest.fixture(autouse=True)
def two_cores(monkeypatch):
    monkeypatch.setattr(shard_prefetch, "core_count", lambda: 2)
    monkeypatch.setattr(shard_prefetch, "reading_threads", lambda: 2)


def opened(count, shard_size, **options):
    bale.write("a.tfrecord.gz", ({"id": i, "padding": bytes(1000)} for i in range(count)), shard_size=shard_size)
    return bale.open("a.tfrecord.gz", schema={"id": int}, **options)


def test_later_shards_begin_early_but_only_so_far(monkeypatch):
    monkeypatch.setattr(shard_prefetch, "_DECOMPRESSED_AHEAD", 3 << 20)
    dataset, blocks, has_begun = opened(48_000, 8000), TFRecordShard.scan, threading.Event()
    inflated = []

    def watched(shard, start=0):
        for block in blocks(shard, start):
            if "00000-of" in shard.file.name:
                assert has_begun.wait(30)
            has_begun.set()
            inflated.append(len(block))
            yield block

    monkeypatch.setattr(TFRecordShard, "scan", watched)
    for number, record in enumerate(dataset):
        assert record["id"] == number
        assert sum(inflated) - number < 6000
    assert [i for batch in dataset.batches(999) for i in batch["id"]] == list(range(48_000))


def test_damage_in_a_later_shard_waits_for_its_turn():
    dataset = opened(40, 10)
    path = "a-00002-of-00004.tfrecord.gz"
    os.truncate(path, os.path.getsize(path) - 3)
    dataset = bale.open("a.tfrecord.gz", schema=dataset.schema)
    batches, error = read_until_error(dataset.batches(7))
    assert ([i for batch in batches for i in batch["id"]], error.path) == (list(range(30)), path)

"""Real TensorFlow reads what bale writes, and the reverse."""

import numpy as np
import pytest
import tensorflow as tf
from make_golden import example, sequence_example, write
from support import assert_same, run_bale, run_python

import bale

COMPRESSIONS = {"": "", ".gz": "GZIP", ".zlib": "ZLIB"}


def random_feature(rng):
    length = rng.choice([0, 1, 1, 1, 2, 30, 40, 700])
    kind = rng.integers(3)
    if kind == 0:
        return rng.integers(-(2**63), 2**63, length) >> rng.integers(0, 64, length)
    if kind == 1:
        return rng.standard_normal(length).astype(np.float32)
    return [rng.bytes(rng.choice([0, 3, 120, 200])) for _ in range(min(length, 5))]


def random_records(count):
    rng = np.random.default_rng(0)
    names = ["", "a", "ab", "abc", "B", "é", "image/encoded", "x" * 115, "y" * 200]
    return [
        {str(name): random_feature(rng) for name in rng.permutation(names)[: rng.integers(10)]} for _ in range(count)
    ]


def test_uncompressed_bytes_are_tensorflows(tmp_path):
    records = random_records(2000)
    write(tmp_path / "theirs", map(example, records))
    bale.write(tmp_path / "ours.tfrecord", records)
    assert (tmp_path / "ours.tfrecord").read_bytes() == (tmp_path / "theirs").read_bytes()


def test_sequence_examples_have_tensorflows_bytes(tmp_path):
    rng = np.random.default_rng(1)
    records = [
        {
            "context": context,
            "feature_lists": {name: [random_feature(rng), None, value] for name, value in context.items()},
        }
        for context in random_records(200)
    ]
    write(tmp_path / "theirs", map(sequence_example, records))
    bale.write(tmp_path / "ours.tfrecord", records)
    assert (tmp_path / "ours.tfrecord").read_bytes() == (tmp_path / "theirs").read_bytes()
    assert_same(list(bale.open(tmp_path / "theirs")), records)


@pytest.mark.parametrize("raw", [False, True])
def test_a_writer_takes_tensorflows_objects(tmp_path, raw):
    [record] = random_records(1)
    payloads = [example(record), sequence_example({"context": record, "feature_lists": {"a": [[b"x"]]}})]
    objects = [tf.train.Example.FromString(payloads[0]), tf.train.SequenceExample.FromString(payloads[1])]
    with bale.Writer(tmp_path / "x.tfrecord", raw=raw) as writer:
        writer.write(objects[0])
        writer.write_batch(objects)
    assert list(tf.data.TFRecordDataset(str(tmp_path / "x.tfrecord")).as_numpy_iterator()) == [payloads[0], *payloads]


@pytest.mark.parametrize("suffix", COMPRESSIONS)
def test_bale_reads_tensorflows_files(tmp_path, suffix):
    records = random_records(500)
    write(tmp_path / "data", map(example, records), COMPRESSIONS[suffix])
    assert_same(list(bale.open(tmp_path / "data")), records)


@pytest.mark.parametrize("suffix", COMPRESSIONS)
def test_tensorflow_reads_shards_that_were_flushed(tmp_path, suffix):
    records = random_records(1500)
    with bale.Writer(tmp_path / f"data.tfrecord{suffix}", shard_size=600) as writer:
        for number, record in enumerate(records):
            writer.write(record)
            if number % 400 == 0:
                writer.flush()
    dataset = tf.data.TFRecordDataset(sorted(map(str, tmp_path.iterdir())), COMPRESSIONS[suffix])
    assert list(dataset.as_numpy_iterator()) == list(map(example, records))


def test_batches_equal_parse_examples(tmp_path):
    rng = np.random.default_rng(2)
    records = [{"box": rng.random((2, 2), np.float32), "tokens": rng.integers(0, 9999, i % 7)} for i in range(100)]
    bale.write(
        tmp_path / "data.tfrecord", [{**record, "label": i if i % 3 else None} for i, record in enumerate(records)]
    )
    spec = {
        "box": tf.io.FixedLenFeature((2, 2), tf.float32),
        "label": tf.io.FixedLenFeature((), tf.int64, -1),
        "tokens": tf.io.RaggedFeature(tf.int64, row_splits_dtype=tf.int64),
    }
    schema = {
        "box": bale.Field(float, (2, 2)),
        "label": bale.Field(int, default=-1),
        "tokens": bale.Field(int, (None,)),
    }
    theirs = tf.data.TFRecordDataset(str(tmp_path / "data.tfrecord")).batch(32)
    for ours, payloads in zip(bale.open(tmp_path / "data.tfrecord", schema=schema).batches(32), theirs, strict=True):
        parsed = tf.io.parse_example(payloads, spec)
        tokens = bale.Ragged(parsed["tokens"].values.numpy(), parsed["tokens"].row_splits.numpy())
        assert_same(ours, {"box": parsed["box"].numpy(), "label": parsed["label"].numpy(), "tokens": tokens})


def test_the_tfrecord_package_uses_bales_index(tmp_path):
    bale.write(tmp_path / "data.tfrecord", ({"id": i, "text": "x" * i} for i in range(10)))
    run_bale("index", tmp_path / "data.tfrecord")
    # The package cannot be imported beside TensorFlow.
    code = """
        from tfrecord.reader import tfrecord_loader
        from tfrecord.tools.tfrecord2idx import create_index
        create_index("data.tfrecord", "theirs.idx")
        print([int(record["id"][0]) for record in tfrecord_loader("data.tfrecord", "data.tfindex", shard=(1, 2))])
    """
    assert run_python(code, cwd=tmp_path).stdout == "[5, 6, 7, 8, 9]\n"
    assert (tmp_path / "data.tfindex").read_bytes() == (tmp_path / "theirs.idx").read_bytes()


@pytest.mark.parametrize("order", ["bale, tensorflow, torch", "torch, tensorflow, bale"])
def test_bale_imports_beside_the_frameworks(order):
    assert run_python(f"import {order}; print(bale.collate([1, 2]))").stdout == "[1 2]\n"

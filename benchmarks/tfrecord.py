"""TFRecord beside TensorFlow."""

from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

import bale
from benchmarks import workloads
from benchmarks.harness import (
    Results,
    chosen,
    drain,
    memory_backed_folder,
    peak_megabytes,
    race,
    read_bytes_only,
)


def schemas(table: dict[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """The same types and shapes for bale and for TensorFlow."""
    ours, theirs = {}, {}
    for name, column in table.items():
        is_bytes = isinstance(column, list)
        shape = () if is_bytes else column.shape[1:]
        ours[name] = bale.Field(bytes if is_bytes else column.dtype, shape)
        theirs[name] = tf.io.FixedLenFeature(shape, tf.string if is_bytes else tf.as_dtype(column.dtype))
    return ours, theirs


def tf_batches(path: Path, size: int, spec: dict[str, Any], buffer_size: int, threads: int | None) -> Any:
    dataset = tf.data.TFRecordDataset(str(path), buffer_size=buffer_size).batch(size)
    dataset = dataset.map(lambda batch: tf.io.parse_example(batch, spec), num_parallel_calls=threads)
    return dataset.prefetch(tf.data.AUTOTUNE)


def tf_write(path: Path, records: list[dict[str, Any]]) -> None:
    with tf.io.TFRecordWriter(str(path)) as writer:
        for record in records:
            # Filling the message in place, from lists, is the quickest way through protobuf.
            example = tf.train.Example()
            features = example.features.feature
            for name, value in record.items():
                if isinstance(value, int):
                    features[name].int64_list.value.append(value)
                elif isinstance(value, float):
                    features[name].float_list.value.append(value)
                elif isinstance(value, bytes):
                    features[name].bytes_list.value.append(value)
                elif value.dtype == np.float32:
                    features[name].float_list.value.extend(value.tolist())
                else:
                    features[name].int64_list.value.extend(value.tolist())
            writer.write(example.SerializeToString())


def measure(name: str, folder: Path, results: Results) -> None:
    table, size = workloads.columns(name), workloads.BATCH_SIZE[name]
    records, path, scratch = workloads.records(table), folder / "data.tfrecord", folder / "out.tfrecord"
    schema, spec = schemas(table)
    tf_write(path, records)

    ours = next(bale.open(path, schema=schema).batches(size))
    theirs = next(tf_batches(path, size, spec, 1 << 18, None).as_numpy_iterator())
    assert all(np.array_equal(np.array(ours[key], theirs[key].dtype), theirs[key]) for key in table)

    jobs = {
        "bale": lambda: drain(bale.open(path, schema=schema).batches(size)),
        "reading bytes": partial(read_bytes_only, path),
    }
    for buffer_size in (1 << 18, 1 << 23):
        for threads in (None, tf.data.AUTOTUNE):
            pipeline = tf_batches(path, size, spec, buffer_size, threads)
            jobs[f"tf.data: {buffer_size} {threads}"] = lambda pipeline=pipeline: drain(pipeline)
    times = race(jobs)
    results.ratio("TFRecord, batches", name, times, "tf.data")
    results.ratio("TFRecord, batches", name, times, "reading bytes")

    records = records[: workloads.FEW_RECORDS]
    jobs = {"bale": lambda: bale.write(scratch, records), "TFRecordWriter": lambda: tf_write(scratch, records)}
    times = race(jobs, before=lambda: scratch.unlink(True))
    results.ratio("TFRecord, writing", name, times, "TFRecordWriter")

    streaming = f"import bale\nfor batch in bale.open([{str(path)!r}] * 10).batches({size}): pass"
    results.amount("TFRecord, peak memory at 10x", name, peak_megabytes(streaming), "MB", 200)


def main() -> None:
    results = Results()
    for name in chosen(workloads.NAMES):
        with memory_backed_folder() as folder:
            measure(name, folder, results)


if __name__ == "__main__":
    main()

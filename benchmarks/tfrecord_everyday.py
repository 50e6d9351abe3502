"""TFRecord batches of everyday records beside tf.data."""

import random
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

import bale
from benchmarks import everyday
from benchmarks.harness import Results, chosen, drain, memory_backed_folder, peak_megabytes, race


def tensors() -> everyday.Workload:
    vectors = np.random.default_rng(0).random((60_000, 16, 8), np.float32)
    records = [{"label": row % 10, "tensor": tf.io.serialize_tensor(one).numpy()} for row, one in enumerate(vectors)]
    schema = {"label": bale.Field(int), "tensor": bale.Field("float32", (16, 8), encoding="tensor")}
    return everyday.Workload(records, schema, 256)


# The workload, and the options with which it is written.
CASES: dict[str, tuple[Callable[[], everyday.Workload], dict[str, Any]]] = {
    "clicks": (everyday.clicks, {}),
    "clicks, gzip": (everyday.clicks, {"compression": "gzip", "shard_size": 6250}),
    "clicks, shuffled keys": (everyday.clicks, {}),
    "numbers, shuffled keys": (everyday.numbers, {}),
    "sparse": (everyday.sparse, {}),
    "boxes": (everyday.boxes, {}),
    "words": (everyday.words, {}),
    "raw": (everyday.raw, {}),
    "tensors": (tensors, {}),
    "sequences": (everyday.sequences, {}),
}


def tf_dtype(field: bale.Field) -> Any:
    return tf.string if field.dtype in (str, bytes) else tf.as_dtype(np.dtype(field.dtype))


def tf_feature(field: bale.Field) -> Any:
    if field.encoding:
        return tf.io.FixedLenFeature((), tf.string)
    if None in field.shape:
        return tf.io.RaggedFeature(tf_dtype(field))
    has_default = isinstance(field.default, int | str)
    return tf.io.FixedLenFeature(field.shape, tf_dtype(field), field.default if has_default else None)


def tf_parser(schema: dict[str, Any]) -> Callable[[Any], Any]:
    if "feature_lists" in schema:
        context = {name: tf_feature(field) for name, field in schema["context"].items()}
        steps = {
            name: tf.io.FixedLenSequenceFeature(field.shape[1:], tf_dtype(field))
            for name, field in schema["feature_lists"].items()
        }
        return lambda payloads: tf.io.parse_sequence_example(payloads, context, steps)

    def parse(payloads: Any) -> Any:
        batch = tf.io.parse_example(payloads, {name: tf_feature(field) for name, field in schema.items()})
        for name, field in schema.items():
            dtype = tf_dtype(field)
            if field.encoding == "raw":
                batch[name] = tf.reshape(tf.io.decode_raw(batch[name], dtype), (-1, *field.shape))
            elif field.encoding == "tensor":
                batch[name] = tf.map_fn(
                    lambda one, dtype=dtype: tf.io.parse_tensor(one, dtype), batch[name], fn_output_signature=dtype
                )
        return batch

    return parse


def shuffle_keys(path: Path) -> None:
    """Give each Example's keys an order of their own, as protobuf allows. bale writes them sorted."""
    payloads, chance = list(bale.open(path, raw=True)), random.Random(0)
    # An Example and its Features both keep their content in field 1, so a BytesList can take them apart.
    parts = tf.train.BytesList
    with tf.io.TFRecordWriter(str(path)) as writer:
        for payload in payloads:
            [features] = parts.FromString(payload).value
            entries = list(parts.FromString(features).value)
            chance.shuffle(entries)
            writer.write(parts(value=[parts(value=entries).SerializeToString()]).SerializeToString())


def measure(name: str, folder: Path, results: Results) -> None:
    make, options = CASES[name]
    workload, path = make(), folder / "data.tfrecord"
    bale.write(path, workload.records, **options)
    if name.endswith("shuffled keys"):
        shuffle_keys(path)
    workload = replace(workload, records=[])
    files, size = sorted(map(str, folder.iterdir())), workload.batch_size

    jobs = {"bale": lambda: drain(bale.open(path, schema=workload.schema).batches(size))}
    for threads in (None, tf.data.AUTOTUNE):
        readers = len(files) if threads and files[1:] else None
        payloads = tf.data.TFRecordDataset(files, options.get("compression", "").upper(), 1 << 20, readers)
        pipeline = payloads.batch(size).map(tf_parser(workload.schema), num_parallel_calls=threads)
        jobs[f"tf.data: {threads}"] = lambda pipeline=pipeline: drain(pipeline.prefetch(2))
    results.ratio("TFRecord, everyday batches", name, race(jobs), "tf.data")
    if name in ("clicks", "clicks, gzip"):
        streaming = f"import bale\nfor batch in bale.open([{str(path)!r}] * 10).batches({size}): pass"
        results.amount("TFRecord, peak memory at 10x", name, peak_megabytes(streaming), "MB", 200)


if __name__ == "__main__":
    results = Results()
    for name in chosen(CASES):
        with memory_backed_folder() as folder:
            measure(name, folder, results)

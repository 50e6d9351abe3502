"""Makes tests/golden/tfrecord with TensorFlow: scripts/peer tensorflow interop/tensorflow/make_golden.py"""

from pathlib import Path

import numpy as np
import tensorflow as tf

FOLDER = Path(__file__).parents[2] / "tests" / "golden" / "tfrecord"
TENSOR_DTYPES = "float16 bfloat16 float32 float64 int8 int16 int32 int64 uint8 uint16 uint32 uint64 bool complex64"


def feature(value):
    if value is None:
        return tf.train.Feature()
    if isinstance(value, list):
        return tf.train.Feature(bytes_list=tf.train.BytesList(value=value))
    if value.dtype == np.float32:
        return tf.train.Feature(float_list=tf.train.FloatList(value=value))
    return tf.train.Feature(int64_list=tf.train.Int64List(value=value))


def features(record):
    return tf.train.Features(feature={name: feature(value) for name, value in record.items()})


def example(record):
    return tf.train.Example(features=features(record)).SerializeToString(deterministic=True)


def sequence_example(record):
    lists = {name: tf.train.FeatureList(feature=map(feature, steps)) for name, steps in record["feature_lists"].items()}
    message = tf.train.SequenceExample(
        context=features(record["context"]), feature_lists=tf.train.FeatureLists(feature_list=lists)
    )
    return message.SerializeToString(deterministic=True)


def write(path, payloads, compression=""):
    with tf.io.TFRecordWriter(str(path), compression) as writer:
        for payload in payloads:
            writer.write(payload)


def main():
    FOLDER.mkdir(parents=True, exist_ok=True)
    examples = [
        example(
            {"id": np.array([i]), "text": [b"record %d" % i], "tokens": np.arange(i) * -99, "x": np.float32([i, 0.5])}
        )
        for i in range(5)
    ]
    for suffix, compression in {"": "", ".gz": "GZIP", ".zlib": "ZLIB"}.items():
        write(FOLDER / f"examples.tfrecord{suffix}", examples, compression)
    write(FOLDER / "keys.tfrecord", [example({key: np.array([1]) for key in ["a", "", "ab", "B", "abc", "é", "aa"]})])
    steps = {"frames": [np.float32([1, 2]), np.float32([3, 4])], "words": [[b"a"], [b"b", b"c"], None]}
    write(FOLDER / "sequence.tfrecord", [sequence_example({"context": {"id": np.array([7])}, "feature_lists": steps})])

    tensors = {}
    for name in TENSOR_DTYPES.split():
        value = tf.cast(tf.reshape(tf.range(6), (2, 3)), name)
        tensors[name] = [tf.io.serialize_tensor(value).numpy()]
        filled = tf.make_tensor_proto(value.numpy()[0, 1], shape=(2, 2))
        tensors[f"filled_{name}"] = [filled.SerializeToString()]
    tensors["string"] = [tf.io.serialize_tensor(tf.constant([["a", "b"], ["", "d"]])).numpy()]
    write(FOLDER / "tensors.tfrecord", [example(tensors)])


if __name__ == "__main__":
    main()

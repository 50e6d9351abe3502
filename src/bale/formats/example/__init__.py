"""The formats that store `tf.train.Example` protobufs: TFRecord, ArrayRecord, and TFDS directories of either.

`tfrecord/` and `arrayrecord/` each implement a container of byte strings. `encoding.py` and `decoding.py` convert
between those byte strings and records, without TensorFlow or protobuf. `tfds/` adds the splits and typed features that
TensorFlow Datasets describes in JSON files beside the shards.
"""

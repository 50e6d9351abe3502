"""Folders written by TensorFlow Datasets.

Their shards are ordinary TFRecord or ArrayRecord files. `features.json` says how to rebuild nested, typed records from
the flat Examples, and `dataset_info.json` lists the splits.
"""

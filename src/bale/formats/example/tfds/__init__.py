"""Reads directories written by TensorFlow Datasets (TFDS), without importing it.

The shards are ordinary TFRecord or ArrayRecord files. `dataset_info.json` lists the splits and their shards
(`directory.py`, `splits.py`). `features.json` says how to rebuild nested, typed records from the flat Examples, which
`features.py` does for one record and `columns.py` for a batch.
"""

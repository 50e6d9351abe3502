"""Files of whole arrays, with a record for each row: `npy`, `npz` and `safetensors`.

Each format's module only parses its headers into `StoredArray`s, which know how to read their rows. `shard` puts arrays
of equal length side by side, and `block` turns their rows into records and columns.
"""

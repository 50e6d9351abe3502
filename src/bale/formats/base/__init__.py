"""The interfaces that a format implements, and the code that several formats share.

A `Format` recognizes files and opens each as a `Shard`, which reads `Block`s of undecoded records. `scanned.py`,
`numbered.py` and `offset_table.py` are base classes for the usual layouts of a shard.
"""

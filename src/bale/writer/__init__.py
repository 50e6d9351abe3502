"""Writes datasets, so that each one appears under its name complete or not at all.

A `Target` says what to write: the format, its options and the size of a shard. A `Transaction` says where it goes. It
hands out parts, and each `PartWriter` encodes records and cuts them into shards without knowing of the other parts. The
commit then merges short shards (`compaction`) and publishes the result. `Writer` and `write` use a single part, through
a `WriteSession`. Conversions and builds use many parts, possibly in other processes.
"""

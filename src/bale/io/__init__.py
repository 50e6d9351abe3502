"""Reads and writes bytes, wherever they are stored.

A `Path` names a file or folder on a local disk, on a web server or in an fsspec file system. Opening a path gives a
`File`, which reads byte ranges or streams, and creating one gives a `Sink`. Formats see only these three interfaces.
Behind them, a `RemoteFile` merges, retries and prefetches range requests, a `CachedFile` keeps a local copy, and
`Staging` hides a dataset until all of it is written. The package also parses the names of shards and splits.
"""

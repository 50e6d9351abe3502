"""The file formats. Each turns the bytes of one shard into blocks of records, and records into bytes.

A format implements the interfaces in `base`, and is listed in `registry.py`. Formats that share code form a family in
one package, such as `example` or `table`, and no family imports another. Whatever works on whole datasets is written
once, in the layers above.
"""

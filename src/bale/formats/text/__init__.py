"""The text formats: CSV, JSON, JSON Lines and plain text.

None of these formats stores an index, so a shard is read by scanning it. The text is decompressed and transcoded to
UTF-8 as it streams, then cut into buffers of whole records, which the core parses. `lines.py` holds the shard classes
that the formats share.
"""

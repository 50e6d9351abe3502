"""The text formats: CSV, JSON, JSON Lines and plain text.

None of them stores an index, so a shard is scanned in pieces that end at a record's end. The core parses each piece.
"""

"""Parquet and Arrow IPC, the table formats that bale reads and writes through pyarrow.

A file is a sequence of row groups. `shard.py` decodes a group into pieces of a few megabytes (`pieces.py`), and a
`TableBlock` (`blocks.py`) selects rows of one piece. Rows stay in Arrow form for as long as possible, so copying one
table to another converts no values. For writing, `encoder.py` turns columns into Arrow batches under a layout that
widens to fit them, and `writer.py` collects those batches into row groups.
"""

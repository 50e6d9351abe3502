"""Tables that pyarrow reads: Parquet and Arrow IPC.

Rows stay in Arrow form for as long as possible, so that copying one table to another decodes nothing.
"""

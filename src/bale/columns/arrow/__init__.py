"""Conversion between bale's columns and Arrow, for Parquet, Arrow IPC and other libraries.

To read, `reader` turns Arrow arrays into columns. To write, `normalize` brings a column into a standard representation,
`specs` infers the table's layout from it, and `builder` creates the arrays. Whatever the Arrow types cannot express is
stored in the table's metadata (`bale_metadata`, `hf_features`). A column that was read from a table keeps its original
Arrow type when it is written again (`declared_schema`, `declared_types`).

Importing pyarrow is slow, and most of these modules do so. `specs`, `normalize` and `pickled_shapes` do not.
"""

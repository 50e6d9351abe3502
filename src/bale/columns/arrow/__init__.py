"""Columns to and from Arrow, and what the formats of tables share. Only `specs` and `format` spare pyarrow."""

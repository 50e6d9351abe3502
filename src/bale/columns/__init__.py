"""Columns, and their ways to and from records and batches."""

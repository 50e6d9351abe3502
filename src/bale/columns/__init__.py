"""The in-memory columns from which bale builds batches.

Decoders produce a `Column` for many records at once, which avoids creating a Python object for every value. `model`
defines the column classes. `typed_columns` builds them from Python values, `take` and `concat` rearrange their rows,
and `paths` and `leaves` navigate nested fields. At the end, `batches` turns a column into the arrays, `Ragged`s and
lists that users see. The `arrow` package converts columns to and from Arrow.
"""

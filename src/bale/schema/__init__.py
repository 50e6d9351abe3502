"""Schemas, which give types and shapes to fields that a format stores without them.

`field` defines `Field` and the JSON form of a schema, and `inference` derives a schema from the data. `cast` applies a
schema to records and columns. It uses one converter for each field: `value_converter` defines the conversion of one
value, and `column_converter` gives the same result for a whole column, faster. `classes` merges the class names of
several datasets.
"""

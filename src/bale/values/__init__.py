"""The values that a record can hold besides Python's built-in types.

`Image`, `Audio` and `Video` wrap the bytes of a media file and decode them only on request. `Sparse` is a sparse array,
and `custom_types` lets users register their own classes. The other modules convert values without loss: between dtypes
(`numbers`), between torch and NumPy (`tensors`), and from times to text (`times`). Optional libraries such as Pillow,
PyAV and torch are imported only when a value needs them.
"""

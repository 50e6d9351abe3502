"""The public `Dataset`, and the functions that make one: `open`, `concat` and `mix`.

A `Dataset` only checks arguments. Its methods build views, and hand them to the engine to be read.
"""

"""Serialization of single values.

A message is one value in bale's own binary encoding, which `docs/spec-message.md` specifies. The core does the encoding
and decoding: `codec` exposes it, and the core calls back into `hooks` and `dtypes` for the types that it does not
handle itself. This package also has the two other encodings of a value that several formats share: JSON (`json_text`)
and pickles that are read without running code (`unpickle`).
"""

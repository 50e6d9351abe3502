"""Reading pickles as data, without importing or calling anything that they name.

The core parses a pickle's opcodes. Each global that the pickle names is looked up in a table of stand-ins: small
functions that validate their arguments and build the same value safely. A global without a stand-in raises
`UnsafeError`. `reader` has this mechanism, `standard`, `numpy_types` and `torch_types` have the tables, and
`torch_files` reads the files of `torch.save`. `emitter` writes pickles that both this reader and Python's can load.
"""

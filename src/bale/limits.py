"""Limits that all layers share. They bound the stack and the memory that malformed data can use."""

# The deepest allowed nesting of lists, tuples and dicts in one value.
MAX_DEPTH = 100
# The default of `max_record_size=`, in bytes.
MAX_RECORD_SIZE = 2**31

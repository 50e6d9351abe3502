"""A folder for each format: one shard's bytes to and from records and columns."""

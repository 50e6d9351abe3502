"""Many shards as one sequence."""

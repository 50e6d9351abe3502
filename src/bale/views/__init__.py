"""From positions to records and batches."""

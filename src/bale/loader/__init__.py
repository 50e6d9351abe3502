"""Shuffled, resumable batches for training."""

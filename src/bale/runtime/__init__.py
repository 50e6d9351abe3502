"""Threads, locks, progress and optional imports."""

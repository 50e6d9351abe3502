"""Codecs. Nothing is decompressed without a cap on the output."""

"""Delimited text, which CSV files and the manifests of media folders are."""

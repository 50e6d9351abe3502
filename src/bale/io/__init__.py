"""Bytes from and to files, pipes and object stores."""

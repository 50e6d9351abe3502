"""Reads and writes S3, Google Cloud Storage, the Hugging Face Hub and any other fsspec file system.

A `StorePath` hands its operations to a `FileSystem`, which wraps an fsspec client. The wrapper retries, checks that
a file has not changed while it is read, and confirms each rename. `s3`, `services` and `ftp` specialize it, and
`uploads` writes objects so that a failed upload leaves nothing behind.
"""

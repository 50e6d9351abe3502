"""S3, Google Cloud Storage, the Hugging Face Hub and other fsspec file systems."""

"""TensorFlow's Examples, and TFDS's directories of them, whichever format holds the payloads."""

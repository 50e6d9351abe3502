"""What a record holds besides built-in values."""

"""bale with other frameworks. Each module needs its extra."""

"""Work on whole datasets, written once for every format."""

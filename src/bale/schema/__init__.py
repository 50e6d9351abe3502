"""Types and shapes for formats that lack them."""

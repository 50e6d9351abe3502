"""Speed beside the original systems. Each module runs in the environment of its peers: see the Makefile."""

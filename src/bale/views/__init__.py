"""Views: datasets as a tree, with files at the leaves.

Each kind of view has one module. A view says which rows of its parents a row needs (`inputs`), and how to read rows or
scan them in order. Views hold no threads and no caches. Whatever they read goes through a `Context`, which the engine
supplies, so prefetching, memory and worker processes are handled in one place for all of them.
"""

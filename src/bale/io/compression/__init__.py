"""Compresses and decompresses buffers and whole files.

`codecs` handles single buffers, and `streams` handles files that are compressed as a whole. `deflate` reads gzip and
zlib streams so that it can recover from damage, and `arrow_codecs` borrows from pyarrow the codecs that only it has.
Output is always capped or produced in bounded chunks, so that a small file cannot exhaust memory.
"""

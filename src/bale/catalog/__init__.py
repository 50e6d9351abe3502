"""Finding out what a source holds: which files, in which splits, and with which options.

The catalog expands patterns, lists folders and reads dataset cards. It hands the files that it finds to their format.
"""

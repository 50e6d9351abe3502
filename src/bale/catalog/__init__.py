"""Decides what a source holds: which files, in which splits, and with which options.

`discovery` expands a source to files and folders, with the help of `patterns`. `folders` has the ordered rules that
decide what a folder holds, and the other modules each know one layout that those rules name. The catalog hands the
files that it finds to their format. For a folder of media it hands over rows, each of which names a media file.
"""

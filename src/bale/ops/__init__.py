"""Operations on whole datasets: convert, build, verify, repair, extract, stats and diff.

Each is written once for all formats. It reads a view through the engine, and those that write divide their work into
parts, which may run in other processes and are committed together.
"""

"""The engine, which runs a view: it reads ahead, uses threads and processes, and keeps to one memory budget.

There are two ways to run a view. A scan (`scan.py`) reads it in order, and lets threads share the decoding. A `Run`
(`run.py`) reads the rows that a list of requests names, as the Loader needs. Where random access is slow, its
`ReadPlan` looks ahead in the requests, reads each block once and keeps it until its last use.

`engine.py` has the functions that the layers above call, and the `Context` through which views read.
"""

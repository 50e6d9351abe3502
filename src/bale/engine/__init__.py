"""Running a view: prefetching, threads and worker processes, all within one memory budget."""

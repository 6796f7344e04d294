"""One module per contender, which does its workloads in that loader's own terms.

A module has `VERSION`, the loader's version, and `open_batches(workload, paths)`, a context manager
around an endless iterable of batches. A batch maps names to columns, one of which is `"label"`.
It may also have `prepare(workload, paths)`, for work that is done once and off the clock.
"""

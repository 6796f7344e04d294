"""Computes `Dataset.statistics`. A *pass* reads the whole dataset once, through a Loader.

Workers summarize each range of records, and the caller merges the summaries in file order. Ranges
don't depend on the workers, so neither do the results.

- `passes.py`: runs the passes, and puts the results together.
- `summaries.py`: the pipeline that workers run, and what it sends for each range.
- `samples.py`: turns a column into samples, which are vectors with a value for each dimension.
- `moments.py`: count, mean, deviation, minimum and maximum.
- `percentiles.py`: exact percentiles in bounded memory.
"""

from .passes import Statistics, statistics_of

__all__ = ["Statistics", "statistics_of"]

"""Runs one task, in a worker or in the trainer's process: listing, indexing or reading shards.

`run.py` dispatches on the task's type, to `index.py` for indexing and `read.py` for reading.
`job.py` has the state that is kept between tasks.
"""

from .job import WorkerJob
from .run import run_task

__all__ = ["WorkerJob", "run_task"]

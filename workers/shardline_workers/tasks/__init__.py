"""Runs one task, in a worker or in the trainer's process.

`run.py` dispatches on the task's type: to `index.py` for indexing, `read.py` for reading, `late.py`
for the stages after the shuffle, and `assemble.py` for making batches. `inputs.py` opens the rows
that the last two are given, and `chunks.py` packs the rows that read and late tasks return.
`made_rows.py` counts the rows of Pack and Windows, and `origin.py` serves origin=True.
`job.py` has the state that is kept between tasks.
"""

from .assemble import assemble
from .job import WorkerJob
from .run import prefetch_task, run_task

__all__ = ["WorkerJob", "assemble", "prefetch_task", "run_task"]

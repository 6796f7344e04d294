"""The trainer's data path, from read tasks to batches. It moves references, not rows.

Rows pass through these files in order:

- prefetch.py submits read tasks, task_size.py sizes them, and chunks.py opens their results.
- shuffle.py is the shuffle buffer, and bookmarks.py finds positions within it. lengths.py reads
  the rows' lengths, for buckets.
- late.py submits the stages that run after the shuffle.
- stream.py connects those for one dataset, through the queues of runs.py.
- batches.py cuts one dataset's rows into the BatchPlans of batch_plan.py, and mix.py does so for a
Mix.
- assembly.py has the planned batches assembled.
- delivery.py drives all of that, and lookahead.py limits its work on the next epoch.
  background.py has its thread for copies.

session.py owns these parts and the connection to the workers. catalog.py caches what is known about
a dataset, with indexing.py to find its ranges. row_size.py estimates the size of a row, for
shuffle=True.
"""

from .batch_plan import Events
from .batches import step_count
from .catalog import Catalog, Listing
from .delivery import Step
from .session import Session
from .stream import Batching, Start

__all__ = ["Batching", "Catalog", "Events", "Listing", "Session", "Start", "Step", "step_count"]

"""The trainer's data path, from read tasks to batches.

Rows pass through these files in order:

- prefetch.py submits read tasks to the workers, and task_size.py sizes those tasks.
- shuffle.py is the shuffle buffer.
- stream.py connects the plan, the prefetcher and the buffer, for one dataset.
- batches.py cuts one dataset's rows into batches, and mix.py does so for a Mix.
- batch_thread.py runs all of that in a background thread.

session.py owns these parts and the connection to the workers. catalog.py caches what is known about
a dataset, with indexing.py to find its ranges. row_size.py estimates the size of a row, for
shuffle=True.
"""

from .batches import Step, step_count
from .catalog import Catalog, Listing
from .session import Session
from .stream import Batching

__all__ = ["Batching", "Catalog", "Listing", "Session", "Step", "step_count"]

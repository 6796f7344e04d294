"""Random access to compressed shards, through *checkpoints*: places where inflating can start.

A shard has a checkpoint at the start of each range of `CHECKPOINT_CUT`. So where they are depends
only on the records' sizes, and a loader has the same ranges wherever its checkpoints come from.

- `file_format.py` writes and reads a file of checkpoints, and `pages.py` reads parts of that file.
- `building.py` makes that file in one pass over the shard.
- `finding.py` opens a shard's stored checkpoints, or else cached ones, or else builds them.
  `scratch.py` holds those that the cache did not take.
- `reading.py` reads ranges through them.

storage/checkpoint_finder.py has what concerns deflate.
"""

from .building import Blocks, storing
from .finding import Checkpoints, check_stored
from .reading import prefetch, read_into

__all__ = ["Blocks", "Checkpoints", "check_stored", "prefetch", "read_into", "storing"]

"""The shared memory through which local workers pass chunks and batches to the trainer.

- blocks.py: who may write to a block, and when. Start here.
- pool.py: the trainer's side, which allocates blocks and reuses them.
- mapping.py: a worker's side, which reads blocks and writes results into them.
"""

from .mapping import Mapping, Output
from .pool import Pool, too_much_is_lent

__all__ = ["Mapping", "Output", "Pool", "too_much_is_lent"]
